//! Categories and exceptions for groups, and what an analyst is given.

use bb_compiler::RuleSet;
use bb_engine::Enforcement;
use bb_https::{BlockCause, Client, Error};

use super::devices::Office;
use super::*;

async fn school() -> (Office, Client, Client) {
    let mut set = RuleSet::default();
    set.add_rules("games/domains", "play.example\nchess.example\n");
    set.add_rules("adult/domains", "adult.example\n");
    set.add_rules(
        "secret.rules",
        r#"drop http any any -> any any (http.uri; content:"/zq-secret-path"; sid:1;)"#,
    );
    set.add_public_rules(
        "public.rules",
        r#"drop http any any -> any any (http.uri; content:"/public"; sid:2;)"#,
    );
    let office =
        Office::new(Lab::probable_cause(&set, Enforcement::Exact, Default::default())).await;
    let (pupil, teacher) = (office.member("bo", "pupils"), office.member("ada", "Staff"));
    (office, pupil, teacher)
}

/// `ok`, or else the block's category or `rule`.
async fn outcome(office: &Office, client: &Client, host: &str, path: &str) -> String {
    match office.get(client, host, path).await {
        Ok(_) => "ok".into(),
        Err(Error::Blocked(block)) => block.category.map_or("rule".into(), |own| own.to_string()),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn each_group_has_its_categories_and_an_allowed_site_keeps_its_rules() {
    let (office, pupil, teacher) = school().await;
    office.set("categories adult group=staff\nallow chess.example group=pupils", |_| ());
    for (client, host, path, expected) in [
        (&pupil, "www.play.example", "/", "games"),
        (&pupil, "adult.example", "/", "adult"),
        (&teacher, "play.example", "/", "ok"),
        (&teacher, "adult.example", "/", "adult"),
        (&pupil, "chess.example", "/", "ok"),
        (&pupil, "chess.example", "/zq-secret-path", "rule"),
        (&pupil, "chess.example", "/public", "rule"),
        (&office.rig.lab.client, "chess.example", "/", "games"),
    ] {
        assert_eq!(outcome(&office, client, host, path).await, expected, "{host}{path}");
    }
}

#[tokio::test]
async fn a_rule_of_either_kind_is_spared_only_for_the_group_or_the_host() {
    let (office, pupil, teacher) = school().await;
    for (lines, teachers, is_logged) in [
        ("alert-only 1,2 group=staff", "ok", true),
        ("silence 1,2 user=ada name=localhost", "ok", false),
        ("silence 1,2 name=other.example", "rule", true),
    ] {
        office.set(lines, |_| ());
        for path in ["/zq-secret-path", "/public"] {
            assert_eq!(outcome(&office, &pupil, "a", path).await, "rule", "{lines}");
            office.rig.lab.events.take();
            assert_eq!(outcome(&office, &teacher, "a", path).await, teachers, "{lines}");
            assert_eq!(
                office.rig.lab.events.take_text().contains("signature_id"),
                is_logged,
                "{lines}"
            );
        }
    }
}

#[tokio::test]
async fn a_search_engine_is_not_reached_by_its_address_to_avoid_safe_search() {
    let (office, pupil, teacher) = school().await;
    office.set("safe-search group=pupils", |_| ());
    let Loopback { middlebox, port, .. } = &office.rig.network;
    for (client, is_blocked) in [(pupil, true), (teacher, false)] {
        let target = format!("127.0.0.1:{port}").parse().unwrap();
        let error = client.connect_as(middlebox, target, "www.google.com").await.unwrap_err();
        let is_policy = matches!(error, Error::Blocked(block) if block.cause == BlockCause::Policy);
        assert_eq!(is_policy, is_blocked, "{error}");
    }
}

#[tokio::test]
async fn blind_connections_are_logged_only_if_the_operator_asks_and_users_are_told() {
    let (office, pupil, _) = school().await;
    let Rig { lab, network, .. } = &office.rig;
    for is_on in [false, true] {
        let mut policy = bb_gateway::Policy::default();
        policy.logs_connections = is_on;
        network.gateway.replace(lab.deployment().with_policy(policy));
        assert_eq!(pupil.welcome(&network.middlebox).await.unwrap().logs_connections, is_on);
        office.get(&lab.client, "a", "/private-path").await.unwrap();
    }
    bb_harness::wait_until(|| network.gateway.connections() == 0).await;
    let events = lab.events.take();
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["event_type"])), ["tls", "flow"]);
    assert!(!format!("{events:?}").contains("private-path"));
}

#[tokio::test]
async fn an_alert_has_an_http_object_only_where_the_gateway_has_read_the_text() {
    let mut lab = Lab::default();
    lab.inspector.logs.describes_http = true;
    let rig = Rig::start(lab, web).await;
    rig.set_policy("blind via=link\nsplit");
    let alert =
        || rig.lab.events.take().into_iter().find(|event| event["event_type"] == "alert").unwrap();
    assert_reply(rig.get("/forbidden-word?a=1").await, 403, "the reference");
    let http = alert()["http"].clone();
    assert_eq!(
        [&http["hostname"], &http["url"], &http["http_method"]],
        ["localhost", "/forbidden-word?a=1", "GET"]
    );
    let link = rig.network.connect().await.unwrap();
    assert!(round_trip(link, "GET /forbidden-word HTTP/1.1\r\n\r\n").await.is_err());
    assert_eq!(alert().get("http"), None);
}

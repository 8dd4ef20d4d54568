//! How a new bundle reaches the clients that are connected, and what becomes of the old one's connections.

use std::time::Duration;

use bb_compiler::Settings;
use bb_engine::Enforcement;
use bb_gateway::{Deployment, EventLog, Gateway, Inspector, Policy};
use bb_harness::rule_set;
use blindbox::{Privacy, Timestamp};
use tokio::time::{sleep, timeout};

use super::site::{Browser, text};
use super::*;

const NEW_DROP: &str = r#"drop tcp any any -> any any (content:"zq-new-watermark"; sid:2;)"#;
const NEW_ALERT: &str = r#"alert tcp any any -> any any (content:"zq-new-watermark"; sid:2;)"#;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(25);

fn lab() -> Lab {
    // A minute old, so that the next bundle has a higher version.
    Lab::with(&rule_set(RULES), Enforcement::Exact, |settings| {
        let earlier = Timestamp(Timestamp::now().0 - 60);
        *settings = Settings::new("lab", settings.middlebox_keys.clone(), earlier);
        settings.choices.privacy = Privacy::ExactMatch;
    })
}

/// Reloads the gateway with one more rule, and returns the new version.
fn reload(lab: &Lab, gateway: &Gateway, added: &str, grace: Duration, drain: Duration) -> u64 {
    let rules = format!("{RULES}\n{added}");
    let bundle = lab.sign(&rules, Timestamp::now(), |settings| settings.grace = grace);
    let middlebox = bb_gateway::middlebox(&bundle, &lab.middlebox_key, Timestamp::now()).unwrap();
    let inspector = Inspector::new(&bundle, Enforcement::Exact, EventLog::new(lab.events.clone()));
    let mut policy: Policy = gateway.deployment().settings().policy.clone();
    policy.drain_timeout = drain;
    let mut deployment =
        Deployment::new(middlebox.sharing_state_of(&lab.middlebox), inspector).with_policy(policy);
    if !grace.is_zero() {
        deployment = deployment.with_earlier(lab.middlebox.clone(), lab.inspector.clone());
    }
    gateway.replace(deployment);
    bundle.manifest().version
}

#[track_caller]
fn assert_ended_for_new_rules(outcome: io::Result<usize>) {
    let error = outcome.unwrap_err();
    assert!(matches!(Error::find(&error), Some(Error::Ended(Reason::RulesChanged))), "{error}");
}

#[tokio::test]
async fn with_no_grace_the_next_request_on_a_busy_connection_is_under_the_new_rules() {
    for mode in MODES {
        let mut lab = lab();
        let browser = Browser::start(&mut lab, mode, true).await;
        let busy = browser.begin("/half").await;
        // The proxy opens its spare link meanwhile.
        sleep(Duration::from_millis(200)).await;
        reload(&lab, &browser.gateway, NEW_DROP, Duration::ZERO, DAY);
        let clean = browser.send("POST", "/clean", "text".into());
        assert_eq!(clean.await.status(), 200);
        assert_eq!(browser.get("/zq-new-watermark").await.status(), 403);
        browser.site.release();
        assert_eq!(text(busy).await.unwrap(), ", done");
        let paths = ["/half", "/clean", "/zq-new-watermark"];
        assert_eq!(paths.map(|path| browser.site.arrivals(path)), [1, 1, 0]);
    }
}

#[tokio::test]
async fn a_response_that_never_ends_is_cut_at_the_drain_timeout() {
    let mut lab = lab();
    let browser = Browser::start(&mut lab, Mode::Solo, false).await;
    let events = browser.begin("/half").await;
    reload(&lab, &browser.gateway, NEW_DROP, Duration::ZERO, Duration::from_secs(1));
    assert_eq!(timeout(CLIENT_TIMEOUT, text(events)).await, Ok(None));
    assert!(lab.events.take_text().contains("blindbox.ended.rules_changed"));
}

/// A client that ignores all advice cannot start a message either.
#[tokio::test]
async fn no_request_or_websocket_message_starts_once_a_bundles_time_is_over() {
    const UPGRADE: &str =
        "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    const ACCEPTED: &str =
        "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    const REQUEST: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    const RESPONSE: &str = "HTTP/1.1 204 No Content\r\n\r\n";
    let message = b"\x81\x82\0\0\0\0hi".as_slice();
    for mode in [Mode::Solo, Mode::Paired, Mode::Cleartext] {
        for (first, reply, second) in
            [(UPGRADE, ACCEPTED, message), (REQUEST, RESPONSE, REQUEST.as_bytes())]
        {
            let (received, mut rest) = tokio::sync::mpsc::unbounded_channel();
            let serve = move |mut stream: Box<dyn Transport>| {
                let received = received.clone();
                async move {
                    stream.read_exact(&mut vec![0; first.len()]).await.unwrap();
                    stream.write_all(reply.as_bytes()).await.unwrap();
                    stream.flush().await.unwrap();
                    _ = received.send(stream.read_u8().await.ok());
                }
            };
            let lab = lab();
            let network = Loopback::start(&lab, mode, serve).await;
            let mut stream = match mode {
                Mode::Cleartext => network.connect_cleartext().await,
                _ => network.connect().await,
            }
            .unwrap();
            stream.write_all(first.as_bytes()).await.unwrap();
            stream.read_exact(&mut vec![0; reply.len()]).await.unwrap();
            reload(&lab, &network.gateway, NEW_DROP, Duration::ZERO, DAY);
            stream.write_all(second).await.unwrap();
            assert_ended_for_new_rules(stream.read(&mut [0]).await);
            assert_eq!(rest.recv().await, Some(None), "{mode}");
        }
    }
}

#[tokio::test]
async fn a_connection_does_not_outlive_its_bundles_expiry() {
    let lab = Lab::with(&rule_set(RULES), Enforcement::Exact, |settings| {
        settings.valid_for = Duration::from_secs(4)
    });
    let network = Loopback::start(&lab, Mode::Cleartext, origin).await;
    let mut policy = Policy::default();
    policy.drain_timeout = Duration::ZERO;
    network.gateway.replace(lab.deployment().with_policy(policy));
    let mut stream = network.connect_cleartext().await.unwrap();
    let head = b"PUT /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n";
    stream.write_all(head).await.unwrap();
    assert_ended_for_new_rules(timeout(CLIENT_TIMEOUT, stream.read(&mut [0])).await.unwrap());
}

#[tokio::test]
async fn a_new_drop_rule_is_due_within_minutes_and_a_new_alert_rule_can_wait() {
    for (added, is_urgent) in [(NEW_DROP, true), (NEW_ALERT, false)] {
        let lab = lab();
        let network = Loopback::start(&lab, Mode::Solo, origin).await;
        let clients: [_; 6] = std::array::from_fn(|_| lab.new_client());
        for client in &clients {
            client.prepare(&network.middlebox).await.unwrap();
        }
        let old = lab.bundle.manifest().version;
        let new = reload(&lab, &network.gateway, added, DAY, DAY);
        // Each client has a point of its own, so one of several shows the whole range.
        let mut latest = Timestamp(0);
        for client in clients {
            let readiness = client.prepare(&network.middlebox).await.unwrap();
            if readiness.rules.version == old {
                assert_eq!(client.rules_in_force().unwrap().version, old);
                assert_eq!(client.rules_waiting().unwrap().version, new);
                latest = latest.max(readiness.next_due);
            }
        }
        assert_eq!(latest.after(Timestamp::now()) <= Duration::from_secs(90), is_urgent);
    }
}

#[tokio::test]
async fn a_proxy_that_prepares_on_demand_takes_a_new_drop_rule_on_its_busy_connection() {
    for (added, status) in [(NEW_DROP, 403), (NEW_ALERT, 200)] {
        let mut lab = lab();
        let browser = Browser::start(&mut lab, Mode::Solo, true).await;
        let _busy = browser.begin("/half").await;
        let new = reload(&lab, &browser.gateway, added, DAY, DAY);
        // The news of the reload comes before this response.
        assert_eq!(browser.get("/first").await.status(), 200);
        assert_eq!(browser.get("/zq-new-watermark").await.status(), status);
        let waiting = browser.client.rules_waiting().map(|rules| rules.version);
        assert_eq!(waiting, (status == 200).then_some(new));
    }
}

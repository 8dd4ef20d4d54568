//! Several middleboxes, and none.

use std::time::Duration;

use bb_harness::{serve_tcp, wait_until};
use bb_https::{DirStore, Preparations};
use bb_proxying::{Portal, TransparencyLog};
use tokio::sync::watch;

use super::*;

/// The address of a way to `middlebox`, which carries nothing while the switch is off.
async fn behind_switch(middlebox: String) -> (String, watch::Sender<bool>) {
    let (switch, is_on) = watch::channel(true);
    let address = serve_tcp(move |mut client| {
        let (middlebox, mut is_on) = (middlebox.clone(), is_on.clone());
        async move {
            let mut far = TcpStream::connect(middlebox).await.unwrap();
            tokio::select! {
                biased;
                _ = is_on.wait_for(|is_on| !is_on) => {}
                _ = tokio::io::copy_bidirectional(&mut client, &mut far) => return,
            }
            std::future::pending().await
        }
    });
    (address.await.to_string(), switch)
}

async fn keeps_alive(stream: Box<dyn Transport>) {
    let mut stream = BufReader::new(stream);
    while read_head(&mut stream).await.ends_with("\r\n\r\n") {
        _ = stream.write_all(http::ok("").as_bytes()).await;
        _ = stream.flush().await;
    }
}

async fn status_of(stream: &mut (impl Transport + ?Sized), path: &str) -> String {
    _ = stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
        .await;
    read_head(&mut &mut *stream).await.split(' ').nth(1).unwrap_or("cut").into()
}

#[tokio::test]
async fn a_middlebox_that_is_silent_or_gone_is_left_for_one_that_inspects() {
    for is_in_use in [false, true] {
        let network = Loopback::start(&Lab::default(), Mode::Solo, keeps_alive).await;
        let (first, switch) = behind_switch(network.middlebox.clone()).await;
        let addresses = vec![first, listen().await.1.to_string(), network.middlebox.clone()];
        let fixture =
            Fixture::routed(network, |routing| routing.middlebox = Location::At(addresses)).await;
        let mut stream = fixture.open().await;
        if is_in_use {
            assert_eq!(status_of(&mut stream, "/").await, "200");
        }
        switch.send_replace(false);
        assert_eq!(status_of(&mut stream, "/").await, "200");
        assert_eq!(status_of(&mut stream, "/forbidden-word").await, "403");
    }
}

#[tokio::test]
async fn only_the_user_opens_a_window_for_a_portal_and_it_ends_its_connections() {
    let (lab, dir) = (Lab::default(), tempfile::tempdir().unwrap());
    let mut network = Loopback::start(&lab, Mode::Solo, keeps_alive).await;
    network.middlebox = serve_tcp(async |_| ()).await.to_string();
    let portal = Portal::new(Duration::from_secs(3), lab.site.client.clone());
    let log = TransparencyLog::open(dir.path()).unwrap();
    let change = |routing: &mut Routing| routing.portal = Some(portal.into());
    let fixture = Fixture::custom(network, change, |proxy| proxy.with_transparency(log)).await;
    let press = async |origin: &str| {
        let head = format!("POST /portal HTTP/1.1\r\nHost: localhost\r\nOrigin: {origin}\r\n\r\n");
        fixture.send_plain(head).await
    };
    assert_reply(fixture.get("/").await, 502, "Let me sign in");
    assert_reply(press("http://evil.example").await, 400, "");
    assert_reply(fixture.get("/").await, 502, "Let me sign in");

    assert_reply(press("http://localhost").await, 303, "");
    let mut stream = fixture.open().await;
    assert_eq!(status_of(&mut stream, "/forbidden-word").await, "200");
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(status_of(&mut stream, "/").await, "502");
    assert_reply(press("http://localhost").await, 303, "");
    let page = fixture.get("/").await.unwrap();
    assert!(page.starts_with("HTTP/1.1 502") && !page.contains("Let me sign in"), "{page}");
}

#[tokio::test]
async fn the_pac_file_names_its_exceptions() {
    let network = Loopback::start(&Lab::default(), Mode::Solo, origin).await;
    let exceptions = vec!["*.Portal.example".parse().unwrap()];
    let fixture = Fixture::routed(network, |routing| routing.pac_exceptions = exceptions).await;
    let file =
        fixture.send_plain("GET /proxy.pac HTTP/1.1\r\nHost: localhost\r\n\r\n".into()).await;
    assert_reply(file, 200, r#"if (shExpMatch(host, "*.portal.example")) return "DIRECT";"#);
}

#[tokio::test]
async fn public_rules_run_while_away_and_their_matches_are_logged_on_return() {
    let lab = Lab::public(
        r#"drop http any any -> any any (http.uri; content:"/public-attack"; sid:1;)
           alert http any any -> any any (http.uri; content:"/public-suspect"; sid:2;)
           drop http any any -> any any (http.uri; content:"/counted-attack"; detection_filter:track by_src, count 5, seconds 60; sid:3;)
           drop http any any -> any any (http.uri; content:"/marked-attack"; xbits:isset,seen,track ip_src; sid:4;)
           alert http any any -> any any (http.uri; content:"/marking-page"; xbits:set,seen,track ip_src; noalert; sid:5;)"#,
        r#"drop http any any -> any any (http.uri; content:"/forbidden-word"; sid:9;)"#,
    );
    for mode in [Mode::Solo, Mode::Cleartext] {
        let dir = tempfile::tempdir().unwrap();
        let network = Loopback::start(&lab, mode, keeps_alive).await;
        // Each proxy has a client of its own, as after a restart.
        let start = async |middlebox: String| {
            let store = DirStore::open(dir.path()).unwrap();
            let client = lab
                .new_client()
                .with_preparations(Preparations::new(store, Duration::from_secs(600)));
            let network = Loopback {
                middlebox,
                client: client.clone(),
                port: network.port,
                gateway: network.gateway.clone(),
            };
            let direct =
                |routing: &mut Routing| routing.when_unreachable = Some(lab.site.client.clone());
            (Fixture::routed(network, direct).await, client)
        };
        let get = async |fixture: &Fixture, path: &str| match mode {
            Mode::Solo => fixture.get(path).await,
            _ => {
                let url = format!("http://localhost:{}{path}", fixture.port);
                fixture.send_plain(format!("GET {url} HTTP/1.1\r\nConnection: close\r\n\r\n")).await
            }
        };
        let (fixture, client) = start(network.middlebox.clone()).await;
        assert_reply(get(&fixture, "/").await, 200, "");
        wait_until(|| client.has_direct_rules()).await;
        lab.events.take();

        let (fixture, _) = start(serve_tcp(async |_| ()).await.to_string()).await;
        let page = get(&fixture, "/public-attack").await.unwrap();
        assert_contains(&page, &["HTTP/1.1 403", "You are away from the network"]);
        for path in [
            "/public-suspect",
            "/public-suspect",
            "/counted-attack",
            "/marking-page",
            "/marked-attack",
            "/forbidden-word",
        ] {
            assert_reply(get(&fixture, path).await, 200, "");
        }
        assert!(lab.events.take().is_empty());

        let (fixture, client) = start(network.middlebox.clone()).await;
        assert_reply(get(&fixture, "/").await, 200, "");
        wait_until(|| !client.is_check_in_due()).await;
        let events = lab.events.take();
        let summary = events.iter().map(|event| {
            let (alert, own) = (&event["alert"], &event["alert"]["metadata"]);
            let is_doubted = own["blindbox_weakened"].is_array();
            format!(
                "{} {} {} {is_doubted}",
                alert["signature_id"], alert["action"], own["blindbox_count"][0]
            )
        });
        assert_eq!(
            Vec::from_iter(summary.take(4)),
            [
                r#"1 "blocked" "1" false"#,
                r#"2 "allowed" "2" false"#,
                r#"3 "allowed" "1" true"#,
                r#"4 "allowed" "1" true"#
            ]
        );
        assert_contains(&page, &[&events[0]["flow_id"].to_string()]);
        assert_contains(&events[4].to_string(), &["blindbox.bypass.away", "blindbox_seconds"]);
        assert_eq!(events.len(), 5);
    }
}

//! What the classifier is told, and what a client gains by telling it otherwise.

use std::time::Duration;

use bb_engine::Enforcement;
use bb_harness::{rule_set, wait_until};
use bb_https::{Error, Reason};
use bb_ruleset::Choices;

use super::*;

const GET: &str = "GET /forbidden-word HTTP/1.1\r\n\r\n";

fn client_hello(rig: &Rig, name: &'static str) -> Vec<u8> {
    let config = Arc::new(rig.lab.site.client.clone());
    let mut tls = rustls::ClientConnection::new(config, name.try_into().unwrap()).unwrap();
    let mut hello = Vec::new();
    tls.write_tls(&mut hello).unwrap();
    hello
}

async fn is_answered(mut tunnel: TcpStream, bytes: &[u8]) -> bool {
    for segment in bytes.chunks(97) {
        _ = tunnel.write_all(segment).await;
        tokio::task::yield_now().await;
    }
    tunnel.read_u8().await.is_ok()
}

#[tokio::test]
async fn a_name_is_found_in_any_records_and_must_be_the_tunnels() {
    let rig = Rig::new().await;
    rig.set_policy("block name=evil.example\nmetadata");
    let in_records = |name| -> Vec<u8> {
        let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
        client_hello(&rig, name)[5..].chunks(3).flat_map(record).collect()
    };
    let (by_address, by_name) = (format!("127.0.0.1:{}", rig.network.port), rig.target());
    assert!(is_answered(rig.tunnel(&by_address).await, &client_hello(&rig, "localhost")).await);
    assert!(!is_answered(rig.tunnel(&by_address).await, &in_records("evil.example")).await);
    let line = "policy:1: block name=evil.example";
    rig.assert_logged(&["classified.metadata", "classified.block", line]);
    assert!(!is_answered(rig.tunnel(&by_name).await, &client_hello(&rig, "other.example")).await);
    rig.assert_logged(&["ended.wrong_name"]);
}

#[tokio::test]
async fn what_a_name_is_granted_holds_only_at_its_own_address() {
    let rig = Rig::new().await;
    let impostor = tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap();
    let address = impostor.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = impostor.accept().await {
            // A TLS warning.
            _ = socket.write_all(&[21, 3, 3, 0, 2, 1, 0]).await;
            _ = socket.read_to_end(&mut Vec::new()).await;
        }
    });
    for (policy, is_reached) in [("pass name=localhost", false), ("pass", true)] {
        rig.set_policy(policy);
        let hello = client_hello(&rig, "localhost");
        assert_eq!(is_answered(rig.tunnel(&address).await, &hello).await, is_reached);
    }
}

#[tokio::test]
async fn a_server_may_speak_first_but_silence_gains_a_client_nothing() {
    let rig = Rig::new().await;
    let mail =
        serve_tcp(|mut socket| async move { _ = socket.write_all(b"220 ready\n").await }).await;
    rig.set_policy("pass protocol=silent\nblock");
    assert_eq!(read_until(&mut rig.tunnel(&mail.to_string()).await, "\n").await, "220 ready\n");

    let tunnel = rig.tunnel(&rig.target()).await;
    tokio::time::sleep(Duration::from_millis(800)).await;
    assert!(!is_answered(tunnel, &client_hello(&rig, "localhost")).await);
    rig.assert_logged(&["classified.pass", "classified.block"]);
}

#[tokio::test]
async fn a_line_on_addresses_holds_for_a_name() {
    let rig = Rig::new().await;
    let target = rig.target();
    rig.set_policy("block server=127.0.0.0/8,::1\npass");
    assert!(!is_answered(rig.tunnel(&target).await, &client_hello(&rig, "localhost")).await);
    rig.assert_logged(&["classified.block"]);
}

#[tokio::test]
async fn a_link_is_never_split_and_under_metadata_its_tags_are_left_alone() {
    let rig = Rig::new().await;
    let fetch = async |policy| {
        rig.set_policy(policy);
        round_trip(rig.network.connect().await?, GET).await
    };
    let error = async |policy| Error::find(&fetch(policy).await.unwrap_err()).cloned();
    assert_reply(fetch("metadata").await, 200, "forbidden-word");
    assert!(!rig.lab.events.take_text().contains("signature_id"));
    assert!(matches!(error("blind").await, Some(Error::Blocked(_))));
    assert!(matches!(error("split").await, Some(Error::Ended(Reason::SplitRequired))));
    let blocked = error("block").await;
    assert!(
        matches!(blocked, Some(Error::Blocked(block)) if block.cause == bb_https::BlockCause::Policy)
    );
}

#[tokio::test]
async fn plain_http_is_under_the_rules_in_every_mode_but_pass() {
    let (rig, site) = (Rig::new().await, serve_tcp(|socket| web(Box::new(socket))).await);
    for policy in ["blind", "metadata", "split", "pass"] {
        rig.set_policy(policy);
        for (path, is_passed) in [("/", true), ("/forbidden-word", policy == "pass")] {
            let request = format!("GET http://{site}{path} HTTP/1.1\r\nHost: {site}\r\n\r\n");
            let socket = TcpStream::connect(&rig.network.middlebox).await.unwrap();
            let reply = round_trip(socket, &request).await;
            let has_passed = reply.is_ok_and(|reply| reply.contains(&format!("GET {path} ")));
            assert_eq!(has_passed, is_passed, "{policy}");
        }
    }
}

#[tokio::test]
async fn a_tap_is_shown_what_probable_cause_decrypts_and_nothing_else() {
    let rule =
        r#"alert tcp any any -> any any (content:"suspected-word"; pcre:"/word \w+/"; sid:1;)"#;
    let lab = Lab::probable_cause(&rule_set(rule), Enforcement::Exact, Choices::classic());
    let rig = Rig::start(lab, web).await;
    rig.set_policy("function sensor tap tap.pcapng\nblind tap=sensor");
    for path in ["private", "suspected-word"] {
        let link = rig.network.connect().await.unwrap();
        assert_reply(round_trip(link, &format!("GET /{path} HTTP/1.1\r\n\r\n")).await, 200, path);
    }
    let tapped = || {
        let file = std::fs::read(rig.folder.path().join("tap.pcapng")).unwrap();
        let mut text = Vec::new();
        _ = bb_capture::read(&file[..], &mut Default::default(), &mut |packet, _| {
            let bb_decrypt::Packet::Tcp(segment) = packet else { return };
            text.extend(segment.payload)
        });
        String::from_utf8(text).unwrap()
    };
    wait_until(|| tapped().contains("200 OK")).await;
    assert!(tapped().starts_with("GET /suspected-word") && !tapped().contains("private"));
}

#[tokio::test]
async fn a_client_cannot_choose_how_its_protocol_is_classed() {
    let rig = Rig::new().await;
    let site = serve_tcp(|socket| web(Box::new(socket))).await;
    rig.set_policy("pass protocol=http\nblock");
    let link = rig.network.connect_cleartext().await.unwrap();
    assert!(start_tls(rig.lab.site.client.clone(), link).await.is_err());

    rig.set_policy("block protocol=http\npass");
    for (first, rest) in
        [("G", "ET / HTTP/1.1\r\n\r\n"), ("GET / HTTP/1.1\r\nA: b\r\n c\r\n", "\r\n")]
    {
        let mut tunnel = rig.tunnel(&site.to_string()).await;
        tunnel.write_all(first.as_bytes()).await.unwrap();
        tokio::time::sleep(Duration::from_millis(700)).await;
        let reply = round_trip(tunnel, rest).await.unwrap_or_default();
        assert!(reply.is_empty() || reply.starts_with("HTTP/1.1 403"), "{reply}");
    }
}

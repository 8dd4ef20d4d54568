//! Public rules between honest parties.

use std::net::SocketAddr;
use std::sync::Arc;

use bb_blind_engine::RuleIndex;
use bb_engine::{Enforcement, Flow, Override, Overrides};
use bb_gateway::{EventLog, Inspector};
use bb_harness::{FLOW, Loopback};
use bb_https::wire::Batch;
use bb_https::{BlockCause, DirStore, Preparations};
use bb_inspector::Logs;
use bb_rule::RuleId;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// A secret rule that no test's traffic matches. With it, connections are tagged.
pub const IDLE_SECRET: &str =
    r#"alert http any any -> any any (http.uri; content:"/zq-never-asked/"; sid:99;)"#;

pub const ALERT: &str =
    r#"alert http any any -> any any (http.response_body; content:"curious"; sid:2;)"#;

pub fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

/// A deployment of `public` rules for each mode, with tags and without.
pub fn labs(public: &str) -> impl Iterator<Item = (Lab, Mode)> {
    let with = move |secret| MODES.map(|mode| (Lab::public(public, secret), mode));
    ["", IDLE_SECRET].into_iter().flat_map(with)
}

/// Sends a request for `path` and a response with `body`, each once the other has run its course.
pub fn exchange<'a>(connection: &'a mut Connection, path: &str, body: &str) -> &'a mut Connection {
    connection.client.send(get(path));
    connection.run().server.send(http::ok(body));
    connection.run()
}

/// A connection between these hosts of one network.
pub fn between(lab: &Lab, mode: Mode, client: u8, server: u8) -> Connection {
    let client = SocketAddr::from(([10, 0, 0, client], 50000));
    let server = SocketAddr::from(([192, 0, 2, server], FLOW.server.port()));
    lab.connect_judged(mode, lab.judge_of(Flow::new(client, server)))
}

/// The sid, the action and the reporter of each alert so far.
pub fn alerts(lab: &Lab) -> Vec<String> {
    let describe = |event: &serde_json::Value| match event["anomaly"]["event"].as_str() {
        Some(name) => name.trim_start_matches("blindbox.").to_owned(),
        None => {
            let alert = &event["alert"];
            let reporter = alert["metadata"]["blindbox_reporter"][0].as_str().unwrap_or("tags");
            format!("{} {} {reporter}", alert["signature_id"], alert["action"].as_str().unwrap())
        }
    };
    lab.events.take().iter().map(describe).collect()
}

#[test]
fn with_only_public_rules_nothing_is_prepared_or_tagged_and_a_download_awaits_no_verdict() {
    let lab = Lab::public(ALERT, "");
    for mode in MODES {
        let mut connection = lab.connect(mode);
        let frames = record(&mut connection, |hop, frame| Some((hop, frame.clone())));
        exchange(&mut connection, "/", &"harmless ".repeat(20_000));
        assert_eq!(connection.client.received.len(), connection.server.written());
        for (hop, frame) in frames.take() {
            match frame {
                Frame::Batch(Batch { direction, tags, .. }) => {
                    assert!(tags.is_empty());
                    assert_eq!(
                        hop == Hop::FromClient,
                        direction == bb_manifest::Direction::ToServer
                    );
                }
                Frame::Offer(_) | Frame::Start(_) | Frame::Reopen(..) | Frame::Reports(..) => {
                    panic!("{frame:?}")
                }
                _ => {}
            }
        }
    }
    assert_eq!(logged(&lab), [""; 0]);
}

#[test]
fn a_match_is_logged_once_with_its_reporter() {
    for (lab, mode) in labs(ALERT) {
        let mut connection = lab.connect(mode);
        (connection.client.finishes, connection.server.finishes) = (true, false);
        exchange(&mut connection, "/", "a curious page").server.finishes = true;
        assert_complete(connection.run());
        let reporter = if mode == Mode::Solo { "client" } else { "server" };
        assert_eq!(alerts(&lab), [format!("2 allowed {reporter}")]);
    }
}

#[test]
fn the_part_is_fetched_once_and_read_from_the_store_after_a_restart() {
    let lab = &mut Lab::public(ALERT, "");
    let folder = tempfile::tempdir().unwrap();
    let fetches = |lab: &Lab| {
        let mut connection = greeting(lab, Mode::Solo);
        let asked =
            record(&mut connection, |_, frame| (*frame == Frame::WantPublicPart).then_some(()));
        assert_complete(connection.run());
        asked.take().len()
    };
    let restart = |lab: &mut Lab| {
        let store = DirStore::open(folder.path()).unwrap();
        lab.client = lab
            .new_client()
            .with_preparations(Preparations::new(store, Preparations::DEFAULT_LIFETIME));
    };
    restart(lab);
    assert_eq!([fetches(lab), fetches(lab)], [1, 0]);
    restart(lab);
    assert_eq!(fetches(lab), 0);
    assert_eq!(
        lab.client.public_rules().unwrap().iter().map(|rule| rule.id()).collect::<Vec<_>>(),
        [(1, 2)]
    );

    for file in std::fs::read_dir(folder.path()).unwrap() {
        std::fs::write(file.unwrap().path(), "damaged").unwrap();
    }
    restart(lab);
    assert_eq!(fetches(lab), 1);
}

#[test]
fn a_connections_bits_stay_on_the_endpoint() {
    let rules = r#"
        alert http any any -> any any (http.uri; content:"/login"; flowbits:set,in; flowbits:noalert; sid:1;)
        drop http any any -> any any (http.uri; content:"/admin"; flowbits:isset,in; sid:2;)"#;
    for (lab, mode) in labs(rules) {
        let mut connection = lab.connect(mode);
        let reports =
            record(&mut connection, |_, frame| matches!(frame, Frame::Reports(..)).then_some(()));
        exchange(exchange(&mut connection, "/admin", "no"), "/login", "yes");
        assert_eq!(reports.take().len(), 0);
        assert!(is_blocked(exchange(&mut connection, "/admin", "")));
        assert_eq!(alerts(&lab), ["2 blocked client"]);
    }
}

#[test]
fn hosts_bits_and_what_depends_on_them_are_decided_on_the_middlebox() {
    let rules = r#"
        alert http any any -> any any (http.uri; content:"/arm"; xbits:set,armed,track ip_src; noalert; sid:1;)
        alert http any any -> any any (http.uri; content:"/aim"; xbits:isset,armed,track ip_src; flowbits:set,aimed; noalert; sid:2;)
        drop http any any -> any any (http.uri; content:"/fire"; flowbits:isset,aimed; sid:3;)"#;
    for (lab, mode) in labs(rules) {
        let fires = |client| {
            is_blocked(exchange(
                exchange(&mut between(&lab, mode, client, 1), "/aim", ""),
                "/fire",
                "",
            ))
        };
        assert!(!fires(1));
        exchange(&mut between(&lab, mode, 1, 2), "/arm", "");
        assert_eq!([fires(2), fires(1)], [false, true]);
        assert_eq!(alerts(&lab), ["3 blocked client"]);
    }
}

#[test]
fn a_paired_receivers_late_report_is_judged_by_the_bits_of_its_time() {
    let rules = r#"
        drop http any any -> any any (http.uri; content:"/fire"; xbits:isset,armed,track ip_src; sid:1;)
        alert http any any -> any any (http.uri; content:"/arm"; xbits:set,armed,track ip_src; sid:2;)"#;
    let lab = Lab::public(rules, "");
    let connection = sent(&lab, Mode::Paired, [get("/fire"), get("/arm")].concat());
    assert_eq!(connection.server.received.len(), connection.client.written());
    assert_eq!(alerts(&lab), ["2 allowed client"]);
}

#[test]
fn a_threshold_counts_each_match_once() {
    let rule = r#"alert http any any -> any any (http.uri; content:"/try"; threshold:type threshold, track by_src, count 3, seconds 600; sid:1;)"#;
    for (lab, mode) in labs(rule) {
        let counts = [(); 6].map(|()| {
            exchange(&mut lab.connect(mode), "/try", "");
            alerts(&lab).len()
        });
        assert_eq!(counts, [0, 0, 1, 0, 0, 1]);
    }
}

#[test]
fn the_operators_overrides_reach_the_endpoints() {
    let with = |change| {
        let mut lab = Lab::public(&ALERT.replace("sid", r#"pcre:"/cur+ious/"; sid"#), "");
        let overrides = Overrides([(RuleId(1, 2), change)].into());
        let rules = RuleIndex::adjusted(&lab.bundle, &[], overrides, Arc::default());
        lab.inspector =
            Inspector::of(rules, Enforcement::Exact, Logs::new(EventLog::new(lab.events.clone())));
        let mut connection = lab.connect(Mode::Solo);
        let reports =
            record(&mut connection, |_, frame| matches!(frame, Frame::Reports(..)).then_some(()));
        connection.client.send(get("/"));
        // The body never ends, and only a rule that blocks is judged before that.
        connection.run().server.send("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ncurious");
        let is_blocked = is_blocked(connection.run());
        connection.server.crash();
        connection.run();
        (is_blocked, reports.take().len(), alerts(&lab))
    };
    assert_eq!(with(Override::Drop), (true, 1, vec!["2 blocked client".into()]));
    assert_eq!(with(Override::Alert), (false, 1, vec!["2 allowed client".into()]));
    assert_eq!(with(Override::Silence), (false, 0, vec![]));
}

#[test]
fn what_cannot_be_decoded_is_blocked_if_a_public_drop_rule_is_at_stake() {
    let response = "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 20\r\n\r\n\x1fnot gzip, whatever!";
    for (action, blocks) in [("drop", true), ("alert", false)] {
        for (lab, mode) in labs(&ALERT.replace("alert", action)) {
            let mut connection = sent(&lab, mode, get("/"));
            connection.server.send(response);
            assert_eq!(is_blocked(connection.run()), blocks);
            if blocks {
                assert_error!(connection.client, Error::Blocked(block) if block.cause == BlockCause::Undecided);
            }
            let events = logged(&lab);
            assert!(
                !events.is_empty()
                    && events.iter().all(|name| name == "undecided.corrupt_encoding")
            );
        }
    }
}

#[test]
fn a_secret_pass_rule_exempts_its_own_request_and_no_earlier_one() {
    let pass = r#"pass http any any -> any any (http.uri; content:"/zq-health-check"; sid:9;)"#;
    let attack = r#"drop http any any -> any any (http.uri; content:"attack"; sid:1;)"#;
    for mode in MODES {
        let lab = Lab::public(attack, pass);
        assert!(!is_blocked(&sent(&lab, mode, get("/zq-health-check?attack"))));
        assert_eq!(alerts(&lab), ["bypass.pass_rule"]);
        assert!(is_blocked(&sent(&lab, mode, [get("/attack"), get("/zq-health-check")].concat())));
    }
}

#[test]
fn a_public_pass_rule_is_logged_once_and_exempts_from_both_kinds() {
    let public = r#"
        pass http any any -> any any (http.uri; content:"/zq-health-check"; sid:9;)
        drop http any any -> any any (http.uri; content:"attack"; sid:1;)"#;
    for (lab, mode) in labs(public) {
        assert!(!is_blocked(&sent(&lab, mode, get("/zq-health-check/zq-never-asked/attack"))));
        assert_eq!(alerts(&lab), ["bypass.pass_rule"]);
    }
}

#[test]
fn a_client_judges_the_hidden_certificate_and_its_programs_hello_before_any_data() {
    let on_chain = r#"drop tls any any -> any any (tls.cert_subject; content:"rcgen"; sid:1;)"#;
    for (lab, mode) in labs(on_chain) {
        let connection = sent(&lab, mode, get("/"));
        assert!(is_blocked(&connection) && connection.server.received.is_empty());
        assert_eq!(alerts(&lab), ["1 blocked client"]);
    }

    let on_hellos = r#"
        alert tls any any -> any any (tls.sni; content:"localhost"; sid:1;)
        drop tls any any -> any any (tls.alpn; content:"odd-protocol"; sid:2;)"#;
    for (mut lab, mode) in labs(on_hellos) {
        let mut program = lab.site.client.clone();
        program.alpn_protocols = vec![b"odd-protocol".to_vec()];
        let mut program =
            rustls::ClientConnection::new(program.into(), "localhost".try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        program.write_tls(&mut hello).unwrap();
        assert!(!is_blocked(&sent(&lab, mode, get("/"))));
        assert_eq!(alerts(&lab), ["1 allowed tags"]);

        lab.client = lab.client.with_program_hello(hello.into());
        let connection = sent(&lab, mode, get("/"));
        assert!(is_blocked(&connection) && connection.server.received.is_empty());
        assert_eq!(alerts(&lab), ["1 allowed tags", "2 blocked client"]);
    }
}

#[test]
fn a_response_with_an_alert_arrives_whole_though_its_server_has_gone() {
    for (lab, _) in labs(ALERT).filter(|(_, mode)| *mode == Mode::Paired) {
        let mut connection = sent(&lab, Mode::Paired, get("/"));
        connection.client.read_size = 0;
        connection.server.send(http::ok(&format!("{}curious", " ".repeat(600_000))));
        connection.server.finishes = true;
        connection.run().server.crash();
        connection.run().client.read_size = 4096;
        assert!(matches!(connection.run().client.outcome, Some(Ok(()))));
        assert_eq!(connection.client.received.len(), connection.server.written());
        assert_eq!(alerts(&lab), ["2 allowed server"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_middlebox_receives_no_text_and_the_user_hears_of_each_report() {
    let rule = r#"alert http any any -> any any (msg:"Digits"; http.response_body; content:"curious"; pcre:"/\d{6}/"; sid:2;)"#;
    for mode in MODES {
        let mut lab = Lab::public(rule, "");
        let input = Arc::new(Mutex::new(Vec::new()));
        let recorded = input.clone();
        lab.middlebox =
            lab.middlebox.danger_record_input(move |bytes| recorded.lock().extend(bytes));
        let reports = Arc::new(Mutex::new(Vec::new()));
        let heard = reports.clone();
        lab.client = lab.client.on_report(move |report| heard.lock().push(report.rule.clone()));
        // It is long enough to be searched off the runtime's threads.
        let response = http::ok(&format!("{} curious 123456", "private words ".repeat(20_000)));
        let served = response.clone();
        let network = Loopback::start(&lab, mode, move |mut stream| {
            let response = served.clone();
            async move {
                http::read_head(&mut stream).await;
                stream.write_all(response.as_bytes()).await.unwrap();
                stream.shutdown().await.unwrap();
            }
        })
        .await;
        let mut stream = network.connect().await.unwrap();
        stream.write_all(get("/private-path").as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply == response);
        assert_eq!(*reports.lock(), [Some((1, 2, "Digits".into()))]);
        let input = input.lock();
        assert!(["private", "curious", "123456"].iter().all(|text| !contains(&input, text)));
        assert!(
            (response.len()..response.len() * 103 / 100).contains(&input.len()),
            "{}",
            input.len()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_search_of_what_is_written_works_in_a_local_set() {
    let rule = r#"drop http any any -> any any (http.request_body; content:"curious"; pcre:"/\d{6}/"; sid:1;)"#;
    let lab = Lab::public(rule, "");
    let network = Loopback::start(&lab, Mode::Solo, |mut stream| async move {
        _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    })
    .await;
    let body = format!("{} curious 123456", " ".repeat(300_000));
    let upload = async move {
        let mut stream = network.connect().await.unwrap();
        let head = format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all([head, body].concat().as_bytes()).await?;
        stream.shutdown().await
    };
    let tasks = tokio::task::LocalSet::new();
    let error = tasks.run_until(tasks.spawn_local(upload)).await.unwrap().unwrap_err();
    assert!(matches!(Error::find(&error), Some(Error::Blocked(_))), "{error}");
}

#[test]
fn transforms_addresses_and_both_directions_run_as_public_rules() {
    let rules = r#"
        alert http any any -> any any (http.uri; from_base64: offset 1; content:"abc"; sid:1;)
        alert http any any => any any (http.uri; content:"/ask"; http.response_body; content:"yes"; sid:2;)
        alert tcp any any -> any any (flow:to_server; app-layer-protocol:!http; sid:3;)
        alert http any any -> any any (http.uri; content:"/ask"; ip.src; dataset:isset,none,type ip; sid:4;)"#;
    for (lab, mode) in labs(rules) {
        let mut connection = lab.connect(mode);
        for (path, body) in [("/YWJj", "yes"), ("/ask", "no"), ("/ask", "yes")] {
            exchange(&mut connection, path, body);
        }
        assert_eq!(Vec::from_iter(alerts(&lab).iter().map(|alert| &alert[..1])), ["1", "2"]);
    }
}

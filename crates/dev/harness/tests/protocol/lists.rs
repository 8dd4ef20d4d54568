//! Lists of URLs are decided from tags alone, and lists of domains from the hosts that endpoints report.

use bb_compiler::RuleSet;
use bb_engine::{Enforcement, TextRules};
use bb_harness::FLOW;
use bb_https::wire::Report;
use bb_manifest::{Direction, HostReports};
use bb_ruleset::Choices;

use super::*;

#[test]
fn hosts_and_urls_are_blocked_as_in_plaintext_with_no_ask() {
    let mut set = RuleSet::default();
    set.add_rules("domains", "casino.example\nbet.co.example\n");
    set.add_rules("urls", "news.example/Poker/*\nwww.a.b.example/x?game=1\n");
    let plain = TextRules::new(set.rules().cloned().collect(), Default::default());
    for choices in [Choices::default(), Choices::classic()] {
        let lab = Lab::under(&set, Enforcement::Exact, choices);
        assert_eq!(lab.bundle.secret().entries.len(), 3);
        for (host, path, is_listed) in [
            ("casino.example", "/", true),
            ("A.b.CASINO.example.:8443", "/x", true),
            ("notcasino.example", "/", false),
            ("casino.example.org", "/", false),
            ("co.example", "/", false),
            ("news.example", "/poker/", true),
            ("m.news.example", "/a/../%50oker/rules", true),
            ("news.example", "/poker", false),
            ("other.example", "/news.example/poker/", false),
            ("c.www.a.b.example", "/x?game=12", true),
        ] {
            let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
            let findings = plain
                .connect(FLOW, Enforcement::Exact)
                .inspect(Direction::ToServer, request.as_bytes());
            assert_eq!(findings.unwrap().len(), usize::from(is_listed), "{request}");
            for mode in MODES {
                let mut connection = lab.connect(mode);
                connection.alter(Hop::ToClient, |frame| assert!(!matches!(frame, Frame::Ask(_))));
                connection.client.send(&request);
                assert_eq!(is_blocked(connection.run()), is_listed, "{request}");
            }
        }
    }
}

fn domain_lab(rules: &str, enforcement: Enforcement) -> Lab {
    let mut set = rule_set(rules);
    set.add_rules("domains", "casino.example\n");
    Lab::under(&set, enforcement, Choices::default())
}

fn get(host: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

/// Sends a request for each host. Returns the connection, and the reports that its client has made.
fn visit(lab: &Lab, mode: Mode, hosts: &[&str]) -> (Connection, Vec<Report>) {
    let mut connection = lab.connect(mode);
    let reports = record(&mut connection, |hop, frame| match frame {
        Frame::Reports(_, reports) if hop == Hop::FromClient => Some(reports.clone()),
        _ => None,
    });
    for host in hosts {
        connection.client.send(get(host));
        connection.run();
    }
    (connection, reports.take().concat())
}

fn hosts_in(reports: &[Report]) -> Vec<&str> {
    reports.iter().filter_map(|report| report.host.as_deref()).collect()
}

#[test]
fn a_list_of_domains_needs_no_set_up_and_only_other_hosts_are_reported_once() {
    let lab = domain_lab("", Enforcement::Exact);
    let manifest = lab.bundle.manifest();
    assert!(!manifest.is_tagged && manifest.public_part.is_none());
    for mode in MODES {
        let hosts = ["LocalHost.:443", "Other.example", "localhost", "other.example.:1", "[::1]"];
        let (connection, reports) = visit(&lab, mode, &hosts);
        assert_eq!(connection.server.received, String::from_iter(hosts.map(get)).as_bytes());
        assert_eq!(hosts_in(&reports), ["other.example", "[::1]"]);
        assert_eq!(connection.preparation_bytes, [0; 4]);
    }
    assert_eq!(logged(&lab), [""; 0]);

    let (connection, reports) = visit(&Lab::public(RULES, ""), Mode::Solo, &["other.example"]);
    assert!(!connection.server.received.is_empty() && reports.is_empty());
}

#[test]
fn with_no_name_in_the_hello_every_host_is_reported() {
    let mut lab = domain_lab("", Enforcement::Exact);
    lab.site.client.enable_sni = false;
    lab.reset_endpoints();
    assert_eq!(hosts_in(&visit(&lab, Mode::Solo, &["localhost"]).1), ["localhost"]);
}

#[test]
fn a_host_that_is_no_name_is_undecided_and_is_never_sent() {
    for mode in MODES {
        let lab = domain_lab("", Enforcement::Exact);
        let (connection, reports) = visit(&lab, mode, &["my=secret.casino.example"]);
        assert!(is_blocked(&connection) && connection.server.received.is_empty());
        assert!(reports.len() == 1 && reports[0].host.is_none());
        assert_eq!(logged(&lab), ["undecided.invalid_host"]);
    }
}

#[test]
fn a_head_that_hides_its_host_is_blocked_with_tags_and_without() {
    for (rules, mode) in ["", &RULES.replace("drop", "alert")]
        .into_iter()
        .flat_map(|rules| MODES.map(|mode| (rules.to_owned(), mode)))
    {
        let lab = domain_lab(&rules, Enforcement::Exact);
        let behind = |target| get("casino.example").replace("GET /", target);
        let two_headers = get("localhost\r\nHost: casino.example");
        for request in [two_headers, behind("GET https://localhost/"), behind("GET http:///")] {
            let connection = sent(&lab, mode, request);
            assert!(is_blocked(&connection) && connection.server.received.is_empty());
            assert_eq!(logged(&lab), ["undecided.ambiguous_framing"]);
        }
    }
}

#[test]
fn a_paired_server_holds_a_request_whose_host_its_client_has_not_reported() {
    let lab = domain_lab("", Enforcement::Exact);
    let mut connection = lab.connect(Mode::Paired);
    withhold(&mut connection, |hop, frame| {
        hop == Hop::FromClient && matches!(frame, Frame::Reports(..))
    });
    connection.client.send(get("www.casino.example"));
    assert!(is_blocked(connection.run()) && connection.server.received.is_empty());
    assert_eq!(logged(&lab), ["776066092"]);

    let lab = domain_lab("", Enforcement::Alert);
    visit(&lab, Mode::Paired, &["casino.example"]);
    assert_eq!(logged(&lab), ["776066092"]);
}

#[test]
fn a_report_with_text_that_is_no_host_ends_the_connection() {
    let with_list = domain_lab("", Enforcement::Exact);
    let report = visit(&with_list, Mode::Solo, &["other.example"]).1.remove(0);
    let invalid = Report { host: Some("a\nb".into()), ..report.clone() };
    for (lab, report) in [(with_list, invalid), (Lab::public(RULES, ""), report)] {
        let mut connection = lab.connect(Mode::Solo);
        let timing = bb_https::wire::Timing::Alone(None);
        connection.run().inject(Hop::FromClient, Frame::Reports(timing, vec![report]));
        assert_protocol_error(&connection.run().relayed);
    }
}

#[test]
fn a_request_that_a_pass_rule_exempts_does_not_exempt_the_next_for_its_host() {
    let pass = r#"pass http any any -> any any (http.uri; content:"/zq-allowed"; sid:9;)"#;
    let lab = domain_lab(pass, Enforcement::Exact);
    assert_eq!(lab.bundle.manifest().host_reports, HostReports::Always);
    for mode in MODES {
        let allowed = get("casino.example").replace("GET /", "GET /zq-allowed");
        let connection = sent_in_turn(&lab, mode, [&allowed, &get("casino.example")]);
        assert!(is_blocked(&connection) && connection.server.received == allowed.as_bytes());
    }
}

#[test]
fn the_dialled_host_is_matched_whatever_the_request_names() {
    let mut set = RuleSet::default();
    set.add_rules("domains", "casino.example\n");
    let rules = TextRules::new(set.into_rules(), Default::default());
    let blocks = |dialled| {
        let mut plaintext = rules.connect(FLOW, Enforcement::Exact).dialled_as(Some(dialled));
        let findings = plaintext.inspect(Direction::ToServer, get("other.example").as_bytes());
        findings.unwrap().iter().any(bb_engine::Finding::blocks)
    };
    assert!(blocks("www.casino.example") && !blocks("other.example"));

    let mut set = RuleSet::default();
    set.add_rules("domains", "casino.example\n");
    let bundle = &Lab::under(&set, Enforcement::Exact, Choices::default()).bundle;
    let stored = bb_ruleset::Bundle::open(&bundle.to_bytes(), &"bundle").unwrap();
    let index = std::sync::Arc::new(bb_blind_engine::RuleIndex::new(&stored));
    let hello = hello_for_localhost();
    let blocks = |dialled| {
        let mut blind =
            bb_blind_engine::Blind::new(index.clone(), FLOW, Some(dialled), Enforcement::Exact);
        blind.handle_bytes(Direction::ToServer, &hello).iter().any(|(_, finding)| finding.blocks())
    };
    assert!(blocks("www.casino.example") && !blocks("localhost"));
}

fn hello_for_localhost() -> Vec<u8> {
    let config = std::sync::Arc::new(Lab::default().site.client);
    let mut client =
        rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let mut hello = Vec::new();
    client.write_tls(&mut hello).unwrap();
    hello
}

//! Tests the keywords of Suricata 7 and 8: transforms, datasets, frames, and rules on both directions.

mod support;

use bb_engine::{Enforcement, Finding};
use bb_fields::http2_frame::frame;
use bb_manifest::Direction::{self, ToClient, ToServer};

use support::{judge, load};

/// How often a rule alerts on one connection.
fn alerts(rule: &str, writes: &[(Direction, impl AsRef<[u8]>)]) -> usize {
    let findings = judge(&load(rule), Enforcement::Alert, writes);
    findings.iter().filter(|finding| matches!(finding, Finding::Alert { .. })).count()
}

fn http(options: &str) -> String {
    format!("alert http any any -> any any ({options} sid:1;)")
}

fn message(start: &str, body: &[u8]) -> Vec<u8> {
    [format!("{start}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn put(body: &[u8]) -> (Direction, Vec<u8>) {
    (ToServer, message("PUT / HTTP/1.1\r\nHost: a", body))
}

#[test]
fn each_transform_matches_and_just_misses() {
    let cases: [(&str, &[u8], &[u8]); 12] = [
        (r#"from_base64: offset 2, bytes 4; content:"abc"; bsize:3;"#, b"x=YWJjZGVm", b"x=YWJk"),
        (r#"from_base64: mode rfc2045; content:"abcd";"#, b"YW Jj\nZA==", b"YW Jj"),
        (r#"from_base64: mode strict; content:"abc";"#, b"YWJj", b"YWJj!"),
        (r#"pcrexform:"k=(\w+)"; content:"v"; startswith;"#, b"a k=v1", b"v k=1v"),
        (r#"xor:"0120"; content:"abc";"#, b"`Bb", b"abc"),
        (r#"to_md5; content:"|90 01 50 98|"; startswith;"#, b"abc", b"abd"),
        (r#"to_sha1; content:"|a9 99 3e 36|"; startswith;"#, b"abc", b"abd"),
        (r#"to_sha256; content:"|ba 78 16 bf|"; startswith;"#, b"abc", b"abd"),
        (r#"domain; content:"shop.co.uk"; bsize:10;"#, b"www.shop.co.uk", b"shop.co.uk.a.com"),
        (r#"tld; content:"co.uk"; startswith;"#, b"www.shop.co.uk", b"co.uk.com"),
        (
            r#"zlib_deflate; content:"abc";"#,
            b"\x78\x9c\x4b\x4c\x4a\x06\x00\x02\x4d\x01\x27",
            b"\x78\x9c",
        ),
        ("entropy: offset 1, value >= 2.0;", b"aabcd", b"abbcd"),
    ];
    for (options, hit, miss) in cases {
        let rule = http(&format!("http.request_body; {options}"));
        assert_eq!([hit, miss].map(|body| alerts(&rule, &[put(body)])), [1, 0], "{options}");
    }
}

#[test]
fn a_dataset_changes_only_when_its_whole_rule_matches() {
    let rule = http(r#"http.request_body; dataset:set,seen,type string; http.uri; pcre:"/^.$/";"#);
    let other = (ToServer, message("PUT /other HTTP/1.1", b"b"));
    assert_eq!(alerts(&rule, &[put(b"a"), put(b"a"), other, put(b"b")]), 2);
    let by_address = http("flow:to_server; ip.dst; dataset:set,servers,type ip;");
    assert_eq!(alerts(&by_address, &[put(b"a"), put(b"b")]), 1);
}

#[test]
fn an_empty_body_is_no_file() {
    let exchange = |body| [put(b""), (ToClient, message("HTTP/1.1 200 OK", body))];
    for (options, expected) in
        [("absent;", [1, 0]), (r#"content:!"z";"#, [0, 1]), ("filesize:<1kb;", [0, 1])]
    {
        let rule = http(&format!("flow:to_client; file.data; {options}"));
        assert_eq!(
            [&b""[..], b"a"].map(|body| alerts(&rule, &exchange(body))),
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_rule_on_both_directions_needs_one_exchange_and_its_own_client() {
    let rule = r#"alert http 10.0.0.0/8 any => any any (http.request_body; content:"ask"; http.stat_code; content:"201"; sid:1;)"#;
    let reply = |code: u16| (ToClient, message(&format!("HTTP/1.1 {code} X"), b""));
    assert_eq!(alerts(rule, &[put(b"ask"), reply(201)]), 1);
    assert_eq!(alerts(rule, &[put(b"ask"), reply(200), put(b"no"), reply(201)]), 0);
    assert_eq!(alerts(&rule.replace("10.0.0.0", "192.0.0.0"), &[put(b"ask"), reply(201)]), 0);
}

#[test]
fn frames_and_protocols_are_told_apart() {
    let frames = [
        frame(4, 0, 0, &[0, 3, 0, 0, 0, 100]),
        frame(8, 0, 0, &[0, 0, 1, 0]),
        frame(7, 0, 0, &[0, 0, 0, 0, 0, 0, 0, 11]),
    ];
    let http2 = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frames.concat()].concat();
    let http2 = Vec::from_iter(http2.chunks(5).map(|part| (ToServer, part)));
    let upgrade = "Upgrade: websocket\r\nConnection: upgrade\r\n\r\n";
    let websocket = [
        (ToServer, format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}").into_bytes()),
        (ToClient, format!("HTTP/1.1 101 X\r\n{upgrade}").into_bytes()),
        (ToClient, b"\x81\x02hi\x82\x02ho\x89\x00".into()),
    ];
    let rule = |options| format!("alert tcp any any -> any any ({options} sid:1;)");
    for (hit, miss) in [
        ("http2.frametype:GOAWAY;", "http2.frametype:PING;"),
        ("http2.errorcode:ENHANCE_YOUR_CALM;", "http2.errorcode:CANCEL;"),
        (
            "http2.settings:SETTINGS_MAX_CONCURRENT_STREAMS>99;",
            "http2.settings:SETTINGS_ENABLE_PUSH;",
        ),
        ("http2.window:256;", "http2.window:<256;"),
        ("http2.frametype:8;", "app-layer-protocol:!tls;"),
        ("app-layer-protocol:http2;", "app-layer-protocol:!http;"),
    ] {
        assert_eq!([hit, miss].map(|options| alerts(&rule(options), &http2)), [1, 0], "{hit}");
    }
    for (hit, miss) in [
        ("websocket.opcode:ping;", "websocket.opcode:pong;"),
        (
            r#"websocket.opcode:text; websocket.payload; content:"hi";"#,
            r#"websocket.opcode:text; websocket.payload; content:"ho";"#,
        ),
        ("websocket.flags:fin,!comp;", "websocket.mask:>=0;"),
        (
            "flow:to_client; app-layer-protocol:http1,original;",
            "flow:to_client; app-layer-protocol:tls,either;",
        ),
    ] {
        assert_eq!([hit, miss].map(|options| alerts(&rule(options), &websocket)), [1, 0], "{hit}");
    }
}

#[test]
fn a_body_that_only_claims_to_be_gzip_is_read_and_still_undecided() {
    let writes = [(ToServer, message("PUT / HTTP/1.1\r\nContent-Encoding: gzip", b"plain"))];
    let findings =
        judge(&load(&http(r#"http.request_body; content:"plain";"#)), Enforcement::Alert, &writes);
    assert!(matches!(findings[..], [Finding::Gap { .. }, Finding::Alert { .. }]), "{findings:?}");
}

#[test]
fn requires_leaves_out_the_rules_of_other_engines() {
    for (requirement, is_met) in [
        ("version >= 7.0.4 < 8 | >= 8.0.0, feature ja4, keyword xor", true),
        ("version >= 7 < 8", false),
        ("version > 8", false),
        ("feature geoip", false),
    ] {
        let mut set = bb_compiler::RuleSet::default();
        set.add_rules("", &http(&format!("requires: {requirement};")));
        assert_eq!(
            (set.rules().count(), set.unsupported().count()),
            (is_met.into(), (!is_met).into())
        );
    }
}

#[test]
fn a_flows_age_counts_from_its_first_packet() {
    let rules = load("alert tcp any any -> any any (flow.age:>20; sid:1;)");
    let mut flow = support::connector(&rules, Enforcement::Alert)("10.0.0.1:5000");
    let found = [100, 120, 121].map(|second| {
        flow.set_time(std::time::UNIX_EPOCH + std::time::Duration::from_secs(second));
        flow.packet(ToServer, bb_rule::Packet::DATA).len()
    });
    assert_eq!(found, [0, 0, 1]);
}

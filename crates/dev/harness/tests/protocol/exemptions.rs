//! A `pass` rule that reads a message exempts only its own exchange from keywords and lists.

use bb_compiler::RuleSet;
use bb_fields::http2_frame::frame;
use bb_manifest::Direction::{ToClient, ToServer};

use super::everywhere::*;

const MARK: &str = "WATERMARK-4711";

/// The keyword has the sid 1, and the list of hosts the sid 2.
fn rules() -> Everywhere {
    let mut set = RuleSet::default();
    set.add_rules(
        "test.rules",
        r#"pass http any any -> any any (http.uri; content:"/zq-allowed"; sid:11;)
           drop http any any -> any any (http.uri; content:"/zq-attack"; sid:12;)
           drop http any any -> any any (http.uri; content:"/zq-pattern"; pcre:"/\d$/"; sid:13;)"#,
    );
    set.add_rules("domains", "casino.example\n");
    set.add_keywords("keywords", MARK);
    Everywhere::of(&set)
}

#[test]
fn on_http1_the_next_exchange_is_checked_again() {
    let rules = rules();
    let exempt = [request("/zq-allowed", "Host: casino.example\r\n", MARK), response(MARK)];
    let then = |next: &[Write]| [&exempt[..], next].concat();
    rules.assert(&then(&exempt), &[], false);
    rules.assert(&then(&[request("/", "", MARK)]), &[1], true);
    rules.assert(&then(&[request("/", &format!("X: {MARK}\r\n"), "")]), &[1], true);
    rules.assert(&then(&[request("/", "", ""), response(MARK)]), &[1], true);
    rules.assert(&then(&[request("/", "Host: casino.example\r\n", "")]), &[776_066_092], true);
    // Other rules stay off for the whole connection, as in Suricata.
    rules.assert(&then(&[request("/zq-attack/zq-pattern1", "", "")]), &[], false);
    // So the second request of one write is not exempt either.
    let both = [exempt[0].1.clone(), request("/", "", MARK).1].concat();
    rules.assert(&[(ToServer, both)], &[1], true);
}

#[test]
fn on_http2_a_stream_beside_the_exempt_one_is_checked() {
    let rules = rules();
    let data = |stream| (ToServer, frame(0, 0, stream, MARK.as_bytes()));
    let exempt = [http2_preface(), http2_head(1, "/zq-allowed", &[]), data(1)];
    let then = |next: &[Write]| [&exempt[..], next].concat();
    rules.assert(&then(&[http2_head(3, "/", &[])]), &[], false);
    rules.assert(&then(&[http2_head(3, "/", &[]), data(3)]), &[1], true);
    rules.assert(&then(&[http2_head(3, "/", &[("x", MARK)])]), &[1], true);
}

#[test]
fn an_exempt_response_need_not_be_decodable_and_the_next_must() {
    let head = "HTTP/1.1 200 OK\r\nContent-Encoding: compress\r\nContent-Length: 1\r\n\r\n";
    let packed = (ToClient, format!("{head}x").into_bytes());
    let writes = [request("/zq-allowed", "", ""), packed.clone(), request("/", "", ""), packed];
    rules().assert(&writes, &[], true);
}

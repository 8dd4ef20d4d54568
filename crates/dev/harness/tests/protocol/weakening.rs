//! A rule is weakened only on the traffic where it differs from what was written.

use bb_blind_engine::UnenforcedDrops;
use bb_engine::{Enforcement, Override, Overrides};
use bb_rule::RuleId;
use bb_web::rewrite;

use super::everywhere::*;

const MARKER: &str = "EVILMARKER123";

#[test]
fn a_rule_that_uploads_weaken_still_blocks_downloads() {
    let rules = Everywhere::new(
        r#"drop http any any -> any any (content:"HTTP/1.1"; file.data; content:"EVILMARKER123"; sid:1;)"#,
    );
    rules.assert(&[request("/", "", ""), response(MARKER)], &[1], true);
    rules.assert(&[request("/", "", MARKER)], &[1], false);
}

#[test]
fn a_test_of_a_bit_is_weakened_only_in_the_direction_that_sets_the_bit() {
    let lab = super::Lab::classic(
        r#"alert http any any -> any any (http.uri; content:"/zq-marked"; flowbits:set,a; noalert; sid:1;)
           drop http any any -> any any (content:"EVILMARKER123"; flowbits:isset,a; sid:2;)"#,
    );
    let mut connection = super::sent(&lab, super::Mode::Solo, request("/zq-marked", "", "").1);
    connection.server.send(response(MARKER).1);
    assert_eq!(connection.run().client.received, b"");
}

/// This ties the compiler's list of the proxy's changes to what the proxy does.
#[test]
fn a_rule_on_a_header_that_the_proxy_changes_is_reported_and_blocks_where_it_matches() {
    for (name, value) in [
        ("Proxy-Connection", "keep-alive"),
        ("Proxy-Authorization", "Basic enE6enE="),
        ("Sec-WebSocket-Extensions", "permessage-deflate"),
        ("Upgrade", "h2c"),
        ("Accept-Encoding", "gzip, sdch"),
        ("Grpc-Accept-Encoding", "snappy"),
        ("Accept-Encoding", "zstd, identity;q=0.123"),
        ("Expect-Ct", "max-age=zq"),
    ] {
        let mut request_head = hyper::HeaderMap::new();
        request_head
            .insert(name.parse::<hyper::header::HeaderName>().unwrap(), value.parse().unwrap());
        rewrite::keep_inspectable(&mut request_head);
        let is_changed = request_head.get(name).is_none_or(|sent| sent != value);

        let content = format!("{name}: {value}").replace(';', "|3b|");
        let rules = Everywhere::new(&format!(
            r#"drop http any any -> any any (flow:to_server; http.header; content:"{content}"; sid:1;)"#
        ));
        for lab in &rules.labs {
            let weakened = &lab.bundle.secret().rules[0].weakened;
            let is_reported = weakened.iter().any(|how| how.to_string().contains("bb-proxy"));
            assert_eq!(is_reported, is_changed, "{content}");
        }
        rules.assert(&[request("/", &format!("{name}: {value}\r\n"), "")], &[1], true);
    }
}

#[test]
fn drop_rules_that_do_not_block_are_counted_by_cause() {
    let lab = super::Lab::classic(
        r#"drop http any any -> any any (content:"HTTP/1.1"; file.data; content:"EVILMARKER123"; sid:1;)
           drop http any any -> any any (http.uri; content:"/etc/passwd"; sid:2;)
           drop dns any any -> any any (sid:3;)
           drop tls any any -> any any (ja3.hash; content:"0123456789abcdef"; sid:4;)
           alert http any any -> any any (content:"HTTP/1.1"; file.data; content:"EVILMARKER456"; sid:5;)"#,
    );
    let count = |enforcement, overrides: &[(u32, Override)]| {
        let overrides = overrides.iter().map(|&(sid, change)| (RuleId(1, sid), change)).collect();
        let counts = UnenforcedDrops::count(&lab.bundle, enforcement, &Overrides(overrides));
        [counts.unsupported, counts.overridden, counts.alert_policy, counts.weakened]
    };
    assert_eq!(count(Enforcement::Exact, &[]), [1, 0, 0, 1]);
    assert_eq!(count(Enforcement::Weakened, &[]), [1, 0, 0, 0]);
    assert_eq!(count(Enforcement::Alert, &[]), [1, 0, 3, 0]);
    let overrides = [(2, Override::Alert), (5, Override::Drop)];
    assert_eq!(count(Enforcement::Exact, &overrides), [1, 1, 0, 2]);
}

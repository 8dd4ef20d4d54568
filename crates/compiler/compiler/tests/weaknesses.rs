//! What the compiler reports of a rule on HTTP/2, and through the proxy.

use bb_compiler::{Model, RuleSet, fit};
use bb_manifest::Direction::{ToClient, ToServer};
use bb_rule::{Rule, Test, Traffic, Versions};
use bb_ruleset::Choices;

fn load(rules: &str) -> RuleSet {
    let mut set = RuleSet::default();
    set.add_rules("test", rules);
    assert_eq!((set.bad_lines(), set.unsupported().next()), (&[][..], None));
    set
}

fn rule(start: &str, options: &str) -> Rule {
    load(&format!("{start} any any -> any any ({options} sid:1;)")).into_rules().remove(0)
}

fn on_headers(options: &str) -> Rule {
    rule("drop http", &format!("flow:to_server; http.header; {options}"))
}

/// What the first variant for HTTP/2 looks for first.
fn respelt(rule: &Rule) -> Option<String> {
    let variant = rule.variants.iter().find(|variant| variant.versions == Versions::Http2)?;
    Some(match variant.buffer_tests.first().map(|tests| &tests.tests[0]) {
        Some(Test::Regex { pattern, .. }) => pattern.clone(),
        _ => String::from_utf8(variant.contents[0].keyword.text.clone()).unwrap(),
    })
}

#[test]
fn names_are_told_from_values() {
    for (options, expected) in [
        (r#"content:"Bot/1|0d 0a|X-Id: A: B|0d 0a|Acc";"#, Some("Bot/1\r\nx-id: A: B\r\nacc")),
        (r#"content:"Token: Abc";"#, Some("token: Abc")),
        (r#"content:!"Referer";"#, Some("referer")),
        (r#"content:"X-Evil";"#, Some("x-evil")),
        (r#"content:"host: a.test"; nocase;"#, Some(":authority: a.test")),
        (r#"pcre:"/\n(?:Foo|Bar)\x3a\s[A-Z]Baz/";"#, Some(r"(?:\n(?:foo|bar)\x3a\s[A-Z]Baz)")),
        (r#"pcre:"/[Uu]ser-[Aa]gent: A/";"#, Some("(?:user-agent: A)")),
        (r#"content:"EVILMARKER";"#, None),
        (r#"content:"MSIE 6.0|3b| Windows NT";"#, None),
        (r#"content:"Https://Example";"#, None),
        (r#"content:"x-own: Abc";"#, None),
        (r#"content:"User-Agent: A"; nocase;"#, None),
    ] {
        let rule = on_headers(options);
        assert_eq!(respelt(&rule).as_deref(), expected, "{options}");
        assert_eq!(rule.weakened, [], "{options}");
    }
}

#[test]
fn what_cannot_be_respelt_is_weakened_on_later_versions_only() {
    for (options, reason, still_blocks) in [
        (r#"content:"USER-AGENT: a";"#, "unusual case", true),
        (r#"content:"user-agent: a";"#, "unusual case", true),
        (r#"content:"user-agent: ";"#, "unusual case", false),
        (r#"content:!"User-agent: ";"#, "unusual case", false),
        (r#"content:"User-agent";"#, "unusual case", true),
        (r#"content:"ser-Agen";"#, "not recognised", true),
        (r#"pcre:"/^[A-Z]{4}: 1/m";"#, "not recognised", true),
        (r#"pcre:!"/^[A-Z]{4}: 1/m";"#, "not recognised", false),
        (r#"content:"Accept: a"; startswith;"#, "where headers lie", true),
        (r#"content:!"Connection: ";"#, "never have", false),
    ] {
        let rule = on_headers(options);
        let [weakness] = &rule.weakened[..] else { panic!("{options}: {:?}", rule.weakened) };
        assert!(weakness.traffic == Traffic::Http2 && weakness.how.contains(reason), "{options}");
        assert!(rule.is_reliable(ToServer, false), "{options}");
        assert_eq!(rule.is_reliable(ToServer, true), still_blocks, "{options}");
    }
    assert_eq!(rule("drop http2", r#"http.header; content:"user-agent: ";"#).weakened, []);
}

#[test]
fn a_pass_rule_never_matches_more_on_http2() {
    let pass = rule("pass http", r#"flow:to_server; http.header; content:"user-agent: ";"#);
    assert!(pass.variants.iter().all(|variant| variant.versions == Versions::Http1));
}

#[test]
fn rules_that_the_proxy_defeats_say_why_and_stay_in_force() {
    for (start, options, reason) in [
        ("drop tls", r#"ja3.hash; content:"0123456789abcdef";"#, "proxy's own"),
        ("drop tls", r#"ja4.hash; content:"t13d1516h2_8daa";"#, "proxy's own"),
        ("drop tls", r#"ja3s.hash; content:"0123456789abcdef";"#, "proxy's own"),
        ("drop tls", r#"tls.version:1.0;"#, "proxy's own"),
        ("drop tls", r#"tls.cert_subject; content:"CN=evil";"#, "certificate"),
        ("drop http", r#"http.accept_enc; content:"compress, zq";"#, "Accept-Encoding"),
        ("drop http", r#"http.request_line; content:"GET http://zq.example";"#, "target"),
        (
            "drop http",
            r#"flow:to_server; http.header_names; content:"Proxy-Connection";"#,
            "removes",
        ),
    ] {
        let set = load(&format!("{start} any any -> any any ({options} sid:1;)"));
        let choices = Choices { exact_only: true, ..Choices::default() };
        let fitting = fit(&set, &choices, &Model::default()).unwrap();
        let [rule] = &fitting.rules[..] else { panic!("{options}: {:?}", fitting.unsupported) };
        let [weakness] = &rule.weakened[..] else { panic!("{options}: {:?}", rule.weakened) };
        assert!(weakness.traffic == Traffic::Proxied && weakness.how.contains(reason), "{options}");
        assert!(rule.is_always_reliable());
    }
    assert_eq!(rule("drop tls", r#"tls.sni; content:"evil.example";"#).weakened, []);
    assert_eq!(rule("drop http", r#"http.accept_enc; content:"gzip, defl";"#).weakened, []);
}

#[test]
fn a_test_of_a_bit_is_weakened_where_the_rule_that_sets_it_is() {
    let set = load(
        r#"alert http any any -> any any (flow:to_server; http.uri; content:"/zq-marked"; http.header; content:!"Connection: "; flowbits:set,a; sid:1;)
           drop http any any -> any any (http.response_body; content:"EVILMARKER123"; flowbits:isset,a; sid:2;)"#,
    );
    let tester = &fit(&set, &Choices::default(), &Model::default()).unwrap().rules[1];
    assert!(tester.is_reliable(ToClient, false) && !tester.is_reliable(ToClient, true));
}

#[test]
fn a_rule_on_a_hosts_final_dot_is_reported() {
    let dotted = rule("alert http", r#"http.host; content:"example."; endswith;"#);
    assert!(dotted.describe_weaknesses().contains("http.host.raw"));
}

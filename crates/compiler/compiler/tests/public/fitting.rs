//! How a public rule runs by itself.

use bb_compiler::{Model, RuleSet, fit};
use bb_manifest::Direction::ToClient;
use bb_rule::{Rule, Stage};
use bb_ruleset::{Choices, KindNote};

use super::{fitted, fitted_under, left_out, load, on_download, on_uri, rule, running, with_cause};

#[test]
fn a_public_rule_runs_as_written_with_no_anchor() {
    let rules = [
        rule(1, "drop http", r#"http.header; content:"X-A: b";"#),
        rule(2, "drop tcp", r#"content:"a";"#),
    ];
    for choices in [Choices::default(), Choices::classic()] {
        let written = load(&[], &rules).into_rules().into_iter();
        let expected = Vec::from_iter(written.map(|rule| Rule { stage: Stage::Endpoints, ..rule }));
        assert_eq!(fitted_under(choices, &[], &rules).rules, expected);
    }
}

#[test]
fn a_secret_rule_that_would_run_as_public_is_noted() {
    let fitting = fitted(
        &[
            rule(1, "drop tcp", r#"content:"a";"#),
            rule(2, "drop tcp", r#"content:"a"; pcre:"/b/";"#),
            on_uri(3, "drop", ""),
        ],
        &[],
    );
    assert_eq!(fitting.unsupported.len(), 2);
    assert_eq!(Vec::from_iter(fitting.notes), [((1, 1), KindNote::WouldRunIfPublic)]);
}

#[test]
fn a_public_keyword_has_no_least_length() {
    let mut set = RuleSet::default();
    set.add_keywords("secret", "ab\n");
    set.add_public_keywords("public", "ab\n");
    let fitting = fit(&set, &Choices::default(), &Model::default()).unwrap();
    assert!(!left_out(&fitting, 1).is_public);
    assert_eq!(running(&fitting, 2).stage, Stage::Endpoints);
}

#[test]
fn patterns_byte_tests_and_transforms_need_probable_cause() {
    for options in
        [r#"pcre:"/a/";"#, "byte_test:1,=,1,0;", r#"http.host; dotprefix; content:".a";"#]
    {
        let public = [on_uri(1, "drop", options)];
        let fitting = fitted(&[], &public);
        let refused = left_out(&fitting, 1);
        assert!(refused.is_public && refused.reason.contains("`--privacy probable-cause`"));
        let fitting = fitted_under(with_cause(Choices::default()), &[], &public);
        assert_eq!(running(&fitting, 1).stage, Stage::Endpoints);
    }
}

#[test]
fn a_handshake_rule_is_secret_if_endpoints_may_not_run_it() {
    let public = [rule(1, "drop tls", r#"tls.sni; pcre:"/a/";"#)];
    let fitting = fitted(&[], &public);
    assert_eq!(fitting.rules[0].stage, Stage::Handshake);
    assert!(!fitting.rules[0].is_public);
    assert_eq!(fitting.notes[&(1, 1)], KindNote::NeedsProbableCause);
    let fitting = fitted_under(with_cause(Choices::default()), &[], &public);
    assert!(fitting.rules[0].is_public && fitting.notes.is_empty());
}

#[test]
fn rules_on_addresses_stay_on_the_middlebox_and_tcp_headers_stay_unseen() {
    let fitting =
        fitted(&[], &[rule(1, "drop ip", ""), rule(2, "drop tcp", r#"flags:R; content:"a";"#)]);
    let on_addresses = running(&fitting, 1);
    assert_eq!((on_addresses.stage, on_addresses.is_public), (Stage::Handshake, true));
    assert!(left_out(&fitting, 2).reason.contains("TCP headers"));
}

#[test]
fn the_proxy_does_not_weaken_a_public_rule_on_the_programs_hello_or_a_certificate() {
    for (options, is_weakened_if_public) in [
        (r#"flow:to_server; ja3.hash; content:"0123";"#, false),
        (r#"flow:to_client; tls.cert_subject; content:"CN=a";"#, false),
        (r#"flow:to_client; ja3s.hash; content:"0123";"#, true),
        (r#"flow:to_server; content:"|18 03|";"#, true),
    ] {
        let rules = [rule(1, "drop tls", options)];
        assert!(!fitted(&rules, &[]).rules[0].weakened.is_empty(), "{options}");
        let public = fitted(&[], &rules).rules.remove(0);
        assert_eq!((public.stage, public.is_public), (Stage::Handshake, true));
        assert_eq!(!public.weakened.is_empty(), is_weakened_if_public, "{options}");
    }
}

#[test]
fn connection_bits_are_exact_unless_their_setter_does_not_run() {
    let rules = |setter: &str| {
        [
            on_uri(1, "alert", &format!("flowbits:toggle,a; {setter}")),
            on_uri(2, "drop", "flowbits:isset,a;"),
        ]
    };
    let tester =
        |setter| running(&fitted_under(Choices::classic(), &[], &rules(setter)), 2).clone();
    assert_eq!(tester("").weakened, []);
    assert!(!tester(r#"pcre:"/a/";"#).is_always_reliable());
}

#[test]
fn a_pass_rule_cannot_depend_on_what_only_the_middlebox_knows() {
    let fitting = fitted(
        &[],
        &[
            on_uri(1, "pass", "threshold:type both,track by_src,count 2,seconds 9;"),
            on_uri(2, "pass", "xbits:isset,host,track ip_src;"),
            on_uri(3, "alert", "xbits:isset,host,track ip_src; flowbits:set,own;"),
            on_uri(4, "pass", "flowbits:isset,own;"),
            on_download(5, "pass", ""),
        ],
    );
    assert!(left_out(&fitting, 1).reason.contains("thresholds"));
    assert!([2, 4].iter().all(|&sid| left_out(&fitting, sid).reason.contains("hosts' bits")));
    assert_eq!(running(&fitting, 5).weakened, []);
}

#[test]
fn what_several_clients_download_is_not_counted_together() {
    let rate = |kind, track, count| format!("{kind} track {track}, count {count}, seconds 9;");
    for (options, can_miss) in [
        (rate("threshold:type both,", "by_src", 2), true),
        (rate("threshold:type threshold,", "by_rule", 2), true),
        (rate("detection_filter:", "by_src", 1), true),
        ("xbits:set,a,track ip_src;".into(), true),
        (rate("threshold:type both,", "by_src", 1), false),
        (rate("threshold:type limit,", "by_src", 5), false),
        (rate("threshold:type both,", "by_dst", 2), false),
        (rate("threshold:type both,", "by_both", 2), false),
        ("xbits:set,a,track ip_dst;".into(), false),
    ] {
        let fitting = fitted(&[], &[on_download(1, "drop", &options), on_uri(2, "drop", &options)]);
        let download = running(&fitting, 1);
        assert_eq!(!download.weakened.is_empty(), can_miss, "{options}");
        assert!(download.is_reliable(ToClient, false), "{options}");
        assert_eq!(running(&fitting, 2).weakened, [], "{options}");
    }
}

#[test]
fn a_test_of_a_bit_that_another_clients_download_sets_is_weakened() {
    let fitting = fitted(
        &[],
        &[
            on_download(1, "alert", "xbits:set,server,track ip_src;"),
            on_uri(2, "drop", "xbits:isset,server,track ip_dst; flowbits:set,own;"),
            on_uri(3, "drop", "flowbits:isset,own;"),
            on_uri(4, "drop", "xbits:isnotset,server,track ip_dst;"),
        ],
    );
    for (sid, still_blocks) in [(2, true), (3, true), (4, false)] {
        let tester = running(&fitting, sid);
        assert!(tester.describe_weaknesses().contains("only for that client"), "{sid}");
        assert_eq!(tester.is_always_reliable(), still_blocks, "{sid}");
    }
}

//! A report never affects a secret rule.

use bb_rule::{Action, Stage};
use bb_ruleset::{Choices, KindNote};

use super::{fitted, fitted_under, left_out, on_download, on_uri, rule, running, sids, with_cause};

#[test]
fn a_rule_that_tests_a_secret_rules_bit_is_secret_and_so_are_its_own_testers() {
    let fitting = fitted(
        &[on_uri(1, "alert", "flowbits:set,a;")],
        &[
            on_uri(2, "drop", "flowbits:isset,b;"),
            on_uri(3, "alert", "flowbits:isset,a; flowbits:set,b;"),
            on_uri(4, "drop", "flowbits:isset,c;"),
        ],
    );
    assert_eq!(sids(fitting.public_rules()), [4]);
    for sid in [2, 3] {
        assert_eq!(running(&fitting, sid).stage, Stage::Tags);
        assert_eq!(fitting.notes[&(1, sid)], KindNote::TestsSecretBit);
    }
}

#[test]
fn a_rule_that_is_kept_secret_is_weakened_by_the_proxy_as_any_secret_one() {
    let fitting = fitted(
        &[rule(1, "alert tls", r#"tls.sni; content:"a"; flowbits:set,a;"#)],
        &[rule(2, "drop tls", r#"ja3.hash; content:"0123"; flowbits:isset,a;"#)],
    );
    assert!(running(&fitting, 2).describe_weaknesses().contains("the proxy's own"));
}

#[test]
fn each_public_rule_that_a_secret_rules_bits_depend_on_has_a_silent_copy() {
    let rate = "threshold:type limit,track by_src,count 1,seconds 9;";
    let fitting = fitted(
        &[on_uri(1, "drop", "flowbits:isset,a;")],
        &[
            on_uri(2, "drop", &format!("flowbits:isset,b; flowbits:set,a; {rate}")),
            on_uri(3, "alert", "flowbits:set,b; xbits:toggle,other,track ip_src;"),
            on_uri(4, "alert", "flowbits:set,unrelated;"),
        ],
    );
    assert_eq!((sids(&fitting.rules), sids(&fitting.copies)), (vec![1, 2, 3, 4], vec![2, 3]));
    assert_eq!(sids(fitting.public_rules()), [2, 3, 4]);
    assert_eq!(running(&fitting, 1).weakened, []);
    for copy in &fitting.copies {
        assert_eq!((copy.action, copy.stage), (Action::Alert, Stage::Tags));
        assert!(copy.silent && !copy.is_public && copy.rates.is_empty());
    }
    // Reports toggle the other bit, and the copy would toggle it back.
    assert_eq!(Vec::from_iter(fitting.copies[1].bit_names(false)), ["b"]);
}

#[test]
fn a_secret_rule_is_weakened_if_a_copy_cannot_run() {
    let fitting = fitted(
        &[on_uri(1, "drop", "flowbits:isset,a;")],
        &[
            rule(2, "alert http", r#"http.uri; content:"a"; flowbits:set,a;"#),
            on_uri(3, "drop", "flowbits:isset,a;"),
        ],
    );
    assert!(!running(&fitting, 1).is_always_reliable());
    assert!([2, 3].iter().all(|&sid| running(&fitting, sid).weakened.is_empty()));
    assert!(fitting.copies.is_empty() && fitting.unsupported.is_empty());
}

#[test]
fn a_secret_rule_that_does_not_run_needs_no_copy() {
    let fitting = fitted(
        &[rule(1, "drop http", r#"http.uri; content:"a"; flowbits:isset,a;"#)],
        &[on_uri(2, "alert", "flowbits:set,a;"), on_download(3, "pass", "")],
    );
    assert_eq!((sids(&fitting.rules), sids(&fitting.copies)), (vec![2, 3], vec![]));
    assert!(!fitting.is_tagged());
}

#[test]
fn under_classic_a_copy_on_plaintext_has_a_screen() {
    let fitting = fitted_under(
        with_cause(Choices::classic()),
        &[on_download(1, "drop", r#"pcre:"/a/"; flowbits:isset,a;"#)],
        &[on_uri(2, "alert", r#"pcre:"/b/"; flowbits:set,a;"#)],
    );
    assert_eq!(fitting.copies[0].stage, Stage::Plaintext);
    assert_eq!(sids(&fitting.screens), [1, 2]);
}

#[test]
fn a_rule_that_tests_a_host_bit_that_a_secret_rule_tests_is_secret() {
    let tester = |sid| on_download(sid, "drop", "xbits:isset,a,track ip_dst;");
    let fitting =
        fitted(&[tester(1)], &[on_uri(2, "alert", "xbits:set,a,track ip_src;"), tester(3)]);
    assert_eq!((sids(fitting.public_rules()), sids(&fitting.copies)), (vec![2], vec![2]));
    assert_eq!(fitting.notes[&(1, 3)], KindNote::SharesHostBit);
    assert_eq!(running(&fitting, 1).weakened, []);
}

#[test]
fn a_setter_on_the_handshake_needs_no_copy_but_cannot_pass_a_report_on() {
    let secret = [on_download(1, "drop", "xbits:isset,a,track ip_dst;")];
    let setter = |options| {
        let options = format!(r#"tls.sni; content:"a"; xbits:set,a,track ip_src; {options}"#);
        rule(2, "alert tls", &options)
    };
    let fitting = fitted(&secret, &[setter("")]);
    assert_eq!((sids(fitting.public_rules()), sids(&fitting.copies)), (vec![2], vec![]));
    assert_eq!(running(&fitting, 1).weakened, []);

    let reported = on_uri(3, "alert", "xbits:set,b,track ip_src;");
    let fitting = fitted(&secret, &[setter("xbits:isset,b,track ip_src;"), reported]);
    assert_eq!((sids(fitting.public_rules()), sids(&fitting.copies)), (vec![3], vec![3]));
}

#[test]
fn a_public_pass_rule_has_a_copy_if_a_secret_rule_reads_traffic() {
    let public = [
        on_uri(2, "pass", "flowbits:isset,a;"),
        on_uri(3, "alert", "flowbits:set,a;"),
        rule(4, "pass tls", r#"tls.sni; content:"a";"#),
    ];
    let fitting = fitted(&[on_uri(1, "drop", "")], &public);
    let copies = Vec::from_iter(fitting.copies.iter().map(|copy| (copy.sid, copy.action)));
    assert_eq!(copies, [(2, Action::Pass), (3, Action::Alert)]);
    assert_eq!(sids(fitting.public_rules()), [2, 3, 4]);

    let on_handshake = rule(1, "drop tls", r#"tls.sni; content:"b";"#);
    assert_eq!(fitted(&[on_handshake], &public).copies, []);
}

#[test]
fn a_public_pass_rule_is_unsupported_if_its_copy_is_not_exact() {
    let fitting = fitted(
        &[on_uri(1, "drop", "")],
        &[
            rule(2, "pass http", r#"http.uri; content:"a"; flowbits:set,a;"#),
            on_download(3, "pass", ""),
            on_uri(4, "pass", "flowbits:isset,b;"),
            rule(5, "alert http", r#"http.uri; content:"b"; flowbits:set,b;"#),
            on_uri(6, "drop", "flowbits:isset,a;"),
        ],
    );
    for sid in [2, 3, 4] {
        assert!(left_out(&fitting, sid).reason.contains("must also stop the secret rules"));
    }
    assert_eq!(fitting.copies, []);
    assert!(!running(&fitting, 6).is_always_reliable());
}

#[test]
fn the_copy_of_an_unsupported_pass_rule_only_changes_its_bits() {
    let rate = "threshold:type both,track by_src,count 2,seconds 9;";
    let fitting = fitted(
        &[on_uri(1, "drop", "flowbits:isset,a;")],
        &[on_uri(2, "pass", &format!("flowbits:set,a; {rate}"))],
    );
    assert!(left_out(&fitting, 2).is_public);
    assert_eq!((fitting.copies[0].action, fitting.copies[0].silent), (Action::Alert, true));
}

//! A rule on headers means the same in each version of HTTP.

use super::everywhere::*;

fn dropping(options: &str) -> Everywhere {
    Everywhere::new(&format!("drop http any any -> any any (flow:to_server; {options} sid:1;)"))
}

fn http2(headers: &[(&str, &str)]) -> [Write; 2] {
    [http2_preface(), http2_head(1, "/", headers)]
}

#[test]
fn names_are_in_lower_case_on_http2_and_values_keep_their_case() {
    for options in [
        r#"http.header; content:"User-Agent|3a 20|EvilBot/7";"#,
        r#"http.header.raw; content:"|0d 0a|User-Agent|3a 20|EvilBot/7";"#,
        r#"http.request_header; content:"User-Agent|3a 20|EvilBot/7";"#,
        r#"http.header; content:"EvilBot/"; pcre:"/^User\-Agent\x3a\sEvilBot\/\d\r$/m";"#,
        r#"content:"User-Agent|3a 20|EvilBot/7";"#,
    ] {
        let rules = dropping(options);
        rules.assert(&http2(&[("user-agent", "EvilBot/7")]), &[1], true);
        rules.assert(&http2(&[("user-agent", "evilbot/7")]), &[], false);
        rules.assert(&[request("/", "Host: a\r\nUser-Agent: EvilBot/7\r\n", "")], &[1], true);
        rules.assert(&[request("/", "Host: a\r\nuser-agent: EvilBot/7\r\n", "")], &[], false);
    }
}

#[test]
fn a_negated_name_holds_only_if_the_header_is_absent() {
    let rules = dropping(
        r#"http.user_agent; content:"EvilBot/7"; http.header_names; content:!"|0d 0a|Referer|0d 0a|";"#,
    );
    let agent = ("user-agent", "EvilBot/7");
    rules.assert(&http2(&[agent]), &[1], true);
    rules.assert(&http2(&[agent, ("referer", "/")]), &[], false);
    rules.assert(&[request("/", "User-Agent: EvilBot/7\r\n", "")], &[1], true);
    rules.assert(&[request("/", "User-Agent: EvilBot/7\r\nReferer: /\r\n", "")], &[], false);
}

#[test]
fn the_host_header_is_also_the_authority() {
    let rules = dropping(r#"http.header; content:"Host|3a 20|zq-evil.example|0d 0a|";"#);
    for name in [":authority", "host"] {
        rules.assert(&http2(&[(name, "zq-evil.example")]), &[1], true);
    }
    rules.assert(&http2(&[(":authority", "zq-good.example")]), &[], false);
}

#[test]
fn a_message_that_both_spellings_match_alerts_once() {
    let rules = Everywhere::new(
        r#"alert http any any -> any any (http.header; content:"X-Evil-Header|3a 20|"; sid:1;)"#,
    );
    rules.assert(&http2(&[("x-evil-header", "X-Evil-Header: 1")]), &[1], false);
}

#[test]
fn a_rule_on_an_odd_case_blocks_http1_and_not_every_http2_request() {
    let rules = dropping(r#"http.header; content:"|0d 0a|accept-language|3a 20|";"#);
    rules.assert(&[request("/", "Host: a\r\naccept-language: en\r\n", "")], &[1], true);
    rules.assert(&http2(&[("accept-language", "en")]), &[1], false);
}

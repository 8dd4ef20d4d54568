//! Rules on what a blind middlebox sees in the clear: addresses and the TLS handshake.

use super::*;

fn with_keyword(rules: &str) -> Lab {
    Lab::classic(&format!("{rules}\n{}", RULES.replace("sid:1", "sid:99")))
}

#[test]
fn a_server_name_or_an_address_blocks_before_the_handshake_ends() {
    for rule in [
        r#"drop tls any any -> any 443 (tls.sni; dotprefix; content:".localhost"; endswith; sid:1;)"#,
        r#"drop tls any any -> any any (ssl_state:server_hello; tls.version:1.3; content:"|16 03 03|"; depth:3; sid:1;)"#,
        r#"drop tls any any -> any any (ja3.string; content:"771,"; startswith; ja3.hash; bsize:32; sid:1;)"#,
        "drop ip any any -> 192.0.2.0/24 any (sid:1;)",
        "drop tcp $HOME_NET any -> 192.0.2.1 443 (flags:S; sid:1;)",
    ] {
        let lab = with_keyword(rule);
        for mode in MODES {
            let mut connection = greeting(&lab, mode);
            assert!(is_blocked(connection.run()), "{rule} {mode}");
            assert!(connection.server.received.is_empty(), "{rule} {mode}");
            assert_eq!(logged(&lab), ["1"]);
        }
    }
}

#[test]
fn a_list_of_networks_blocks_its_servers_and_not_its_clients() {
    for (list, blocks) in [("192.0.2.0/24", true), ("10.0.0.0/8", false)] {
        let lab = Lab::classic(list);
        assert_eq!(is_blocked(greeting(&lab, Mode::Solo).run()), blocks, "{list}");
    }
}

#[test]
fn a_certificate_shows_only_in_tls_1_2_and_an_address_rule_alerts_once() {
    let mut lab = with_keyword(
        r#"alert tls any any -> any any (tls.cert_subject; content:"CN=rcgen"; tls.certs; content:"|30|"; startswith; content:"localhost"; sid:1;)
           alert ip 10.0.0.1 any -> any any (sid:2;)
           alert tls any any -> any any (tls.sni; content:"elsewhere"; sid:3;)"#,
    );
    let alerts = |lab: &Lab| {
        prepares(lab, Mode::Solo);
        logged(lab).into_iter().filter(|name| !name.starts_with("bypass")).collect::<Vec<_>>()
    };
    assert_eq!(alerts(&lab), ["2"]);
    lab.site = tls12_site();
    lab.reset_endpoints();
    assert_eq!(alerts(&lab), ["2", "1"]);
}

#[test]
fn a_pass_rule_on_the_server_name_or_on_a_head_ends_inspection_and_is_logged() {
    for (rule, passes) in [
        (r#"pass tls any any -> any any (tls.sni; content:"localhost"; sid:1;)"#, true),
        (r#"pass http any any -> any any (http.host; content:"trusted.example"; sid:1;)"#, true),
        (r#"pass http any any -> any any (http.host; content:"another.example"; sid:1;)"#, false),
    ] {
        let lab = with_keyword(rule);
        let head = "PUT / HTTP/1.1\r\nHost: trusted.example\r\nContent-Length: 99\r\n\r\n";
        assert_eq!(is_blocked(&sent(&lab, Mode::Solo, [head, ATTACK].concat())), !passes);
        assert_eq!(logged(&lab), [if passes { "bypass.pass_rule" } else { "99" }]);
    }
}

#[test]
fn a_warning_before_the_hello_hides_nothing_and_another_protocol_is_undecided() {
    let lab = with_keyword(r#"drop tls any any -> any any (tls.sni; content:"localhost"; sid:1;)"#);
    for (prefix, event) in [
        (&b"\x15\x03\x03\x00\x02\x01\x5a"[..], "1"),
        (b"\x14\x03\x03\x00\x01\x01", "undecided.malformed_handshake"),
        (b"x", "undecided.malformed_handshake"),
    ] {
        let mut connection = greeting(&lab, Mode::Paired);
        connection.alter(bb_driver::Hop::FromClient, move |frame| {
            if let bb_https::wire::Frame::Tls(bytes) = frame {
                *bytes = [prefix, bytes].concat();
            }
        });
        assert!(is_blocked(connection.run()));
        assert_eq!(logged(&lab), [event]);
    }
}

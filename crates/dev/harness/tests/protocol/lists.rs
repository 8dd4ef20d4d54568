//! Lists of domains and URLs are decided from tags alone.

use bb_compiler::RuleSet;
use bb_engine::{Enforcement, TextRules};
use bb_harness::FLOW;
use bb_manifest::Direction;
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
        assert_eq!(lab.bundle.secret().entries.len(), 5);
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

//! Plays one conversation in plaintext, and blind under each profile and mode.

use bb_compiler::RuleSet;
use bb_engine::{Enforcement, Finding, TextRules};
use bb_fields::http2_frame::frame;
use bb_harness::FLOW;
use bb_manifest::Direction;
use bb_ruleset::Choices;

use super::*;

pub type Write = (Direction, Vec<u8>);

pub struct Everywhere {
    plain: TextRules,
    pub labs: [Lab; 2],
}

impl Everywhere {
    pub fn new(rules: &str) -> Self {
        Self::of(&rule_set(rules))
    }

    pub fn of(set: &RuleSet) -> Self {
        assert_eq!((set.bad_lines(), set.unsupported().next()), (&[][..], None));
        let labs = [Choices::default(), Choices::classic()]
            .map(|choices| Lab::probable_cause(set, Enforcement::Exact, choices));
        let plain = TextRules::new(set.rules().cloned().collect(), Default::default());
        Self { plain, labs }
    }

    /// Asserts the sids of the alerts, and whether the last write is blocked. No earlier one may be.
    #[track_caller]
    pub fn assert(&self, writes: &[Write], sids: &[u32], blocks: bool) {
        let mut plaintext = self.plain.connect(FLOW, Enforcement::Exact);
        let (mut alerts, mut is_ended) = (Vec::new(), false);
        for (direction, bytes) in writes {
            assert!(!is_ended, "plaintext blocks too early");
            for finding in plaintext.inspect(*direction, bytes).unwrap() {
                is_ended |= finding.blocks();
                if let Finding::Alert { rule, .. } = finding {
                    alerts.push(self.plain.rules()[rule].sid);
                }
            }
        }
        assert_eq!((&alerts[..], is_ended), (sids, blocks), "in plaintext");

        for (lab, mode) in self.labs.iter().flat_map(|lab| MODES.map(|mode| (lab, mode))) {
            let place = format!("{} {mode:?}", lab.bundle.manifest().profile);
            let mut connection = lab.connect(mode);
            let mut has_arrived = true;
            for (direction, bytes) in writes {
                assert!(has_arrived, "{place} blocks too early");
                parties(&mut connection, *direction == Direction::ToServer)[0].send(bytes);
                let Connection { client, server, .. } = connection.run();
                has_arrived = server.received.len() == client.written()
                    && client.received.len() == server.written();
            }
            let alerts =
                Vec::from_iter(logged(lab).iter().filter_map(|sid| sid.parse::<u32>().ok()));
            assert_eq!((&alerts[..], !has_arrived), (sids, blocks), "{place}");
        }
    }
}

/// An HTTP/1.1 request. Each of `headers` ends in a line break.
pub fn request(path: &str, headers: &str, body: &str) -> Write {
    let len = body.len();
    let text = format!("POST {path} HTTP/1.1\r\n{headers}Content-Length: {len}\r\n\r\n{body}");
    (Direction::ToServer, text.into())
}

pub fn response(body: &str) -> Write {
    (Direction::ToClient, http::ok(body).into())
}

pub fn http2_preface() -> Write {
    (Direction::ToServer, [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(4, 0, 0, &[])[..]].concat())
}

/// The head of an HTTP/2 request, whose stream stays open.
pub fn http2_head(stream: u32, path: &str, headers: &[(&str, &str)]) -> Write {
    let start = [(":method", "POST"), (":scheme", "https"), (":path", path)];
    // Literals that enter no table, so that each head stands alone.
    let literal = |(name, value): &(&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let block = Vec::from_iter(start.iter().chain(headers).flat_map(literal));
    (Direction::ToServer, frame(1, 4, stream, &block))
}

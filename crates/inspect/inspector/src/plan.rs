//! Chooses the checks, analysis and rules for a connection's bytes as they are on the wire.

use bb_classifier::{Protocol, Treatment, Via};

use crate::Decision;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Whether the first bytes must be HTTP. On a link, `protocol=http` is only the client's claim.
    pub checks_head: bool,
    /// Whether the tap of the connection's line gets a copy.
    pub is_tapped: bool,
    /// Whether the connection gets `tls` and `flow` events.
    pub is_analysed: bool,
    pub rules: Option<Reach>,
}

/// What the rules are shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Plaintext.
    Anything,
    /// Plaintext that must be HTTP. Otherwise a client could carry its own TLS there, past all tags.
    HttpOnly,
    /// TLS, as far as it is in the clear.
    ClearPartOfTls,
    /// The TLS handshake, for the rules on handshakes alone, as the others will have the plaintext.
    Handshake,
    /// A captured TCP stream, whose packets' headers the rules are shown too.
    Packets,
}

impl Plan {
    pub fn of(decision: &Decision) -> Self {
        let (treatment, protocol) = (decision.line.treatment, decision.facts.protocol);
        let checks_head = (decision.facts.via, protocol) == (Via::Link, Protocol::Http)
            && treatment != Treatment::Blind;
        let is_analysed = decision.settings.policy.logs_connections;
        let only_rules = |reach| Self { rules: Some(reach), is_analysed, ..Self::default() };
        let rules = match (treatment, protocol) {
            (Treatment::Pass, _) => {
                return Self { checks_head, is_analysed: true, ..Self::default() };
            }
            (Treatment::SharedKeys | Treatment::Split, Protocol::Tls) | (_, Protocol::Quic) => {
                Some(Reach::Handshake)
            }
            (_, Protocol::Tls) => Some(Reach::ClearPartOfTls),
            _ if decision.passes_as_other_protocol() => return only_rules(Reach::Anything),
            (Treatment::Blind, _) => return only_rules(Reach::HttpOnly),
            // SSH's version lines and offers are in the clear.
            _ if protocol.is_encrypted() && protocol != Protocol::Ssh => None,
            _ => Some(Reach::Anything),
        };
        Self {
            checks_head,
            is_tapped: matches!(treatment, Treatment::Metadata | Treatment::SharedKeys),
            is_analysed: true,
            rules: rules.filter(|_| decision.runs_rules()),
        }
    }
}

//! What an endpoint and the middlebox tell each other about public rules.

use std::net::{IpAddr, SocketAddr};

use bb_engine::{Enforcement, Gap, Override};
use bb_manifest::Direction;
use bb_rule::{AtHome, RuleId};
use serde::{Deserialize, Serialize};

/// What the middlebox tells an endpoint at set-up, as public rules depend on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportTerms {
    /// The client's address and port.
    pub client: SocketAddr,
    /// The server's address. Its port is the one that was dialled.
    pub server: IpAddr,
    /// When the client counts as being in `HOME_NET`.
    pub home: AtHome,
    /// Which matches of `drop` rules block.
    pub enforcement: Enforcement,
    /// The operator's changes to the public rules' actions. Of two for one rule, the later holds.
    pub overrides: Vec<(RuleId, Override)>,
}

/// An endpoint's word that a public rule has matched or could not be decided, or that a request is for
/// another host. It has no offset, and no text but that host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// What is reported.
    pub subject: Subject,
    /// The direction of the traffic.
    pub direction: Direction,
    /// The number of the message that matched, unless the rule reads the raw stream alone.
    pub message: Option<u64>,
    /// The messages that the match lies in. It is empty if the endpoint cannot tell.
    pub involved: Vec<u64>,
    /// Whether the traffic is HTTP/2, on which some rules are weakened.
    pub is_http2: bool,
    /// The request's host, if that is the [subject](Subject::Host).
    pub host: Option<String>,
}

/// What a report is about. A rule is named by its index in the public part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    /// This rule has matched, as far as an endpoint can tell.
    Match(u32),
    /// Some traffic was not judged.
    Gap {
        /// The cause.
        gap: Gap,
        /// The rule at stake.
        rule: Option<u32>,
        /// Whether a `drop` rule might have matched.
        blocks: bool,
    },
    /// A request's host is not the name in the hello.
    Host,
}

/// Where in its direction a report belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// With the batch of this number.
    Batch(u64),
    /// With no batch: the report is on a handshake, or on a solo client's download that has no tags.
    Apart,
    /// After a cut, when nothing is left to block.
    AfterCut,
}

impl Position {
    /// The number of the report's batch, if it has one.
    pub fn batch(self) -> Option<u64> {
        if let Self::Batch(number) = self { Some(number) } else { None }
    }
}

impl Subject {
    /// The index of the rule that the report names, if it names one.
    pub fn rule(self) -> Option<usize> {
        match self {
            Self::Match(rule) => Some(rule as usize),
            Self::Gap { rule, .. } => rule.map(|rule| rule as usize),
            Self::Host => None,
        }
    }
}

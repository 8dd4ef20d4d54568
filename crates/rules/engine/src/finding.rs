use std::fmt;
use std::net::SocketAddr;

use bb_address::{ClientId, DeviceId};
use bb_manifest::{Direction, Notice};
use bb_rule::{AtHome, Header, Rule};
use serde::{Deserialize, Serialize};

use crate::Limit;

/// The addresses of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The party that opened the connection.
    pub client: SocketAddr,
    /// The party that the client connected to.
    pub server: SocketAddr,
    /// When the client counts as being in `HOME_NET`.
    pub home: AtHome,
    /// The enrolled device that the client has proved to be.
    pub device: Option<DeviceId>,
}

impl Flow {
    /// A connection whose client no middlebox has admitted, as in a capture.
    pub const fn new(client: SocketAddr, server: SocketAddr) -> Self {
        Self { client, server, home: AtHome::ByAddress, device: None }
    }

    /// The client that the connection's limits count for.
    pub fn client_id(&self) -> ClientId {
        ClientId::new(self.client.ip(), self.device)
    }

    /// Whether a rule's header applies to what is sent in `direction`.
    pub fn matches(&self, header: &Header, direction: Direction) -> bool {
        let (sender, receiver) = self.parties(direction);
        header.matches(sender, receiver, Some((self.client, self.home)))
    }

    /// Whether `suppress` keeps the matches of `rule` in `direction` out of the log.
    pub fn suppresses(&self, rule: &Rule, direction: Direction) -> bool {
        rule.suppressed.iter().any(|header| self.matches(header, direction))
    }

    /// The sender and the receiver in one direction.
    pub fn parties(&self, direction: Direction) -> (SocketAddr, SocketAddr) {
        match direction {
            Direction::ToServer => (self.client, self.server),
            Direction::ToClient => (self.server, self.client),
        }
    }
}

/// Which matches end a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Enforcement {
    /// No match blocks: everything is only logged.
    Alert,
    /// Matches of `drop` rules block, except on traffic where a rule is weakened and may match more.
    Exact,
    /// Matches of all `drop` rules block, though a weakened rule may match harmless traffic.
    Weakened,
}

impl Enforcement {
    /// Whether a match of `rule` blocks, if its action is `drop`.
    pub fn enforces(self, rule: &Rule, direction: Direction, is_http2: bool) -> bool {
        match self {
            Self::Alert => false,
            Self::Exact => rule.is_reliable(direction, is_http2),
            Self::Weakened => true,
        }
    }
}

/// An alert, a probable cause or a gap in inspection, to be logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// A rule matched.
    Alert {
        /// The rule's index in the program.
        rule: usize,
        /// The HTTP message, unless the rule reads the raw stream alone.
        message: Option<u64>,
        /// Whether the connection must end.
        blocks: bool,
    },
    /// A rule's keywords gave probable cause: its fields were opened, or under `classic` the
    /// connection is decrypted from now on.
    Opened {
        /// The rule's index in the program.
        rule: usize,
    },
    /// Some traffic could not be judged by some rules.
    Gap {
        /// The reason for the gap.
        gap: Gap,
        /// The index of the rule that is undecided. If no rule could read the traffic, it is the first
        /// one that might have led to a block.
        rule: Option<usize>,
        /// Whether the connection must end, as a `drop` rule might have matched.
        blocks: bool,
    },
}

impl Finding {
    /// Whether the connection must end.
    pub fn blocks(&self) -> bool {
        matches!(self, Self::Alert { blocks: true, .. } | Self::Gap { blocks: true, .. })
    }
}

/// Why some traffic could not be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Gap {
    /// The traffic is another protocol, or lies outside what is inspected. Each kind is reported once.
    Bypass(Notice),
    /// The traffic should be HTTP, and could not be decoded.
    Undecoded(Notice),
    /// The traffic is over [`MAX_OCCURRENCES`](crate::limits::MAX_OCCURRENCES).
    TooManyOccurrences,
    /// A rule needs more text than [`MAX_TEXT`](crate::limits::MAX_TEXT).
    TextTooLong,
    /// A rule went over a limit on searching, or its regular expression cannot be compiled.
    TooComplex(Limit),
    /// The script of the rule with this sid failed, or went over a limit.
    ScriptFailed(u32, Option<Limit>),
    /// A TLS handshake cannot be read.
    MalformedHandshake,
    /// There is probable cause, but the ciphertext went over its budget.
    NotRetained,
    /// There is probable cause, but the records do not open.
    NotDecrypted,
    /// An ask that a rule needs was refused, or could not be made.
    Unanswered(Limit),
    /// A `pass` rule matched, and nothing more is judged.
    Passed,
    /// A `pass` rule matched a message. Keywords and lists still apply to the other exchanges.
    ExchangePassed,
    /// A request's host is no name and no address, so its endpoint has not reported it for the lists of domains.
    InvalidHost,
}

impl Gap {
    /// The limit that the traffic went over, if that is the cause.
    pub fn limit(self) -> Option<Limit> {
        match self {
            Self::TooComplex(limit) | Self::Unanswered(limit) => Some(limit),
            Self::ScriptFailed(_, limit) => limit,
            Self::TooManyOccurrences => Some(Limit::Occurrences),
            Self::TextTooLong => Some(Limit::Text),
            Self::NotRetained => Some(Limit::Ciphertext),
            Self::Undecoded(Notice::HeadTooLarge) => Some(Limit::Head),
            Self::Undecoded(Notice::CompressionBomb) => Some(Limit::Expansion),
            _ => None,
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bypass(notice) => write!(f, "bypass.{notice}"),
            Self::Undecoded(notice) => write!(f, "undecided.{notice}"),
            Self::TooManyOccurrences => f.write_str("undecided.too_many_occurrences"),
            Self::TextTooLong => f.write_str("undecided.text_too_long"),
            Self::TooComplex(_) => f.write_str("undecided.too_complex"),
            Self::ScriptFailed(sid, _) => write!(f, "undecided.script_failed.{sid}"),
            Self::MalformedHandshake => f.write_str("undecided.malformed_handshake"),
            Self::NotRetained => f.write_str("undecided.not_retained"),
            Self::NotDecrypted => f.write_str("undecided.not_decrypted"),
            Self::Unanswered(_) => f.write_str("undecided.unanswered"),
            Self::InvalidHost => f.write_str("undecided.invalid_host"),
            Self::Passed | Self::ExchangePassed => f.write_str("bypass.pass_rule"),
        }
    }
}

//! What rules remember between messages.

use serde::{Deserialize, Serialize};

use crate::Bounds;

/// Whom something is remembered for. A source is the sender of the matching message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is what its name says")]
pub enum Track {
    Connection,
    Source,
    Destination,
    Pair,
    Everyone,
}

/// One `flowbits`, `xbits` or `flowint` option. A counter is a bit that has a value while it is set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BitUse {
    /// The test or change.
    pub operation: BitOperation,
    /// The bits. A test holds if it holds for any of them.
    pub names: Vec<String>,
    /// Whose bits are meant: a connection's, a host's or everyone's.
    pub track: Track,
    /// How long a host's bit stays set.
    pub seconds: u64,
}

/// What is done with a bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is Suricata's operation of that name")]
pub enum BitOperation {
    IsSet,
    IsNotSet,
    Set,
    Unset,
    Toggle,
    /// `flowint`'s comparisons.
    IsWithin(Bounds),
    /// `flowint`'s `+` and `-`.
    Add(i64),
    /// `flowint`'s `=`.
    Assign(u64),
}

impl BitOperation {
    /// Whether it is a condition of a match, rather than its effect.
    pub fn is_test(self) -> bool {
        matches!(self, Self::IsSet | Self::IsNotSet | Self::IsWithin(_))
    }
}

/// One `threshold` or `detection_filter` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// Which matches of a period count.
    pub kind: RateKind,
    /// Whose matches are counted together.
    pub track: Track,
    /// The number of matches that `kind` refers to.
    pub count: u64,
    /// The length of a period.
    pub seconds: u64,
}

/// Which matches of a period count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RateKind {
    /// The first `count` matches. A `drop` rule blocks, and so logs, the later ones too.
    Limit,
    /// Every `count`th match.
    Threshold,
    /// The `count`th match only. A `drop` rule blocks, and so logs, the later ones too.
    Both,
    /// All matches after the first `count`: `detection_filter`.
    Beyond,
}

//! What reports say about a rule's kind, public or secret.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The note of each rule that has one, by its group and number.
pub type KindNotes = BTreeMap<(u32, u32), KindNote>;

/// Why a rule that was given as public is secret, or what publishing a secret rule would change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KindNote {
    /// The rule is a list of domains, which the middlebox matches.
    ListsDomains,
    /// The rule is on a handshake, and has a test that `exact-match` forbids in a public rule.
    NeedsProbableCause,
    /// The rule tests a bit that a secret rule changes.
    TestsSecretBit,
    /// The rule tests a host's bit that secret rules depend on, which no report may change.
    SharesHostBit,
    /// The rule was given as secret, and is unsupported only for that reason.
    WouldRunIfPublic,
}

impl fmt::Display for KindNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ListsDomains => "kept secret: lists of domains are matched on the middlebox",
            Self::NeedsProbableCause => {
                "kept secret: endpoints would run it only with `--privacy probable-cause`"
            }
            Self::TestsSecretBit => "kept secret: it tests a bit that a secret rule changes",
            Self::SharesHostBit => {
                "kept secret: it tests a host's bit that a secret rule depends on"
            }
            Self::WouldRunIfPublic => "unsupported only as secret: it would run as a public rule",
        })
    }
}

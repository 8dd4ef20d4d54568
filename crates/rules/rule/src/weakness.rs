//! How a rule that runs differs from what was written, and on which traffic.

use std::fmt;

use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

/// One way in which a rule runs differently from how it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weakness {
    /// The difference, as reports give it.
    pub how: String,
    /// The direction that is affected, if the rule also has one that is not.
    pub direction: Option<Direction>,
    /// The connections that are affected.
    pub traffic: Traffic,
    /// Whether a `drop` rule blocks there all the same. If not, it only alerts by default.
    pub still_blocks: bool,
}

/// The connections on which a rule is weakened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Traffic {
    /// Every connection.
    All,
    /// Connections that carry HTTP/2 or HTTP/3.
    Http2,
    /// Connections that `bb-proxy` makes for other programs.
    Proxied,
}

impl Weakness {
    /// A weakness on all traffic, with which a `drop` rule only alerts.
    pub fn everywhere(how: &str) -> Self {
        Self { how: how.into(), direction: None, traffic: Traffic::All, still_blocks: false }
    }

    /// A weakness that can make a rule miss some `traffic`. A match there still blocks.
    pub fn missing(traffic: Traffic, how: &str) -> Self {
        Self { how: how.into(), direction: None, traffic, still_blocks: true }
    }

    /// Whether the weakness affects what is sent in `direction`.
    pub fn affects(&self, direction: Direction) -> bool {
        self.direction.is_none_or(|own| own == direction)
    }
}

impl fmt::Display for Weakness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(direction) = self.direction {
            write!(f, "{direction} only: ")?;
        }
        let traffic = match self.traffic {
            Traffic::All => "",
            Traffic::Http2 => "on HTTP/2 and HTTP/3 only: ",
            Traffic::Proxied => "through bb-proxy only: ",
        };
        write!(f, "{traffic}{}", self.how)
    }
}

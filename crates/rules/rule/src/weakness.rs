//! How a rule that runs differs from what was written, and on which traffic.

use std::fmt;

use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use crate::Rule;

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
    /// Those that carry HTTP/2 or HTTP/3.
    Http2,
    /// Those that `bb-proxy` makes for other programs.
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

    /// Whether it affects what is sent in `direction`.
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

impl Rule {
    /// Whether a match in `direction` is sure enough to block under the default policy. HTTP/3
    /// counts as HTTP/2.
    pub fn is_reliable(&self, direction: Direction, is_http2: bool) -> bool {
        self.weakened.iter().all(|weakness| {
            weakness.still_blocks
                || !weakness.affects(direction)
                || (weakness.traffic == Traffic::Http2 && !is_http2)
        })
    }

    /// Whether every match is sure enough to block under the default policy.
    pub fn is_always_reliable(&self) -> bool {
        self.weakened.iter().all(|weakness| weakness.still_blocks)
    }

    /// Its weaknesses that depend neither on the version of HTTP nor on the proxy.
    pub fn general_weaknesses(&self) -> impl Iterator<Item = &Weakness> {
        self.weakened.iter().filter(|weakness| weakness.traffic == Traffic::All)
    }

    /// All its weaknesses in one line of text.
    pub fn describe_weaknesses(&self) -> String {
        Vec::from_iter(self.weakened.iter().map(Weakness::to_string)).join("; ")
    }

    /// The directions that it reads.
    pub fn directions(&self) -> impl Iterator<Item = Direction> {
        let is_read = |direction: &Direction| {
            self.variants.iter().any(|variant| variant.direction == *direction)
        };
        Direction::BOTH.into_iter().filter(is_read)
    }

    /// Adds a weakness of one direction, and says whether the rule did not have it yet.
    pub fn weaken(&mut self, direction: Direction, weakness: Weakness) -> bool {
        let is_same = |known: &Weakness| Weakness { direction: None, ..known.clone() } == weakness;
        let reads_both = self.directions().count() > 1;
        match self.weakened.iter_mut().find(|known| is_same(known)) {
            Some(known) if known.affects(direction) => return false,
            Some(known) => known.direction = None,
            None => {
                let direction = reads_both.then_some(direction);
                self.weakened.push(Weakness { direction, ..weakness });
            }
        }
        true
    }
}

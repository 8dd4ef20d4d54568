use std::ops::Range;

use bb_manifest::{Buffer, Direction, Lane};
use serde::{Deserialize, Serialize};

use crate::limits;

/// A question about a direction's stream up to a batch. The ask and its answer precede that batch's
/// verdict, and are covered by the digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// The batch's direction.
    pub direction: Direction,
    /// The batch's number.
    pub batch: u64,
    /// The ask's message, as the number that began before it. `None` for the raw stream alone.
    pub message: Option<u64>,
    /// Where the text lies whose hash locks the answer. In a confirmation, each has a lock of its own.
    pub locations: Vec<Location>,
    /// What the answer is to contain.
    pub want: Want,
}

/// Some bytes of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The field's buffer.
    pub buffer: Buffer,
    /// Where the bytes start.
    pub offset: u64,
    /// The number of bytes.
    pub len: u32,
    /// Whether the bytes are hashed in lower case.
    pub fold: bool,
    /// Whether the bytes count only as the field's first bytes.
    pub at_start: bool,
    /// Whether the bytes count only as the field's last bytes.
    pub at_end: bool,
}

/// What an ask requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    /// A tag for each location, which says only whether it holds an anchor of this kind.
    Confirm(AnchorKind),
    /// A scan for the other contents of an anchor's rules. The one location holds the anchor.
    Scan(Scan),
    /// The text of these parts of the terms' fields. The locations are all of a rule's contents.
    Open(Terms, Vec<Part>),
}

/// Where an anchor comes from, which decides what its lock is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AnchorKind {
    /// A content of a rule. Its lock holds in one field, and also opens that rule's scans.
    Content,
    /// A line of a keyword list. Its lock holds in every field of a direction, and opens no scan.
    Keyword,
}

/// A request for a tag of the text at each position in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    /// The field's buffer.
    pub buffer: Buffer,
    /// The first position.
    pub from: u64,
    /// The number of positions.
    pub count: u32,
    /// Bytes of text at each position.
    pub len: u32,
    /// Whether the text is hashed in lower case.
    pub fold: bool,
    /// Bytes in each tag.
    pub tag_len: u8,
}

/// The conditions of an opening that the rule generator signs, besides the contents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The fields that may be opened.
    pub buffers: Vec<Buffer>,
    /// Where each location must lie.
    pub placements: Vec<Placement>,
    /// The lowest and highest of each range of server ports.
    pub ports: Vec<(u16, u16)>,
}

/// A content's `offset` and `depth`, or its `distance` and `within`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Whether `from` counts from the end of the last location in its field, if there is one.
    pub relative: bool,
    /// Where the text may start.
    pub from: i64,
    /// How many bytes, starting at `from`, the whole text must lie within.
    pub span: Option<u32>,
}

/// A part of a field to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The field's buffer.
    pub buffer: Buffer,
    /// Where the part starts.
    pub offset: u64,
    /// The part's length.
    pub len: u32,
}

/// An endpoint's reply to an [`Ask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The ask is not allowed.
    Refused,
    /// The requested data, sealed under the lock's key; or a confirmation's tags.
    Sealed(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// Bytes of one field that an ask touches.
pub(crate) type FieldRange = (Buffer, Range<u64>);

impl Ask {
    /// The ask's cost against its batch's budget: one, plus one for each item that it lists. The
    /// locations of a confirmation count one for [many](limits::PLACES_PER_WEIGHT).
    pub fn weight(&self) -> usize {
        1 + match &self.want {
            Want::Confirm(_) => self.locations.len().div_ceil(limits::PLACES_PER_WEIGHT),
            Want::Scan(_) => self.locations.len(),
            Want::Open(Terms { buffers, placements, ports }, parts) => {
                self.locations.len() + buffers.len() + placements.len() + ports.len() + parts.len()
            }
        }
    }

    /// The buffers that the answer reveals something about.
    pub fn buffers(&self) -> Vec<Buffer> {
        let mut buffers: Vec<_> = match &self.want {
            Want::Confirm(_) => self.locations.iter().map(|location| location.buffer).collect(),
            want => want.ranges().into_iter().map(|(buffer, _)| buffer).collect(),
        };
        buffers.dedup();
        buffers
    }

    /// The length of the answer before it is sealed.
    pub fn answer_len(&self) -> u64 {
        match &self.want {
            Want::Confirm(_) => (self.locations.len() * limits::CONFIRMATION_LEN) as u64,
            Want::Scan(scan) => u64::from(scan.count) * u64::from(scan.tag_len),
            Want::Open(_, parts) => parts.iter().map(|part| u64::from(part.len)).sum(),
        }
    }

    /// The cost against the ask's reserve: a number of confirmations, or else the answer's length, or a
    /// scan's hashing if that is more.
    pub(crate) fn cost(&self) -> u64 {
        match &self.want {
            Want::Confirm(_) => {
                self.locations.iter().map(|location| u64::from(Lane::charge(location.len))).sum()
            }
            Want::Scan(scan) => {
                self.answer_len().max(u64::from(scan.count) * u64::from(2 + scan.len / 64))
            }
            Want::Open(..) => self.answer_len(),
        }
    }
}

impl Location {
    pub(crate) fn range(&self) -> FieldRange {
        range(self.buffer, self.offset, self.len.into())
    }
}

impl Want {
    /// The byte ranges that the answer is computed from.
    pub(crate) fn ranges(&self) -> Vec<FieldRange> {
        match self {
            Self::Confirm(_) => Vec::new(),
            Self::Scan(scan) => {
                let len = (u64::from(scan.count) + u64::from(scan.len)).saturating_sub(1);
                vec![range(scan.buffer, scan.from, len)]
            }
            Self::Open(_, parts) => {
                parts.iter().map(|part| range(part.buffer, part.offset, part.len.into())).collect()
            }
        }
    }

    pub(crate) fn terms(&self) -> Option<&Terms> {
        if let Self::Open(terms, _) = self { Some(terms) } else { None }
    }
}

fn range(buffer: Buffer, offset: u64, len: u64) -> FieldRange {
    (buffer, offset..offset.saturating_add(len))
}

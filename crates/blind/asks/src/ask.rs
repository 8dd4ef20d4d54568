use std::ops::Range;

use bb_manifest::{Buffer, Direction};
use serde::{Deserialize, Serialize};

/// A question about a direction's stream up to a batch. It and its answer precede that batch's
/// verdict, and are covered by the digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// The batch's direction.
    pub direction: Direction,
    /// The batch's number.
    pub batch: u64,
    /// How many messages began before the one that it is about. `None` for the raw stream alone.
    pub message: Option<u64>,
    /// The text that locks the answer.
    pub locations: Vec<Location>,
    /// What is wanted.
    pub want: Want,
}

/// Some bytes of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The field's buffer.
    pub buffer: Buffer,
    /// Where the bytes start.
    pub offset: u64,
    /// How many there are.
    pub len: u32,
    /// Whether they are taken in lower case.
    pub fold: bool,
    /// Whether they count only as the field's first bytes.
    pub at_start: bool,
    /// Whether they count only as its last.
    pub at_end: bool,
}

/// What an ask is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    /// A scan of no position: the answer says only whether the one location holds an anchor.
    Confirm,
    /// Where the other contents of that anchor's rules are.
    Scan(Scan),
    /// These parts of the fields that the terms name. The locations are all of a rule's contents.
    Open(Terms, Vec<Part>),
}

/// A tag for the text at each of some positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    /// The field's buffer.
    pub buffer: Buffer,
    /// The first position.
    pub from: u64,
    /// How many there are.
    pub count: u32,
    /// Bytes of text at each.
    pub len: u32,
    /// Whether they are taken in lower case.
    pub fold: bool,
    /// Bytes in each tag.
    pub tag_len: u8,
}

/// What the rule generator signs of an opening, besides the contents.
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
    /// Whether it counts from the end of the last location in its field, if there is one.
    pub relative: bool,
    /// Where the text may start.
    pub from: i64,
    /// The bytes from there that must hold all of it.
    pub span: Option<u32>,
}

/// A part of a field to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The field's buffer.
    pub buffer: Buffer,
    /// Where the part starts.
    pub offset: u64,
    /// Its length.
    pub len: u32,
}

/// An endpoint's reply to an [`Ask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The ask is not allowed.
    Refused,
    /// What was wanted, under the lock.
    Sealed(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// Bytes of one field that an ask touches.
pub(crate) type Stretch = (Buffer, Range<u64>);

impl Ask {
    /// What it takes of its batch's budget: one, and one for each thing that it lists.
    pub fn weight(&self) -> usize {
        let listed = match &self.want {
            Want::Confirm | Want::Scan(_) => 0,
            Want::Open(Terms { buffers, placements, ports }, parts) => {
                buffers.len() + placements.len() + ports.len() + parts.len()
            }
        };
        1 + self.locations.len() + listed
    }

    /// The buffers that its answer tells of.
    pub fn buffers(&self) -> Vec<Buffer> {
        match &self.want {
            Want::Confirm => self.locations.iter().map(|location| location.buffer).collect(),
            want => want.stretches().into_iter().map(|(buffer, _)| buffer).collect(),
        }
    }
}

impl Location {
    pub(crate) fn stretch(&self) -> Stretch {
        stretch(self.buffer, self.offset, self.len.into())
    }
}

impl Want {
    /// The bytes of its answer, before that is sealed.
    pub fn answer_len(&self) -> u64 {
        match self {
            Self::Confirm => 0,
            Self::Scan(scan) => u64::from(scan.count) * u64::from(scan.tag_len),
            Self::Open(_, parts) => parts.iter().map(|part| u64::from(part.len)).sum(),
        }
    }

    /// What it takes of the reserve: its answer, or for a scan its hashing if that is more.
    pub(crate) fn cost(&self) -> u64 {
        match self {
            Self::Scan(scan) => {
                self.answer_len().max(u64::from(scan.count) * u64::from(2 + scan.len / 64))
            }
            _ => self.answer_len(),
        }
    }

    /// What its answer is made from.
    pub(crate) fn stretches(&self) -> Vec<Stretch> {
        match self {
            Self::Confirm => Vec::new(),
            Self::Scan(scan) => {
                let len = (u64::from(scan.count) + u64::from(scan.len)).saturating_sub(1);
                vec![stretch(scan.buffer, scan.from, len)]
            }
            Self::Open(_, parts) => parts
                .iter()
                .map(|part| stretch(part.buffer, part.offset, part.len.into()))
                .collect(),
        }
    }

    pub(crate) fn terms(&self) -> Option<&Terms> {
        if let Self::Open(terms, _) = self { Some(terms) } else { None }
    }
}

fn stretch(buffer: Buffer, offset: u64, len: u64) -> Stretch {
    (buffer, offset..offset.saturating_add(len))
}

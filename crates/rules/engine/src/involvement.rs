//! Which messages a blocking match involves. HTTP/2 carries many at once, and the client must not send
//! those again.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use bb_manifest::{Piece, Step};

use crate::limits;

/// What the client of a blocked connection needs to know about its requests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Involvement {
    /// For each finding that blocks, the messages that it involves. A set is empty if the finding
    /// cannot be traced to a message.
    pub findings: Vec<BTreeSet<u64>>,
    /// Whether the connection has set a bit that some rule tests.
    pub has_bits: bool,
}

impl Involvement {
    /// Every message that is involved, in order. It is empty unless that is known of each finding.
    pub fn messages(&self) -> Vec<u64> {
        if self.findings.iter().any(BTreeSet::is_empty) {
            return Vec::new();
        }
        Vec::from_iter(BTreeSet::from_iter(self.findings.iter().flatten().copied()))
    }

    /// Adds what `other` involves.
    pub fn merge(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.has_bits |= other.has_bits;
    }
}

/// Maps one direction's raw stream to its messages. A piece of the raw stream belongs to the message of
/// the step that follows it.
#[derive(Default)]
pub(crate) struct RawOwners {
    ranges: VecDeque<(Range<u64>, u64)>,
    /// The last raw piece, if no step of a message has followed it.
    unowned: Option<Range<u64>>,
}

impl RawOwners {
    pub fn follow(&mut self, step: Step) {
        let message = match step {
            Step::Piece(piece @ Piece { message: None, .. }) => {
                return self.unowned = Some(piece.offset..piece.end());
            }
            Step::Piece(Piece { message: Some(message), .. })
            | Step::Begin(message, _)
            | Step::HiddenBody(message)
            | Step::NextFile(message)
            | Step::End(message) => message,
            Step::Notice(_) => return,
        };
        let Some(range) = self.unowned.take() else { return };
        match self.ranges.back_mut() {
            Some((last, owner)) if *owner == message => last.end = range.end,
            _ => self.ranges.push_back((range, message)),
        }
        if self.ranges.len() > limits::MAX_RAW_OWNERS {
            self.ranges.pop_front();
        }
    }

    /// The message that the raw stream's byte at `offset` belongs to, if that is known.
    pub fn at(&self, offset: u64) -> Option<u64> {
        let nth = self.ranges.partition_point(|(range, _)| range.end <= offset);
        self.ranges.get(nth).filter(|(range, _)| range.contains(&offset)).map(|(_, owner)| *owner)
    }

    /// The message that the raw stream's last piece belongs to, if that is known.
    pub fn latest(&self) -> Option<u64> {
        self.ranges.back().filter(|_| self.unowned.is_none()).map(|(_, owner)| *owner)
    }

    /// Frees the map, once no message is open.
    pub fn clear(&mut self) {
        self.ranges.clear();
    }
}

use std::cmp::Ordering;
use std::ops::Range;

use bb_manifest::{Manifest, Suite, TableShape};

use crate::{garble, ot};

/// Rows in a chunk. Their 3,968 bits are exactly 16 scalars of the commitment.
const ROWS_PER_CHUNK: usize = 31;

/// The 252 random bits that hide the commitment fill two rows of OTs.
pub(crate) const BLINDING_ROWS: usize = 2;

/// How a preparation is cut into chunks, so that neither side holds more than one chunk's labels.
///
/// OTs come in *rows* of 128, one for each entry or for 3.2 cells. The input's chunks are followed by one for the
/// commitment's random bits.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(crate) suite: Suite,
    pub(crate) input_rows: usize,
    pub(crate) commitment: [u8; 32],
    pub(crate) manifest_digest: [u8; 32],
}

impl Plan {
    /// The plan for a manifest, which `digest` names.
    pub fn new(manifest: &Manifest, digest: [u8; 32]) -> Self {
        let input_rows = match manifest.suite {
            Suite::Table(shape) => shape.cells() * TableShape::CELL_BITS / 128,
            _ => manifest.entry_count as usize,
        };
        Self { suite: manifest.suite, ..Self::for_rows(input_rows, manifest.commitment, digest) }
    }

    /// The garbled suite's plan for a commitment to `input_rows` rows.
    pub(crate) fn for_rows(
        input_rows: usize,
        commitment: [u8; 32],
        manifest_digest: [u8; 32],
    ) -> Self {
        Self { suite: Suite::Garbled, input_rows, commitment, manifest_digest }
    }

    /// The entries that get a circuit.
    pub(crate) fn circuits(&self) -> usize {
        if self.suite == Suite::Garbled { self.input_rows } else { 0 }
    }

    /// Chunks of the input.
    pub(crate) fn input_chunks(&self) -> usize {
        self.input_rows.div_ceil(ROWS_PER_CHUNK)
    }

    /// Chunks of OT corrections, and of shares.
    pub(crate) fn ot_chunks(&self) -> usize {
        self.input_chunks() + 1
    }

    /// The bytes that one link carries in both directions, but for about 14 kB of fixed cost.
    pub fn bytes(&self) -> u64 {
        (self.input_rows * (ot::CORRECTION_LEN_PER_ROW + 128 * 16)
            + self.circuits() * garble::LEN_PER_ENTRY) as u64
    }

    pub(crate) fn rows(&self, chunk: usize) -> Range<usize> {
        if chunk < self.input_chunks() {
            chunk * ROWS_PER_CHUNK..self.input_rows.min((chunk + 1) * ROWS_PER_CHUNK)
        } else {
            self.input_rows..self.input_rows + BLINDING_ROWS
        }
    }

    /// The rows in each message of corrections: a chunk's, and last the row of random choices that
    /// hides the others in the consistency check.
    pub(crate) fn correction_rows(&self, message: usize) -> Option<Range<usize>> {
        let mask = self.input_rows + BLINDING_ROWS;
        match message.cmp(&self.ot_chunks()) {
            Ordering::Less => Some(self.rows(message)),
            Ordering::Equal => Some(mask..mask + 1),
            Ordering::Greater => None,
        }
    }

    /// The scalars that the input makes up, but for the last few.
    pub(crate) fn scalar_count(&self) -> usize {
        self.input_rows * 128 / 248
    }

    /// The scalars of the commitment that a chunk's bits make up: each one's number, and its bits
    /// counted from the chunk's start.
    pub(crate) fn scalars(&self, chunk: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let is_input = chunk < self.input_chunks();
        let (bits, width) = if is_input { (self.rows(chunk).len() * 128, 248) } else { (252, 252) };
        let ranges = (0..bits).step_by(width).map(move |start| start..bits.min(start + width));
        (chunk * ROWS_PER_CHUNK * 128 / 248..).zip(ranges)
    }
}

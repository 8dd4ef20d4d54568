use std::cmp::Ordering;
use std::ops::Range;

use bb_manifest::Manifest;

use crate::{garble, ot};

/// Entries in a chunk. Their 3,968 bits are exactly 16 scalars of the commitment.
const ENTRIES_PER_CHUNK: usize = 31;

/// A message of circuits has 655 kB, which stays in the cache.
pub(crate) const CIRCUITS_PER_MESSAGE: usize = 4;

/// The 252 random bits that hide the commitment fill two rows of OTs.
pub(crate) const BLINDING_ROWS: usize = 2;

/// How a preparation is cut into chunks, so that neither side holds more than one chunk's labels.
///
/// OTs come in *rows* of 128, one row per entry. The entries' chunks are followed by one for the
/// commitment's random bits.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(crate) entries: usize,
    pub(crate) commitment: [u8; 32],
    pub(crate) manifest_digest: [u8; 32],
}

impl Plan {
    /// The plan for a manifest, which `digest` names.
    pub fn new(manifest: &Manifest, digest: [u8; 32]) -> Self {
        Self::for_entries(manifest.entry_count as usize, manifest.commitment, digest)
    }

    /// The plan for a commitment to so many entries.
    pub fn for_entries(entries: usize, commitment: [u8; 32], manifest_digest: [u8; 32]) -> Self {
        Self { entries, commitment, manifest_digest }
    }

    /// Chunks of entries.
    pub(crate) fn circuit_chunks(&self) -> usize {
        self.entries.div_ceil(ENTRIES_PER_CHUNK)
    }

    /// Chunks of OT corrections, and of shares.
    pub(crate) fn ot_chunks(&self) -> usize {
        self.circuit_chunks() + 1
    }

    /// The bytes that one link carries in both directions, but for about 14 kB of fixed cost.
    pub fn bytes(&self) -> u64 {
        (self.entries * (ot::CORRECTION_LEN_PER_ROW + 128 * 16 + garble::LEN_PER_ENTRY)) as u64
    }

    pub(crate) fn rows(&self, chunk: usize) -> Range<usize> {
        if chunk < self.circuit_chunks() {
            chunk * ENTRIES_PER_CHUNK..self.entries.min((chunk + 1) * ENTRIES_PER_CHUNK)
        } else {
            self.entries..self.entries + BLINDING_ROWS
        }
    }

    /// The rows in each message of corrections: a chunk's, and last the row of random choices that
    /// hides the others in the consistency check.
    pub(crate) fn correction_rows(&self, message: usize) -> Option<Range<usize>> {
        let mask = self.entries + BLINDING_ROWS;
        match message.cmp(&self.ot_chunks()) {
            Ordering::Less => Some(self.rows(message)),
            Ordering::Equal => Some(mask..mask + 1),
            Ordering::Greater => None,
        }
    }

    /// The scalars of the commitment that a chunk's bits make up: each one's number, and its bits
    /// counted from the chunk's start.
    pub(crate) fn scalars(&self, chunk: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (bits, width) = if chunk < self.circuit_chunks() {
            (self.rows(chunk).len() * 128, 248)
        } else {
            (252, 252)
        };
        let ranges = (0..bits).step_by(width).map(move |start| start..bits.min(start + width));
        (chunk * ENTRIES_PER_CHUNK * 128 / 248..).zip(ranges)
    }
}

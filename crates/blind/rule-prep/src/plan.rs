//! The sizes of a preparation's parts.

use std::ops::Range;

use bb_manifest::{CodeShape, Manifest, Suite};

use crate::commitment::BLINDING_LEN;
use crate::{garble, merkle, ot};

/// Rows in a message of corrections, which then has 64 KiB.
const ROWS_PER_MESSAGE: usize = 256;

/// OTs in a message of shares, which then has 64 KiB.
const SHARES_PER_MESSAGE: usize = 4096;

/// The fewest cells in a column. Six of a table's fill one scalar, so fewer would save few bytes and
/// take many more commitments.
const MIN_COLUMN_CELLS: usize = 6;

/// The most columns of an input. Its codeword then just fits the manifest's limit.
const MAX_COLUMNS: usize = 1 << 14;

/// What a manifest fixes about a preparation.
///
/// OTs come in *rows* of 128. First come the input's rows. Then come the *extra* rows, with random choices,
/// which later become OTs on the sampled columns. The last row masks the consistency check, and has no other use.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(crate) suite: Suite,
    pub(crate) cells: usize,
    pub(crate) code: CodeShape,
    pub(crate) merkle_root: [u8; 32],
    pub(crate) manifest_digest: [u8; 32],
}

/// The code for `entries` entries: low columns to sample, or one column if that takes fewer bytes.
pub fn code_shape_for(suite: Suite, entries: usize) -> CodeShape {
    let cells = suite.cells(entries);
    let low = cells.div_ceil(MAX_COLUMNS).max(MIN_COLUMN_CELLS).min(cells);
    let [whole, sampled] = [cells, low].map(|rows| Plan {
        suite,
        cells,
        code: CodeShape::new(cells, rows),
        merkle_root: [0; 32],
        manifest_digest: [0; 32],
    });
    if whole.bytes() <= sampled.bytes() { whole.code } else { sampled.code }
}

impl Plan {
    /// The plan for a valid manifest, which `digest` names.
    pub fn new(manifest: &Manifest, digest: [u8; 32]) -> Self {
        Self {
            suite: manifest.suite,
            cells: manifest.suite.cells(manifest.entry_count as usize),
            code: manifest.code,
            merkle_root: manifest.commitment,
            manifest_digest: digest,
        }
    }

    /// The bytes that one link carries in both directions, but for about 14 kB of fixed cost.
    pub fn bytes(&self) -> u64 {
        let ots = self.rows() * ot::CORRECTION_LEN_PER_ROW;
        let check = self.sample_len() + self.sampled_bits() * 16;
        (ots + check) as u64 + self.circuits() as u64 * garble::LEN_PER_ENTRY as u64
    }

    /// The entries that get a circuit.
    pub(crate) fn circuits(&self) -> usize {
        if self.suite == Suite::Garbled { self.cells } else { 0 }
    }

    pub(crate) fn input_rows(&self) -> usize {
        self.cells * self.suite.cell_bits() / 128
    }

    /// All rows: the input's, the extra ones and the mask.
    pub(crate) fn rows(&self) -> usize {
        self.input_rows() + self.sampled_bits().div_ceil(128) + 1
    }

    /// The bits of a sampled column: its blinding's, and then its cells'.
    pub(crate) fn column_bits(&self) -> usize {
        8 * BLINDING_LEN + self.code.rows as usize * self.suite.cell_bits()
    }

    /// The bits of all sampled columns, each of which takes one extra OT.
    pub(crate) fn sampled_bits(&self) -> usize {
        self.code.samples() * self.column_bits()
    }

    /// The bytes of a commitment and its Merkle path.
    pub(crate) fn proof_len(&self) -> usize {
        32 * (1 + merkle::depth(self.code.length as usize))
    }

    /// The bytes of the middlebox's message about the sampled columns.
    pub(crate) fn sample_len(&self) -> usize {
        self.code.samples() * self.proof_len() + self.sampled_bits() / 8
    }

    /// The rows in the message of corrections that follows the first `done` rows.
    pub(crate) fn next_rows(&self, done: usize) -> Option<Range<usize>> {
        next(done, ROWS_PER_MESSAGE, self.rows())
    }

    /// The extra OTs in the message of shares that follows the first `done`.
    pub(crate) fn next_shares(&self, done: usize) -> Option<Range<usize>> {
        next(done, SHARES_PER_MESSAGE, self.sampled_bits())
    }
}

fn next(done: usize, step: usize, total: usize) -> Option<Range<usize>> {
    (done < total).then(|| done..total.min(done + step))
}

#[cfg(test)]
mod tests {
    use bb_manifest::{TableShape, limits};

    use super::*;

    fn table(cells: u32) -> Plan {
        let suite =
            Suite::Table(TableShape { seed: [0; 16], segment_bits: 4, segments: cells / 16 });
        let (cells, code) = (cells as usize, code_shape_for(suite, 1));
        Plan { suite, cells, code, merkle_root: [0; 32], manifest_digest: [0; 32] }
    }

    #[test]
    fn every_size_up_to_the_limits_gets_a_code_that_endpoints_accept() {
        for cells in (48..=limits::MAX_TABLE_CELLS).step_by(16) {
            assert_eq!(table(cells).code.check(cells as usize, 40), Ok(()), "{cells}");
        }
        for entries in 1..=limits::MAX_GARBLED_ENTRIES as usize {
            assert_eq!(code_shape_for(Suite::Garbled, entries).check(entries, 128), Ok(()));
        }
    }

    #[test]
    fn a_small_table_is_one_column_and_a_large_one_costs_under_a_hundred_bytes_a_cell() {
        assert!(table(1024).code.is_one_column());
        let large = table(184_320);
        assert!(large.bytes() < 17_000_000 && large.sampled_bits() * 16 < 2_000_000);
    }
}

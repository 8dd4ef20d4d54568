//! The leaves' streams, summed into columns.

use std::ops::Range;

use bb_dpienc::{Block, Kernel, STRIP_LEN, Scratch, Streams, Strip};

use super::{LEAVES, TREES};

/// Rows that are worked on together. A [`Strip`] holds one column's blocks in such a band.
pub const BAND: usize = STRIP_LEN;

/// A stream for each leaf of each tree.
pub struct Forest {
    kernel: Kernel,
    trees: Vec<Streams>,
}

/// What the streams give for a band of rows.
pub struct Band {
    /// Each tree's `Σ r_x`.
    pub sums: Scratch<Strip>,
    /// The columns of each tree's `Σ x·r_x`.
    pub columns: Scratch<Strip>,
    /// The rows that the band holds. The last band may have fewer than [`BAND`].
    pub rows: Range<usize>,
}

impl Forest {
    pub fn new(kernel: Kernel, leaves: &[[Block; LEAVES]]) -> Self {
        Self { kernel, trees: leaves.iter().map(|keys| Streams::new(kernel, keys)).collect() }
    }

    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// Calls `visit` with each band of `rows`.
    pub fn expand(&self, rows: Range<usize>, mut visit: impl FnMut(&mut Band)) {
        let mut band =
            Band { sums: Scratch::zeros(TREES), columns: Scratch::zeros(128), rows: 0..0 };
        for start in rows.clone().step_by(BAND) {
            band.rows = start..rows.end.min(start + BAND);
            let outputs = band.sums.iter_mut().zip(band.columns.as_chunks_mut().0);
            for (tree, (sum, columns)) in self.trees.iter().zip(outputs) {
                tree.sum(start as u64, sum, columns);
            }
            visit(&mut band);
        }
    }
}

impl Band {
    /// Replaces `values` by those of the band's OTs, for which it transposes each row's 128 × 128 bits.
    pub fn transpose_into(&mut self, kernel: Kernel, values: &mut Vec<Block>) {
        values.clear();
        let columns: &mut [Strip; 128] =
            self.columns.first_chunk_mut().expect("it has that length");
        kernel.vectorised(
            #[inline(always)]
            || {
                swap_quarters::<32>(columns, 0x0000_0000_ffff_ffff);
                swap_quarters::<16>(columns, 0x0000_ffff_0000_ffff);
                swap_quarters::<8>(columns, 0x00ff_00ff_00ff_00ff);
                swap_quarters::<4>(columns, 0x0f0f_0f0f_0f0f_0f0f);
                swap_quarters::<2>(columns, 0x3333_3333_3333_3333);
                swap_quarters::<1>(columns, 0x5555_5555_5555_5555);
            },
        );
        // The largest quarters are whole words, and are swapped on the way out.
        let (upper, lower) = columns.split_at(64);
        for row in 0..self.rows.len() {
            for half in [0, 8] {
                values.extend(upper.iter().zip(lower).map(|(upper, lower)| {
                    let mut value = [0; 16];
                    value[..8].copy_from_slice(&upper[row % BAND][half..][..8]);
                    value[8..].copy_from_slice(&lower[row % BAND][half..][..8]);
                    value
                }));
            }
        }
    }
}

/// In each square of twice `WIDTH` bits, swaps the upper right quarter and the lower left.
#[inline(always)]
fn swap_quarters<const WIDTH: usize>(matrix: &mut [Strip; 128], mask: u64) {
    for square in matrix.chunks_exact_mut(2 * WIDTH) {
        let (uppers, lowers) = square.split_at_mut(WIDTH);
        for (upper, lower) in uppers.iter_mut().zip(lowers) {
            let words = |strip| <[Block]>::as_flattened_mut(strip).as_chunks_mut::<8>().0;
            for (upper, lower) in words(upper).iter_mut().zip(words(lower)) {
                let (high, low) = (u64::from_le_bytes(*upper), u64::from_le_bytes(*lower));
                let difference = (high >> WIDTH ^ low) & mask;
                (*upper, *lower) =
                    ((high ^ difference << WIDTH).to_le_bytes(), (low ^ difference).to_le_bytes());
            }
        }
    }
}

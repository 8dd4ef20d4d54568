//! The leaves' streams, summed into columns.

use std::ops::Range;

use bb_dpienc::{Block, Cipher, Kernel, Scratch};

use super::{DEPTH, LEAVES, TREES};

/// Rows that are worked on together: a whole number of the widest kernel's groups.
pub const BAND: usize = 32;

/// One column's blocks in a band of rows.
pub type Strip = [Block; BAND];

/// A tree is summed as 16 groups of 16 leaves, so that the streams in use fit the first-level cache.
const GROUP_DEPTH: usize = DEPTH / 2;
const GROUP: usize = 1 << GROUP_DEPTH;

/// A stream for each leaf of each tree.
pub struct Forest {
    kernel: Kernel,
    ciphers: Vec<Cipher>,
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
        let ciphers = leaves.as_flattened().iter().map(|leaf| Cipher::new(kernel, leaf)).collect();
        Self { kernel, ciphers }
    }

    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// Calls `visit` with each band of `rows`.
    pub fn expand(&self, rows: Range<usize>, mut visit: impl FnMut(&mut Band)) {
        let mut band =
            Band { sums: Scratch::zeros(TREES), columns: Scratch::zeros(128), rows: 0..0 };
        let mut scratch = Scratch::<[Strip; GROUP]>::zeros(2);
        let [streams, group_sums] = scratch.first_chunk_mut().expect("it has that length");
        for start in rows.clone().step_by(BAND) {
            band.rows = start..rows.end.min(start + BAND);
            band.columns.fill(Strip::default());
            let counters: Strip = std::array::from_fn(|nth| ((start + nth) as u128).to_le_bytes());
            let columns = band.columns.as_chunks_mut().0.as_chunks_mut().0;
            let trees = self.ciphers.chunks(LEAVES).zip(band.sums.iter_mut()).zip(columns);
            self.kernel.vectorised(
                #[inline(always)]
                || {
                    for ((ciphers, sum), [low_columns, high_columns]) in trees {
                        for (ciphers, group_sum) in ciphers.chunks(GROUP).zip(&mut *group_sums) {
                            for (cipher, stream) in ciphers.iter().zip(&mut *streams) {
                                *stream = counters;
                                cipher.encrypt(stream);
                            }
                            add_up(streams, group_sum, low_columns);
                        }
                        add_up(group_sums, sum, high_columns);
                    }
                },
            );
            visit(&mut band);
        }
    }
}

/// Sums a group of streams, and adds each to the columns of its number's set bits. The upper half has the
/// highest bit set. Its sum goes to that bit's column, and adding it to the lower half leaves the same
/// problem with one bit less.
#[inline(always)]
fn add_up(streams: &[Strip; GROUP], sum: &mut Strip, columns: &mut [Strip; GROUP_DEPTH]) {
    for at in 0..size_of::<Strip>() {
        let mut rest = [0; GROUP];
        for leaf in 0..GROUP {
            rest[leaf] = streams[leaf].as_flattened()[at];
        }
        for level in (0..GROUP_DEPTH).rev() {
            let mut column = 0;
            for lower in 0..1 << level {
                column ^= rest[lower + (1 << level)];
                rest[lower] ^= rest[lower + (1 << level)];
            }
            columns[level].as_flattened_mut()[at] ^= column;
        }
        sum.as_flattened_mut()[at] = rest[0];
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

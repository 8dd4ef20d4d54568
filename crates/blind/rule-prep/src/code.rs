//! The random linear code: column `c` of the codeword is the XOR of the input's columns that the public
//! vector `g_c` selects.
//!
//! The same sums are taken of the input's bits and of the OTs' cells, whose correlation survives any XOR.

use bb_dpienc::{Block, Cipher, Kernel, Scratch};
use bb_manifest::CodeShape;

use crate::seed::{hash, hash_into};

/// Bytes of each column that are summed together.
const LINE_LEN: usize = 64;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([u64; LINE_LEN / 8]);

/// The columns that the endpoint's random `name` stands for. They may repeat.
pub fn sample(code: CodeShape, name: &Block) -> Vec<usize> {
    let mut numbers = vec![[0; 8]; code.samples()];
    hash_into("columns", &[name], numbers.as_flattened_mut());
    let column = |number| (u64::from_le_bytes(number) % u64::from(code.length)) as usize;
    numbers.into_iter().map(column).collect()
}

/// The `wanted` columns of the codeword of `input`, one after another. Each column has `width` bytes, and
/// the input's last is filled up with zeros.
///
/// This is the method of four Russians: the sums of each eight columns are tabulated, and a byte of `g_c`
/// picks one. Every memory access depends only on the public vectors.
pub fn encode(kernel: Kernel, input: &[u8], width: usize, wanted: &[usize]) -> Scratch<u8> {
    if input.len() == width {
        return Scratch(input.repeat(wanted.len()));
    }
    let vectors = Cipher::new(kernel, &hash("code", &[]));
    let mut output = Scratch::zeros(wanted.len() * width);
    let mut tables = Scratch::<Line>::zeros(16 * 256);
    let mut selectors = Vec::with_capacity(wanted.len());
    for start in (0..width).step_by(LINE_LEN) {
        let end = width.min(start + LINE_LEN);
        let mut sums = Scratch::<Line>::zeros(wanted.len());
        for (block, columns) in input.chunks(128 * width).enumerate() {
            let counter = |&column: &usize| ((column as u128) << 64 | block as u128).to_le_bytes();
            selectors.clear();
            selectors.extend(wanted.iter().map(counter));
            vectors.encrypt(&mut selectors);
            let line = |nth: usize| {
                let rest = columns.get(nth * width + start..).unwrap_or_default();
                Line::new(&rest[..rest.len().min(end - start)])
            };
            kernel.vectorised(
                #[inline(always)]
                || add_selected(tables.as_chunks_mut().0, line, &selectors, &mut sums),
            );
        }
        for (column, sum) in output.chunks_mut(width).zip(sums.iter()) {
            let bytes = sum.0.map(u64::to_le_bytes);
            column[start..end].copy_from_slice(&bytes.as_flattened()[..end - start]);
        }
    }
    output
}

/// Adds to each sum those of 128 lines whose bit is set in its selector.
#[inline(always)]
fn add_selected(
    tables: &mut [[Line; 256]],
    line: impl Fn(usize) -> Line,
    selectors: &[Block],
    sums: &mut [Line],
) {
    for (byte, table) in tables.iter_mut().enumerate() {
        for bit in 0..8 {
            let line = line(8 * byte + bit);
            let (without, with) = table.split_at_mut(1 << bit);
            for (without, with) in without.iter().zip(with) {
                *with = without.xor(&line);
            }
        }
    }
    for (sum, selector) in sums.iter_mut().zip(selectors) {
        let mut total = *sum;
        for (table, &byte) in tables.iter().zip(selector) {
            total = total.xor(&table[usize::from(byte)]);
        }
        *sum = total;
    }
}

impl Line {
    fn new(bytes: &[u8]) -> Self {
        let mut words = [[0; 8]; LINE_LEN / 8];
        words.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
        Self(words.map(u64::from_le_bytes))
    }

    #[inline(always)]
    fn xor(mut self, other: &Self) -> Self {
        for at in 0..self.0.len() {
            self.0[at] ^= other.0[at];
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{bit, xor_into};

    #[test]
    fn each_column_is_the_xor_of_those_that_its_vector_selects() {
        let vectors = Cipher::new(Kernel::best(), &hash("code", &[]));
        let wanted = [0, 7, 7, 100_000];
        for (len, width) in [(10, 5), (9, 5), (128 * 64, 64), (300 * 150 - 90, 150)] {
            let mut input = vec![0; len];
            hash_into("input", &[], &mut input);
            let mut expected = vec![0; wanted.len() * width];
            for (sum, column) in expected.chunks_mut(width).zip(wanted) {
                for (nth, own) in input.chunks(width).enumerate() {
                    let counter = ((column as u128) << 64) + nth as u128 / 128;
                    if bit(&vectors.encrypt_one(counter.to_le_bytes()), nth % 128) == 1 {
                        xor_into(sum, own);
                    }
                }
            }
            for kernel in Kernel::available() {
                assert_eq!(*encode(kernel, &input, width, &wanted), expected, "{kernel}");
            }
        }
    }

    /// A code of few columns is small enough to try every wrong input.
    #[test]
    fn every_change_to_the_input_changes_29_percent_of_the_columns() {
        let all = Vec::from_iter(0..CodeShape::new(10, 1).length as usize);
        for change in 1..1u16 << 10 {
            let input: [u8; 10] = std::array::from_fn(|nth| (change >> nth & 1) as u8);
            let codeword = encode(Kernel::best(), &input, 1, &all);
            assert!(codeword.iter().filter(|&&byte| byte != 0).count() * 100 >= all.len() * 29);
        }
    }

    #[test]
    fn samples_reach_every_column() {
        let code = CodeShape::new(10, 1);
        let seen = (0..100).flat_map(|name| sample(code, &[name; 16]));
        assert!(
            std::collections::BTreeSet::from_iter(seen).into_iter().eq(0..code.length as usize)
        );
    }
}

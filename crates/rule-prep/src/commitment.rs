use bb_dpienc::Block;
use bb_manifest::{Entry, Suite};
use curve25519_dalek::traits::MultiscalarMul;
use curve25519_dalek::{RistrettoPoint, Scalar};

use crate::plan::BLINDING_ROWS;
use crate::seed::hash;
use crate::{Plan, bit, table};

/// The random bits that hide the entries in a commitment. The lowest 252 count.
pub type Opening = [u8; 32];

/// The middlebox's secret input: the entries or their table, and then the opening, in rows of 128 bits.
pub struct Input {
    pub(crate) entries: Vec<Block>,
    rows: Vec<Block>,
}

impl Input {
    /// Lays out `entries` and `opening` as choice bits. `None` if a table's shape is not theirs.
    pub fn new(suite: Suite, entries: &[Entry], opening: &Opening) -> Option<Self> {
        let entries: Vec<_> = entries.iter().map(Entry::block).collect();
        let mut rows = match suite {
            Suite::Table(shape) => table::solve(shape, &entries, opening)?,
            _ => entries.clone(),
        };
        rows.extend(opening.as_chunks().0);
        Some(Self { entries, rows })
    }

    /// The Pedersen commitment `C = Σ v_i·H_i` that the rule generator signs.
    pub fn commitment(&self) -> [u8; 32] {
        let plan = Plan::for_rows(self.input_rows(), [0; 32], [0; 32]);
        let part = |chunk| {
            let bits = self.rows[plan.rows(chunk)].as_flattened();
            weigh(&plan, chunk, |index| bit(bits, index).into())
        };
        (0..plan.ot_chunks()).map(part).sum::<RistrettoPoint>().compress().to_bytes()
    }

    pub(crate) fn input_rows(&self) -> usize {
        self.rows.len() - BLINDING_ROWS
    }

    pub(crate) fn rows(&self) -> &[Block] {
        &self.rows
    }

    #[cfg(test)]
    pub(crate) fn flip(&mut self, bit: usize) {
        self.rows.as_flattened_mut()[bit / 8] ^= 1 << (bit % 8);
    }
}

/// `Σ_i (Σ_j 2^j·value(i, j))·H_i` over a chunk's scalars. With bits as the values this is the
/// chunk's part of the commitment; with shares of `α·bit` it is a share of `α` times that.
pub(crate) fn weigh(plan: &Plan, chunk: usize, value: impl Fn(usize) -> u128) -> RistrettoPoint {
    let (scalars, generators): (Vec<_>, Vec<_>) = (plan.scalars(chunk))
        .map(|(number, bits)| (binary_sum(bits.map(&value)), generator(number)))
        .unzip();
    RistrettoPoint::multiscalar_mul(scalars, generators)
}

/// `H_i`, of which nobody knows a logarithm.
fn generator(number: usize) -> RistrettoPoint {
    RistrettoPoint::from_uniform_bytes(&hash("generator", &[&(number as u64).to_le_bytes()]))
}

/// `Σ 2^j·values[j]` over the integers, as a scalar, for at most 256 values.
fn binary_sum(values: impl DoubleEndedIterator<Item = u128>) -> Scalar {
    let mut limbs = [0u64; 8];
    for value in values.rev() {
        let mut carry = 0;
        let mut addend = value;
        for limb in &mut limbs {
            carry += (u128::from(*limb) << 1) + u128::from(addend as u64);
            *limb = carry as u64;
            (carry, addend) = (carry >> 64, addend >> 64);
        }
    }
    let mut wide = [0; 64];
    wide.copy_from_slice(limbs.map(u64::to_le_bytes).as_flattened());
    Scalar::from_bytes_mod_order_wide(&wide)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_sum_equals_the_sum_in_the_field() {
        let values: Vec<u128> = (0..252).map(|n| u128::MAX - n * n).collect();
        let expected =
            values.iter().rev().fold(Scalar::ZERO, |sum, &v| sum + sum + Scalar::from(v));
        assert_eq!(binary_sum(values.into_iter()), expected);
    }

    #[test]
    fn every_bit_of_every_entry_lies_in_exactly_one_scalar() {
        for entries in [1, 2, 30, 31, 32, 62, 100] {
            let plan = Plan::for_rows(entries, [0; 32], [0; 32]);
            let mut numbers = Vec::new();
            let mut next_bit = 0;
            for chunk in 0..plan.ot_chunks() {
                for (number, bits) in plan.scalars(chunk) {
                    assert_eq!(plan.rows(chunk).start * 128 + bits.start, next_bit);
                    next_bit += bits.len();
                    numbers.push(number);
                }
            }
            assert_eq!(next_bit, entries * 128 + 252);
            assert!(numbers.windows(2).all(|pair| pair[0] < pair[1]));
        }
    }
}

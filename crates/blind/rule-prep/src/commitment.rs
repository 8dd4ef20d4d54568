use bb_dpienc::Block;
use bb_manifest::{Entry, Suite, random};
use curve25519_dalek::traits::VartimeMultiscalarMul;
use curve25519_dalek::{RistrettoPoint, Scalar};
use zeroize::Zeroizing;

use crate::plan::BLINDING_ROWS;
use crate::{Plan, bit, generators, table};

/// Scalars in one multiplication. With fewer each costs more, and more would stall the peer.
const SCALARS_AT_ONCE: usize = 2048;

/// The random bits that hide the entries in a commitment. The lowest 252 count.
pub type Opening = [u8; 32];

/// The middlebox's secret input: the entries or their table, and then the opening, in rows of 128 bits.
pub struct Input {
    pub(crate) entries: Vec<Block>,
    rows: Vec<Block>,
}

impl Input {
    /// Lays out `entries` and `opening` as choice bits. `None` if they do not fit a table's shape.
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
        let mut sum = WeightedSum::new(RistrettoPoint::default());
        for chunk in 0..plan.ot_chunks() {
            let bits = self.rows[plan.rows(chunk)].as_flattened();
            let value = |index| u128::from(bit(bits, index)).to_le_bytes();
            sum.add(&plan, chunk, &Vec::from_iter((0..8 * bits.len()).map(value)));
        }
        sum.total().compress().to_bytes()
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

/// `Σ_i (Σ_j 2^j·value(i, j))·H_i`. With bits as the values this is the commitment; with shares of
/// `α·bit` it is a share of `α` times that.
///
/// Many scalars are multiplied at once by Pippenger's method, which is several times as fast as
/// one in constant time. So that its running time says nothing of them, it is given only their
/// products with a fresh, secret factor. Its memory accesses still depend on their ratios.
pub(crate) struct WeightedSum {
    done: RistrettoPoint,
    scalars: Zeroizing<Vec<Scalar>>,
    generators: Vec<RistrettoPoint>,
}

impl WeightedSum {
    pub fn new(start: RistrettoPoint) -> Self {
        Self {
            done: start,
            scalars: Vec::with_capacity(2 * SCALARS_AT_ONCE).into(),
            generators: Vec::new(),
        }
    }

    /// Adds a chunk's values, which are little-endian numbers.
    pub fn add(&mut self, plan: &Plan, chunk: usize, values: &[Block]) {
        for (number, bits) in plan.scalars(chunk) {
            self.scalars.push(binary_sum(&values[bits]));
            self.generators.push(generators::get(number));
        }
        if self.scalars.len() >= SCALARS_AT_ONCE {
            self.done = self.total();
            self.scalars.clear();
            self.generators.clear();
        }
    }

    pub fn total(&self) -> RistrettoPoint {
        let factor = Zeroizing::new(Scalar::from_bytes_mod_order_wide(&random()));
        let hidden = self.scalars.iter().map(|scalar| scalar * *factor);
        self.done
            + RistrettoPoint::vartime_multiscalar_mul(hidden, &self.generators) * factor.invert()
    }
}

/// `Σ 2^j·values[j]` over the integers, as a scalar, for at most 256 values.
fn binary_sum(values: &[Block]) -> Scalar {
    let mut limbs = [0u64; 8];
    // The halves of 64 values add up within 128 bits.
    for (limb, values) in values.chunks(64).enumerate() {
        let mut halves = [0u128; 2];
        for value in values.iter().rev().map(|&value| u128::from_le_bytes(value)) {
            halves = [2 * halves[0] + u128::from(value as u64), 2 * halves[1] + (value >> 64)];
        }
        for (half, mut addend) in halves.into_iter().enumerate() {
            for limb in &mut limbs[limb + half..] {
                let carried;
                (*limb, carried) = limb.overflowing_add(addend as u64);
                addend = (addend >> 64) + u128::from(carried);
            }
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
        assert_eq!(binary_sum(&Vec::from_iter(values.iter().map(|v| v.to_le_bytes()))), expected);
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

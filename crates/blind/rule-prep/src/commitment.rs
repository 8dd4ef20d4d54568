//! Pedersen commitments to columns: `C = r·H_0 + Σ v_i·H_i`, for a blinding `r` and the column's bytes
//! cut into scalars `v_i`. Every sum is in constant time.

use bb_dpienc::Block;
use curve25519_dalek::ristretto::RistrettoBasepointTable;
use curve25519_dalek::traits::MultiscalarMul;
use curve25519_dalek::{RistrettoPoint, Scalar};
use zeroize::Zeroizing;

use crate::seed::hash;

/// Bytes in a blinding. The group's order is so near 2^252 that they give a uniform scalar.
pub const BLINDING_LEN: usize = 32;

/// Bytes of a column in one scalar. They are below the group's order, so a scalar fixes them.
const SCALAR_LEN: usize = 31;

/// A commitment to one column of the codeword: a compressed point of ristretto255.
pub type Commitment = [u8; 32];

/// The generators `H_i` for columns of one length. Nobody knows a logarithm of any.
pub struct Generators(Vec<RistrettoPoint>);

/// Commits to columns of one length.
pub enum Committer {
    /// For one column, which would not repay the tables.
    Plain(Generators),
    /// With the multiples of each generator.
    Tables(Vec<RistrettoBasepointTable>),
}

impl Generators {
    /// The generators for a blinding and `column_len` bytes.
    pub fn new(column_len: usize) -> Self {
        let generator = |number: usize| {
            RistrettoPoint::from_uniform_bytes(&hash(
                "generator",
                &[&(number as u64).to_le_bytes()],
            ))
        };
        Self((0..=column_len.div_ceil(SCALAR_LEN)).map(generator).collect())
    }

    /// Weights one number for each bit of a blinding and a column as a commitment weights the bits.
    /// With shares of `α·bit`, the result is a share of `α` times the commitment.
    pub fn weighted_sum(&self, values: &[Block]) -> RistrettoPoint {
        let (blinding, column) = values.split_at(8 * BLINDING_LEN);
        self.sum([blinding].into_iter().chain(column.chunks(8 * SCALAR_LEN)).map(binary_sum))
    }

    fn sum(&self, scalars: impl Iterator<Item = Scalar>) -> RistrettoPoint {
        RistrettoPoint::multiscalar_mul(Zeroizing::new(Vec::from_iter(scalars)).iter(), &self.0)
    }
}

impl Committer {
    /// A committer for `count` columns of `column_len` bytes.
    pub fn new(column_len: usize, count: usize) -> Self {
        let generators = Generators::new(column_len);
        match count {
            1 => Self::Plain(generators),
            _ => Self::Tables(generators.0.iter().map(RistrettoBasepointTable::create).collect()),
        }
    }

    pub fn commit(&self, blinding: &[u8; BLINDING_LEN], column: &[u8]) -> Commitment {
        let scalars = [&blinding[..]].into_iter().chain(column.chunks(SCALAR_LEN)).map(|bytes| {
            let mut padded = [0; 32];
            padded[..bytes.len()].copy_from_slice(bytes);
            Scalar::from_bytes_mod_order(padded)
        });
        let sum: RistrettoPoint = match self {
            Self::Plain(generators) => generators.sum(scalars),
            Self::Tables(tables) => tables.iter().zip(scalars).map(|(h, v)| h * &v).sum(),
        };
        sum.compress().to_bytes()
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
    fn a_commitment_depends_on_every_bit_and_is_the_weighted_sum_of_the_bits() {
        let (plain, tables) = (Committer::new(65, 1), Committer::new(65, 2));
        let (generators, mut seen) = (Generators::new(65), std::collections::HashSet::new());
        for flipped in 0..8 * (BLINDING_LEN + 65) {
            let mut bytes = [0xff; BLINDING_LEN + 65];
            bytes[flipped / 8] ^= 1 << (flipped % 8);
            let (blinding, column) = bytes.split_first_chunk().unwrap();
            let commitment = plain.commit(blinding, column);
            assert_eq!(tables.commit(blinding, column), commitment);
            let value = |index| u128::from(crate::bit(&bytes, index)).to_le_bytes();
            let sum = generators.weighted_sum(&Vec::from_iter((0..8 * bytes.len()).map(value)));
            assert_eq!(sum.compress().to_bytes(), commitment);
            assert!(seen.insert(commitment));
        }
    }
}

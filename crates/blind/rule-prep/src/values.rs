//! What each side keeps of the OTs' values.
//!
//! The values of a cell's bits are *folded* into `Σ X^j·value_j` in GF(2^128). The endpoint then has `K`,
//! and the middlebox `K ⊕ P·Δ`, where `P` is the cell.

use bb_dpienc::{Block, Scratch};
use zeroize::Zeroizing;

use crate::Plan;

/// The input's folded cells, and the values of the extra OTs.
pub struct Values {
    pub cells: Zeroizing<Vec<Block>>,
    pub extra: Scratch<Block>,
    /// The values of a cell that is not yet whole.
    started: Zeroizing<Vec<Block>>,
    plan: Plan,
}

impl Values {
    pub fn new(plan: Plan) -> Self {
        Self {
            cells: Vec::with_capacity(plan.cells).into(),
            extra: Scratch(Vec::with_capacity(plan.sampled_bits())),
            started: Vec::with_capacity(plan.suite.cell_bits()).into(),
            plan,
        }
    }

    /// Adds the next OTs' values. Those past the last extra OT are ignored.
    pub fn add(&mut self, mut values: &[Block]) {
        let cell_bits = self.plan.suite.cell_bits();
        while !values.is_empty() && self.cells.len() < self.plan.cells {
            let taken;
            (taken, values) = values.split_at(values.len().min(cell_bits - self.started.len()));
            if taken.len() == cell_bits {
                self.cells.push(fold(taken));
                continue;
            }
            self.started.extend(taken);
            if self.started.len() == cell_bits {
                self.cells.push(fold(&self.started));
                self.started.clear();
            }
        }
        let missing = self.plan.sampled_bits() - self.extra.len();
        self.extra.0.extend(&values[..missing.min(values.len())]);
    }
}

/// `Σ X^j·values[j]`, modulo `X^128 + X^7 + X^2 + X + 1`.
pub fn fold(values: &[Block]) -> Block {
    let mut sum = 0;
    for part in values.chunks(64).rev() {
        // The two halves of 64 values add up within 128 bits.
        let (mut low, mut high) = (0u128, 0u128);
        for value in part.iter().rev().map(|&value| u128::from_le_bytes(value)) {
            (low, high) = (low << 1 ^ u128::from(value as u64), high << 1 ^ value >> 64);
        }
        sum = low ^ times_x64(sum ^ high);
    }
    sum.to_le_bytes()
}

fn times_x64(element: u128) -> u128 {
    let overflow = element >> 64;
    element << 64 ^ overflow ^ overflow << 1 ^ overflow << 2 ^ overflow << 7
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seed::hash;

    #[test]
    fn folding_equals_horners_rule_in_the_field() {
        for len in [40, 128u8] {
            let values: Vec<Block> = (0..len).map(|nth| hash("value", &[&[nth]])).collect();
            let step = |sum: u128, value: &Block| {
                sum << 1 ^ (0x87 * (sum >> 127)) ^ u128::from_le_bytes(*value)
            };
            assert_eq!(fold(&values), values.iter().rev().fold(0, step).to_le_bytes());
        }
    }
}

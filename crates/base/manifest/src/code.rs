//! The shape of the error-correcting code whose columns a preparation checks.

use serde::{Deserialize, Serialize};

use crate::limits;

/// How the middlebox's cells are laid out and encoded for the authorisation check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeShape {
    /// The cells in a column: `a`.
    pub rows: u32,
    /// The columns of the input: `b`.
    pub columns: u32,
    /// The columns of the codeword: `N`.
    pub length: u32,
}

impl CodeShape {
    /// The columns that an endpoint samples: `t`. A wrong input changes 29% of the codeword's
    /// columns, and `0.71^130` is below 2^-64.
    pub const SAMPLES: usize = 130;

    /// The shortest sound code for `cells` cells in columns of `rows`. One column is its own codeword.
    pub fn new(cells: usize, rows: usize) -> Self {
        let columns = cells.div_ceil(rows.max(1)) as u32;
        let length = if columns == 1 { 1 } else { least_length(columns) as u32 };
        Self { rows: rows as u32, columns, length }
    }

    /// Whether the input is one column, which is always checked.
    pub fn is_one_column(&self) -> bool {
        self.columns == 1
    }

    /// The columns that one preparation checks.
    pub fn samples(&self) -> usize {
        if self.is_one_column() { 1 } else { Self::SAMPLES }
    }

    /// Checks that the shape holds `cells` cells of `cell_bits` bits, is sound, and is within the limits.
    pub fn check(&self, cells: usize, cell_bits: usize) -> Result<(), &'static str> {
        let (cells, rows, length) = (cells as u64, u64::from(self.rows), u64::from(self.length));
        if !(1..=cells).contains(&rows) || cells.div_ceil(rows) != u64::from(self.columns) {
            return Err("its code does not have the size of its input");
        }
        let checked_bits = rows * (cell_bits * self.samples()) as u64;
        let most_length = if self.is_one_column() { 1 } else { limits::MAX_CODE_LENGTH };
        if checked_bits > limits::MAX_CHECKED_BITS || self.length > most_length {
            return Err("its code is too large");
        }
        if length < if self.is_one_column() { 1 } else { least_length(self.columns) } {
            return Err("its code is too short to catch a wrong input");
        }
        Ok(())
    }
}

/// The length at which a random linear code has a relative distance of 0.29, but for a chance of
/// 2^-64. By the Gilbert-Varshamov bound that is `(b + 64) / (1 − H(0.29))`, where `H` is the binary entropy.
fn least_length(columns: u32) -> u64 {
    (762 * (u64::from(columns) + 64)).div_ceil(100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_chances_of_a_wrong_input_passing_are_below_two_to_the_minus_64() {
        let distance = 0.29f64;
        assert!((1.0 - distance).log2() * (CodeShape::SAMPLES as f64) < -64.0);
        let entropy = -distance * distance.log2() - (1.0 - distance) * (1.0 - distance).log2();
        for columns in [2, 300, 16_384] {
            let length = f64::from(CodeShape::new(columns, 1).length);
            assert!(columns as f64 - (1.0 - entropy) * length < -64.0);
        }
    }

    #[test]
    fn a_shape_that_is_unsound_or_too_costly_is_refused() {
        let (cells, good) = (184_000, CodeShape::new(184_000, 12));
        assert_eq!(good.check(cells, 40), Ok(()));
        for (bad, reason) in [
            (CodeShape { length: good.length - 1, ..good }, "too short"),
            (CodeShape { length: 1, ..good }, "too short"),
            (CodeShape { length: limits::MAX_CODE_LENGTH + 1, ..good }, "too large"),
            // The last cells would be in no column.
            (CodeShape { columns: good.columns - 1, ..good }, "size"),
            (CodeShape { rows: 0, ..good }, "size"),
            (CodeShape { rows: u32::MAX, columns: 1, length: 1 }, "size"),
            (CodeShape::new(cells, 1), "too large"),
            (CodeShape::new(cells, 1000), "too large"),
            (CodeShape::new(cells, cells), "too large"),
        ] {
            assert!(bad.check(cells, 40).is_err_and(|why| why.contains(reason)), "{bad:?}");
        }
        let one = CodeShape::new(48, 48);
        assert_eq!(one.check(48, 40), Ok(()));
        assert!([0, 2].iter().all(|&length| CodeShape { length, ..one }.check(48, 40).is_err()));
    }
}

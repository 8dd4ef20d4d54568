//! The kernels' inputs for garbling AND gates, one [`Wire`] of labels at a time.

use crate::Block;

/// Labels in a [`Wire`].
pub const WIDTH: usize = 16;

/// Labels that go through the same gates: for AES, one bit of each byte of a block.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
#[repr(align(64))]
pub struct Wire(pub [Block; WIDTH]);

/// An input of an AND gate.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    /// The input's labels for 0.
    pub zeros: &'a Wire,
    /// The result of [`Cipher::permute_both`](crate::Cipher::permute_both) on those labels.
    pub permuted: &'a [Wire; 2],
}

//! The sizes in which [`Streams`](crate::Streams) are summed.

use crate::Block;

/// Bits in a stream's number.
pub const STREAM_BITS: usize = 8;

/// Blocks of each stream that are summed at once: a whole number of every kernel's groups.
pub const STRIP_LEN: usize = 32;

/// Consecutive blocks of a stream, or of a sum of streams.
pub type Strip = [Block; STRIP_LEN];

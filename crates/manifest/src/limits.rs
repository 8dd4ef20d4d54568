//! Bounds on a manifest. They cap what even a validly signed one can make an endpoint spend.

use std::ops::RangeInclusive;

/// Entries in a bundle, the canary included. Garbling this many sends 22 GB.
pub const MAX_GARBLED_ENTRIES: u32 = 1 << 17;

/// The same for the `table` suite, where this many take 1 GB to send and 19 MB to keep.
pub const MAX_TABLE_ENTRIES: u32 = 1 << 20;

/// Lanes in a manifest. Each has its own counters in each direction.
pub const MAX_LANES: usize = 8;

/// Bytes in a tag.
pub const TAG_LEN: RangeInclusive<u8> = 3..=16;

/// Tag bytes for one byte of a field, over all its lanes. This bounds a batch's size.
pub const MAX_TAG_BYTES_PER_BYTE: usize = 56;

/// Tokens between two resets of a lane. The salt has 19 bits for a count.
pub const EPOCH_TOKENS: RangeInclusive<u32> = 16..=1 << 18;

/// Middlebox keys in a manifest.
pub const MAX_MIDDLEBOX_KEYS: usize = 256;

/// Characters in a deployment's name.
pub const MAX_DEPLOYMENT_LEN: usize = 64;

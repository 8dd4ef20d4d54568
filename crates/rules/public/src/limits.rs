//! Budgets for what a peer controls.

/// Bytes that a public part may unpack to.
pub const MAX_UNPACKED_LEN: usize = 128 << 20;

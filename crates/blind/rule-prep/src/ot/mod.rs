//! Correlated OT, secure against a malicious receiver: the endpoint gets `Δ` and `q_j`, and the
//! middlebox gets `q_j ⊕ b_j·Δ` for its bits `b_j`.
//!
//! This is SoftSpokenOT (Roy, 2022) with `k = 8`. [`base`] runs 128 public-key OTs, [`tree`] turns
//! each eight of them into a 255-out-of-256 OT of seeds, and [`extension`] stretches those seeds.

pub mod base;
pub mod extension;
mod forest;
pub mod tree;

pub use forest::BAND;

/// Bits of `Δ` per tree: SoftSpoken's `k`.
const DEPTH: usize = bb_dpienc::STREAM_BITS;
const TREES: usize = 128 / DEPTH;
const LEAVES: usize = 1 << DEPTH;

/// Bytes of correction in a row. Each tree costs one bit per OT.
pub const CORRECTION_LEN_PER_ROW: usize = TREES * 16;

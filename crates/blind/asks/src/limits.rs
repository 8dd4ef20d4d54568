//! Budgets besides the manifest's. Both endpoints must agree on them, so they are part of the protocol.

/// Bytes at a location, or at a position of a scan. No content is longer.
pub const MAX_TEXT_LEN: u32 = 4096;

/// Positions in one scan, which then takes about 30 ms.
pub const MAX_SCAN_POSITIONS: u32 = 1 << 17;

/// Bytes in one opening.
pub const MAX_OPENED: u64 = 4 << 20;

/// Bytes that all of a direction's open fields retain. Past it the largest loses its older half.
pub const MAX_RETAINED_IN_ALL: u64 = 16 << 20;

/// An endpoint tags no more text while this many bytes of fields wait for their verdict.
pub const MAX_UNJUDGED: u64 = 8 << 20;

/// What each step counts towards [`MAX_UNJUDGED`], besides its text.
pub const STEP_COST: u64 = 64;

//! Budgets besides the manifest's. Both endpoints must agree on them, so they are part of the protocol.

/// Locations in one confirmation.
pub const MAX_CONFIRMED: usize = 4096;

/// Locations of a confirmation that weigh as much as one item of another ask.
pub const PLACES_PER_WEIGHT: usize = 32;

/// Bytes in the tag that answers for one location of a confirmation.
pub const CONFIRMATION_LEN: usize = 8;

/// Confirmations that a direction starts with. They pay for the first tags that match by chance.
pub const FIRST_CONFIRMATIONS: u64 = 64;

/// Besides its lane's places, a tag earns this share of a confirmation, for matches by chance.
pub const TAGS_PER_SPARE_CONFIRMATION: u64 = 8;

/// The most confirmations that can be saved up. A batch's weight allows no more.
pub const MAX_SAVED_CONFIRMATIONS: u64 = 1 << 20;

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

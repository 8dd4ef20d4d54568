//! Bounds on a manifest. They cap what even a validly signed one can make an endpoint spend.

use std::ops::RangeInclusive;

/// Entries in a bundle, the canary included. Garbling this many sends 22 GB.
pub const MAX_GARBLED_ENTRIES: u32 = 1 << 17;

/// Entries in a bundle of the `table` suite. This many take 405 MB to send and 76 MB to keep.
pub const MAX_TABLE_ENTRIES: u32 = 1 << 22;

/// Cells in a table. The most entries need nine tenths of this.
pub const MAX_TABLE_CELLS: u32 = MAX_TABLE_ENTRIES + MAX_TABLE_ENTRIES / 4;

/// Columns in a codeword. A bundle stores 32 bytes for each.
pub const MAX_CODE_LENGTH: u32 = 1 << 17;

/// Bits in all the columns that one preparation checks. An endpoint holds and sends 16 bytes for each.
pub const MAX_CHECKED_BITS: u64 = 1 << 21;

/// Lanes in a manifest. Each has its own counters in each direction.
pub const MAX_LANES: usize = 24;

/// Bytes in a window of a padded lane.
pub const WINDOW_WIDTH: RangeInclusive<u8> = 3..=12;

/// A lane's stride. Each step costs an entry for each anchor, and past this saves few tags.
pub const MAX_STRIDE: u8 = 32;

/// The places that one window can stand for.
pub const MAX_PLACES: u8 = 8;

/// A place counts as one confirmation for each this many bytes.
pub const LEN_PER_CONFIRMATION: u32 = 512;

/// Bytes in a keyword or a content.
pub const MAX_CONTENT_LEN: usize = 4096;

/// Bytes of a field that an endpoint retains for asks.
pub const MAX_RETAINED: u32 = 4 << 20;

/// The weight of the asks about one batch. Past the manifest's own limit they are refused; past
/// this, the connection ends, as they must fit one frame.
pub const MAX_ASK_WEIGHT: u32 = 4096;

/// Bytes of answers that a middlebox can have saved up. Scanning for this many takes a few seconds.
pub const MAX_RESERVE: u32 = 32 << 20;

/// The most that a byte of a field can add to the reserve.
pub const MAX_REFILL: u8 = 8;

/// Bytes of the raw stream that a test on its text sees, and so that one opening shows.
pub const RAW_WINDOW: u64 = 64 * 1024;

/// Labels of a listed URL's host.
pub const MAX_URL_LABELS: u8 = 16;

/// Bytes of a listed URL's path.
pub const MAX_URL_PATH: u16 = 512;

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

/// Bytes in the public part, as it is fetched and stored.
pub const MAX_PUBLIC_PART_LEN: u32 = 12 << 20;

/// The longest time for which a user may go round the middlebox, to sign in to a captive portal.
pub const MAX_PORTAL_WINDOW: std::time::Duration = std::time::Duration::from_secs(15 * 60);

//! Budgets for what a peer controls.

/// Bytes that a public part may unpack to.
pub const MAX_UNPACKED_LEN: usize = 128 << 20;

/// Messages that one report names as involved. A match with more names none.
pub const MAX_INVOLVED: usize = 8;

/// Reports that a client can make at once, over all its connections.
pub const REPORT_BURST: u32 = 65_536;

/// Reports that each second adds to a client's budget.
pub const REPORTS_PER_SECOND: u32 = 2_000;

/// A connection earns a report of its own for every so many bytes that it carries.
pub const BYTES_PER_REPORT: u64 = 32;

/// Clients whose budgets are tracked. Past this, the fuller half are forgotten.
pub const MAX_BUDGETS: usize = 65_536;

/// A paired endpoint's reports that wait for the other endpoint's report of the same match. Past this,
/// a match may be logged twice.
pub const MAX_UNMATCHED: usize = 4_096;

/// Hosts that are remembered as reported, for one connection. Any more are reported with each request.
pub const MAX_REMEMBERED_HOSTS: usize = 256;

/// Entries in the record of one absence. Further matches are only counted.
pub const MAX_AWAY_MATCHES: usize = 512;

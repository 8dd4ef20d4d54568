//! Budgets for what a connection's sender controls.

/// Keyword occurrences held for one direction. Only those within a rule's reach are kept, so it takes
/// very repetitive text and a very wide `within` to get here. Past it the field is undecided.
pub const MAX_OCCURRENCES: usize = 1 << 20;

/// Bytes kept of a field for tests that need its text. A rule that doesn't match in these is
/// undecided if the field is longer.
pub const MAX_TEXT: usize = 1 << 20;

/// The last bytes of the raw stream that such tests see.
pub const RAW_WINDOW: usize = 64 * 1024;

/// Bytes searched for one rule in one field, as it backtracks. Past it the rule is undecided.
pub const MAX_SEARCHED: usize = 64 << 20;

/// What each test costs of that, besides the bytes that it searches.
pub const TEST_COST: usize = 512;

/// Backtracking steps in one search for a regular expression. Past it the rule is undecided.
pub const MAX_REGEX_BACKTRACKS: usize = 1_000_000;

/// Hosts' bits, and counters of thresholds, that are remembered. Past it, expired ones are dropped,
/// and then those that expire first.
pub const MAX_REMEMBERED: usize = 1 << 18;

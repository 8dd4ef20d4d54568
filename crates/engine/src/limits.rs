//! Budgets for what a connection's sender controls.

/// Keyword occurrences held for one direction. Only those within a rule's reach are kept, so it takes
/// very repetitive text and a very wide `within` to get here. Past it the field is undecided.
pub const MAX_OCCURRENCES: usize = 1 << 20;

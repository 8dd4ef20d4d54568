//! What one run of a script may spend. Past any of these, its rule is undecided.

use std::time::Duration;

/// The most Lua instructions in one run.
pub const MAX_STEPS: u32 = 50_000_000;

/// Bytes of Lua's heap, the fields included.
pub const MAX_MEMORY: usize = 32 << 20;

/// The longest run. Steps alone don't bound it, as one can copy or search a whole field.
pub const MAX_TIME: Duration = Duration::from_secs(1);

/// Backtracking steps in one search for a pattern. Each start that fails is one.
pub const MAX_BACKTRACKS: usize = 8_000_000;

/// The most bytes in a pattern.
pub const MAX_PATTERN_LEN: usize = 1024;

/// Compiled patterns that a run keeps. They lie outside Lua's heap.
pub const MAX_PATTERNS: usize = 32;

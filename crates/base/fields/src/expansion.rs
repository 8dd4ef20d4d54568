//! The budget that stops decompression bombs.

use crate::limits::{FREE_EXPANSION, MAX_EXPANSION_RATIO, MAX_HEAD_EXPANSION_RATIO};

/// The bytes that may still be decoded. It starts at [`FREE_EXPANSION`], and compressed bytes refill
/// it. By default it never holds more than at the start.
pub struct ExpansionBudget {
    room: u64,
    capacity: u64,
}

impl Default for ExpansionBudget {
    fn default() -> Self {
        Self { room: FREE_EXPANSION, capacity: FREE_EXPANSION }
    }
}

impl ExpansionBudget {
    /// A budget that keeps all that it earns, so that only the ratio of a whole body is limited.
    pub fn cumulative() -> Self {
        Self { capacity: u64::MAX, ..Self::default() }
    }

    /// Adds [`MAX_EXPANSION_RATIO`] for each compressed byte of a body.
    pub fn earn(&mut self, compressed_len: u64) {
        self.add(compressed_len * MAX_EXPANSION_RATIO);
    }

    /// Adds [`MAX_HEAD_EXPANSION_RATIO`] for each compressed byte of a head.
    pub(crate) fn earn_for_head(&mut self, compressed_len: u64) {
        self.add(compressed_len * MAX_HEAD_EXPANSION_RATIO);
    }

    fn add(&mut self, len: u64) {
        self.room = self.room.saturating_add(len).min(self.capacity);
    }

    /// Counts as much of `len` as there is room for, and returns that.
    pub fn spend(&mut self, len: usize) -> usize {
        let granted = self.room.min(len as u64);
        self.room -= granted;
        granted as usize
    }
}

use std::collections::BTreeMap;
use std::ops::Range;

/// A set of numbers, as runs that do not touch.
#[derive(Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn contains(&self, number: u64) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, &end)| number < end)
    }

    /// The first number that is not in the set.
    pub fn prefix(&self) -> u64 {
        self.0.get(&0).copied().unwrap_or(0)
    }

    pub fn runs(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some(mut last) = self.0.last_entry().filter(|last| *last.get() == start) {
            return *last.get_mut() = end;
        }
        while let Some((&other_start, &other_end)) =
            self.0.range(..=end).next_back().filter(|(_, other_end)| **other_end >= start)
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    /// Adds every number before the second run.
    pub fn fill_first_gap(&mut self) {
        self.insert(0..self.0.keys().nth(1).copied().unwrap_or(0));
    }
}

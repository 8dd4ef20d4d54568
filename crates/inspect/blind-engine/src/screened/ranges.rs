use std::collections::BTreeMap;
use std::ops::Range;

/// A set of offsets, as ranges that neither overlap nor touch.
#[derive(Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, mut range: Range<u64>) {
        while !range.is_empty()
            && let Some((&start, &end)) =
                self.0.range(..=range.end).next_back().filter(|&(_, &end)| end >= range.start)
        {
            self.0.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.0.extend((!range.is_empty()).then_some((range.start, range.end)));
    }

    /// The parts of `wanted` that are not in the set.
    pub fn missing(&self, wanted: Range<u64>) -> Vec<Range<u64>> {
        let mut next =
            self.0.range(..=wanted.start).next_back().map_or(0, |(_, &end)| end).max(wanted.start);
        let mut missing = Vec::new();
        for (&start, &end) in self.0.range(next..).take_while(|&(&start, _)| start < wanted.end) {
            missing.push(next..start);
            next = end;
        }
        missing.push(next..wanted.end);
        missing.retain(|range| !range.is_empty());
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_and_leave_their_gaps() {
        let mut ranges = Ranges::default();
        [10..20, 30..40, 20..25, 5..5, 38..50].into_iter().for_each(|range| ranges.insert(range));
        assert_eq!(ranges.missing(0..60), [0..10, 25..30, 50..60]);
        assert_eq!(ranges.missing(12..25), []);
        ranges.insert(0..55);
        assert_eq!(ranges.missing(3..56).pop(), Some(55..56));
    }
}

//! Moves a chain's cursors by searching text, and skips the occurrences that cannot matter. The
//! outcome is that of [`Run::advance`] on a list of all occurrences.

use std::ops::Range;

use super::{Chain, Extent, Link, Run, Stage};

/// Cursors that a link passes on before the later links try them. An early match then spares the
/// search for all the others.
const BATCH: usize = 16;

/// A field whose text can be searched.
pub trait Haystack {
    fn extent(&self) -> Extent;
    /// The first of `starts` at which the whole keyword lies.
    fn find(&mut self, keyword: usize, starts: Range<i64>) -> Option<i64>;
}

impl Chain {
    /// Whether the chain holds, if one search settles that for good.
    pub(crate) fn decide_at_once(&self, field: &mut impl Haystack) -> Option<bool> {
        let (link, extent) = (&self.links[0], field.extent());
        if !extent.is_closed || self.buffer.is_streamed() {
            return None;
        }
        let is_there = field.find(link.keyword, link.window(0, extent)).is_some();
        (self.links.len() == 1 || !is_there).then_some(is_there != link.negated)
    }
}

impl Run {
    /// Moves the cursors over all the text that they have not seen.
    pub(crate) fn catch_up(&mut self, chain: &Chain, field: &mut impl Haystack) {
        let mut arriving = Vec::new();
        let mut has_more = true;
        while has_more && !self.holds {
            has_more = false;
            // An unbounded link needs only its earliest cursor, so the links before it are done.
            let is_reached = |nth: &usize| {
                chain.links[*nth].is_unbounded() && !self.stages[*nth].cursors.is_empty()
            };
            let first = (0..self.stages.len()).rfind(is_reached).unwrap_or(0);
            for stage in &mut self.stages[..first] {
                stage.cursors.clear();
            }
            for (nth, stage) in self.stages.iter_mut().enumerate().skip(first) {
                let (link, later) = (&chain.links[nth], &chain.links[nth + 1..]);
                stage.cursors.extend(arriving.drain(..));
                match link.negated {
                    true => stage.search_absence(link, field, &mut arriving),
                    false => has_more |= stage.search(link, later, field, &mut arriving),
                }
            }
            if !arriving.is_empty() {
                (self.stages, self.holds) = (Vec::new(), true);
            }
        }
    }

    /// How many cursors the run holds.
    pub(crate) fn waiting(&self) -> usize {
        self.stages.iter().map(|stage| stage.cursors.len()).sum()
    }
}

impl Stage {
    /// Passes on the end of each match of a positive link. Returns whether it stopped early.
    fn search(
        &mut self,
        link: &Link,
        later: &[Link],
        field: &mut impl Haystack,
        passed: &mut Vec<i64>,
    ) -> bool {
        let extent = field.extent();
        if link.span.is_none() {
            self.cursors.truncate(1);
        }
        let most = if later.first().is_none_or(Link::is_unbounded) { 1 } else { BATCH };
        while let Some(&cursor) = self.cursors.front() {
            let window = link.window(cursor, extent);
            while let Some(start) =
                field.find(link.keyword, window.start.max(self.next_start)..window.end)
            {
                self.next_start = earliest_useful(start, link, later, field);
                if self.next_start == start {
                    self.next_start += 1;
                    passed.push(start + link.len);
                    if passed.len() == most {
                        return true;
                    }
                }
            }
            if !window.is_empty() {
                self.next_start = self.next_start.max(window.end);
            }
            // This window reaches the end of the text, so later ones have nothing more.
            if !link.is_settled(cursor, extent) {
                break;
            }
            self.cursors.pop_front();
        }
        false
    }

    /// Passes on each cursor whose window has passed without the negated link's keyword.
    fn search_absence(&mut self, link: &Link, field: &mut impl Haystack, passed: &mut Vec<i64>) {
        let extent = field.extent();
        if link.span.is_none() {
            self.cursors.drain(..self.cursors.len().saturating_sub(1));
        }
        while let Some(&cursor) = self.cursors.front() {
            let window = link.window(cursor, extent);
            match field.find(link.keyword, window.start.max(self.next_start)..window.end) {
                Some(start) => self.next_start = start,
                None => {
                    if !window.is_empty() {
                        self.next_start = self.next_start.max(window.end);
                    }
                    if !link.is_settled(cursor, extent) {
                        break;
                    }
                    passed.push(cursor);
                }
            }
            self.cursors.pop_front();
        }
    }
}

/// The first offset from `start` on at which a match of `link` is near enough to each later keyword
/// that must lie within a bounded distance of it.
fn earliest_useful(start: i64, link: &Link, later: &[Link], field: &mut impl Haystack) -> i64 {
    // The least and the most that a cursor can lie after `start`.
    let (mut least, mut most) = (link.len, link.len);
    for next in later.iter().filter(|next| !next.negated) {
        let Some(span) = next.span else { break };
        let lowest = start + least + next.from;
        let unseen = lowest.max(field.extent().len - next.len + 1);
        let found = field.find(next.keyword, lowest..i64::MAX).unwrap_or(unseen);
        least += next.from + next.len;
        most += next.from + span;
        if found + next.len - most > start {
            return found + next.len - most;
        }
    }
    start
}

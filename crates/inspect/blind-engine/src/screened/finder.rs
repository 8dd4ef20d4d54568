//! Turns a direction's hits into candidates: positions where an anchor may be. Short tags also match by
//! chance, so the endpoint must confirm each candidate, which it can do only once all its bytes have come.

use std::collections::{BTreeMap, BTreeSet};

use bb_asks::{AnchorKind, Counts};
use bb_engine::Scope;
use bb_manifest::{Buffer, Direction, Hit, Piece, Step};

use super::ScreeningIndex;
use crate::hit_matcher::HitMatcher;

/// A position where the windows of a set of anchors have hit, and where all of their bytes have arrived.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub set: usize,
    pub start: u64,
}

pub struct CandidateFinder {
    matcher: HitMatcher,
    /// In each open field, the sets of anchors whose last bytes are still to come, and their starts.
    awaited: BTreeMap<(Scope, Buffer), BTreeSet<(usize, u64)>>,
    /// The message counts as of the steps that the finder has seen.
    pub counts: Counts,
    raw_len: u64,
    rest: u64,
}

impl CandidateFinder {
    pub fn new(index: &ScreeningIndex) -> Self {
        Self {
            matcher: HitMatcher::new(index.hits.clone()),
            awaited: BTreeMap::new(),
            counts: Counts::default(),
            raw_len: 0,
            rest: 0,
        }
    }

    /// About how many bytes the open fields' hits and awaited anchors take.
    pub fn memory(&self) -> usize {
        let awaited: usize = self.awaited.values().map(BTreeSet::len).sum();
        self.matcher.memory() + 2 * awaited * size_of::<(usize, u64)>()
    }

    /// The candidates that a step completes, for the sets that are `wanted` in its buffer.
    pub fn find(
        &mut self,
        index: &ScreeningIndex,
        direction: Direction,
        step: Step,
        hits: &[Hit],
        mut wanted: impl FnMut(usize, Buffer) -> bool,
    ) -> Vec<Candidate> {
        self.counts.follow(step);
        if matches!(step, Step::End(_)) && self.counts.is_at_rest() {
            self.rest = self.raw_len;
        }
        let Step::Piece(piece @ Piece { message: scope, buffer, .. }) = step else {
            return Vec::new();
        };
        if scope.is_none() {
            self.raw_len = piece.end();
        }
        let mut awaited = self.awaited.remove(&(scope, buffer)).unwrap_or_default();
        for found in self.matcher.find(direction, &piece, hits) {
            let set = &index.sets[found.keyword];
            let may_be_here = set.kind == AnchorKind::Keyword || set.location.buffer == buffer;
            if may_be_here && wanted(found.keyword, buffer) {
                awaited.insert((found.keyword, found.start));
            }
        }

        let mut candidates = Vec::new();
        awaited.retain(|&(set, start)| {
            let location = index.sets[set].location;
            let end = start + u64::from(location.len);
            let is_whole = if location.at_end {
                piece.closes && end == piece.end()
            } else {
                end <= piece.end()
            };
            if is_whole
                && (!location.at_start || start == 0)
                && (scope.is_some() || start >= self.rest)
            {
                candidates.push(Candidate { set, start });
            }
            !is_whole && !piece.closes && end >= piece.end()
        });
        self.awaited.extend((!awaited.is_empty()).then_some(((scope, buffer), awaited)));
        candidates
    }
}

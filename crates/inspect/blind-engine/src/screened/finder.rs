//! Turns a direction's hits into candidates: positions where an anchor may be. Short tags also match by
//! chance, so the endpoint must confirm each candidate, which it can do only once all its bytes have come.

use std::collections::{BTreeMap, BTreeSet};

use bb_asks::Counts;
use bb_engine::Scope;
use bb_manifest::{Buffer, Direction, Hit, Piece, Step};

use super::ScreeningIndex;
use crate::hit_matcher::HitMatcher;

/// A position where an anchor's windows have hit, and where all of the anchor's bytes have arrived.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub anchor: usize,
    pub start: u64,
    pub scope: Scope,
    /// The message's number, as an ask counts messages.
    pub message: Option<u64>,
    pub is_asked: bool,
}

pub struct CandidateFinder {
    matcher: HitMatcher,
    /// In each open field, the anchors whose last bytes are still to come, and their starts.
    awaited: BTreeMap<(Scope, Buffer), BTreeSet<(usize, u64)>>,
    counts: Counts,
    raw_len: u64,
    rest: u64,
    /// How many messages have ended.
    pub ends: u64,
}

impl CandidateFinder {
    pub fn new(index: &ScreeningIndex) -> Self {
        Self {
            matcher: HitMatcher::new(index.hits.clone()),
            awaited: BTreeMap::new(),
            counts: Counts::default(),
            raw_len: 0,
            rest: 0,
            ends: 0,
        }
    }

    /// About how many bytes the open fields' hits and awaited anchors take.
    pub fn memory(&self) -> usize {
        let awaited: usize = self.awaited.values().map(BTreeSet::len).sum();
        self.matcher.memory() + 2 * awaited * size_of::<(usize, u64)>()
    }

    /// The candidates that a step completes, for the anchors that are `wanted`.
    pub fn find(
        &mut self,
        index: &ScreeningIndex,
        direction: Direction,
        step: Step,
        hits: &[Hit],
        mut wanted: impl FnMut(usize) -> bool,
    ) -> Vec<Candidate> {
        self.counts.follow(step);
        self.ends += u64::from(matches!(step, Step::End(_)));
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
            if index.screening.anchors[found.keyword].field.buffer == buffer
                && wanted(found.keyword)
            {
                awaited.insert((found.keyword, found.start));
            }
        }

        let (mut candidates, message) = (Vec::new(), self.counts.of(scope));
        awaited.retain(|&(anchor, start)| {
            let location = index.screening.anchors[anchor].location;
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
                candidates.push(Candidate { anchor, start, scope, message, is_asked: false });
            }
            !is_whole && !piece.closes && end >= piece.end()
        });
        self.awaited.extend((!awaited.is_empty()).then_some(((scope, buffer), awaited)));
        candidates
    }
}

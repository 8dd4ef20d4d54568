use std::collections::{BTreeMap, BTreeSet};

use bb_asks::Counts;
use bb_engine::Scope;
use bb_manifest::{Buffer, Direction, Hit, Piece, Step};

use super::Leads;
use crate::blind::HitMatcher;

/// A place where an anchor's windows have hit, and that has all come.
#[derive(Clone, Copy)]
pub struct Spot {
    pub anchor: usize,
    pub start: u64,
    pub scope: Scope,
    /// Its message as an ask names it.
    pub message: Option<u64>,
    pub is_asked: bool,
}

/// Follows a direction's steps as they come.
pub struct Spotter {
    matcher: HitMatcher,
    /// In each open field, the anchors whose last bytes are still to come, and their starts.
    awaited: BTreeMap<(Scope, Buffer), BTreeSet<(usize, u64)>>,
    counts: Counts,
    raw_len: u64,
    rest: u64,
    /// How many messages have ended.
    pub ends: u64,
}

impl Spotter {
    pub fn new(leads: &Leads) -> Self {
        Self {
            matcher: HitMatcher::new(leads.hits.clone()),
            awaited: BTreeMap::new(),
            counts: Counts::default(),
            raw_len: 0,
            rest: 0,
            ends: 0,
        }
    }

    /// The spots that a step completes, of the anchors that are `wanted`.
    pub fn spot(
        &mut self,
        leads: &Leads,
        direction: Direction,
        step: Step,
        hits: &[Hit],
        mut wanted: impl FnMut(usize) -> bool,
    ) -> Vec<Spot> {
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
            if leads.screening.anchors[found.keyword].field.buffer == buffer
                && wanted(found.keyword)
            {
                awaited.insert((found.keyword, found.start));
            }
        }

        let (mut spots, message) = (Vec::new(), self.counts.of(scope));
        awaited.retain(|&(anchor, start)| {
            let location = leads.screening.anchors[anchor].location;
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
                spots.push(Spot { anchor, start, scope, message, is_asked: false });
            }
            !is_whole && !piece.closes && end >= piece.end()
        });
        self.awaited.extend((!awaited.is_empty()).then_some(((scope, buffer), awaited)));
        spots
    }
}

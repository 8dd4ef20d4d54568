//! The `screened` profile: from hits, by way of asks, to what the evaluator needs.
//!
//! ```text
//! hits ─► candidates ─► confirm each place  ─► scan for other contents ─► open ─► Evaluator
//! ```
//!
//! Anchors are asked about as soon as their batch comes. The rest goes batch by batch, as it depends
//! on what earlier rules did. No rule is judged here: chains, buffer tests and actions are the evaluator's.

mod answers;
mod contents;
mod finder;
mod planner;
mod queue;
mod ranges;

use std::collections::BTreeSet;
use std::sync::Arc;

use bb_asks::{AnchorKind, Location};
use bb_engine::Program;
use bb_manifest::limits::WINDOW_WIDTH;
use bb_manifest::{Asking, Buffer, Direction, PerDirection};
use bb_ruleset::{AskPlan, Screening};
use foldhash::HashMap;

use crate::hit_matcher::HitIndex;
pub use queue::AskQueue;

pub struct ScreeningIndex {
    screening: Screening,
    /// For each anchor, the clauses that it leads to or guards.
    clauses: Vec<Vec<usize>>,
    sets: Vec<AnchorSet>,
    /// Matches hits to anchors: its keyword numbers are indexes of `sets`.
    hits: Arc<HitIndex>,
    /// The anchors that have each lock.
    by_lock: HashMap<u32, Vec<usize>>,
    /// The clauses that change a bit, and need no anchor.
    unasked_setters: Vec<usize>,
    weight_per_batch: usize,
}

/// The anchors that the same hits put in the same place. One confirmation serves them all.
struct AnchorSet {
    kind: AnchorKind,
    location: Location,
    are_guards: bool,
    anchors: Vec<usize>,
    /// The locks of the anchors in each direction.
    locks: PerDirection<Arc<[u32]>>,
}

impl ScreeningIndex {
    pub fn new(program: &Program, screening: &Screening, asking: &Asking) -> Self {
        let mut clauses = vec![Vec::new(); screening.anchors.len()];
        for (number, clause) in program.clauses.iter().enumerate() {
            let Some(plan) = screening.plan(program.variant(clause)) else { continue };
            for &anchor in plan.guards.iter().chain([&plan.anchor]) {
                clauses[anchor].push(number);
            }
        }
        let (mut sets, mut covers) = (Vec::new(), Vec::new());
        let mut numbers = HashMap::default();
        let mut by_lock = HashMap::<_, Vec<_>>::default();
        for (number, anchor) in screening.anchors.iter().enumerate() {
            let (kind, location, are_guards) =
                (anchor.kind, anchor.location, anchor.lock.is_none());
            for cover in &anchor.covers {
                let set =
                    *numbers.entry((kind, location, are_guards, cover)).or_insert_with(|| {
                        let reach = location.len as usize + usize::from(*WINDOW_WIDTH.end());
                        covers.push((sets.len(), reach, &cover[..]));
                        let (anchors, locks) = Default::default();
                        sets.push(AnchorSet { kind, location, are_guards, anchors, locks });
                        sets.len() - 1
                    });
                sets[set].anchors.push(number);
            }
            if let Some(lock) = anchor.lock {
                by_lock.entry(lock).or_default().push(number);
            }
        }
        for set in &mut sets {
            set.locks = PerDirection::new(|direction| {
                let anchors = set.anchors.iter().map(|&anchor| &screening.anchors[anchor]);
                let own = anchors.filter(|anchor| anchor.direction == direction);
                BTreeSet::from_iter(own.filter_map(|anchor| anchor.lock)).into_iter().collect()
            });
        }
        let is_unasked_setter = |&number: &usize| {
            let clause = &program.clauses[number];
            !clause.is_asked && program.rule(clause).bits.iter().any(|bit| !bit.operation.is_test())
        };
        Self {
            unasked_setters: (0..program.clauses.len()).filter(is_unasked_setter).collect(),
            hits: HitIndex::new(covers.into_iter()).into(),
            screening: screening.clone(),
            clauses,
            sets,
            by_lock,
            weight_per_batch: asking.weight_per_batch as usize,
        }
    }

    fn plan_of(&self, program: &Program, clause: usize) -> &AskPlan {
        self.screening.plan(program.variant(&program.clauses[clause])).expect("an anchor led to it")
    }

    /// The anchors of a set that are in `direction`.
    fn anchors_of(&self, set: usize, direction: Direction) -> impl Iterator<Item = usize> {
        let anchors = self.sets[set].anchors.iter().copied();
        anchors.filter(move |&anchor| self.screening.anchors[anchor].direction == direction)
    }

    /// The clauses that an anchor in `buffer` leads to or guards.
    fn clauses_of(
        &self,
        program: &Program,
        (anchor, buffer): (usize, Buffer),
    ) -> impl Iterator<Item = usize> {
        let clauses = self.clauses[anchor].iter().copied();
        clauses.filter(move |&clause| self.plan_of(program, clause).buffer == buffer)
    }
}

//! The `screened` profile: from hits, by way of asks, to what the evaluator needs.
//!
//! ```text
//! hits ─► candidates ─► confirm each anchor ─► scan for other contents ─► open ─► Evaluator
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

use std::sync::Arc;

use bb_engine::Program;
use bb_manifest::{Asking, TOKEN_LEN};
use bb_ruleset::{AskPlan, Screening};

use crate::hit_matcher::HitIndex;
pub use queue::AskQueue;

pub struct ScreeningIndex {
    screening: Screening,
    /// For each anchor, the clauses that it leads to or guards.
    clauses: Vec<Vec<usize>>,
    /// Matches hits to anchors: its keyword numbers are anchor numbers.
    hits: Arc<HitIndex>,
    /// The clauses that change a bit, and need no anchor.
    unasked_setters: Vec<usize>,
    weight_per_batch: usize,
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
        let covers = screening.anchors.iter().enumerate().flat_map(|(number, anchor)| {
            anchor
                .covers
                .iter()
                .map(move |cover| (number, anchor.location.len as usize + TOKEN_LEN, &cover[..]))
        });
        let is_unasked_setter = |&number: &usize| {
            let clause = &program.clauses[number];
            !clause.is_asked && program.rule(clause).bits.iter().any(|bit| !bit.operation.is_test())
        };
        Self {
            unasked_setters: (0..program.clauses.len()).filter(is_unasked_setter).collect(),
            hits: HitIndex::new(covers).into(),
            screening: screening.clone(),
            clauses,
            weight_per_batch: asking.weight_per_batch as usize,
        }
    }

    fn plan_of(&self, program: &Program, clause: usize) -> &AskPlan {
        self.screening.plan(program.variant(&program.clauses[clause])).expect("an anchor led to it")
    }

    fn is_guard(&self, anchor: usize) -> bool {
        self.screening.anchors[anchor].lock.is_none()
    }
}

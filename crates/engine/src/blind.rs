use std::sync::Arc;
use std::time::SystemTime;

use bb_manifest::{Direction, Hit, Step};

use crate::hit_matcher::HitMatcher;
use crate::{Evaluator, Finding, HitIndex};

/// Inspects one connection from its steps and hits, with no text.
pub struct Blind {
    matcher: HitMatcher,
    evaluator: Evaluator,
    /// Those of the batch being read.
    findings: Vec<Finding>,
}

impl Blind {
    /// Starts a connection. `index` must be that of the evaluator's program.
    pub fn new(index: Arc<HitIndex>, evaluator: Evaluator) -> Self {
        Self { matcher: HitMatcher::new(index), evaluator, findings: Vec::new() }
    }

    /// Takes a step of a batch that came at `now`.
    pub fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit], now: SystemTime) {
        let occurrences = match &step {
            Step::Piece(piece) => self.matcher.find(direction, piece, hits),
            _ => Vec::new(),
        };
        self.evaluator.set_time(now);
        self.evaluator.step(direction, step, &occurrences, &[], &mut self.findings);
    }

    /// What the batch leads to, after its last step.
    pub fn settle(&mut self, direction: Direction) -> Vec<Finding> {
        self.evaluator.settle(direction, &mut self.findings);
        std::mem::take(&mut self.findings)
    }

    /// What a direction's unfinished messages lead to, once the connection has been cut.
    pub fn cut(&mut self, direction: Direction) -> Vec<Finding> {
        // Any findings so far are from a malformed batch, which was not passed.
        self.findings.clear();
        self.evaluator.cut(direction)
    }
}

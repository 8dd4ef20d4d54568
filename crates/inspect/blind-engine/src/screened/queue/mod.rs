//! Holds one direction's steps back from the evaluator until the asks about them are answered.
//!
//! Candidates are confirmed as soon as their batch arrives, so that round trips overlap. Batches are then
//! evaluated in order, and each passes only once its clauses have all the answers that they need.

mod confirm;
mod resolve;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bb_asks::{Counts, Question, Reply, Want};
use bb_engine::{Evaluator, Finding, Limit, Occurrence, Scope, limits};
use bb_manifest::{Buffer, Direction, Hit, Step};
use foldhash::HashMap;

use super::ScreeningIndex;
use super::answers::Answers;
use super::finder::CandidateFinder;
use crate::Evaluation;
use confirm::Confirmation;

pub struct AskQueue {
    index: Arc<ScreeningIndex>,
    direction: Direction,
    finder: CandidateFinder,
    /// For each set of anchors that has hit in a buffer, whether any of its rules applies to this connection.
    wanted: HashMap<(usize, Buffer), bool>,
    /// Whether the steps that the finder has seen are HTTP/2. The evaluator may not have seen them yet.
    is_http2: bool,
    arriving: Batch,
    /// The waiting batches, numbered from `first`. The first `confirming` have had their anchors asked about.
    batches: VecDeque<Batch>,
    first: u64,
    confirming: usize,
    /// The number of steps, listed items and found anchors that wait in batches.
    waiting: usize,
    /// Whether some anchors were not noted, as too many wait. No batch may pass after that.
    is_overloaded: bool,
    /// The number of hits that the finder has not seen.
    waiting_hits: usize,
    /// The number of places in the confirmations that have no answer.
    open_places: usize,
    asked: VecDeque<OpenAsk>,
    outbox: Vec<Question>,
    /// The message counts as of the steps that the evaluator has seen.
    counts: Counts,
    answers: BTreeMap<Scope, Answers>,
    deferred: u64,
    /// The first rule whose evaluation was deferred for text that has already passed.
    pub deferred_rule: Option<usize>,
}

#[derive(Default)]
struct Batch {
    steps: VecDeque<WaitingStep>,
    weight: usize,
    unanswered: usize,
}

struct WaitingStep {
    step: Step,
    /// The list items that occur in the step.
    listed: Vec<Occurrence>,
    /// The step's hits, until their places are asked about. They take far less room than those places.
    hits: Vec<Hit>,
    /// The guards that have hit, and the anchors that the step completes. Each has its start, or the limit that
    /// has left it unknown.
    found: Vec<(usize, Result<u64, Limit>)>,
}

enum OpenAsk {
    Confirm(Confirmation),
    Follow { scope: Scope, clause: usize, group: Option<usize>, want: Want },
}

/// About the bytes that are stored for an anchor or a scan, besides its occurrences.
const ANSWERS_ENTRY_LEN: usize = 256;

/// About the bytes that are stored for a place until its confirmation is answered.
const OPEN_PLACE_LEN: usize = 64;

impl AskQueue {
    pub fn new(index: Arc<ScreeningIndex>, direction: Direction) -> Self {
        Self {
            finder: CandidateFinder::new(&index),
            index,
            direction,
            wanted: HashMap::default(),
            is_http2: false,
            arriving: Batch::default(),
            batches: VecDeque::new(),
            first: 0,
            confirming: 0,
            waiting: 0,
            is_overloaded: false,
            waiting_hits: 0,
            open_places: 0,
            asked: VecDeque::new(),
            outbox: Vec::new(),
            counts: Counts::default(),
            answers: BTreeMap::new(),
            deferred: 0,
            deferred_rule: None,
        }
    }

    pub fn handle_step(&mut self, step: Step, hits: &[Hit], listed: Vec<Occurrence>) {
        self.waiting += 1 + listed.len();
        self.waiting_hits += hits.len();
        let step = WaitingStep { step, listed, hits: hits.to_vec(), found: Vec::new() };
        self.arriving.steps.push_back(step);
    }

    pub fn end_batch(&mut self) {
        self.batches.push_back(std::mem::take(&mut self.arriving));
    }

    pub fn handle_reply(
        &mut self,
        evaluator: &mut Evaluator,
        reply: Reply,
        findings: &mut Vec<Finding>,
    ) {
        match self.asked.pop_front() {
            Some(OpenAsk::Confirm(confirmation)) => self.record_confirmation(confirmation, reply),
            Some(OpenAsk::Follow { scope, clause, group, want }) => {
                self.batches[0].unanswered -= 1;
                let reply =
                    if reply == Reply::Refused { Err(Limit::EndpointBudget) } else { Ok(reply) };
                findings.extend(self.record_reply(evaluator, (clause, scope), group, &want, reply));
            }
            None => {}
        }
    }

    /// Evaluates as many batches as the answers so far allow.
    pub fn advance(
        &mut self,
        evaluator: &mut Evaluator,
        findings: &mut Vec<Finding>,
    ) -> Evaluation {
        let first = self.first;
        loop {
            self.confirm_anchors(evaluator);
            if self.is_overloaded
                || self.batches.front().is_none_or(|batch| batch.unanswered > 0)
                || findings.iter().any(Finding::blocks)
                || !self.evaluate_first(evaluator, findings)
            {
                break;
            }
            self.batches.pop_front();
            evaluator.batches[self.direction] += 1;
            (self.first, self.confirming) = (self.first + 1, self.confirming - 1);
        }
        Evaluation {
            questions: std::mem::take(&mut self.outbox),
            passes: (self.first - first) as usize,
            is_overloaded: self.is_overloaded || self.waiting > limits::MAX_WAITING,
            ..Evaluation::default()
        }
    }

    /// Evaluates the parts of unfinished messages that have passed. Nothing can be asked any more.
    pub fn cut(&mut self, evaluator: &mut Evaluator) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.batches.clear();
        evaluator.close_fields(self.direction, &mut findings);
        self.resolve(evaluator, false);
        evaluator.settle(self.direction, &mut findings);
        findings
    }

    /// About how many bytes the waiting batches, the open asks and the answers take. Collections are taken
    /// to be half empty.
    pub fn memory(&self) -> usize {
        let answers = |answers: &Answers| {
            (answers.anchors.len() + answers.scans.len()) * ANSWERS_ENTRY_LEN
                + 2 * (answers.held + answers.guards.len()) * size_of::<u64>()
        };
        self.finder.memory()
            + 2 * self.waiting * size_of::<WaitingStep>()
            + self.waiting_hits * size_of::<Hit>()
            + self.open_places * OPEN_PLACE_LEN
            + 2 * self.batches.len() * size_of::<Batch>()
            + 2 * self.asked.len() * size_of::<OpenAsk>()
            + self.answers.values().map(answers).sum::<usize>()
    }

    /// Gives the evaluator the first batch's steps. Returns `false` if it must wait for answers first.
    fn evaluate_first(&mut self, evaluator: &mut Evaluator, findings: &mut Vec<Finding>) -> bool {
        while let Some(&WaitingStep { step, .. }) = self.batches[0].steps.front() {
            if matches!(step, Step::End(_)) {
                evaluator.sides[self.direction].prepare_end(&evaluator.program, self.direction);
            }
            if matches!(step, Step::End(_) | Step::NextFile(_)) && !self.resolve(evaluator, false) {
                return false;
            }
            self.evaluate_next_step(evaluator, findings);
        }
        let may_defer = self.batches.len() > 1 && self.deferred < limits::MAX_DEFERRED;
        if !self.resolve(evaluator, may_defer) {
            return false;
        }
        self.deferred *= u64::from(may_defer);
        evaluator.settle(self.direction, findings);
        true
    }

    fn evaluate_next_step(&mut self, evaluator: &mut Evaluator, findings: &mut Vec<Finding>) {
        let Some(WaitingStep { step, listed, found, .. }) = self.batches[0].steps.pop_front()
        else {
            return;
        };
        self.waiting -= 1 + listed.len() + found.len();
        evaluator.step(self.direction, step, &listed, &[], findings);
        self.counts.follow(step);
        if let Step::Piece(piece) = step
            && !found.is_empty()
        {
            let has_room = self.room() >= found.len();
            let answers = self.answers.entry(piece.message).or_default();
            for (anchor, start) in found {
                if self.index.screening.anchors[anchor].lock.is_none() {
                    answers.guards.insert(anchor);
                } else {
                    let start =
                        start.and_then(|at| has_room.then_some(at).ok_or(Limit::Occurrences));
                    answers.add_anchor((anchor, piece.buffer), start);
                }
            }
        }
        match step {
            Step::Piece(piece) => self.deferred += u64::from(piece.len),
            Step::End(_) if self.counts.is_at_rest() => self.answers.clear(),
            Step::End(number) => _ = self.answers.remove(&Some(number)),
            Step::NextFile(number) => {
                if let Some(answers) = self.answers.get_mut(&Some(number)) {
                    answers.forget_file(&self.index.screening, &evaluator.program);
                }
            }
            _ => {}
        }
    }

    fn room(&self) -> usize {
        limits::MAX_OCCURRENCES
            .saturating_sub(self.answers.values().map(|answers| answers.held).sum())
    }
}

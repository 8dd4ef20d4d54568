//! Holds one direction's steps back from the evaluator until the asks about them are answered.
//!
//! Candidates are confirmed as soon as their batch arrives, so that round trips overlap. Batches are then
//! evaluated in order, and each passes only once its clauses have all the answers that they need.

mod resolve;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use bb_asks::{Ask, Counts, Location, Question, Reply, Want};
use bb_engine::{Evaluator, Finding, Limit, Occurrence, Scope, limits};
use bb_manifest::{Direction, Hit, Notice, Step};
use foldhash::HashMap;

use super::ScreeningIndex;
use super::answers::Answers;
use super::finder::{Candidate, CandidateFinder};
use crate::Evaluation;

pub struct AskQueue {
    index: Arc<ScreeningIndex>,
    direction: Direction,
    finder: CandidateFinder,
    /// For each anchor that has hit, whether any of its rules applies to this connection.
    wanted: HashMap<usize, bool>,
    /// Whether the steps received so far are HTTP/2. The evaluator may not have seen them yet.
    is_http2: bool,
    arriving: Batch,
    /// The waiting batches, numbered from `first`. The first `confirming` have had their anchors asked about.
    batches: VecDeque<Batch>,
    first: u64,
    confirming: usize,
    /// The number of steps, listed items and candidates that wait in batches.
    waiting: usize,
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
    /// Each step, with the list items that occur in it and the number of its candidates.
    steps: VecDeque<(Step, Vec<Occurrence>, usize)>,
    /// Each candidate, with whether the endpoint confirmed it, if that is known.
    candidates: VecDeque<(Candidate, Option<bool>)>,
    asked_count: usize,
    /// The anchor, scope and count of ended messages of each candidate that is not asked about.
    unasked: HashSet<(usize, Scope, u64)>,
    weight: usize,
    unanswered: usize,
}

enum OpenAsk {
    Confirm { batch: u64, candidate: usize },
    Follow { scope: Scope, clause: usize, group: Option<usize>, want: Want },
}

/// The weight of the ask that confirms an anchor.
const CONFIRM_WEIGHT: usize = 2;

/// About the bytes that are stored for an anchor or a scan, besides its occurrences.
const ANSWERS_ENTRY_LEN: usize = 256;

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
            asked: VecDeque::new(),
            outbox: Vec::new(),
            counts: Counts::default(),
            answers: BTreeMap::new(),
            deferred: 0,
            deferred_rule: None,
        }
    }

    pub fn handle_step(
        &mut self,
        evaluator: &Evaluator,
        step: Step,
        hits: &[Hit],
        listed: Vec<Occurrence>,
    ) {
        let program = &evaluator.program;
        if step == Step::Notice(Notice::Http2) {
            self.is_http2 = true;
            self.wanted.clear();
        }
        let concerns = |&clause: &usize| {
            let clause = &program.clauses[clause];
            program.variant(clause).versions.include(self.is_http2)
                && evaluator.concerns(program.rule(clause), self.direction)
        };
        let mut candidates = self.finder.find(&self.index, self.direction, step, hits, |anchor| {
            let is_wanted = || self.index.clauses[anchor].iter().any(concerns);
            !evaluator.has_passed && *self.wanted.entry(anchor).or_insert_with(is_wanted)
        });
        // Guards and anchors past the budget are not asked about, so one candidate of each is enough.
        let most = self.max_confirmations();
        candidates.retain_mut(|candidate| {
            candidate.is_asked =
                !self.index.is_guard(candidate.anchor) && self.arriving.asked_count < most;
            self.arriving.asked_count += usize::from(candidate.is_asked);
            candidate.is_asked
                || self.arriving.unasked.insert((
                    candidate.anchor,
                    candidate.scope,
                    self.finder.ends,
                ))
        });
        self.waiting += 1 + listed.len() + candidates.len();
        self.arriving.steps.push_back((step, listed, candidates.len()));
        self.arriving.candidates.extend(candidates.into_iter().map(|candidate| (candidate, None)));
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
            Some(OpenAsk::Confirm { batch, candidate }) => {
                let batch = &mut self.batches[(batch - self.first) as usize];
                batch.candidates[candidate].1 =
                    (reply != Reply::Refused).then_some(reply != Reply::Locked);
                batch.unanswered -= 1;
            }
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
            self.confirm_anchors();
            if self.batches.front().is_none_or(|batch| batch.unanswered > 0)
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
            is_overloaded: self.waiting > limits::MAX_WAITING,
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
            + 2 * self.waiting * size_of::<(Step, Vec<Occurrence>, usize)>()
            + 2 * self.batches.len() * size_of::<Batch>()
            + 2 * self.asked.len() * size_of::<OpenAsk>()
            + self.answers.values().map(answers).sum::<usize>()
    }

    /// How many candidates a batch may confirm. A third of its budget is kept for scans and openings.
    fn max_confirmations(&self) -> usize {
        self.index.weight_per_batch * 2 / 3 / CONFIRM_WEIGHT
    }

    fn confirm_anchors(&mut self) {
        while let Some(batch) = self
            .batches
            .get_mut(self.confirming)
            .filter(|_| self.asked.len() < limits::MAX_OPEN_QUESTIONS)
        {
            let number = self.first + self.confirming as u64;
            for (nth, &(candidate, _)) in batch.candidates.iter().enumerate() {
                let anchor = &self.index.screening.anchors[candidate.anchor];
                let Some(lock) = anchor.lock.filter(|_| candidate.is_asked) else { continue };
                let locations = vec![Location { offset: candidate.start, ..anchor.location }];
                let ask = Ask {
                    direction: self.direction,
                    batch: number,
                    message: candidate.message,
                    locations,
                    want: Want::Confirm,
                };
                (batch.weight, batch.unanswered) =
                    (batch.weight + ask.weight(), batch.unanswered + 1);
                self.outbox.push(Question { ask, lock, sought: Vec::new() });
                self.asked.push_back(OpenAsk::Confirm { batch: number, candidate: nth });
            }
            self.confirming += 1;
        }
    }

    /// Gives the evaluator the first batch's steps. Returns `false` if it must wait for answers first.
    fn evaluate_first(&mut self, evaluator: &mut Evaluator, findings: &mut Vec<Finding>) -> bool {
        while let Some(&(step, ..)) = self.batches[0].steps.front() {
            if matches!(step, Step::End(_)) {
                evaluator.sides[self.direction].prepare_end(&evaluator.program, self.direction);
                if !self.resolve(evaluator, false) {
                    return false;
                }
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
        let Some((step, listed, candidates)) = self.batches[0].steps.pop_front() else { return };
        self.waiting -= 1 + listed.len() + candidates;
        evaluator.step(self.direction, step, &listed, &[], findings);
        self.counts.follow(step);
        let has_room = candidates == 0 || self.room() >= candidates;
        for (candidate, is_there) in self.batches[0]
            .candidates
            .drain(..candidates)
            .filter(|&(_, is_there)| is_there != Some(false))
        {
            let answers = self.answers.entry(candidate.scope).or_default();
            match self.index.is_guard(candidate.anchor) {
                true => _ = answers.guards.insert(candidate.anchor),
                false => {
                    let start = match is_there {
                        Some(_) if has_room => Ok(candidate.start),
                        Some(_) => Err(Limit::Occurrences),
                        None if candidate.is_asked => Err(Limit::EndpointBudget),
                        None => Err(Limit::AskWeight),
                    };
                    answers.add_anchor(candidate.anchor, start)
                }
            }
        }
        match step {
            Step::Piece(piece) => self.deferred += u64::from(piece.len),
            Step::End(_) if self.counts.is_at_rest() => self.answers.clear(),
            Step::End(number) => _ = self.answers.remove(&Some(number)),
            _ => {}
        }
    }

    fn room(&self) -> usize {
        limits::MAX_OCCURRENCES
            .saturating_sub(self.answers.values().map(|answers| answers.held).sum())
    }
}

mod resolve;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use bb_asks::{Ask, Counts, Location, Question, Reply, Want};
use bb_engine::{Evaluator, Finding, Limit, Occurrence, Scope, limits};
use bb_manifest::{Direction, Hit, Notice, Step};
use foldhash::HashMap;

use super::Leads;
use super::case::Case;
use super::spotter::{Spot, Spotter};
use crate::Evaluation;

/// Holds one direction's steps back from the evaluator until the asks about them are answered.
pub struct Inquiry {
    leads: Arc<Leads>,
    direction: Direction,
    spotter: Spotter,
    /// For each anchor that has hit, whether any of its rules is for this connection.
    wanted: HashMap<usize, bool>,
    /// As of the steps that have come, which the evaluator may not have had yet.
    is_http2: bool,
    arriving: Batch,
    /// From the batch `first` on. The anchors of the first `confirming` have been asked about.
    batches: VecDeque<Batch>,
    first: u64,
    confirming: usize,
    /// The steps and spots in all of those.
    waiting: usize,
    asked: VecDeque<Purpose>,
    outbox: Vec<Question>,
    /// As of the steps that the evaluator has had.
    counts: Counts,
    cases: BTreeMap<Scope, Case>,
    deferred: u64,
    /// The first rule that has been put off for text that has passed.
    pub deferred_rule: Option<usize>,
}

#[derive(Default)]
struct Batch {
    /// Each with the items of lists in it, and the number of its spots.
    steps: VecDeque<(Step, Vec<Occurrence>, usize)>,
    /// Each with whether its anchor is there, if that is known.
    spots: VecDeque<(Spot, Option<bool>)>,
    asked_spots: usize,
    /// The anchors with a spot that is not asked about, each since one message's end.
    unasked: HashSet<(usize, Scope, u64)>,
    weight: usize,
    unanswered: usize,
}

enum Purpose {
    Confirm { batch: u64, spot: usize },
    Follow { scope: Scope, clause: usize, sweep: Option<usize>, want: Want },
}

/// The weight of the ask that confirms an anchor.
const CONFIRM_WEIGHT: usize = 2;

impl Inquiry {
    pub fn new(leads: Arc<Leads>, direction: Direction) -> Self {
        Self {
            spotter: Spotter::new(&leads),
            leads,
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
            cases: BTreeMap::new(),
            deferred: 0,
            deferred_rule: None,
        }
    }

    pub fn observe(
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
        let mut spots = self.spotter.spot(&self.leads, self.direction, step, hits, |anchor| {
            let is_wanted = || self.leads.clauses[anchor].iter().any(concerns);
            !evaluator.has_passed && *self.wanted.entry(anchor).or_insert_with(is_wanted)
        });
        // Of a guard one spot is enough. So it is past the budget, to leave an anchor's rules unsettled.
        let most = self.affordable_spots();
        spots.retain_mut(|spot| {
            spot.is_asked = !self.leads.is_guard(spot.anchor) && self.arriving.asked_spots < most;
            self.arriving.asked_spots += usize::from(spot.is_asked);
            spot.is_asked
                || self.arriving.unasked.insert((spot.anchor, spot.scope, self.spotter.ends))
        });
        self.waiting += 1 + listed.len() + spots.len();
        self.arriving.steps.push_back((step, listed, spots.len()));
        self.arriving.spots.extend(spots.into_iter().map(|spot| (spot, None)));
    }

    pub fn end_batch(&mut self) {
        self.batches.push_back(std::mem::take(&mut self.arriving));
    }

    pub fn hear(&mut self, evaluator: &mut Evaluator, reply: Reply, findings: &mut Vec<Finding>) {
        match self.asked.pop_front() {
            Some(Purpose::Confirm { batch, spot }) => {
                let batch = &mut self.batches[(batch - self.first) as usize];
                batch.spots[spot].1 = (reply != Reply::Refused).then_some(reply != Reply::Locked);
                batch.unanswered -= 1;
            }
            Some(Purpose::Follow { scope, clause, sweep, want }) => {
                self.batches[0].unanswered -= 1;
                let reply =
                    if reply == Reply::Refused { Err(Limit::EndpointBudget) } else { Ok(reply) };
                findings.extend(self.learn(evaluator, (clause, scope), sweep, &want, reply));
            }
            None => {}
        }
    }

    /// Goes as far as the answers so far allow.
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
                || !self.judge_first(evaluator, findings)
            {
                break;
            }
            self.batches.pop_front();
            (self.first, self.confirming) = (self.first + 1, self.confirming - 1);
        }
        Evaluation {
            questions: std::mem::take(&mut self.outbox),
            passes: (self.first - first) as usize,
            is_overloaded: self.waiting > limits::MAX_WAITING,
            ..Evaluation::default()
        }
    }

    /// Judges what was passed of unfinished messages. Nothing can be asked any more.
    pub fn cut(&mut self, evaluator: &mut Evaluator) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.batches.clear();
        evaluator.close_fields(self.direction, &mut findings);
        self.resolve(evaluator, false);
        evaluator.settle(self.direction, &mut findings);
        findings
    }

    /// A third of a batch's budget is kept for scans and openings.
    fn affordable_spots(&self) -> usize {
        self.leads.weight_per_batch * 2 / 3 / CONFIRM_WEIGHT
    }

    fn confirm_anchors(&mut self) {
        while let Some(batch) = self
            .batches
            .get_mut(self.confirming)
            .filter(|_| self.asked.len() < limits::MAX_OPEN_QUESTIONS)
        {
            let number = self.first + self.confirming as u64;
            for (nth, &(spot, _)) in batch.spots.iter().enumerate() {
                let anchor = &self.leads.screening.anchors[spot.anchor];
                let Some(lock) = anchor.lock.filter(|_| spot.is_asked) else { continue };
                let locations = vec![Location { offset: spot.start, ..anchor.location }];
                let ask = Ask {
                    direction: self.direction,
                    batch: number,
                    message: spot.message,
                    locations,
                    want: Want::Confirm,
                };
                (batch.weight, batch.unanswered) =
                    (batch.weight + ask.weight(), batch.unanswered + 1);
                self.outbox.push(Question { ask, lock, sought: Vec::new() });
                self.asked.push_back(Purpose::Confirm { batch: number, spot: nth });
            }
            self.confirming += 1;
        }
    }

    /// Gives the evaluator the first batch's steps, and says whether it has had and settled them all.
    fn judge_first(&mut self, evaluator: &mut Evaluator, findings: &mut Vec<Finding>) -> bool {
        while let Some(&(step, ..)) = self.batches[0].steps.front() {
            if matches!(step, Step::End(_)) {
                evaluator.sides[self.direction].foresee_end(&evaluator.program, self.direction);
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
        let Some((step, listed, spots)) = self.batches[0].steps.pop_front() else { return };
        self.waiting -= 1 + listed.len() + spots;
        evaluator.step(self.direction, step, &listed, &[], findings);
        self.counts.follow(step);
        let has_room = spots == 0 || self.room() >= spots;
        for (spot, is_there) in
            self.batches[0].spots.drain(..spots).filter(|&(_, is_there)| is_there != Some(false))
        {
            let case = self.cases.entry(spot.scope).or_default();
            match self.leads.is_guard(spot.anchor) {
                true => _ = case.guards.insert(spot.anchor),
                false => {
                    let start = match is_there {
                        Some(_) if has_room => Ok(spot.start),
                        Some(_) => Err(Limit::Occurrences),
                        None if spot.is_asked => Err(Limit::EndpointBudget),
                        None => Err(Limit::AskWeight),
                    };
                    case.add_anchor(spot.anchor, start)
                }
            }
        }
        match step {
            Step::Piece(piece) => self.deferred += u64::from(piece.len),
            Step::End(_) if self.counts.is_at_rest() => self.cases.clear(),
            Step::End(number) => _ = self.cases.remove(&Some(number)),
            _ => {}
        }
    }

    fn room(&self) -> usize {
        limits::MAX_OCCURRENCES.saturating_sub(self.cases.values().map(|case| case.held).sum())
    }
}

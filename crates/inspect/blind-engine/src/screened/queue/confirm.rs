//! Asks which anchors are really at a batch's candidates. Each place is asked about once, however many
//! anchors may be there, and a step's places share one ask.

use std::collections::BTreeSet;

use bb_asks::limits::MAX_CONFIRMED;
use bb_asks::{AnchorKind, Ask, Location, Question, Reply, Want};
use bb_engine::{Evaluator, Limit, limits};
use bb_manifest::{Notice, Piece, Step};

use super::{AskQueue, OpenAsk};
use crate::screened::finder::Candidate;

/// A confirmation that has no answer yet.
pub struct Confirmation {
    batch: u64,
    /// The index in its batch of the step that is asked about.
    step: usize,
    /// Where each place starts.
    starts: Vec<u64>,
    /// The sets of anchors that may be at those places.
    sets: BTreeSet<usize>,
}

/// A candidate, with what an ask calls it.
type Place = (AnchorKind, Location, usize);

impl AskQueue {
    /// Asks about the batches that have not had their turn, while few places wait for an answer.
    pub(super) fn confirm_anchors(&mut self, evaluator: &Evaluator) {
        while self.confirming < self.batches.len() {
            let has_room = self.open_places < limits::MAX_OPEN_PLACES
                && self.waiting < limits::MAX_WAITING / 2;
            // The first batch is never held back, as only its verdict can make room.
            let may_ask = has_room || self.confirming == 0;
            if !may_ask && self.waiting_hits <= limits::MAX_WAITING_HITS {
                return;
            }
            for nth in 0..self.batches[self.confirming].steps.len() {
                let candidates = self.candidates_of(evaluator, nth);
                if let Step::Piece(piece) = self.batches[self.confirming].steps[nth].step
                    && !candidates.is_empty()
                {
                    self.confirm_step((nth, &piece), &candidates, may_ask);
                }
            }
            self.confirming += 1;
        }
    }

    pub(super) fn record_confirmation(&mut self, confirmation: Confirmation, reply: Reply) {
        let Confirmation { batch, step, starts, sets } = confirmation;
        let batch = (batch - self.first) as usize;
        self.open_places -= starts.len();
        self.batches[batch].unanswered -= 1;
        let Reply::Found(confirmed) = reply else {
            return self.record_sets((batch, step), sets, Err(Limit::EndpointBudget));
        };
        let found = &mut self.batches[batch].steps[step].found;
        for (lock, place) in confirmed {
            let anchors = &self.index.by_lock[&lock];
            found.extend(anchors.iter().map(|&anchor| (anchor, Ok(starts[place as usize]))));
            self.waiting += anchors.len();
        }
    }

    /// Gives the finder the `nth` step of the batch whose turn it is.
    fn candidates_of(&mut self, evaluator: &Evaluator, nth: usize) -> Vec<Candidate> {
        let waiting = &mut self.batches[self.confirming].steps[nth];
        let (step, hits) = (waiting.step, std::mem::take(&mut waiting.hits));
        self.waiting_hits -= hits.len();
        if step == Step::Notice(Notice::Http2) {
            self.is_http2 = true;
            self.wanted.clear();
        }
        let (index, program, direction) = (&self.index, &evaluator.program, self.direction);
        let concerns = |clause: usize| {
            let clause = &program.clauses[clause];
            program.variant(clause).versions.include(self.is_http2)
                && evaluator.concerns(program.rule(clause), direction)
        };
        self.finder.find(index, direction, step, &hits, |set, buffer| {
            let is_wanted = || {
                let mut anchors = index.anchors_of(set, direction);
                anchors.any(|anchor| index.clauses_of(program, (anchor, buffer)).any(concerns))
            };
            !evaluator.has_passed && *self.wanted.entry((set, buffer)).or_insert_with(is_wanted)
        })
    }

    fn confirm_step(
        &mut self,
        (nth, piece): (usize, &Piece),
        candidates: &[Candidate],
        may_ask: bool,
    ) {
        let (mut guards, mut places) = (BTreeSet::new(), Vec::<Place>::new());
        for &Candidate { set: number, start } in candidates {
            let set = &self.index.sets[number];
            let location = Location { buffer: piece.buffer, offset: start, ..set.location };
            match set.are_guards {
                true => _ = guards.insert(number),
                false => places.push((set.kind, location, number)),
            }
        }
        self.record_sets((self.confirming, nth), guards, Ok(0));
        places.sort_unstable();
        for of_kind in places.chunk_by(|a, b| a.0 == b.0) {
            let distinct = Vec::from_iter(of_kind.chunk_by(|a, b| a.1 == b.1));
            for part in distinct.chunks(MAX_CONFIRMED) {
                let ask = Ask {
                    direction: self.direction,
                    batch: self.first + self.confirming as u64,
                    message: self.finder.counts.of(piece.message),
                    locations: part.iter().map(|same| same[0].1).collect(),
                    want: Want::Confirm(of_kind[0].0),
                };
                let sets = part.iter().copied().flatten().map(|place| place.2).collect();
                self.send_confirmation(ask, nth, sets, may_ask);
            }
        }
    }

    fn send_confirmation(&mut self, ask: Ask, step: usize, sets: BTreeSet<usize>, may_ask: bool) {
        let batch = &mut self.batches[self.confirming];
        // A quarter of a batch's weight is kept for scans and openings.
        if !may_ask || batch.weight + ask.weight() > self.index.weight_per_batch * 3 / 4 {
            return self.record_sets((self.confirming, step), sets, Err(Limit::AskWeight));
        }
        batch.weight += ask.weight();
        batch.unanswered += 1;
        self.open_places += ask.locations.len();
        let locks = |&set: &usize| self.index.sets[set].locks[self.direction].clone();
        let sought = sets.iter().map(locks).collect();
        let starts = ask.locations.iter().map(|location| location.offset).collect();
        self.asked.push_back(OpenAsk::Confirm(Confirmation {
            batch: ask.batch,
            step,
            starts,
            sets,
        }));
        self.outbox.push(Question { ask, lock: None, sought });
    }

    /// Notes the same `start` for all anchors of `sets`, in one step of a waiting batch.
    fn record_sets(
        &mut self,
        (batch, step): (usize, usize),
        sets: BTreeSet<usize>,
        start: Result<u64, Limit>,
    ) {
        // A set may have thousands of anchors, and a batch hundreds of steps.
        self.is_overloaded |= self.waiting > limits::MAX_WAITING;
        if self.is_overloaded {
            return;
        }
        let anchors = sets.into_iter().flat_map(|set| self.index.anchors_of(set, self.direction));
        let anchors = BTreeSet::from_iter(anchors);
        self.waiting += anchors.len();
        self.batches[batch].steps[step].found.extend(anchors.into_iter().map(|own| (own, start)));
    }
}

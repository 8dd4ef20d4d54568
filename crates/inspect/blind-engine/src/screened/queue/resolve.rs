//! Sends the scans and openings that the oldest waiting batch needs. Each clause with a confirmed anchor is
//! planned again after every round of answers, until no clause needs more or the budget is spent.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bb_asks::{Ask, Question, Reply, Want};
use bb_engine::{Evaluator, Finding, Limit, Scope, limits};
use bb_manifest::Buffer;
use bb_rule::Action;

use super::{AskQueue, OpenAsk};
use crate::screened::answers::Answers;
use crate::screened::planner::{NextStep, PlannedAsk, Planner};

impl AskQueue {
    /// Asks for whatever the triggered clauses still need. If they need nothing, gives the evaluator their
    /// results and returns `true`.
    pub(super) fn resolve(&mut self, evaluator: &mut Evaluator, may_defer: bool) -> bool {
        loop {
            let (mut needs, mut shown) = (Vec::new(), BTreeMap::new());
            for (clause, next) in self.next_steps(evaluator, may_defer) {
                match next {
                    NextStep::Nothing => {}
                    NextStep::Ask(more) => {
                        needs.extend(more.into_iter().map(|need| (clause, need)))
                    }
                    NextStep::Judge(known) => _ = shown.insert(clause, known),
                }
            }
            if needs.is_empty() {
                evaluator.shown = shown;
                return true;
            }
            let mut seen = HashSet::new();
            needs.retain(|((_, scope), need)| match &need.want {
                Want::Scan(scan) => {
                    seen.insert((*scope, need.group, vec![(scan.buffer, scan.from, scan.count)]))
                }
                Want::Open(_, parts) => seen.insert((
                    *scope,
                    None,
                    parts.iter().map(|part| (part.buffer, part.offset, part.len)).collect(),
                )),
                Want::Confirm(_) => true,
            });
            needs.into_iter().for_each(|(clause, need)| self.ask(evaluator, clause, need));
            if self.batches.front().is_some_and(|batch| batch.unanswered > 0) {
                return false;
            }
        }
    }

    fn next_steps(
        &mut self,
        evaluator: &mut Evaluator,
        may_defer: bool,
    ) -> Vec<((usize, Scope), NextStep)> {
        let (program, direction) = (evaluator.program.clone(), self.direction);
        let rule = |clause: usize| program.rule(&program.clauses[clause]);
        let mut triggered = self.triggered(evaluator);
        self.deferred_rule = None;
        triggered.retain(|&(clause, scope)| {
            let tests = &program.variant(&program.clauses[clause]).buffer_tests;
            let reads_window = tests.iter().any(|tests| tests.buffer == Buffer::Raw);
            let can_wait = may_defer
                && rule(clause).action != Action::Pass
                && !evaluator.drops(rule(clause), direction)
                && rule(clause).bits.is_empty()
                && rule(clause).conditions.is_empty()
                && !reads_window;
            let is_due = evaluator.concerns(rule(clause), direction)
                && evaluator.text_to_judge(clause, direction, scope).is_some();
            if is_due && can_wait {
                self.deferred_rule.get_or_insert(program.clauses[clause].rule);
            }
            is_due && !can_wait
        });
        let empty = Answers::default();
        let next = |&(clause, scope): &(usize, Scope)| {
            // Another rule may first set a bit that this rule tests.
            let mut others = triggered
                .iter()
                .map(|&(other, _)| other)
                .chain(self.index.unasked_setters.iter().copied());
            let may_apply = evaluator.applies(rule(clause), direction)
                || (!rule(clause).bits.is_empty()
                    && others.any(|other| rule(clause).tests_bit_of(rule(other))));
            let plan = self.index.plan_of(&program, clause);
            let anchors_scope = scope.filter(|_| plan.buffer != Buffer::Raw);
            let planner = Planner {
                program: &program,
                index: &self.index,
                clause,
                variant: program.variant(&program.clauses[clause]),
                plan,
                view: evaluator.sides[direction].view(scope),
                anchored: &self.answers[&anchors_scope].anchors[&(plan.anchor, plan.buffer)],
                answers: self.answers.get(&scope).unwrap_or(&empty),
            };
            let visited = self.answers[&anchors_scope].visited + planner.cost();
            let next = if visited > limits::MAX_VISITED {
                NextStep::unsettled(Limit::Visits)
            } else {
                planner.next(may_apply)
            };
            self.answers.entry(anchors_scope).or_default().visited = visited;
            ((clause, scope), next)
        };
        triggered.iter().map(next).collect()
    }

    /// The clauses whose anchor is or may be present, and whose guards have all hit.
    fn triggered(&self, evaluator: &Evaluator) -> BTreeSet<(usize, Scope)> {
        let mut triggered = BTreeSet::new();
        for (&scope, answers) in &self.answers {
            let is_clear = |clause: &usize| {
                let plan = self.index.plan_of(&evaluator.program, *clause);
                plan.guards.iter().all(|guard| answers.guards.contains(guard))
            };
            for clause in answers
                .anchors
                .keys()
                .flat_map(|&anchor| self.index.clauses_of(&evaluator.program, anchor))
                .filter(is_clear)
            {
                if scope.is_none() && evaluator.program.clauses[clause].reads_message {
                    let open = evaluator.sides[self.direction].open_messages();
                    triggered.extend(open.map(|number| (clause, Some(number))));
                } else {
                    triggered.insert((clause, scope));
                }
            }
        }
        triggered
    }

    /// Queues an ask. An ask that exceeds the first batch's budget, or has no batch, counts as refused.
    fn ask(
        &mut self,
        evaluator: &mut Evaluator,
        (clause, scope): (usize, Scope),
        need: PlannedAsk,
    ) {
        let PlannedAsk { locations, want, lock, group } = need;
        let mut ask =
            Ask { direction: self.direction, batch: self.first, message: None, locations, want };
        let mut buffers = ask.locations.iter().map(|location| location.buffer).chain(ask.buffers());
        if buffers.any(|buffer| buffer != Buffer::Raw) {
            ask.message = self.counts.of(scope);
        }
        let Some(batch) = self
            .batches
            .front_mut()
            .filter(|batch| batch.weight + ask.weight() <= self.index.weight_per_batch)
        else {
            let limit =
                if self.batches.is_empty() { Limit::ConnectionEnded } else { Limit::AskWeight };
            self.record_reply(evaluator, (clause, scope), group, &ask.want, Err(limit));
            return;
        };
        (batch.weight, batch.unanswered) = (batch.weight + ask.weight(), batch.unanswered + 1);
        self.asked.push_back(OpenAsk::Follow { scope, clause, group, want: ask.want.clone() });
        let sought = group.map(|group| self.index.screening.scan_groups[group].sought[..].into());
        let sought = Vec::from_iter(sought);
        self.outbox.push(Question { ask, lock: Some(lock), sought });
    }

    pub(super) fn record_reply(
        &mut self,
        evaluator: &mut Evaluator,
        (clause, scope): (usize, Scope),
        group: Option<usize>,
        want: &Want,
        reply: Result<Reply, Limit>,
    ) -> Option<Finding> {
        let room = self.room();
        let answers = self.answers.entry(scope).or_default();
        let side = &mut evaluator.sides[self.direction];
        match (want, group, reply) {
            (Want::Scan(scan), Some(group), reply) => answers.add_scan(group, scan, reply, room),
            (Want::Open(_, parts), _, Ok(Reply::Opened(text))) => {
                let mut rest = &text[..];
                for part in parts {
                    let bytes = rest.split_off(..part.len as usize)?;
                    side.reveal(scope, part.buffer, part.offset, bytes);
                    let view = side.view(scope);
                    if view.field(part.buffer).is_some_and(|field| !field.missing().is_empty()) {
                        answers.unopened.insert(clause, Limit::Text);
                    }
                }
                return answers
                    .logged
                    .insert(clause)
                    .then(|| Finding::Opened { rule: evaluator.program.clauses[clause].rule });
            }
            (.., reply) => {
                _ = answers.unopened.insert(clause, reply.err().unwrap_or(Limit::EndpointBudget))
            }
        }
        None
    }
}

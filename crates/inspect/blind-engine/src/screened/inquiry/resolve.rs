//! The scans and openings about the first waiting batch.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bb_asks::{Ask, Question, Reply, Want};
use bb_engine::{Evaluator, Finding, Limit, Scope, limits};
use bb_manifest::Buffer;
use bb_rule::Action;

use super::{Inquiry, Purpose};
use crate::screened::case::Case;
use crate::screened::round::{Need, Next, Round};

impl Inquiry {
    /// Asks for what the clauses with an anchor lack. If they lack nothing, shows the evaluator what
    /// is known of them, and says so.
    pub(super) fn resolve(&mut self, evaluator: &mut Evaluator, may_defer: bool) -> bool {
        loop {
            let (mut needs, mut shown) = (Vec::new(), BTreeMap::new());
            for (clause, next) in self.next_steps(evaluator, may_defer) {
                match next {
                    Next::Nothing => {}
                    Next::Ask(more) => needs.extend(more.into_iter().map(|need| (clause, need))),
                    Next::Judge(known) => _ = shown.insert(clause, known),
                }
            }
            if needs.is_empty() {
                evaluator.shown = shown;
                return true;
            }
            let mut seen = HashSet::new();
            needs.retain(|((_, scope), need)| match &need.want {
                Want::Scan(scan) => {
                    seen.insert((*scope, need.sweep, vec![(scan.buffer, scan.from, scan.count)]))
                }
                Want::Open(_, parts) => seen.insert((
                    *scope,
                    None,
                    parts.iter().map(|part| (part.buffer, part.offset, part.len)).collect(),
                )),
                Want::Confirm => true,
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
    ) -> Vec<((usize, Scope), Next)> {
        let (program, direction) = (evaluator.program.clone(), self.direction);
        let rule = |clause: usize| program.rule(&program.clauses[clause]);
        let mut woken = self.woken(evaluator);
        self.deferred_rule = None;
        woken.retain(|&(clause, scope)| {
            let reads_window = program
                .variant(&program.clauses[clause])
                .passages
                .iter()
                .any(|passage| passage.buffer == Buffer::Raw);
            let can_wait = may_defer
                && rule(clause).action != Action::Pass
                && !evaluator.drops(rule(clause), direction)
                && rule(clause).bits.is_empty()
                && rule(clause).conditions.is_empty()
                && !reads_window;
            let is_due = evaluator.concerns(rule(clause), direction)
                && evaluator.ripeness(clause, direction, scope).is_some();
            if is_due && can_wait {
                self.deferred_rule.get_or_insert(program.clauses[clause].rule);
            }
            is_due && !can_wait
        });
        let empty = Case::default();
        let next = |&(clause, scope): &(usize, Scope)| {
            // Another rule may set its bit first.
            let mut others = woken
                .iter()
                .map(|&(other, _)| other)
                .chain(self.leads.unasked_setters.iter().copied());
            let may_apply = evaluator.applies(rule(clause), direction)
                || (!rule(clause).bits.is_empty()
                    && others.any(|other| rule(clause).tests_bit_of(rule(other))));
            let lead = self.leads.lead_of(&program, clause);
            let anchors_scope = scope
                .filter(|_| self.leads.screening.anchors[lead.anchor].field.buffer != Buffer::Raw);
            let round = Round {
                program: &program,
                leads: &self.leads,
                clause,
                variant: program.variant(&program.clauses[clause]),
                lead,
                view: evaluator.sides[direction].view(scope),
                anchored: &self.cases[&anchors_scope].anchors[&lead.anchor],
                case: self.cases.get(&scope).unwrap_or(&empty),
            };
            let visited = self.cases[&anchors_scope].visited + round.cost();
            let next = if visited > limits::MAX_VISITED {
                Next::unsettled(Limit::Visits)
            } else {
                round.next(may_apply)
            };
            self.cases.entry(anchors_scope).or_default().visited = visited;
            ((clause, scope), next)
        };
        woken.iter().map(next).collect()
    }

    /// Each clause whose anchor is, or may be, there, and whose guards have hit.
    fn woken(&self, evaluator: &Evaluator) -> BTreeSet<(usize, Scope)> {
        let mut woken = BTreeSet::new();
        for (&scope, case) in &self.cases {
            let is_clear = |clause: &&usize| {
                self.leads
                    .lead_of(&evaluator.program, **clause)
                    .guards
                    .iter()
                    .all(|guard| case.guards.contains(guard))
            };
            for &clause in
                case.anchors.keys().flat_map(|&anchor| &self.leads.clauses[anchor]).filter(is_clear)
            {
                if scope.is_none() && evaluator.program.clauses[clause].reads_message {
                    woken.extend(
                        evaluator.sides[self.direction]
                            .open_messages()
                            .map(|number| (clause, Some(number))),
                    );
                } else {
                    woken.insert((clause, scope));
                }
            }
        }
        woken
    }

    /// Past the first batch's budget, or with no batch, it counts as refused.
    fn ask(&mut self, evaluator: &mut Evaluator, (clause, scope): (usize, Scope), need: Need) {
        let Need { locations, want, lock, sweep } = need;
        let mut ask =
            Ask { direction: self.direction, batch: self.first, message: None, locations, want };
        let mut buffers = ask.locations.iter().map(|location| location.buffer).chain(ask.buffers());
        if buffers.any(|buffer| buffer != Buffer::Raw) {
            ask.message = self.counts.of(scope);
        }
        let Some(batch) = self
            .batches
            .front_mut()
            .filter(|batch| batch.weight + ask.weight() <= self.leads.weight_per_batch)
        else {
            let limit =
                if self.batches.is_empty() { Limit::ConnectionEnded } else { Limit::AskWeight };
            self.learn(evaluator, (clause, scope), sweep, &ask.want, Err(limit));
            return;
        };
        (batch.weight, batch.unanswered) = (batch.weight + ask.weight(), batch.unanswered + 1);
        self.asked.push_back(Purpose::Follow { scope, clause, sweep, want: ask.want.clone() });
        let sought = sweep
            .map(|sweep| self.leads.screening.sweeps[sweep].sought.clone())
            .unwrap_or_default();
        self.outbox.push(Question { ask, lock, sought });
    }

    pub(super) fn learn(
        &mut self,
        evaluator: &mut Evaluator,
        (clause, scope): (usize, Scope),
        sweep: Option<usize>,
        want: &Want,
        reply: Result<Reply, Limit>,
    ) -> Option<Finding> {
        let room = self.room();
        let (case, side) =
            (self.cases.entry(scope).or_default(), &mut evaluator.sides[self.direction]);
        match (want, sweep, reply) {
            (Want::Scan(scan), Some(sweep), reply) => case.add_scan(sweep, scan, reply, room),
            (Want::Open(_, parts), _, Ok(Reply::Opened(text))) => {
                let mut rest = &text[..];
                for part in parts {
                    side.reveal(
                        scope,
                        part.buffer,
                        part.offset,
                        rest.split_off(..part.len as usize)?,
                    );
                    if side
                        .view(scope)
                        .field(part.buffer)
                        .is_some_and(|field| !field.missing().is_empty())
                    {
                        case.unopened.insert(clause, Limit::Text);
                    }
                }
                return case
                    .logged
                    .insert(clause)
                    .then(|| Finding::Opened { rule: evaluator.program.clauses[clause].rule });
            }
            (.., reply) => {
                _ = case.unopened.insert(clause, reply.err().unwrap_or(Limit::EndpointBudget))
            }
        }
        None
    }
}

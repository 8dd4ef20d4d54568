use std::collections::HashMap;
use std::sync::{Arc, PoisonError};
use std::time::SystemTime;

use bb_manifest::{Buffer, Direction, Field, PerDirection, Step};
use bb_ruleset::{Action, Rule, Track};

use crate::memory::{Memory, Occasion};
use crate::side::Side;
use crate::{Enforcement, Finding, Flow, Gap, Occurrence, Program};

/// Judges one connection from the steps of its fields and the keywords in them.
///
/// A rule is found when the steps that complete it are settled, and at most once per HTTP message.
/// Whether its contents hold doesn't depend on how the fields were split into pieces.
pub struct Evaluator {
    program: Arc<Program>,
    flow: Flow,
    enforcement: Enforcement,
    now: SystemTime,
    sides: PerDirection<Side>,
    memory: Memory,
    has_passed: bool,
    /// Whether each kind of gap blocks, which takes a pass over all rules to work out.
    stakes: HashMap<(Direction, Gap), bool>,
}

impl Evaluator {
    /// Starts a connection.
    pub fn new(program: Arc<Program>, flow: Flow, enforcement: Enforcement) -> Self {
        Self {
            program,
            flow,
            enforcement,
            now: SystemTime::UNIX_EPOCH,
            sides: PerDirection::default(),
            memory: Memory::default(),
            has_passed: false,
            stakes: HashMap::new(),
        }
    }

    /// Sets the time of the steps that follow, for thresholds and for bits that expire.
    pub(crate) fn set_time(&mut self, now: SystemTime) {
        self.now = now;
    }

    /// Judges a direction's unfinished messages as they stand, once the connection has been cut.
    /// Their receiver may act on them, and nothing is left to block.
    pub(crate) fn cut(&mut self, direction: Direction) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.enforcement = Enforcement::Alert;
        for piece in self.sides[direction].closings() {
            self.step(direction, Step::Piece(piece), &[], &[], &mut findings);
        }
        self.settle(direction, &mut findings);
        findings
    }

    /// Takes one step, with the occurrences that end in it and its `text`, if that is known.
    pub(crate) fn step(
        &mut self,
        direction: Direction,
        step: Step,
        occurrences: &[Occurrence],
        text: &[u8],
        findings: &mut Vec<Finding>,
    ) {
        if self.has_passed {
            return;
        }
        let opposite = self.sides[direction.reverse()].protocol;
        self.sides[direction.reverse()].end_turn();
        let side = &mut self.sides[direction];
        let gap = match step {
            Step::Begin(message) => side.begin(message, opposite),
            Step::Piece(piece) => side.piece(
                &self.program,
                Field { direction, buffer: piece.buffer },
                &piece,
                occurrences,
                text,
            ),
            Step::Notice(notice) => Some(side.notice(direction, notice, opposite)),
            Step::End(message) => {
                self.settle(direction, findings);
                return self.sides[direction].end(&self.program, message);
            }
        };
        if let Some(gap) = gap {
            let known = self.stakes.get(&(direction, gap)).copied();
            let blocks = known.unwrap_or_else(|| self.is_drop_at_stake(direction, gap));
            self.stakes.insert((direction, gap), blocks);
            findings.push(Finding::Gap { gap, blocks });
        }
    }

    /// Appends what follows from a direction's steps so far.
    pub(crate) fn settle(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        let program = self.program.clone();

        let (sender, receiver) = self.flow.parties(direction);
        let occasion = Occasion { now: self.now, source: sender.ip(), destination: receiver.ip() };
        for number in self.sides[direction].take_candidates(&program, direction) {
            let clause = &program.clauses[number];
            let rule = &program.rules()[clause.rule];
            let Some(message) =
                self.sides[direction].readiness(&program, clause).filter(|_| !self.has_passed)
            else {
                continue;
            };
            let applies = rule.header.matches(sender, receiver)
                && rule
                    .bits
                    .iter()
                    .all(|bit| self.remember(bit.track, |memory| memory.allows(bit, &occasion)));
            let side = &mut self.sides[direction];
            if !applies {
                // Text from before a bit was set must not match after it.
                side.rearm(&program, number);
                side.refute(&program, number);
                continue;
            }
            match side.passages_hold(&program, clause, message) {
                Ok(false) => side.refute(&program, number),
                Ok(true) => {
                    side.decide(number);
                    if side.matched.insert(clause.rule) {
                        findings.extend(self.act(clause.rule, message, &occasion));
                    }
                }
                Err(gap) => {
                    side.decide(number);
                    findings.push(Finding::Gap { gap, blocks: self.enforcement.drops(rule) });
                }
            }
        }
    }

    /// Does what a rule that has matched says.
    fn act(&mut self, number: usize, message: Option<u64>, occasion: &Occasion) -> Option<Finding> {
        let program = self.program.clone();
        let rule = &program.rules()[number];
        let blocks = self.enforcement.drops(rule);
        rule.bits
            .iter()
            .for_each(|bit| self.remember(bit.track, |memory| memory.change(bit, occasion)));
        let counts = (rule.rates.iter().enumerate()).all(|(nth, rate)| {
            self.remember(rate.track, |memory| memory.count((number, nth), rate, blocks, occasion))
        });
        if counts && rule.action == Action::Pass {
            self.has_passed = true;
            return Some(Finding::Gap { gap: Gap::Passed, blocks: false });
        }
        (counts && (blocks || !rule.silent)).then_some(Finding::Alert {
            rule: number,
            message,
            blocks,
        })
    }

    fn remember<T>(&mut self, track: Track, operation: impl FnOnce(&mut Memory) -> T) -> T {
        match track {
            Track::Connection => operation(&mut self.memory),
            _ => operation(&mut self.program.memory.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    fn is_drop_at_stake(&self, direction: Direction, gap: Gap) -> bool {
        let uses_bits =
            |rule: &Rule, is_test| rule.bits.iter().any(|bit| bit.operation.is_test() == is_test);
        // Then a rule that changes a bit may be what a block hangs on.
        let drops_on_bits = (self.program.rules().iter())
            .any(|rule| self.enforcement.drops(rule) && uses_bits(rule, true));
        self.program.clauses.iter().any(|clause| {
            let (rule, reads) =
                (&self.program.rules()[clause.rule], self.program.variant(clause).direction);
            let mut buffers = self.program.variant(clause).buffers();
            let (sender, receiver) = self.flow.parties(reads);
            (self.enforcement.drops(rule) || (drops_on_bits && uses_bits(rule, false)))
                && rule.header.matches(sender, receiver)
                && match gap {
                    Gap::Bypass(_) => false,
                    Gap::Undecoded(notice) if notice.is_about_body() => {
                        reads == direction && buffers.any(|buffer| buffer == Buffer::Body)
                    }
                    // Once one direction's framing is lost, the other's can't be trusted either.
                    Gap::Undecoded(_) => {
                        rule.http_only || buffers.any(|buffer| buffer != Buffer::Raw)
                    }
                    _ => reads == direction,
                }
        })
    }
}

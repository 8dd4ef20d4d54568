use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bb_manifest::{Buffer, Direction, Field, Notice, PerDirection, Piece, Step};

use crate::field_state::FieldState;
use crate::program::Clause;
use crate::{Enforcement, Finding, Flow, Gap, Occurrence, Program, limits};

/// Judges one connection from the steps of its fields and the keywords in them.
///
/// A rule is found at the step that completes it, and at most once per HTTP message. The findings
/// of a message don't depend on how its fields were split into pieces.
pub struct Evaluator {
    program: Arc<Program>,
    flow: Flow,
    enforcement: Enforcement,
    sides: PerDirection<Side>,
    /// Whether each kind of gap blocks, which takes a pass over all rules to work out.
    stakes: HashMap<(Direction, Gap), bool>,
}

#[derive(Default)]
struct Side {
    protocol: Protocol,
    raw: FieldState,
    messages: BTreeMap<u64, BTreeMap<Buffer, FieldState>>,
    /// The clauses of which some chain holds.
    watched: BTreeSet<usize>,
    /// The clauses that have matched since the last message ended, and their rules.
    matched: BTreeSet<usize>,
    reported: BTreeSet<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Protocol {
    #[default]
    Unknown,
    Http,
    Upgraded,
    Other,
}

impl Evaluator {
    /// Starts a connection.
    pub fn new(program: Arc<Program>, flow: Flow, enforcement: Enforcement) -> Self {
        Self { program, flow, enforcement, sides: PerDirection::default(), stakes: HashMap::new() }
    }

    /// Takes one step, with the occurrences that end in it, and appends what follows from it.
    pub fn step(
        &mut self,
        direction: Direction,
        step: Step,
        occurrences: &[Occurrence],
        findings: &mut Vec<Finding>,
    ) {
        let opposite = self.sides[direction.reverse()].protocol;
        let side = &mut self.sides[direction];
        let gap = match step {
            Step::Begin(message) => {
                side.messages.insert(message, BTreeMap::new());
                let first = std::mem::replace(&mut side.protocol, Protocol::Http) != Protocol::Http;
                // One side took for HTTP what was not decoded as such.
                (first && opposite == Protocol::Other).then_some(Gap::Undecoded(Notice::NotHttp))
            }
            Step::Piece(piece) => {
                let fields = side.messages.values().flat_map(BTreeMap::values);
                let held: usize = fields.chain([&side.raw]).map(FieldState::held).sum();
                let state = match piece.message {
                    None => &mut side.raw,
                    Some(message) => {
                        side.messages.entry(message).or_default().entry(piece.buffer).or_default()
                    }
                };
                let field = Field { direction, buffer: piece.buffer };
                let held_elsewhere = held - state.held();
                state.advance(&self.program, field, &piece, occurrences, &mut side.watched);
                (held_elsewhere + state.held() > limits::MAX_OCCURRENCES).then(|| {
                    state.give_up();
                    Gap::TooManyOccurrences
                })
            }
            Step::End(message) => return side.end(&self.program, message),
            Step::Notice(notice) => Some(side.notice(direction, notice, opposite)),
        };
        if let Some(gap) = gap {
            let known = self.stakes.get(&(direction, gap)).copied();
            let blocks = known.unwrap_or_else(|| self.is_drop_at_stake(direction, gap));
            self.stakes.insert((direction, gap), blocks);
            findings.push(Finding::Gap { gap, blocks });
        }
        self.report_matches(direction, findings);
    }

    /// Judges a direction's unfinished messages as they stand, once the connection has been cut.
    /// Their receiver may act on them, and nothing is left to block.
    pub fn cut(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        self.enforcement = Enforcement::Alert;
        let mut closings = Vec::new();
        for (&message, fields) in &self.sides[direction].messages {
            closings.extend(fields.iter().filter_map(|(&buffer, field)| {
                Some(Piece {
                    message: Some(message),
                    buffer,
                    offset: field.open_len()?,
                    len: 0,
                    closes: true,
                })
            }));
        }
        closings
            .into_iter()
            .for_each(|piece| self.step(direction, Step::Piece(piece), &[], findings));
    }

    fn report_matches(&mut self, direction: Direction, findings: &mut Vec<Finding>) {
        let (program, side) = (&*self.program, &mut self.sides[direction]);
        let (sender, receiver) = self.flow.parties(direction);
        let complete: Vec<_> = (side.watched.difference(&side.matched))
            .filter_map(|&clause| {
                Some((clause, side.completion(program, &program.clauses[clause])?))
            })
            .collect();
        for (clause, message) in complete {
            side.matched.insert(clause);
            let number = program.clauses[clause].rule;
            let rule = &program.rules()[number];
            if rule.header.matches(sender, receiver) && side.reported.insert(number) {
                findings.push(Finding::Alert {
                    rule: number,
                    message,
                    blocks: self.enforcement.drops(rule),
                });
            }
        }
    }

    fn is_drop_at_stake(&self, direction: Direction, gap: Gap) -> bool {
        self.program.clauses.iter().any(|clause| {
            let rule = &self.program.rules()[clause.rule];
            let mut buffers = self.program.buffers(clause);
            let affected = match gap {
                Gap::Bypass(_) => false,
                Gap::TooManyOccurrences => clause.direction == direction,
                Gap::Undecoded(notice) if notice.is_about_body() => {
                    clause.direction == direction && buffers.any(|buffer| buffer == Buffer::Body)
                }
                // Once one direction's framing is lost, the other's can't be trusted either.
                Gap::Undecoded(_) => rule.http_only || buffers.any(|buffer| buffer != Buffer::Raw),
            };
            let (sender, receiver) = self.flow.parties(clause.direction);
            affected && self.enforcement.drops(rule) && rule.header.matches(sender, receiver)
        })
    }
}

impl Side {
    /// If the clause holds, the message that it holds in, or `None` for the raw stream alone.
    fn completion(&self, program: &Program, clause: &Clause) -> Option<Option<u64>> {
        if program.rules()[clause.rule].http_only
            && matches!(self.protocol, Protocol::Unknown | Protocol::Other)
        {
            return None;
        }
        let holds_in = |fields: &BTreeMap<Buffer, FieldState>| {
            clause.chains.clone().all(|chain| match program.chains[chain].buffer {
                Buffer::Raw => self.raw.holds(program, chain),
                buffer => fields.get(&buffer).is_some_and(|field| field.holds(program, chain)),
            })
        };
        if holds_in(&BTreeMap::new()) {
            return Some(None);
        }
        self.messages.iter().find(|(_, fields)| holds_in(fields)).map(|(&message, _)| Some(message))
    }

    fn end(&mut self, program: &Program, message: u64) {
        self.messages.remove(&message);
        self.reported.clear();
        let raw_chains = |clause: usize| {
            program.clauses[clause]
                .chains
                .clone()
                .filter(|&chain| program.chains[chain].buffer == Buffer::Raw)
        };
        for clause in std::mem::take(&mut self.matched) {
            raw_chains(clause).for_each(|chain| self.raw.rearm(program, chain));
        }
        if self.messages.is_empty() {
            self.watched
                .retain(|&clause| raw_chains(clause).any(|chain| self.raw.holds(program, chain)));
        }
    }

    fn notice(&mut self, direction: Direction, notice: Notice, opposite: Protocol) -> Gap {
        let is_agreed = match notice {
            Notice::NotHttp => {
                self.protocol = Protocol::Other;
                opposite != Protocol::Http
            }
            // A client can only ask to upgrade; the server's answer makes it so.
            Notice::Upgraded => {
                self.protocol = Protocol::Upgraded;
                direction == Direction::ToClient || opposite == Protocol::Upgraded
            }
            Notice::Trailer => true,
            _ => false,
        };
        if is_agreed { Gap::Bypass(notice) } else { Gap::Undecoded(notice) }
    }
}

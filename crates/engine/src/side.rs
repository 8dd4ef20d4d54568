//! What is known of one direction's fields, and which clauses hold in them.

use std::collections::{BTreeMap, BTreeSet};

use bb_manifest::{Buffer, Direction, Field, Notice, Piece};
use bb_ruleset::{Absence, Passage};

use crate::field_state::FieldState;
use crate::program::Clause;
use crate::{Gap, Occurrence, Program, limits, passage};

type Fields = BTreeMap<Buffer, FieldState>;

#[derive(Default)]
pub struct Side {
    pub protocol: Protocol,
    raw: FieldState,
    messages: BTreeMap<u64, Fields>,
    /// The clauses whose trigger holds.
    watched: BTreeSet<usize>,
    /// The clauses that have been decided since the last message ended.
    decided: BTreeSet<usize>,
    /// The rules that have matched since then.
    pub matched: BTreeSet<usize>,
    /// What has come since the clauses were last looked at.
    news: News,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum News {
    #[default]
    Nothing,
    /// It can settle a negation, and must not make a rule with no contents match once more.
    OnlyTheEnd,
    Text,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Protocol {
    #[default]
    Unknown,
    Http,
    Upgraded,
    Other,
}

impl Side {
    pub fn begin(&mut self, message: u64, opposite: Protocol) -> Option<Gap> {
        self.news = News::Text;
        self.messages.insert(message, BTreeMap::new());
        let is_first = std::mem::replace(&mut self.protocol, Protocol::Http) != Protocol::Http;
        // One side took for HTTP what was not decoded as such.
        (is_first && opposite == Protocol::Other).then_some(Gap::Undecoded(Notice::NotHttp))
    }

    pub fn piece(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        found: &[Occurrence],
        text: &[u8],
    ) -> Option<Gap> {
        let fields = self.messages.values().flat_map(BTreeMap::values);
        let held: usize = fields.chain([&self.raw]).map(FieldState::held).sum();
        let state = match piece.message {
            None => &mut self.raw,
            Some(message) => {
                self.messages.entry(message).or_default().entry(piece.buffer).or_default()
            }
        };
        if program.texts.contains(&field) {
            state.text.extend_from_slice(text);
            match piece.message {
                None => _ = state.text.drain(..state.text.len().saturating_sub(limits::RAW_WINDOW)),
                Some(_) => state.text.truncate(limits::MAX_TEXT),
            }
        }
        let held_elsewhere = held - state.held();
        state.advance(program, field, piece, found, &mut self.watched);
        let is_bare_end = piece.len == 0 && piece.message.is_none();
        self.news = self.news.max(if is_bare_end { News::OnlyTheEnd } else { News::Text });
        (held_elsewhere + state.held() > limits::MAX_OCCURRENCES).then(|| {
            state.give_up();
            Gap::TooManyOccurrences
        })
    }

    pub fn notice(&mut self, direction: Direction, notice: Notice, opposite: Protocol) -> Gap {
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

    /// The other side has spoken. Outside HTTP, that is the nearest thing to a packet's end.
    pub fn end_turn(&mut self) {
        if self.messages.is_empty() {
            self.raw.text.clear();
        }
    }

    pub fn end(&mut self, program: &Program, message: u64) {
        self.messages.remove(&message);
        self.matched.clear();
        self.raw.text.clear();
        for clause in std::mem::take(&mut self.decided) {
            self.rearm(program, clause);
        }
        if self.messages.is_empty() {
            let holds_in_raw = |chain: usize| {
                program.chains[chain].buffer == Buffer::Raw && self.raw.holds(program, chain)
            };
            self.watched
                .retain(|&clause| program.clauses[clause].trigger.is_some_and(holds_in_raw));
        }
    }

    /// The pieces that would close the fields that are open.
    pub fn closings(&self) -> Vec<Piece> {
        let of_message = |(&message, fields): (&u64, &Fields)| {
            let closing = |(&buffer, field): (&Buffer, &FieldState)| {
                Some(Piece {
                    message: Some(message),
                    buffer,
                    offset: field.open_len()?,
                    len: 0,
                    closes: true,
                })
            };
            fields.iter().filter_map(closing).collect::<Vec<_>>()
        };
        self.messages.iter().flat_map(of_message).collect()
    }

    /// The undecided clauses that may have come to hold, in the order that they are tried.
    pub fn take_candidates(&mut self, program: &Program, direction: Direction) -> BTreeSet<usize> {
        let untriggered = match std::mem::take(&mut self.news) {
            News::Nothing => return BTreeSet::new(),
            News::OnlyTheEnd => &[][..],
            News::Text => &program.untriggered[direction],
        };
        let all = self.watched.iter().chain(untriggered);
        all.filter(|clause| !self.decided.contains(clause)).copied().collect()
    }

    /// Leaves a clause alone until the next message.
    pub fn decide(&mut self, clause: usize) {
        self.decided.insert(clause);
    }

    /// Notes that a clause does not match. One on the raw stream may still, with later bytes.
    pub fn refute(&mut self, program: &Program, clause: usize) {
        if !program.variant(&program.clauses[clause]).buffers().any(|buffer| buffer == Buffer::Raw)
        {
            self.decide(clause);
        }
    }

    /// Makes a clause look for its text on the raw stream again, from here on.
    pub fn rearm(&mut self, program: &Program, clause: usize) {
        for &chain in &program.clauses[clause].chains {
            if program.chains[chain].buffer == Buffer::Raw {
                self.raw.rearm(program, chain);
            }
        }
    }

    /// If the clause's contents and sizes hold, and its passages' text is all there: the message
    /// that this is so in, or `None` for the raw stream alone.
    pub fn readiness(&self, program: &Program, clause: &Clause) -> Option<Option<u64>> {
        if program.rules()[clause.rule].http_only
            && matches!(self.protocol, Protocol::Unknown | Protocol::Other)
        {
            return None;
        }
        let variant = program.variant(clause);
        let is_ready = |&message: &Option<u64>| {
            let field = |buffer| self.field(message, buffer);
            let has_text = |passage: &Passage| match field(passage.buffer) {
                Some(raw) if passage.buffer == Buffer::Raw => !raw.text.is_empty(),
                Some(field) => field.final_len().is_some() || field.text.len() == limits::MAX_TEXT,
                None => {
                    message.is_some()
                        && passage.absence != Absence::Fails
                        && passage.buffer != Buffer::Body
                }
            };
            let holds = |&chain: &usize| {
                field(program.chains[chain].buffer).is_some_and(|f| f.holds(program, chain))
            };
            clause.chains.iter().all(holds)
                && variant.passages.iter().all(has_text)
                && (variant.sizes.iter()).all(|(buffer, bounds)| {
                    field(*buffer).is_some_and(|field| {
                        field.final_len().is_some_and(|len| bounds.contains(len))
                            || field.open_len().is_some_and(|len| bounds.contains_all_from(len))
                    })
                })
        };
        [None].into_iter().chain(self.messages.keys().copied().map(Some)).find(is_ready)
    }

    /// Whether the passages of a clause that is ready in `message` hold.
    pub fn passages_hold(
        &self,
        program: &Program,
        clause: &Clause,
        message: Option<u64>,
    ) -> Result<bool, Gap> {
        let mut outcome = Ok(true);
        for passage in &program.variant(clause).passages {
            let Some(field) = self.field(message, passage.buffer) else { continue };
            let is_whole =
                passage.buffer == Buffer::Raw || field.final_len() == Some(field.text.len() as u64);
            match passage::holds(passage, &program.regexes, &field.text) {
                _ if passage.absence == Absence::Required => return Ok(false),
                Ok(true) => {}
                Ok(false) if is_whole => return Ok(false),
                Ok(false) => outcome = Err(Gap::TextTooLong),
                Err(gap) => outcome = Err(gap),
            }
        }
        outcome
    }

    fn field(&self, message: Option<u64>, buffer: Buffer) -> Option<&FieldState> {
        if buffer == Buffer::Raw {
            Some(&self.raw)
        } else {
            self.messages.get(&message?)?.get(&buffer)
        }
    }
}

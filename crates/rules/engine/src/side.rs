//! Tracks one direction's fields, and which clauses may still match in them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use bb_manifest::{Buffer, Direction, Field, MessageKind, Piece};

use crate::buffer_tests::{Resumption, Sketch};
use crate::field_state::{FieldState, Held};
use crate::involvement::RawOwners;
use crate::message_fields::MessageFields;
use crate::protocol_state::ProtocolState;
use crate::text::{Indexes, RawHits, TextIndex};
use crate::view::{Text, View};
use crate::{Gap, Limit, Occurrence, Program, limits};

/// A message's number, or `None` for the raw stream.
pub type Scope = Option<u64>;

/// The state of one direction: its raw stream, and its messages that have not ended.
#[derive(Default)]
pub struct Side {
    /// The index that fields are searched with, if they are fed as text and not as occurrences.
    index: Option<Arc<TextIndex>>,
    pub(crate) protocol: ProtocolState,
    pub(crate) owners: RawOwners,
    raw: FieldState,
    raw_hits: RawHits,
    /// The clauses' progress on the raw stream, since the last message ended.
    progress: Progress,
    /// Boxed, since a node of the map has room for eleven, and most connections have one.
    messages: BTreeMap<u64, Box<Message>>,
    /// What all fields hold together.
    held: Held,
    text_len: usize,
    /// The scans of all messages that keep a cache.
    paused_scans: usize,
    /// Whether the other side has sent since. The raw window is emptied only by the next piece, as
    /// its rules may still be waiting for answers.
    is_turn_over: bool,
}

struct Message {
    kind: MessageKind,
    has_ended: bool,
    fields: MessageFields,
    progress: Progress,
    /// What searches have cost before the message was whole.
    searched_early: usize,
    /// What those searches have learnt, for each clause.
    resumptions: BTreeMap<usize, Resumption>,
}

#[derive(Default)]
struct Progress {
    /// The clauses whose trigger holds, or whose anchor has occurred.
    watched: BTreeSet<usize>,
    decided: BTreeSet<usize>,
    /// The rules that have matched.
    matched: BTreeSet<usize>,
    /// What has arrived since the clauses were last evaluated.
    arrived: Arrived,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Arrived {
    #[default]
    Nothing,
    /// An end with no text. It can settle a negation, but must not rematch a rule with no contents.
    OnlyTheEnd,
    Text,
}

impl Side {
    /// A side whose fields are fed as text.
    pub(crate) fn with_index(index: Arc<TextIndex>) -> Self {
        Self { index: Some(index), ..Self::default() }
    }

    /// A side that is fed as this one is, and has seen nothing.
    pub(crate) fn fresh(&self) -> Self {
        Self { index: self.index.clone(), ..Self::default() }
    }

    /// The rules that have matched in a message, or in the raw stream while it is open.
    pub(crate) fn matched(&self, number: u64) -> impl Iterator<Item = usize> {
        let own =
            self.messages.get(&number).into_iter().flat_map(|message| &message.progress.matched);
        own.chain(self.progress.matched.iter().filter(|_| self.messages.len() == 1)).copied()
    }

    pub(crate) fn begin(&mut self, number: u64, kind: MessageKind) {
        let progress = Progress { arrived: Arrived::Text, ..Progress::default() };
        let message = Message {
            kind,
            has_ended: false,
            fields: MessageFields::new(),
            progress,
            searched_early: 0,
            resumptions: BTreeMap::new(),
        };
        self.messages.insert(number, message.into());
        self.progress.arrived = Arrived::Text;
    }

    /// Handles a piece. Its text is searched only for the clauses that are wanted.
    pub(crate) fn piece(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        found: &[Occurrence],
        text: &[u8],
        is_wanted: &impl Fn(usize) -> bool,
    ) -> Option<Gap> {
        if piece.message.is_none() && std::mem::take(&mut self.is_turn_over) {
            self.raw.empty_window();
        }
        let (state, progress) = match piece.message {
            None => (&mut self.raw, &mut self.progress),
            Some(number) => {
                let message = self.messages.get_mut(&number)?;
                (message.fields.get_or_begin(piece.buffer), &mut message.progress)
            }
        };
        let is_bare_end = piece.len == 0 && piece.message.is_none();
        progress.arrived =
            progress.arrived.max(if is_bare_end { Arrived::OnlyTheEnd } else { Arrived::Text });

        let has_tests = program.texts.contains(&field);
        let (held, text_len) = (state.held(), state.text().len());
        let indexes = indexes(&self.index, program, field);
        let watched = &mut progress.watched;
        match indexes {
            Some(indexes) => state.feed_text(
                indexes,
                (piece, text),
                has_tests,
                &mut self.raw_hits,
                is_wanted,
                watched,
            ),
            None => state.feed_occurrences(program, field, piece, found, watched),
        }
        let room = if has_tests { limits::MAX_HELD_TEXT - self.text_len } else { usize::MAX };
        state.extend_window(piece, room);
        if has_tests {
            state.keep(piece.offset, text);
            self.text_len += piece.message.map_or(0, |_| state.text().len() - text_len);
        }
        if let Some(indexes) = indexes {
            let is_crowded = self.held.history > limits::MAX_HELD_HISTORY / 4;
            let len = indexes.text.history_len / if is_crowded { 32 } else { 1 };
            state.shorten_history(indexes, piece.buffer, len, is_wanted);
        }

        self.held.replace(held, state.held());
        if self.held.occurrences <= limits::MAX_OCCURRENCES
            && self.held.history <= limits::MAX_HELD_HISTORY
        {
            return None;
        }
        self.held.replace(state.held(), Held::default());
        state.give_up();
        Some(Gap::TooManyOccurrences)
    }

    /// About how many bytes the open messages and the raw stream hold.
    pub(crate) fn memory(&self) -> usize {
        self.messages.values().map(|own| size_of::<Message>() + own.fields.memory()).sum::<usize>()
            + self.held.occurrences * size_of::<u64>()
            + self.held.history
            + self.text_len
            + self.raw.text().len()
    }

    /// Frees the room that is kept for more fields and messages.
    pub(crate) fn rest(&mut self) {
        self.messages.values_mut().for_each(|message| message.fields.shrink());
        if self.messages.is_empty() {
            self.messages = BTreeMap::new();
        }
    }

    /// Notes that the other side has sent data. Outside HTTP, that stands in for a packet's end.
    pub(crate) fn end_turn(&mut self) {
        self.is_turn_over |= self.messages.is_empty();
    }

    /// Prepares for a message's end. If it is the last one open, no match on the raw stream can go
    /// on past it, so the negations that wait there are settled.
    pub fn prepare_end(&mut self, program: &Program, direction: Direction) {
        if self.messages.len() == 1 && self.raw.open_len().is_some() {
            let closing = Piece::new(None, Buffer::Raw, self.raw.len(), 0, true);
            let field = Field { direction, buffer: Buffer::Raw };
            let held = self.raw.held();
            let watched = &mut self.progress.watched;
            match indexes(&self.index, program, field) {
                Some(indexes) => {
                    let has_tests = program.texts.contains(&field);
                    self.raw.feed_text(
                        indexes,
                        (&closing, &[]),
                        has_tests,
                        &mut self.raw_hits,
                        &|_| true,
                        watched,
                    )
                }
                None => self.raw.feed_occurrences(program, field, &closing, &[], watched),
            }
            self.held.replace(held, self.raw.held());
            self.progress.arrived = self.progress.arrived.max(Arrived::OnlyTheEnd);
        }
    }

    /// Notes that a message will get no more fields.
    pub(crate) fn note_end(&mut self, number: u64) {
        if let Some(message) = self.messages.get_mut(&number) {
            message.has_ended = true;
        }
    }

    /// Forgets a message's file, so that its clauses are judged again on the next.
    pub(crate) fn next_file(&mut self, program: &Program, number: u64) {
        let Some(message) = self.messages.get_mut(&number) else { return };
        for field in message.fields.remove_file() {
            self.held.replace(field.held(), Held::default());
            self.text_len -= field.text().len();
        }
        let reads_file = |clause: usize| program.clauses[clause].reads_file;
        message.progress.decided.retain(|&clause| !reads_file(clause));
        let ended = message.resumptions.extract_if(.., |&clause, _| reads_file(clause));
        self.paused_scans -= ended.map(|(_, resumption)| resumption.paused()).sum::<usize>();
    }

    pub(crate) fn end(&mut self, program: &Program, number: u64) {
        let Some(message) = self.messages.remove(&number) else { return };
        for (_, field) in message.fields.iter() {
            self.held.replace(field.held(), Held::default());
            self.text_len -= field.text().len();
        }
        self.paused_scans -= message.resumptions.values().map(Resumption::paused).sum::<usize>();
        self.raw.empty_window();
        self.progress.matched.clear();
        // A rule on addresses alone matches once.
        let has_more_to_read = |&clause: &usize| {
            let rule = program.rule(&program.clauses[clause]);
            !rule.is_bare() || !rule.bits.is_empty()
        };
        let renewed: Vec<_> = self.progress.decided.extract_if(.., has_more_to_read).collect();
        renewed
            .into_iter()
            .chain(message.progress.decided)
            .for_each(|clause| self.rearm(program, clause));
        if self.messages.is_empty() {
            self.held.replace(self.raw.held(), Held::default());
            self.raw.forget_keywords();
            self.raw_hits = RawHits::default();
            self.owners.clear();
        }
        // An anchor is reported only at its first occurrence, so its clauses stay watched.
        let keeps_anchors = self.index.is_some() && !self.messages.is_empty();
        let Self { progress, raw, .. } = self;
        progress.watched.retain(|&clause| {
            keeps_anchors
                || program.clauses[clause].trigger.is_some_and(|chain| raw.holds(program, chain))
        });
    }

    /// Whether a clause's contents hold. Fields that are fed as text are searched only now.
    pub(crate) fn contents_hold(&mut self, program: &Program, number: usize, scope: Scope) -> bool {
        let clause = &program.clauses[number];
        if self.index.is_none() || clause.is_asked {
            return self.view(scope).contents_hold(program, clause);
        }
        let direction = program.variant(clause).direction;
        let mut message = scope.and_then(|number| self.messages.get_mut(&number));
        for &chain in &clause.chains {
            let buffer = program.chains[chain].buffer;
            let state = match &mut message {
                _ if buffer == Buffer::Raw => Some(&mut self.raw),
                Some(message) => message.fields.get_mut(buffer),
                None => None,
            };
            let indexes = indexes(&self.index, program, Field { direction, buffer });
            let Some((state, indexes)) = state.zip(indexes) else { return false };
            let held = state.held();
            let holds = state.holds_in_text(indexes, chain);
            self.held.replace(held, state.held());
            if !holds {
                let is_final =
                    buffer != Buffer::Raw && !buffer.is_of_file() && state.final_len().is_some();
                if let Some(message) = message.filter(|_| is_final) {
                    message.progress.watched.remove(&number);
                }
                return false;
            }
        }
        true
    }

    /// Whether the buffer tests and the script of a clause that is ready hold. A search of an
    /// unfinished message is charged to that message, and the next one resumes it where it can.
    pub(crate) fn text_holds(
        &mut self,
        program: &Program,
        (number, scope): (usize, Scope),
        text: Text,
        sender: IpAddr,
        sketch: &Sketch,
    ) -> Result<bool, Gap> {
        let message = scope.and_then(|number| self.messages.get_mut(&number));
        let spent = message.as_ref().map_or(0, |message| message.searched_early);
        let earlier = message.and_then(|message| message.resumptions.remove(&number));
        let mut resumption = earlier.unwrap_or_default();
        self.paused_scans -= resumption.paused();
        resumption.is_early = text == Text::Start;
        resumption.may_pause = self.paused_scans < limits::MAX_PAUSED_SCANS;
        if resumption.is_early && spent > limits::MAX_SEARCHED_EARLY {
            return Err(Gap::TooComplex(Limit::EarlySearch));
        }
        let clause = &program.clauses[number];
        let holds = self.view(scope).text_holds(program, clause, sender, sketch, &mut resumption);
        if let Some(message) = scope.and_then(|number| self.messages.get_mut(&number))
            && resumption.is_early
        {
            message.searched_early += std::mem::take(&mut resumption.cost);
            if holds == Ok(false) {
                self.paused_scans += resumption.paused();
                message.resumptions.insert(number, resumption);
            }
        }
        holds
    }

    /// Keeps `text`, which was opened at `offset` of a field, if there is room for it.
    pub fn reveal(&mut self, scope: Scope, buffer: Buffer, offset: u64, text: &[u8]) {
        if buffer == Buffer::Raw {
            self.raw.keep(offset, text);
        } else if let Some(field) =
            scope.and_then(|number| self.messages.get_mut(&number)?.fields.get_mut(buffer))
            && self.text_len + text.len() <= limits::MAX_HELD_TEXT
        {
            self.text_len += field.keep(offset, text);
        }
    }

    /// Where each positive content on the raw stream last occurs, for a clause that is not asked about.
    pub(crate) fn raw_starts(&self, program: &Program, clause: usize) -> Vec<u64> {
        let variant = program.variant(&program.clauses[clause]);
        let field = Field { direction: variant.direction, buffer: Buffer::Raw };
        (variant.contents.iter())
            .filter(|content| content.buffer == Buffer::Raw && !content.negated)
            .filter_map(|content| program.keyword_numbers.get(&content.keyword))
            .filter_map(|&keyword| {
                self.raw.last_start(indexes(&self.index, program, field), keyword)
            })
            .collect()
    }

    /// The messages that a match involves: that of its scope, and those in which its contents on the raw
    /// stream lie. If it has neither, the latest bytes have completed it.
    pub(crate) fn involved(&self, scope: Scope, raw_starts: &[u64]) -> BTreeSet<u64> {
        let of_contents = raw_starts.iter().filter_map(|&start| self.owners.at(start));
        let completing = self.owners.latest().filter(|_| scope.is_none() && raw_starts.is_empty());
        of_contents.chain(scope).chain(completing).collect()
    }

    /// The bytes of text that are kept for buffer tests.
    pub(crate) fn text_len(&self) -> usize {
        self.text_len + self.raw.text().len()
    }

    /// The numbers of the messages that have begun and not ended.
    pub fn open_messages(&self) -> impl Iterator<Item = u64> {
        self.messages.keys().copied()
    }

    pub(crate) fn is_decided(&self, clause: usize, scope: Scope) -> bool {
        let message = scope.and_then(|number| self.messages.get(&number));
        message.map_or(&self.progress, |message| &message.progress).decided.contains(&clause)
    }

    /// The pieces that would close the fields that are open.
    pub(crate) fn closings(&self) -> Vec<Piece> {
        let fields = self
            .messages
            .iter()
            .flat_map(|(&number, message)| message.fields.iter().map(move |field| (number, field)));
        let closing = |(number, (buffer, field)): (u64, (Buffer, &FieldState))| {
            Some(Piece::new(Some(number), buffer, field.open_len()?, 0, true))
        };
        fields.filter_map(closing).collect()
    }

    /// The undecided clauses that may have come to hold, in the order that they are tried.
    pub(crate) fn take_candidates(
        &mut self,
        program: &Program,
        direction: Direction,
    ) -> BTreeSet<(usize, Scope)> {
        let raw_arrived = std::mem::take(&mut self.progress.arrived);
        let untriggered = |arrived| {
            if arrived == Arrived::Text { &program.untriggered[direction][..] } else { &[] }
        };
        let on_raw = self.progress.watched.iter().chain(untriggered(raw_arrived));
        let (mixed, raw_only): (Vec<usize>, Vec<usize>) = (on_raw
            .filter(|_| raw_arrived != Arrived::Nothing))
        .filter(|&&clause| {
            program.clauses[clause].reads_raw || !program.clauses[clause].reads_message
        })
        .partition(|&&clause| program.clauses[clause].reads_message);
        let undecided =
            raw_only.into_iter().filter(|clause| !self.progress.decided.contains(clause));
        let mut candidates: BTreeSet<_> = undecided.map(|clause| (clause, None)).collect();

        for (&number, message) in &mut self.messages {
            let progress = &mut message.progress;
            let arrived = std::mem::take(&mut progress.arrived);
            let waits = |clause: &&usize| {
                arrived != Arrived::Nothing
                    || (raw_arrived != Arrived::Nothing && program.clauses[**clause].reads_raw)
            };
            let from_raw = self.progress.watched.iter().take(if arrived == Arrived::Nothing {
                0
            } else {
                usize::MAX
            });
            let all = progress
                .watched
                .iter()
                .filter(waits)
                .chain(from_raw)
                .chain(&mixed)
                .chain(untriggered(arrived));
            let open = all.filter(|&&clause| {
                program.clauses[clause].reads_message && !progress.decided.contains(&clause)
            });
            candidates.extend(open.map(|&clause| (clause, Some(number))));
        }
        candidates
    }

    /// The fields that a clause sees in `scope`.
    pub fn view(&self, scope: Scope) -> View<'_> {
        let message = scope.and_then(|number| self.messages.get(&number));
        View {
            protocol: self.protocol,
            raw: &self.raw,
            has_ended: message.is_some_and(|message| message.has_ended),
            message: message.map(|message| (message.kind, &message.fields)),
        }
    }

    /// Marks a clause as decided, so that it is skipped for the rest of the message.
    pub(crate) fn decide(&mut self, clause: usize, scope: Scope) {
        self.progress_of(scope).decided.insert(clause);
    }

    /// Notes a match of `rule`, and says whether it is the first in its message. The same text may
    /// be found both in a field and in the raw stream.
    pub(crate) fn note_match(&mut self, rule: usize, scope: Scope) -> bool {
        let is_known = match scope {
            None => self.messages.values().any(|message| message.progress.matched.contains(&rule)),
            Some(_) => self.progress.matched.remove(&rule),
        };
        self.progress_of(scope).matched.insert(rule) && !is_known
    }

    /// Makes a clause look for its text on the raw stream again, from here on.
    pub(crate) fn rearm(&mut self, program: &Program, clause: usize) {
        for &chain in &program.clauses[clause].chains {
            if program.chains[chain].buffer == Buffer::Raw {
                let held = self.raw.held();
                self.raw.rearm(program, chain, self.index.is_some());
                self.held.replace(held, self.raw.held());
            }
        }
    }

    fn progress_of(&mut self, scope: Scope) -> &mut Progress {
        let message = scope.and_then(|number| self.messages.get_mut(&number));
        message.map_or(&mut self.progress, |message| &mut message.progress)
    }
}

/// The indexes for a field that is fed as text, if some rule has a content there.
fn indexes<'a>(
    index: &'a Option<Arc<TextIndex>>,
    program: &'a Program,
    field: Field,
) -> Option<Indexes<'a>> {
    let text = index.as_deref()?;
    Some(Indexes { program, text, field: text.field(field)? })
}

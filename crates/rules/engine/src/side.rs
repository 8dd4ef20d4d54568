//! Tracks one direction's fields, and which clauses may still match in them.

use std::collections::{BTreeMap, BTreeSet};

use bb_manifest::{Buffer, Direction, Field, MessageKind, Piece};

use crate::field_state::FieldState;
use crate::involvement::RawOwners;
use crate::protocol_state::ProtocolState;
use crate::view::View;
use crate::{Gap, Occurrence, Program, limits};

/// A message's number, or `None` for the raw stream.
pub type Scope = Option<u64>;

/// The state of one direction: its raw stream, and its messages that have not ended.
#[derive(Default)]
pub struct Side {
    pub(crate) protocol: ProtocolState,
    pub(crate) owners: RawOwners,
    raw: FieldState,
    /// The clauses' progress on the raw stream, since the last message ended.
    progress: Progress,
    messages: BTreeMap<u64, Message>,
    /// The keyword occurrences that all fields hold together.
    occurrences: usize,
    text_len: usize,
    /// Whether the other side has sent since. The raw window is emptied only by the next piece, as
    /// its rules may still be waiting for answers.
    is_turn_over: bool,
}

struct Message {
    kind: MessageKind,
    fields: BTreeMap<Buffer, FieldState>,
    progress: Progress,
    searched_early: usize,
}

#[derive(Default)]
struct Progress {
    /// The clauses whose trigger holds.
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
    pub(crate) fn begin(&mut self, number: u64, kind: MessageKind) {
        let progress = Progress { arrived: Arrived::Text, ..Progress::default() };
        self.messages
            .insert(number, Message { kind, fields: BTreeMap::new(), progress, searched_early: 0 });
        self.progress.arrived = Arrived::Text;
    }

    pub(crate) fn piece(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        found: &[Occurrence],
        text: &[u8],
    ) -> Option<Gap> {
        if piece.message.is_none() && std::mem::take(&mut self.is_turn_over) {
            self.raw.empty_window();
        }
        let (state, progress) = match piece.message {
            None => (&mut self.raw, &mut self.progress),
            Some(number) => {
                let message = self.messages.get_mut(&number)?;
                (message.fields.entry(piece.buffer).or_default(), &mut message.progress)
            }
        };
        let is_given = program.texts.contains(&field);
        state.extend_window(
            piece,
            if is_given { limits::MAX_HELD_TEXT - self.text_len } else { usize::MAX },
        );
        if is_given {
            let kept = state.keep(piece.offset, text);
            self.text_len += if piece.message.is_some() { kept } else { 0 };
        }
        let is_bare_end = piece.len == 0 && piece.message.is_none();
        progress.arrived =
            progress.arrived.max(if is_bare_end { Arrived::OnlyTheEnd } else { Arrived::Text });

        self.occurrences -= state.held();
        state.advance(program, field, piece, found, &mut progress.watched);
        if self.occurrences + state.held() > limits::MAX_OCCURRENCES {
            state.give_up();
            return Some(Gap::TooManyOccurrences);
        }
        self.occurrences += state.held();
        None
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
            self.occurrences -= self.raw.held();
            let field = Field { direction, buffer: Buffer::Raw };
            self.raw.advance(program, field, &closing, &[], &mut self.progress.watched);
            self.occurrences += self.raw.held();
            self.progress.arrived = self.progress.arrived.max(Arrived::OnlyTheEnd);
        }
    }

    pub(crate) fn end(&mut self, program: &Program, number: u64) {
        let Some(message) = self.messages.remove(&number) else { return };
        self.occurrences -= message.fields.values().map(FieldState::held).sum::<usize>();
        self.text_len -= message.fields.values().map(|field| field.text.len()).sum::<usize>();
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
            self.occurrences -= self.raw.held();
            self.raw.forget_keywords();
            self.owners.clear();
        }
        let Self { progress, raw, .. } = self;
        progress.watched.retain(|&clause| {
            program.clauses[clause].trigger.is_some_and(|chain| raw.holds(program, chain))
        });
    }

    /// Keeps `text`, which was opened at `offset` of a field, if there is room for it.
    pub fn reveal(&mut self, scope: Scope, buffer: Buffer, offset: u64, text: &[u8]) {
        if buffer == Buffer::Raw {
            self.raw.keep(offset, text);
        } else if let Some(field) =
            scope.and_then(|number| self.messages.get_mut(&number)?.fields.get_mut(&buffer))
            && self.text_len + text.len() <= limits::MAX_HELD_TEXT
        {
            self.text_len += field.keep(offset, text);
        }
    }

    /// Where each positive content on the raw stream last occurs, for a clause that is not asked about.
    pub(crate) fn raw_starts(&self, program: &Program, clause: usize) -> Vec<u64> {
        let contents = program.variant(&program.clauses[clause]).contents.iter();
        contents
            .filter(|content| content.buffer == Buffer::Raw && !content.negated)
            .filter_map(|content| program.keyword_numbers.get(&content.keyword))
            .filter_map(|keyword| self.raw.last_starts.get(keyword).copied())
            .collect()
    }

    /// The messages that a match involves: that of its scope, and those in which its contents on the raw
    /// stream lie. If it has neither, the latest bytes have completed it.
    pub(crate) fn involved(&self, scope: Scope, raw_starts: &[u64]) -> BTreeSet<u64> {
        let of_contents = raw_starts.iter().filter_map(|&start| self.owners.at(start));
        let completing = self.owners.latest().filter(|_| scope.is_none() && raw_starts.is_empty());
        of_contents.chain(scope).chain(completing).collect()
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
        let closing = |(number, (&buffer, field)): (u64, (&Buffer, &FieldState))| {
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

        for (&number, Message { progress, .. }) in &mut self.messages {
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

    /// Whether a message's budget allows one more search of its unfinished text.
    pub(crate) fn may_search_early(&mut self, scope: Scope) -> bool {
        scope.and_then(|number| self.messages.get_mut(&number)).is_some_and(|message| {
            message.searched_early +=
                message.fields.values().map(|field| field.text.len()).sum::<usize>();
            message.searched_early <= limits::MAX_SEARCHED_EARLY
        })
    }

    /// Makes a clause look for its text on the raw stream again, from here on.
    pub(crate) fn rearm(&mut self, program: &Program, clause: usize) {
        for &chain in &program.clauses[clause].chains {
            if program.chains[chain].buffer == Buffer::Raw {
                self.raw.rearm(program, chain);
            }
        }
    }

    fn progress_of(&mut self, scope: Scope) -> &mut Progress {
        let message = scope.and_then(|number| self.messages.get_mut(&number));
        message.map_or(&mut self.progress, |message| &mut message.progress)
    }
}

//! The text that asks can name, as it stood at each batch that has no verdict yet.
//!
//! A sender is ahead of the batch that it is asked about, and a paired receiver is not. Both must
//! give the same answer, so each field has a mark for every batch that changed it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bb_manifest::{Buffer, Piece, Step};

use crate::ask::FieldRange;
use crate::refusal::{self, Refusal, require};
use crate::{Ask, Counts, limits};

/// A field, with its message as an [`Ask`] counts them.
type Name = (Option<u64>, Buffer);

const RAW: Name = (None, Buffer::Raw);

#[derive(Default)]
pub struct Retained {
    per_field: u64,
    fields: BTreeMap<Name, RetainedField>,
    messages: HashMap<u64, Message>,
    counts: Counts,
    /// The raw stream's length each time that no message was left open. Its windows lie between these.
    rests: VecDeque<u64>,
    last_rest: u64,
    /// What each unjudged batch changed, from the batch `first` on.
    changes: VecDeque<Changes>,
    first: u64,
    /// The fields that grew in the last batch, and are longer than is retained.
    grown: BTreeSet<Name>,
    /// The bytes that the open fields retain.
    held: u64,
}

/// A message under one of its counts. Only the fields of that count's file are kept under it.
#[derive(Clone, Copy)]
struct Message {
    /// The message's first count, which has its other fields.
    first_count: u64,
    first_batch: u64,
    last_batch: u64,
    /// Where the message's window of the raw stream starts.
    window: u64,
    /// The batch from which another message is in that window too.
    shared_from: u64,
}

#[derive(Default)]
struct Changes {
    marked: Vec<Name>,
    /// The counts that no later batch can name, and the fields that end with them.
    ended: Vec<u64>,
    closed: Vec<Name>,
}

#[derive(Default)]
struct RetainedField {
    marks: VecDeque<Checkpoint>,
    /// Where `text` starts in the field.
    start: u64,
    text: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Checkpoint {
    batch: u64,
    /// Bytes before this are not retained.
    floor: u64,
    len: u64,
    is_closed: bool,
}

impl Retained {
    pub fn new(per_field: u32) -> Self {
        Self { per_field: per_field.into(), ..Self::default() }
    }

    /// Adds a batch. All of its own text is retained.
    pub fn add<'a>(&mut self, steps: impl Iterator<Item = (Step, &'a [u8])>) {
        self.changes.push_back(Changes::default());
        self.make_room();
        for (step, text) in steps {
            let last =
                if let Step::NextFile(number) = step { self.counts.of(Some(number)) } else { None };
            match (step, self.counts.follow(step), last) {
                (Step::Begin(..), Some(count), _) => self.begin(count),
                (Step::Piece(piece), count, _) => {
                    self.extend(self.name(count, piece.buffer), &piece, text)
                }
                (Step::NextFile(_), Some(count), Some(last)) => self.next_file(last, count),
                (Step::End(_), Some(count), _) => self.end(count),
                _ => {}
            }
        }
    }

    pub fn memory(&self) -> usize {
        self.fields.values().map(|kept| size_of::<RetainedField>() + kept.text.capacity()).sum()
    }

    /// Frees what only the oldest batch could name.
    pub fn pass(&mut self) {
        let Some(Changes { marked, ended, closed }) = self.changes.pop_front() else { return };
        ended.iter().for_each(|count| _ = self.messages.remove(count));
        closed.iter().for_each(|name| _ = self.fields.remove(name));
        for name in marked {
            self.fields.entry(name).and_modify(|kept| kept.forget_before(self.first));
        }
        let raw_start = self.fields.get(&RAW).map_or(u64::MAX, |raw| raw.start);
        self.rests.drain(..self.rests.partition_point(|&rest| rest <= raw_start));
        self.first += 1;
    }

    /// Checks that all that `ask` names was retained at its batch, in one message or one window.
    pub fn check(&self, ask: &Ask) -> Result<(), Refusal> {
        let mut window = None;
        if let Some(message) = ask.message {
            let message = self.messages.get(&message);
            let message = message
                .filter(|message| (message.first_batch..=message.last_batch).contains(&ask.batch));
            window = Some(message.ok_or(Refusal::NotRetained)?);
        }
        let mark = |buffer| {
            self.kept(ask, buffer).and_then(|kept| kept.at(ask.batch)).ok_or(Refusal::NotRetained)
        };
        for (buffer, range) in refusal::ranges(ask) {
            let Checkpoint { floor, len, .. } = mark(buffer)?;
            require(floor <= range.start && range.end <= len, Refusal::NotRetained)?;
        }
        for location in ask.locations.iter().filter(|location| location.at_end) {
            let Checkpoint { len, is_closed, .. } = mark(location.buffer)?;
            require(is_closed && location.range().1.end == len, Refusal::Placement)?;
        }
        let Some((low, high)) = refusal::raw_extent(ask) else { return Ok(()) };
        let is_in_scope = window.is_none_or(|own| own.window <= low && ask.batch < own.shared_from);
        require(is_in_scope, Refusal::Scope)?;
        let start = window.map_or(low, |own| own.window);
        let next_rest = self.rests.get(self.rests.partition_point(|&rest| rest <= start));
        require(next_rest.is_none_or(|&rest| high <= rest), Refusal::Scope)
    }

    /// The text of one of an ask's ranges. The ask must have been [checked](Self::check).
    pub fn text(&self, ask: &Ask, (buffer, range): FieldRange) -> &[u8] {
        let kept = self.kept(ask, buffer).expect("the ask was checked");
        &kept.text[(range.start - kept.start) as usize..(range.end - kept.start) as usize]
    }

    fn kept(&self, ask: &Ask, buffer: Buffer) -> Option<&RetainedField> {
        self.fields.get(&self.name(ask.message, buffer))
    }

    fn name(&self, count: Option<u64>, buffer: Buffer) -> Name {
        match buffer {
            Buffer::Raw => RAW,
            _ if buffer.is_of_file() => (count, buffer),
            _ => (count.and_then(|count| Some(self.messages.get(&count)?.first_count)), buffer),
        }
    }

    /// The fields that an ask can name with `count`.
    fn fields_of(&self, count: u64) -> impl Iterator<Item = (&Name, &RetainedField)> {
        let under =
            |count| self.fields.range((Some(count), Buffer::Raw)..(Some(count + 1), Buffer::Raw));
        let first = self.messages[&count].first_count;
        let others = under(first).filter(move |(name, _)| first != count && !name.1.is_of_file());
        under(count).chain(others)
    }

    fn batch(&self) -> u64 {
        self.first + self.changes.len() as u64 - 1
    }

    fn begin(&mut self, count: u64) {
        let batch = self.batch();
        let window = self.last_rest;
        let message = Message {
            first_count: count,
            first_batch: batch,
            last_batch: u64::MAX,
            window,
            shared_from: u64::MAX,
        };
        self.messages.insert(count, message);
        for open in self.counts.open().filter(|_| self.counts.open().len() > 1) {
            self.messages
                .entry(open)
                .and_modify(|message| message.shared_from = message.shared_from.min(batch));
        }
    }

    fn extend(&mut self, name: Name, piece: &Piece, text: &[u8]) {
        let (batch, kept) = (self.batch(), self.fields.entry(name).or_default());
        let mark = kept.mark(name, batch, &mut self.changes);
        (mark.len, mark.is_closed) = (piece.end(), piece.closes);
        kept.text.extend_from_slice(text);
        self.held += text.len() as u64;
        if piece.end() > self.per_field {
            self.grown.insert(name);
        }
    }

    fn next_file(&mut self, last: u64, count: u64) {
        self.messages.insert(count, Message { first_batch: self.batch(), ..self.messages[&last] });
        self.retire(last, Buffer::is_of_file);
    }

    /// Ends a `count` with this batch, and with it the fields whose buffer `ends`.
    fn retire(&mut self, count: u64, ends: fn(Buffer) -> bool) {
        let batch = self.batch();
        self.messages.entry(count).and_modify(|message| message.last_batch = batch);
        let names = self.fields_of(count).map(|(&name, _)| name);
        let names = Vec::from_iter(names.filter(|&(_, buffer)| ends(buffer)));
        for name in &names {
            self.held -= self.fields[name].held();
            self.grown.remove(name);
        }
        if let Some(changes) = self.changes.back_mut() {
            changes.ended.push(count);
            changes.closed.extend(names);
        }
    }

    fn end(&mut self, count: u64) {
        self.retire(count, |_| true);
        if self.counts.is_at_rest() {
            self.last_rest = self.fields.get(&RAW).map_or(0, |raw| raw.last().len);
            self.rests.push_back(self.last_rest);
        }
    }

    fn make_room(&mut self) {
        for name in std::mem::take(&mut self.grown) {
            self.raise_floor(name, self.fields[&name].last().len.saturating_sub(self.per_field));
        }
        self.raise_floor(RAW, self.last_rest);
        while self.held > limits::MAX_RETAINED_IN_ALL {
            let open = self.counts.open().flat_map(|count| self.fields_of(count));
            let largest = open
                .chain(self.fields.get_key_value(&RAW))
                .max_by_key(|&(name, kept)| (kept.held(), name));
            let Some((&name, kept)) = largest else { return };
            self.raise_floor(name, kept.last().len - kept.held() / 2);
        }
    }

    fn raise_floor(&mut self, name: Name, floor: u64) {
        let batch = self.batch();
        if let Some(kept) = self.fields.get_mut(&name).filter(|kept| kept.last().floor < floor) {
            let mark = kept.mark(name, batch, &mut self.changes);
            self.held -= floor - std::mem::replace(&mut mark.floor, floor);
        }
    }
}

impl RetainedField {
    /// The field's mark for the batch being added, which is made if need be.
    fn mark(&mut self, name: Name, batch: u64, changes: &mut VecDeque<Changes>) -> &mut Checkpoint {
        if self.marks.back().is_none_or(|last| last.batch < batch) {
            self.marks.push_back(Checkpoint { batch, ..self.last() });
            if let Some(changes) = changes.back_mut() {
                changes.marked.push(name);
            }
        }
        self.marks.back_mut().expect("it has one now")
    }

    fn last(&self) -> Checkpoint {
        self.marks.back().copied().unwrap_or_default()
    }

    fn held(&self) -> u64 {
        self.last().len - self.last().floor
    }

    fn at(&self, batch: u64) -> Option<Checkpoint> {
        let later = self.marks.partition_point(|mark| mark.batch <= batch);
        later.checked_sub(1).map(|nth| self.marks[nth])
    }

    fn forget_before(&mut self, batch: u64) {
        self.marks.drain(..self.marks.partition_point(|mark| mark.batch < batch));
        let dead = self.marks.front().map_or(0, |mark| mark.floor - self.start) as usize;
        // Moving the rest at every batch would take longer than tagging it.
        if 2 * dead > self.text.len() {
            self.text.drain(..dead);
            self.text.shrink_to(2 * self.text.len());
            self.start += dead as u64;
        }
    }
}

//! What is known of one field: its length, its keywords, and the text that buffer tests read.

use std::collections::BTreeSet;
use std::ops::Range;

use bb_manifest::limits::RAW_WINDOW;
use bb_manifest::{Buffer, Field, Piece};

use crate::chain::{Extent, Run};
use crate::occurrences::Occurrences;
use crate::text::{History, Indexes, RawHits};
use crate::{Occurrence, Program, limits};

/// The progress of every chain in one field.
#[derive(Default)]
pub struct FieldState {
    extent: Extent,
    keywords: Keywords,
    /// What is kept of the window's text, if a rule needs it and the history doesn't have it.
    text: Vec<u8>,
    is_text_in_history: bool,
    /// The part of the field that tests on text see.
    window: Range<u64>,
    /// Whether the field extends past `window`.
    pub(crate) is_text_cut: bool,
    /// Where the raw stream last had no message open. No match reaches back past it.
    pub rest: u64,
}

/// Where the field's keywords are known from.
#[derive(Default)]
enum Keywords {
    /// None has occurred.
    #[default]
    None,
    Listed(Box<Occurrences>),
    InText(History),
    /// The field is over a limit, and is no longer followed.
    GivenUp,
}

/// What fields hold in memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    /// Keyword occurrences, or the cursors that stand for them.
    pub occurrences: usize,
    /// Bytes of history.
    pub history: usize,
}

impl FieldState {
    /// Handles a piece, and adds to `watched` the clauses whose trigger newly holds.
    pub(crate) fn feed_occurrences(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        found: &[Occurrence],
        watched: &mut BTreeSet<usize>,
    ) {
        self.extend(piece);
        if matches!(self.keywords, Keywords::None) && !found.is_empty() {
            self.keywords = Keywords::Listed(Box::default());
        }
        if let Keywords::Listed(occurrences) = &mut self.keywords {
            let found = found.iter().copied().filter(|found| found.start >= self.rest);
            occurrences.feed(program, field, piece, found, watched);
        }
    }

    /// Handles a piece, and adds to `watched` the wanted clauses whose anchor has newly occurred.
    /// With `has_tests`, the window's text is read from the history too.
    pub(crate) fn feed_text(
        &mut self,
        indexes: Indexes<'_>,
        (piece, text): (&Piece, &[u8]),
        has_tests: bool,
        raw_hits: &mut RawHits,
        is_wanted: &impl Fn(usize) -> bool,
        watched: &mut BTreeSet<usize>,
    ) {
        if matches!(self.keywords, Keywords::None) {
            self.is_text_in_history = has_tests;
        }
        if let Some(history) = self.history() {
            history.feed(indexes, (piece, text), raw_hits, is_wanted, watched);
        }
        self.extend(piece);
    }

    fn extend(&mut self, piece: &Piece) {
        if !matches!(self.keywords, Keywords::GivenUp) {
            self.extent = Extent { len: piece.end() as i64, is_closed: piece.closes };
        }
    }

    /// The field's history, which is begun if need be.
    fn history(&mut self) -> Option<&mut History> {
        if matches!(self.keywords, Keywords::None) {
            let history = History::starting_at(self.len(), self.extent.is_closed);
            self.keywords = Keywords::InText(history);
        }
        match &mut self.keywords {
            Keywords::InText(history) => Some(history),
            _ => None,
        }
    }

    /// Shortens the history of an open field, if that frees over `len` bytes.
    pub(crate) fn shorten_history(
        &mut self,
        indexes: Indexes<'_>,
        buffer: Buffer,
        len: usize,
        is_wanted: &impl Fn(usize) -> bool,
    ) {
        let is_raw = buffer == Buffer::Raw;
        let keep = if is_raw && self.is_text_in_history { self.text().len() } else { 0 };
        if let Keywords::InText(history) = &mut self.keywords
            && !self.extent.is_closed
            && history.has_excess(indexes.field, keep, len)
        {
            if !is_raw && std::mem::take(&mut self.is_text_in_history) {
                self.text = history.text(self.window.clone()).to_vec();
            }
            history.shorten(indexes, keep, is_wanted);
        }
    }

    /// Moves the window of text over `piece`. A message's field gains at most `room` bytes.
    pub(crate) fn extend_window(&mut self, piece: &Piece, room: usize) {
        if piece.buffer == Buffer::Raw {
            self.window.end = piece.end();
            self.start_window_at(self.window.start.max(piece.end().saturating_sub(RAW_WINDOW)));
        } else if !self.is_text_cut {
            self.window.end = piece
                .end()
                .min(limits::MAX_TEXT as u64)
                .min(self.window.end.saturating_add(room as u64));
            self.is_text_cut = self.window.end < piece.end();
        }
    }

    pub(crate) fn empty_window(&mut self) {
        self.start_window_at(self.window.end);
    }

    fn start_window_at(&mut self, start: u64) {
        self.text.drain(..((start - self.window.start) as usize).min(self.text.len()));
        self.window.start = start;
    }

    /// The offsets of the text that a search of the raw stream covers.
    pub fn window(&self) -> Range<u64> {
        self.window.clone()
    }

    /// What is kept of the window's text: its start, or all of it.
    pub(crate) fn text(&self) -> &[u8] {
        match &self.keywords {
            Keywords::InText(history) if self.is_text_in_history => history.text(self.window()),
            _ => &self.text,
        }
    }

    /// The latest text that is held, which need not start at the field's start.
    pub(crate) fn recent_text(&self) -> &[u8] {
        match &self.keywords {
            Keywords::InText(history) => history.recent_text(),
            _ => &self.text,
        }
    }

    /// The part of the window whose text is not kept.
    pub fn missing(&self) -> Range<u64> {
        self.window.start + self.text().len() as u64..self.window.end
    }

    /// Keeps what the window lacks of `text`, which lies at `offset`. Returns how many bytes.
    pub fn keep(&mut self, offset: u64, text: &[u8]) -> usize {
        let missing = self.missing();
        let new = missing
            .start
            .checked_sub(offset)
            .and_then(|known| text.get(known as usize..))
            .unwrap_or_default();
        let len = new.len().min((missing.end - missing.start) as usize);
        self.text.extend_from_slice(&new[..len]);
        len
    }

    pub(crate) fn held(&self) -> Held {
        match &self.keywords {
            Keywords::None | Keywords::GivenUp => Held::default(),
            Keywords::Listed(listed) => Held { occurrences: listed.held, history: 0 },
            Keywords::InText(history) => {
                Held { occurrences: history.cursors(), history: history.len() }
            }
        }
    }

    /// The field's length so far.
    #[expect(clippy::len_without_is_empty, reason = "the length is used only as an offset")]
    pub fn len(&self) -> u64 {
        self.extent.len as u64
    }

    /// The field's length, if it is whole.
    pub fn final_len(&self) -> Option<u64> {
        self.extent.is_closed.then_some(self.len())
    }

    /// The field's length, if it is still open.
    pub(crate) fn open_len(&self) -> Option<u64> {
        (!self.extent.is_closed).then_some(self.len())
    }

    /// Stops following the field's keywords, and frees their memory.
    pub(crate) fn give_up(&mut self) {
        self.text = self.text().to_vec();
        self.keywords = Keywords::GivenUp;
        self.extent = Extent::default();
    }

    /// Whether the chain of this number holds, by the occurrences that the field was fed.
    pub(crate) fn holds(&self, program: &Program, chain: usize) -> bool {
        match self.run(chain) {
            Some(run) => run.holds,
            None => program.chains[chain].holds_untouched(self.extent),
        }
    }

    /// Whether the chain of this number holds, by the text that the field was fed.
    pub(crate) fn holds_in_text(&mut self, indexes: Indexes<'_>, chain: usize) -> bool {
        match &mut self.keywords {
            Keywords::InText(history) => history.holds(indexes, chain),
            _ => indexes.program.chains[chain].holds_untouched(self.extent),
        }
    }

    fn run(&self, chain: usize) -> Option<&Run> {
        match &self.keywords {
            Keywords::Listed(occurrences) => occurrences.runs.get(&chain),
            _ => None,
        }
    }

    /// Where a keyword last starts on the raw stream, since `rest`.
    pub(crate) fn last_start(&self, indexes: Option<Indexes<'_>>, keyword: usize) -> Option<u64> {
        match &self.keywords {
            Keywords::Listed(occurrences) => occurrences.last_starts.get(&keyword).copied(),
            Keywords::InText(history) => history.last_start(indexes?, keyword),
            Keywords::None | Keywords::GivenUp => None,
        }
    }

    /// Forgets every keyword of the raw stream, as no message is open. Its window must be empty.
    pub(crate) fn forget_keywords(&mut self) {
        if !matches!(self.keywords, Keywords::GivenUp) {
            self.keywords = Keywords::None;
        }
        self.rest = self.len();
    }

    /// The offset that an occurrence must end after, to count for the chain's positive links.
    pub fn floor(&self, chain: usize) -> i64 {
        self.run(chain).map_or(0, |run| run.floor)
    }

    /// Makes a chain that has held look for its text again, from here on.
    pub(crate) fn rearm(&mut self, program: &Program, chain: usize, is_fed_text: bool) {
        if program.chains[chain].is_negation() {
            return;
        }
        if matches!(self.keywords, Keywords::None) && !is_fed_text {
            self.keywords = Keywords::Listed(Box::default());
        }
        match &mut self.keywords {
            Keywords::Listed(occurrences) => {
                occurrences.runs.insert(chain, Run::new(&program.chains[chain], self.extent.len));
            }
            Keywords::InText(history) => history.rearm(program, chain),
            Keywords::None | Keywords::GivenUp => {}
        }
    }
}

impl Held {
    /// Accounts for a field that held `before`, and now holds `after`.
    pub fn replace(&mut self, before: Self, after: Self) {
        self.occurrences = self.occurrences + after.occurrences - before.occurrences;
        self.history = self.history + after.history - before.history;
    }
}

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bb_manifest::limits::RAW_WINDOW;
use bb_manifest::{Buffer, Field, Piece};
use foldhash::HashMap;

use crate::chain::{Evidence, Run};
use crate::{Occurrence, Program, limits};

/// The progress of every chain in one field.
#[derive(Default)]
pub struct FieldState {
    seen: Seen,
    runs: BTreeMap<usize, Run>,
    /// The occurrences in `seen`.
    held: usize,
    is_given_up: bool,
    /// What is kept of the text, if a rule needs it.
    pub(crate) text: Vec<u8>,
    /// The part of the field that tests on text see. `text` is its start, or all of it.
    window: Range<u64>,
    /// Whether the field extends past `window`.
    pub(crate) is_text_cut: bool,
    /// Where the raw stream last had no message open. No match reaches back past it.
    pub rest: u64,
    /// On the raw stream, where each keyword has last occurred since `rest`.
    pub(crate) last_starts: HashMap<usize, u64>,
}

#[derive(Default)]
struct Seen {
    len: u64,
    closed: bool,
    /// For each keyword, the occurrences that a chain can still reach.
    starts: HashMap<usize, VecDeque<i64>>,
}

impl FieldState {
    /// Handles a piece, and adds to `watched` the clauses whose trigger newly holds.
    pub fn advance(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        occurrences: &[Occurrence],
        watched: &mut BTreeSet<usize>,
    ) {
        if self.is_given_up {
            return;
        }
        (self.seen.len, self.seen.closed) = (piece.end(), piece.closes);
        for &Occurrence { keyword, start } in
            occurrences.iter().filter(|found| found.start >= self.rest)
        {
            let Some(uses) = program.uses.get(&(field, keyword)) else { continue };
            let starts = self.seen.starts.entry(keyword).or_insert_with(|| {
                for &chain in &uses.chains {
                    self.runs.entry(chain).or_insert_with(|| Run::new(&program.chains[chain], 0));
                }
                VecDeque::new()
            });
            starts.push_back(start as i64);
        }
        for (&number, run) in self.runs.iter_mut().filter(|(_, run)| !run.holds) {
            run.advance(&program.chains[number], &self.seen);
            if run.holds {
                watched.extend(&program.triggers[number]);
            }
        }

        self.held = 0;
        self.seen.starts.retain(|&keyword, starts| {
            if let Some(&last) = starts.back().filter(|_| piece.message.is_none()) {
                self.last_starts.insert(keyword, last as u64);
            }
            let oldest = piece.end().saturating_sub(program.uses[&(field, keyword)].reach) as i64;
            starts.drain(..starts.partition_point(|&start| start < oldest));
            starts.shrink_to(2 * starts.len());
            self.held += starts.len();
            !starts.is_empty()
        });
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

    /// The part of the window whose text is not kept.
    pub fn missing(&self) -> Range<u64> {
        self.window.start + self.text.len() as u64..self.window.end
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

    /// How many keyword occurrences are held in memory.
    pub fn held(&self) -> usize {
        self.held
    }

    /// The field's length so far.
    #[expect(clippy::len_without_is_empty, reason = "the length is used only as an offset")]
    pub fn len(&self) -> u64 {
        self.seen.len
    }

    /// The field's length, if it is whole.
    pub fn final_len(&self) -> Option<u64> {
        self.seen.closed.then_some(self.seen.len)
    }

    /// The field's length, if it is still open.
    pub(crate) fn open_len(&self) -> Option<u64> {
        (!self.seen.closed).then_some(self.seen.len)
    }

    /// Stops following the field, and frees its memory.
    pub(crate) fn give_up(&mut self) {
        (self.is_given_up, self.seen, self.runs, self.held) =
            (true, Seen::default(), BTreeMap::new(), 0);
    }

    /// Whether the chain of this number holds in the field.
    pub fn holds(&self, program: &Program, chain: usize) -> bool {
        match self.runs.get(&chain) {
            Some(run) => run.holds,
            None => program.chains[chain].holds_untouched(&self.seen),
        }
    }

    /// Forgets every keyword of the raw stream, as no message is open.
    pub(crate) fn forget_keywords(&mut self) {
        self.runs.clear();
        self.seen.starts.clear();
        self.last_starts.clear();
        (self.rest, self.held) = (self.seen.len, 0);
    }

    /// The offset that an occurrence must end after, to count for the chain's positive links.
    pub fn floor(&self, chain: usize) -> i64 {
        self.runs.get(&chain).map_or(0, |run| run.floor)
    }

    /// Makes a chain that has held look for its text again, from here on.
    pub(crate) fn rearm(&mut self, program: &Program, chain: usize) {
        if !program.chains[chain].is_negation() {
            self.runs.insert(chain, Run::new(&program.chains[chain], self.seen.len as i64));
        }
    }
}

impl Evidence for Seen {
    fn len(&self) -> i64 {
        self.len as i64
    }

    fn is_closed(&self) -> bool {
        self.closed
    }

    fn starts(&self, keyword: usize, lowest: i64) -> impl Iterator<Item = i64> {
        let from_lowest = move |starts| {
            VecDeque::range(starts, VecDeque::partition_point(starts, |&start| start < lowest)..)
        };
        self.starts.get(&keyword).into_iter().flat_map(from_lowest).copied()
    }
}

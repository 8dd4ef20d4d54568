//! A field's recent text, in which chains are matched when a clause needs them.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;

use bb_manifest::{Buffer, Piece};
use foldhash::fast::FixedState;

use super::copies::Copied;
use super::{FieldIndex, RawHits, TextIndex};
use crate::Program;
use crate::chain::{Extent, Haystack, Run};
use crate::needle::{ByteSet, Needle};

// Each field of each message has these, and a random seed would cost more than their use. Their
// keys are numbers that the rules fix.
type HashMap<K, V> = std::collections::HashMap<K, V, FixedState>;
type HashSet<K> = std::collections::HashSet<K, FixedState>;

/// A search of fewer bytes costs less than remembering it.
const SHORT_SEARCH: i64 = 256;

/// With so many searched anchors, it pays to list the bytes of a piece of up to `SHORT_PIECE`.
const MANY_ANCHORS: usize = 4;
const SHORT_PIECE: usize = 1024;

/// A field's recent text, and what is known of the keywords and chains in it.
#[derive(Default)]
pub struct History {
    text: Text,
    copied: Copied,
    /// Made when it is first needed, as the prefilter alone settles most fields.
    searches: Option<Box<Searches>>,
}

/// What searches of a field have found.
#[derive(Default)]
struct Searches {
    runs: HashMap<usize, Run>,
    /// The cursors in `runs`.
    cursors: usize,
    /// Which of the field's searched anchors need no more searching.
    settled_anchors: HashSet<usize>,
    /// The last start of some keywords, in the text that has been dropped.
    dropped_starts: HashMap<usize, u64>,
}

#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    /// The offset of `bytes` in the field.
    start: i64,
    is_closed: bool,
    /// The first and the last start of each of the prefilter's keywords that has occurred.
    tracked: HashMap<u32, (i64, i64)>,
    /// For other keywords, offsets at which they are known not to start.
    absent: HashMap<u32, Range<i64>>,
}

/// The indexes that a history is read with.
#[derive(Clone, Copy)]
pub struct Indexes<'a> {
    pub program: &'a Program,
    pub text: &'a TextIndex,
    pub field: &'a FieldIndex,
}

struct Searcher<'a> {
    text: &'a mut Text,
    indexes: Indexes<'a>,
}

impl History {
    /// An empty history that begins at this offset of its field.
    pub fn starting_at(offset: u64, is_closed: bool) -> Self {
        Self {
            text: Text { start: offset as i64, is_closed, ..Text::default() },
            ..Self::default()
        }
    }

    /// Appends a piece, and adds to `watched` each clause that `is_wanted` and whose anchor has newly
    /// occurred. A piece of the raw stream sets `raw_hits`, and a copy of one reads them.
    pub fn feed(
        &mut self,
        indexes: Indexes<'_>,
        (piece, bytes): (&Piece, &[u8]),
        raw_hits: &mut RawHits,
        is_wanted: &impl Fn(usize) -> bool,
        watched: &mut BTreeSet<usize>,
    ) {
        // The raw stream closes at a message's end, and opens again.
        if std::mem::replace(&mut self.text.is_closed, piece.closes)
            && !piece.closes
            && let Some(searches) = &mut self.searches
        {
            searches.runs.clear();
            searches.cursors = 0;
        }
        if bytes.is_empty() {
            return;
        }
        let mut watch = |clauses: &[u32]| {
            let clauses = clauses.iter().map(|&clause| clause as usize);
            watched.extend(clauses.filter(|&clause| is_wanted(clause)));
        };
        self.text.bytes.extend_from_slice(bytes);
        self.track_keywords(indexes, piece, raw_hits, &mut watch);
        self.search_anchors(indexes, piece, is_wanted, &mut watch);
    }

    /// Notes where the prefilter's keywords lie in the last piece.
    fn track_keywords(
        &mut self,
        indexes: Indexes<'_>,
        piece: &Piece,
        raw_hits: &mut RawHits,
        watch: &mut impl FnMut(&[u32]),
    ) {
        let Text { bytes, start, tracked, .. } = &mut self.text;
        let (start, keywords) = (*start as u64, &indexes.program.keywords);
        let old = (piece.offset - start) as usize;
        let mut note = |keyword: usize, at: u64| match tracked.entry(keyword as u32) {
            Entry::Occupied(mut known) => known.get_mut().1 = known.get().1.max(at as i64),
            Entry::Vacant(slot) => {
                if let Some(clauses) = indexes.field.tracked.get(slot.key()) {
                    watch(clauses);
                    slot.insert((at as i64, at as i64));
                }
            }
        };
        let prefilter = &indexes.field.prefilter;
        if piece.buffer == Buffer::Raw {
            raw_hits.begin(piece);
            return prefilter.find(keywords, bytes, old, &mut |keyword, at| {
                let at = start + at as u64;
                raw_hits.push(keyword, at..at + keywords[keyword].text.len() as u64);
                note(keyword, at);
            });
        }
        let copy = self.copied.follow(piece, raw_hits);
        // The raw stream doesn't have the keywords that start before the copy.
        let own_end = copy.as_ref().map_or(u64::MAX, |(first, _)| first + prefilter.longest as u64);
        if own_end > piece.offset {
            let own = &bytes[..(own_end.min(piece.end()) - start) as usize];
            prefilter.find(keywords, own, old, &mut |keyword, at| note(keyword, start + at as u64));
        }
        for (keyword, at) in copy.into_iter().flat_map(|(_, hits)| hits) {
            note(keyword, at);
        }
    }

    /// Searches the last piece for each anchor that the prefilter lacks.
    fn search_anchors(
        &mut self,
        indexes: Indexes<'_>,
        piece: &Piece,
        is_wanted: &impl Fn(usize) -> bool,
        watch: &mut impl FnMut(&[u32]),
    ) {
        let Text { bytes, start, .. } = &self.text;
        let old = piece.offset as i64;
        // Most anchors have a byte that a short piece lacks, and one pass then rules them all out.
        let recent =
            &bytes[((old - start) as usize).saturating_sub(indexes.field.longest_searched)..];
        let is_worthwhile =
            indexes.field.searched.len() >= MANY_ANCHORS && recent.len() <= SHORT_PIECE;
        let present = is_worthwhile.then(|| ByteSet::of(recent));
        let searched = indexes.field.searched.iter().enumerate();
        for (nth, anchor) in searched.take_while(|(_, anchor)| anchor.end > old) {
            let lacks = |set: &ByteSet| !anchor.rare_bytes.iter().all(|&byte| set.may_have(byte));
            let is_settled = || {
                self.searches
                    .as_ref()
                    .is_some_and(|searches| searches.settled_anchors.contains(&nth))
            };
            if present.as_ref().is_some_and(lacks) || is_settled() {
                continue;
            }
            let len = indexes.program.keywords[anchor.keyword].text.len() as i64;
            let from = (old + 1 - len - start).max(0) as usize;
            let part = &bytes[from..(anchor.end - start).min(bytes.len() as i64) as usize];
            // Testing a rule's addresses costs about as much as a short search.
            let is_needless = part.len() as i64 > 2 * SHORT_SEARCH
                && !anchor.clauses.iter().any(|&clause| is_wanted(clause as usize));
            if is_needless || indexes.needle(anchor.keyword).find(part).is_some() {
                watch(&anchor.clauses);
                if !piece.closes {
                    self.searches.get_or_insert_default().settled_anchors.insert(nth);
                }
            }
        }
    }

    /// Whether the chain of this number holds in the field so far.
    pub fn holds(&mut self, indexes: Indexes<'_>, number: usize) -> bool {
        let chain = &indexes.program.chains[number];
        let mut searcher = Searcher { text: &mut self.text, indexes };
        if chain.needed_keywords().any(|keyword| searcher.has_not_occurred(keyword)) {
            return false;
        }
        if self.searches.as_ref().is_none_or(|searches| !searches.runs.contains_key(&number))
            && let Some(holds) = chain.decide_at_once(&mut searcher)
        {
            return holds;
        }
        let Searches { runs, cursors, .. } = &mut **self.searches.get_or_insert_default();
        let run = runs.entry(number).and_modify(|run| *cursors -= run.waiting());
        let run = run.or_insert_with(|| Run::new(chain, 0));
        run.catch_up(chain, &mut searcher);
        *cursors += run.waiting();
        run.holds
    }

    /// Makes a chain count only the occurrences that end after the text so far.
    pub fn rearm(&mut self, program: &Program, chain: usize) {
        let run = Run::new(&program.chains[chain], self.text.end());
        let Searches { runs, cursors, .. } = &mut **self.searches.get_or_insert_default();
        *cursors += run.waiting();
        *cursors -= runs.insert(chain, run).map_or(0, |old| old.waiting());
    }

    /// Whether [`shorten`](Self::shorten) would drop over `len` bytes, and half of what it keeps.
    pub fn has_excess(&self, field: &FieldIndex, keep: usize, len: usize) -> bool {
        let keep = keep.max(field.reach);
        self.len() > keep + len.max(keep / 2)
    }

    /// Brings every chain up to date, and then drops all text but `keep` bytes and what chains can
    /// still reach. On the raw stream, chains of clauses that are not wanted are left out.
    pub fn shorten(
        &mut self,
        indexes: Indexes<'_>,
        keep: usize,
        is_wanted: &impl Fn(usize) -> bool,
    ) {
        let mut raw_keywords = HashSet::default();
        for &(number, owner) in &indexes.field.chains {
            let chain = &indexes.program.chains[number as usize];
            let mut searcher = Searcher { text: &mut self.text, indexes };
            if chain.keywords().take(1).any(|first| searcher.has_not_occurred(first))
                || owner.is_some_and(|clause| !is_wanted(clause as usize))
            {
                continue;
            }
            let entry = self.searches.get_or_insert_default().runs.entry(number as usize);
            let run = entry.or_insert_with(|| Run::new(chain, 0));
            run.catch_up(chain, &mut searcher);
            raw_keywords.extend(chain.needed_keywords().filter(|_| owner.is_some()));
        }
        for keyword in raw_keywords {
            let last = self.last_start(indexes, keyword);
            self.searches
                .get_or_insert_default()
                .dropped_starts
                .extend(last.map(|start| (keyword, start)));
        }
        if let Some(searches) = &mut self.searches {
            searches.cursors = searches.runs.values().map(Run::waiting).sum();
        }

        let dropped = self.len().saturating_sub(keep.max(indexes.field.reach));
        self.text.bytes.drain(..dropped);
        self.text.bytes.shrink_to_fit();
        self.text.start += dropped as i64;
    }

    /// Where a keyword last starts.
    pub fn last_start(&self, indexes: Indexes<'_>, keyword: usize) -> Option<u64> {
        /// The text is searched from its end in parts of this length.
        const PART: usize = 4096;
        let Text { bytes, start, tracked, absent, .. } = &self.text;
        if indexes.field.tracked.contains_key(&(keyword as u32)) {
            return tracked.get(&(keyword as u32)).map(|&(_, last)| last as u64);
        }
        let needle = indexes.needle(keyword);
        let len = indexes.program.keywords[keyword].text.len();
        let absent = absent.get(&(keyword as u32)).filter(|range| range.start <= *start);
        let lowest = absent.map_or(0, |range| (range.end - start).max(0) as usize);
        let last_in_part = |from: usize| {
            let part = &bytes[..bytes.len().min(from + PART + len)];
            let next = |from: usize| Some(from + needle.find(part.get(from..)?)?);
            std::iter::successors(next(from), |at| next(at + 1)).last()
        };
        let last = (lowest..bytes.len()).step_by(PART).rev().find_map(last_in_part);
        last.map(|at| *start as u64 + at as u64)
            .or_else(|| self.searches.as_ref()?.dropped_starts.get(&keyword).copied())
    }

    /// The text at these offsets of the field, which must not have been dropped.
    pub fn text(&self, range: Range<u64>) -> &[u8] {
        let start = self.text.start as u64;
        &self.text.bytes[(range.start - start) as usize..(range.end - start) as usize]
    }

    /// All the text that has not been dropped.
    pub fn recent_text(&self) -> &[u8] {
        &self.text.bytes
    }

    /// The bytes that are kept.
    pub fn len(&self) -> usize {
        self.text.bytes.len()
    }

    /// The positions that chains hold in memory.
    pub fn cursors(&self) -> usize {
        self.searches.as_ref().map_or(0, |searches| searches.cursors)
    }
}

impl Text {
    fn end(&self) -> i64 {
        self.start + self.bytes.len() as i64
    }
}

impl<'a> Indexes<'a> {
    fn needle(&self, keyword: usize) -> Needle<'a> {
        Needle::with_pair(&self.program.keywords[keyword], self.text.pairs[keyword])
    }
}

impl Searcher<'_> {
    /// Whether the prefilter shows that a keyword has not occurred.
    fn has_not_occurred(&self, keyword: usize) -> bool {
        let keyword = keyword as u32;
        !self.text.tracked.contains_key(&keyword)
            && self.indexes.field.tracked.contains_key(&keyword)
    }

    /// The first of `starts` at which a keyword lies. All of them are within the text.
    fn search(&self, keyword: usize, starts: Range<i64>) -> Option<i64> {
        if starts.is_empty() {
            return None;
        }
        let len = self.indexes.program.keywords[keyword].text.len();
        let [from, to] = [starts.start, starts.end].map(|at| (at - self.text.start) as usize);
        let found = self.indexes.needle(keyword).find(&self.text.bytes[from..to + len - 1]);
        found.map(|at| starts.start + at as i64)
    }
}

impl Haystack for Searcher<'_> {
    fn extent(&self) -> Extent {
        Extent { len: self.text.end(), is_closed: self.text.is_closed }
    }

    fn find(&mut self, keyword: usize, starts: Range<i64>) -> Option<i64> {
        let len = self.indexes.program.keywords[keyword].text.len() as i64;
        let from = starts.start.max(self.text.start);
        let to = starts.end.min(self.text.end() - len + 1);
        if to - from <= SHORT_SEARCH {
            return self.search(keyword, from..to);
        }
        if let Some(&(first, last)) = self.text.tracked.get(&(keyword as u32)) {
            return self.search(keyword, from.max(first)..to.min(last + 1));
        }
        if self.has_not_occurred(keyword) {
            return None;
        }
        let known = self.text.absent.get(&(keyword as u32));
        let known = known.filter(|known| (known.start..=known.end).contains(&from));
        let known = known.cloned().unwrap_or(from..from);
        let found = self.search(keyword, known.end..to);
        let end = found.unwrap_or(to);
        if end - known.start > SHORT_SEARCH && end > known.end {
            self.text.absent.insert(keyword as u32, known.start..end);
        }
        found
    }
}

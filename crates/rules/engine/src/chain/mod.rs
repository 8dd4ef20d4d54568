//! Contents that are placed relative to one another, matched as a field streams past.
//!
//! A backtracking matcher tries every occurrence of a content as the base of the next. This module
//! keeps the set of all such bases, *cursors*, for each link at once, and drops a cursor when its
//! window has passed. The result is the same, with no text and in bounded memory.

mod search;

use std::collections::VecDeque;
use std::ops::Range;

use bb_manifest::Buffer;

pub use search::Haystack;

/// A content in a chain. Its positions count from a cursor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link {
    /// The keyword's number. If the chain is decided by asks, the content's index in its variant.
    pub keyword: usize,
    pub len: i64,
    pub negated: bool,
    pub from: i64,
    pub span: Option<i64>,
    pub at_end: bool,
}

/// Contents of one buffer, each placed relative to the one before.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Chain {
    /// The buffer that the contents are in.
    pub buffer: Buffer,
    links: Vec<Link>,
}

/// What is known of a field.
#[expect(clippy::len_without_is_empty, reason = "the length is used only as an offset")]
pub trait Evidence {
    /// The field's length so far.
    fn len(&self) -> i64;
    /// Whether the field has ended.
    fn is_closed(&self) -> bool;
    /// The starts of a keyword's occurrences from `lowest` on, in order.
    fn starts(&self, keyword: usize, lowest: i64) -> impl Iterator<Item = i64>;
}

/// A field's length so far, and whether it has ended.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub len: i64,
    pub is_closed: bool,
}

impl Extent {
    fn of(field: &impl Evidence) -> Self {
        Self { len: field.len(), is_closed: field.is_closed() }
    }
}

impl Link {
    /// Whether the keyword must be present, however far after the cursor.
    fn is_unbounded(&self) -> bool {
        !self.negated && self.span.is_none()
    }

    fn is_open_negation(&self) -> bool {
        self.negated && self.span.is_none()
    }

    /// Whether no later byte can change what lies in the cursor's window.
    fn is_settled(&self, cursor: i64, field: Extent) -> bool {
        let passed = |span| cursor + self.from + span + i64::from(self.at_end) <= field.len;
        field.is_closed || self.span.is_some_and(passed)
    }

    /// The offsets at which a match from `cursor` can start, in the field so far.
    fn window(&self, cursor: i64, field: Extent) -> Range<i64> {
        let end = self.span.map_or(field.len, |span| field.len.min(cursor + self.from + span));
        let earliest = match (self.at_end, field.is_closed) {
            (false, _) => 0,
            (true, true) => field.len - self.len,
            (true, false) => field.len,
        };
        earliest.max(cursor + self.from)..end - self.len + 1
    }

    /// The occurrences in the cursor's window that start at `lowest` or later.
    fn matches(
        &self,
        cursor: i64,
        lowest: i64,
        field: &impl Evidence,
    ) -> impl Iterator<Item = i64> {
        let last = self.span.map_or(i64::MAX, |span| cursor + self.from + span - self.len);
        let earliest = match (self.at_end, field.is_closed()) {
            (false, _) => 0,
            (true, true) => field.len() - self.len,
            (true, false) => i64::MAX,
        };
        let lowest = lowest.max(earliest).max(cursor + self.from);
        field.starts(self.keyword, lowest).take_while(move |&start| start <= last)
    }
}

impl Chain {
    pub(crate) fn new(buffer: Buffer, first: Link) -> Self {
        Self { buffer, links: vec![first] }
    }

    /// Negations that wait for the field's end go last, where only the latest cursor matters.
    /// No positive link follows one, so that doesn't change the meaning.
    pub(crate) fn push(&mut self, link: Link) {
        self.links.push(link);
        self.links.sort_by_key(Link::is_open_negation);
    }

    /// The keyword of each content, in order.
    pub fn keywords(&self) -> impl Iterator<Item = usize> {
        self.links.iter().map(|link| link.keyword)
    }

    /// The keywords that must be present.
    pub(crate) fn needed_keywords(&self) -> impl Iterator<Item = usize> {
        self.links.iter().filter(|link| !link.negated).map(|link| link.keyword)
    }

    /// How far a cursor, and the window that it opens, can lag behind the field's end.
    pub(crate) fn reach(&self) -> u64 {
        let lag = |link: &Link| link.from.abs() + link.span.unwrap_or(0) + link.len;
        (self.links[0].len + self.links[1..].iter().map(lag).sum::<i64>()) as u64
    }

    /// Whether the chain is one negation, rather than starting with text that must be present.
    pub(crate) fn is_negation(&self) -> bool {
        self.links[0].negated
    }

    /// Whether the chain holds in a field where none of its keywords has occurred.
    pub(crate) fn holds_untouched(&self, field: Extent) -> bool {
        self.is_negation() && self.links[0].is_settled(0, field)
    }
}

/// A chain's progress in one field.
pub struct Run {
    stages: Vec<Stage>,
    /// Whether the whole chain has been found.
    pub holds: bool,
    /// The offset before which occurrences do not count.
    pub floor: i64,
}

struct Stage {
    /// The cursors that wait at this link, in order.
    cursors: VecDeque<i64>,
    /// Occurrences that start before this have been dealt with already.
    next_start: i64,
}

impl Run {
    /// Starts a chain whose positive links count only occurrences that end after `floor`.
    pub fn new(chain: &Chain, floor: i64) -> Self {
        let stage = |link: &Link| Stage {
            cursors: VecDeque::new(),
            next_start: if link.negated { 0 } else { floor + 1 - link.len },
        };
        let mut stages: Vec<Stage> = chain.links.iter().map(stage).collect();
        stages[0].cursors.push_back(0);
        Self { stages, holds: false, floor }
    }

    /// Moves the cursors over the field's new occurrences and bytes.
    pub fn advance(&mut self, chain: &Chain, field: &impl Evidence) {
        let mut arriving = Vec::new();
        for (link, stage) in chain.links.iter().zip(&mut self.stages) {
            stage.cursors.extend(arriving.drain(..));
            match link.negated {
                true => stage.pass_clear_cursors(link, field, &mut arriving),
                false => stage.pass_matches(link, field, &mut arriving),
            }
        }
        if !arriving.is_empty() {
            (self.stages, self.holds) = (Vec::new(), true);
        }
    }
}

impl Stage {
    fn pass_matches(&mut self, link: &Link, field: &impl Evidence, passed: &mut Vec<i64>) {
        if link.span.is_none() {
            // The earliest cursor's window holds all the others.
            self.cursors.truncate(1);
        }
        self.cursors.retain(|&cursor| {
            for start in link.matches(cursor, self.next_start, field) {
                passed.push(start + link.len);
                self.next_start = start + 1;
            }
            !link.is_settled(cursor, Extent::of(field))
        });
    }

    fn pass_clear_cursors(&mut self, link: &Link, field: &impl Evidence, passed: &mut Vec<i64>) {
        if link.span.is_none() {
            // The latest cursor's window lies inside all the others.
            self.cursors.drain(..self.cursors.len().saturating_sub(1));
        }
        self.cursors.retain(|&cursor| {
            let is_clear = link.matches(cursor, 0, field).next().is_none();
            let is_settled = link.is_settled(cursor, Extent::of(field));
            if is_clear && is_settled {
                passed.push(cursor);
            }
            is_clear && !is_settled
        });
    }
}

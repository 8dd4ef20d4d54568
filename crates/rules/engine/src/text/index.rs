//! Picks each clause's anchor, and the keywords that each field's prefilter looks for.

use std::cmp::Reverse;
use std::sync::Arc;

use bb_manifest::{Buffer, Field, PerDirection};
use bb_rule::{Content, Keyword};
use foldhash::HashMap;

use super::prefilter::{self, Prefilter};
use crate::needle::Pair;
use crate::{Program, limits};

/// The least [rarity](Content::rarity) of a keyword that the prefilter tracks, though it is no
/// anchor. A commoner one would cost more in hits than it saves in searches.
const RARE: i8 = 3;

/// The least rarity of an anchor in the prefilter. A search for a commoner one soon ends.
const RARE_FOR_ANCHOR: i8 = -4;

/// Past this rarity, anchors are equally good.
const RARE_ENOUGH: i32 = 24;

/// A program's keywords, indexed for searching text. All connections share one.
pub struct TextIndex {
    fields: HashMap<Field, FieldIndex>,
    /// The rarest bytes of each keyword.
    pub(super) pairs: Vec<Pair>,
    /// The bytes that a history gains before it is shortened. Tests lower it.
    pub(crate) history_len: usize,
}

/// What is looked for in one field.
pub struct FieldIndex {
    /// A direction's streamed fields share one, so that a body can use the raw stream's hits.
    pub(super) prefilter: Arc<Prefilter>,
    /// The field's keywords in the prefilter, each with the clauses that it is the anchor of.
    pub(super) tracked: HashMap<u32, Vec<u32>>,
    /// The anchors that are too short or too common for the prefilter, by falling `end`.
    pub(super) searched: Vec<SearchedAnchor>,
    /// The length of the longest of those anchors.
    pub(super) longest_searched: usize,
    /// The field's chains, each with the clause that has it, if only one can.
    pub(super) chains: Vec<(u32, Option<u32>)>,
    /// How far behind the field's end text can still matter to a chain.
    pub(super) reach: usize,
}

/// An anchor that is searched for by itself.
pub(super) struct SearchedAnchor {
    pub keyword: usize,
    /// Its two rarest bytes, which a piece must have.
    pub rare_bytes: [u8; 2],
    /// The offset by which the anchor must end.
    pub end: i64,
    pub clauses: Vec<u32>,
}

#[derive(Default)]
struct Draft {
    tracked: HashMap<u32, Vec<u32>>,
    searched: HashMap<(usize, i64), Vec<u32>>,
    chains: HashMap<u32, Option<u32>>,
}

/// A positive content, as a possible anchor.
struct Candidate<'a> {
    content: &'a Content,
    keyword: usize,
    /// The offset by which the content must end, if there is one.
    end: Option<i64>,
}

impl TextIndex {
    /// Indexes the keywords of `program`.
    pub fn new(program: &Program) -> Self {
        let mut drafts = HashMap::<Field, Draft>::default();
        for (number, clause) in program.clauses.iter().enumerate() {
            if clause.is_asked {
                continue;
            }
            let variant = program.variant(clause);
            let field = |buffer| Field { direction: variant.direction, buffer };
            for &chain in &clause.chains {
                let buffer = program.chains[chain].buffer;
                let owner = (buffer == Buffer::Raw).then_some(number as u32);
                drafts.entry(field(buffer)).or_default().chains.insert(chain as u32, owner);
            }
            let candidates = candidates(program, &variant.contents);
            let anchor = (0..candidates.len()).max_by_key(|&nth| candidates[nth].worth());
            for (nth, candidate) in candidates.iter().enumerate() {
                let draft = drafts.entry(field(candidate.content.buffer)).or_default();
                let is_anchor = anchor == Some(nth);
                if candidate.suits_prefilter(is_anchor) {
                    let clauses = draft.tracked.entry(candidate.keyword as u32).or_default();
                    clauses.extend(is_anchor.then_some(number as u32));
                } else if is_anchor {
                    let key = (candidate.keyword, candidate.end.unwrap_or(i64::MAX));
                    draft.searched.entry(key).or_default().push(number as u32);
                }
            }
        }
        let for_streams = PerDirection::new(|direction| {
            let is_shared =
                |field: &Field| field.direction == direction && field.buffer.is_streamed();
            let sharing = drafts.iter().filter(|(field, _)| is_shared(field));
            prefilter(program, sharing.map(|(_, draft)| draft))
        });
        let finish = |(field, draft): (Field, Draft)| {
            let prefilter = match field.buffer.is_streamed() {
                true => for_streams[field.direction].clone(),
                false => prefilter(program, [&draft].into_iter()),
            };
            (field, draft.finish(program, prefilter))
        };
        Self {
            fields: drafts.into_iter().map(finish).collect(),
            pairs: program.keywords.iter().map(Pair::of).collect(),
            history_len: limits::MAX_HISTORY,
        }
    }

    /// What is looked for in `field`, if any rule has a content there.
    pub fn field(&self, field: Field) -> Option<&FieldIndex> {
        self.fields.get(&field)
    }
}

impl Draft {
    fn finish(self, program: &Program, prefilter: Arc<Prefilter>) -> FieldIndex {
        let anchor = |((keyword, end), clauses)| {
            let wanted: &Keyword = &program.keywords[keyword];
            SearchedAnchor { keyword, rare_bytes: Pair::of(wanted).bytes(wanted), end, clauses }
        };
        let mut searched = Vec::from_iter(self.searched.into_iter().map(anchor));
        searched.sort_unstable_by_key(|anchor| (Reverse(anchor.end), anchor.keyword));
        let mut chains = Vec::from_iter(self.chains);
        chains.sort_unstable();
        let reach = chains.iter().map(|&(chain, _)| program.chains[chain as usize].reach()).max();
        let lens = searched.iter().map(|anchor| program.keywords[anchor.keyword].text.len());
        FieldIndex {
            longest_searched: lens.max().unwrap_or(0),
            prefilter,
            tracked: self.tracked,
            searched,
            chains,
            reach: reach.unwrap_or(0) as usize,
        }
    }
}

fn prefilter<'a>(program: &Program, drafts: impl Iterator<Item = &'a Draft>) -> Arc<Prefilter> {
    let numbers = drafts.flat_map(|draft| draft.tracked.keys());
    let mut numbers = Vec::from_iter(numbers.map(|&number| number as usize));
    numbers.sort_unstable();
    numbers.dedup();
    Prefilter::new(&program.keywords, &numbers).into()
}

fn candidates<'a>(program: &Program, contents: &'a [Content]) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::<Candidate<'_>>::new();
    for content in contents.iter().filter(|content| !content.negated) {
        let previous = candidates.iter().rfind(|other| other.content.buffer == content.buffer);
        let base = previous.filter(|_| content.relative).map_or(Some(0), |previous| previous.end);
        let end = base.zip(content.span).map(|(base, span)| base + content.from + i64::from(span));
        let keyword = program.keyword_numbers[&content.keyword];
        candidates.push(Candidate { content, keyword, end });
    }
    candidates
}

impl Candidate<'_> {
    fn rarity(&self) -> i8 {
        // With no estimate, each byte is taken to halve the chance twice.
        let by_length = || (2 * self.content.keyword.text.len()).min(64) as i8 - 8;
        self.content.rarity.unwrap_or_else(by_length)
    }

    fn suits_prefilter(&self, is_anchor: bool) -> bool {
        let least = match self.end {
            _ if !is_anchor => RARE,
            _ if !self.content.buffer.is_streamed() => i8::MIN,
            // The prefilter would go on finding it where it no longer counts.
            Some(_) => RARE,
            None => RARE_FOR_ANCHOR,
        };
        self.content.keyword.text.len() >= prefilter::MIN_LEN && self.rarity() >= least
    }

    /// Ranks the content as an anchor: by how seldom it occurs, and then by how cheaply it is found.
    fn worth(&self) -> (i32, usize) {
        let is_streamed = self.content.buffer.is_streamed();
        let adjustment = match self.end {
            _ if self.suits_prefilter(true) => 0,
            // A rarity is for a whole body of 64 KiB, and only its start is searched.
            Some(end) if is_streamed => 14 - end.max(1).ilog2().min(16) as i32,
            None if is_streamed => -8,
            _ => -2,
        };
        let rarity = i32::from(self.rarity()) + adjustment;
        (rarity.min(RARE_ENOUGH), self.content.keyword.text.len())
    }
}

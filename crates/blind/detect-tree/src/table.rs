//! The tags that a detector expects: a blocked Bloom filter, then a chained hash table.
//!
//! Both are keyed by a tag's *prefix*, its first four bytes, so that they fit in the cache.

use std::ops::Range;

use bb_dpienc::Block;

/// Tags per 64-bit word of the filter, at most. About 1 in 200 other tags then gets past it.
const TAGS_PER_WORD: usize = 2;

/// The filter's smallest size: an eighth of the first-level cache, which costs nothing.
const MIN_WORDS: usize = 512;

/// The filter's largest size. The shortest tags have too few bits to index more words.
const MAX_WORDS: usize = 1 << 18;

/// Tags that are screened between two branches.
const GROUP: usize = 8;

const END: u32 = u32::MAX;

/// The expected tags, in rows that are numbered in the order that they were added.
pub struct Table {
    tag_len: usize,
    /// An odd hash multiplier. It is secret, or a sender could choose tags that share one chain.
    multiplier: u64,
    filter: Vec<u64>,
    /// The first row of each chain. There are as many as the filter has words.
    heads: Vec<u32>,
    rows: Vec<Row>,
}

#[derive(Clone, Copy)]
struct Row {
    prefix: u32,
    next: u32,
}

impl Table {
    pub fn new(tag_len: usize) -> Self {
        Self {
            tag_len,
            multiplier: u64::from_ne_bytes(bb_manifest::random()) | 1,
            filter: Vec::new(),
            heads: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Frees the table's memory, until it is [cleared](Self::clear).
    pub fn free(&mut self) {
        (self.filter, self.heads, self.rows) = Default::default();
    }

    pub fn is_freed(&self) -> bool {
        self.filter.is_empty()
    }

    /// Removes all rows, and makes room for `len`.
    pub fn clear(&mut self, len: usize) {
        self.rows.clear();
        self.rows.reserve(len + len / 8);
        self.empty_index(len);
    }

    /// Adds a row for each tag, in the room that [`clear`](Self::clear) made.
    #[inline(always)]
    pub fn fill(&mut self, tags: &[Block]) {
        let (mask, first) = (u32::MAX >> (32 - 8 * self.tag_len.min(4)), self.rows.len());
        let row = |&tag| Row { prefix: u128::from_le_bytes(tag) as u32 & mask, next: END };
        self.rows.extend(tags.iter().map(row));
        self.index_from(first);
    }

    pub fn push(&mut self, tag: Block) {
        if words_for(self.rows.len()) > self.filter.len() {
            self.empty_index(self.rows.len());
            self.index_from(0);
        }
        self.fill(&[tag]);
    }

    fn empty_index(&mut self, rows: usize) {
        self.filter.clear();
        self.filter.resize(words_for(rows), 0);
        self.heads.clear();
        self.heads.resize(words_for(rows), END);
    }

    /// The first index in `range` whose tag gets past the filter.
    #[inline(always)]
    pub fn next_candidate(&self, tags: &[u8], range: Range<usize>) -> Option<usize> {
        // Most tags have 3 bytes, and a constant length frees the registers that the loop needs.
        let start = match self.tag_len {
            3 => self.skip_groups(tags, range.clone(), 3),
            other => self.skip_groups(tags, range.clone(), other.min(size_of::<Block>())),
        };
        let prefix = |index| prefix(&tags[index * self.tag_len..][..self.tag_len]).into();
        (start..range.end).find(|&index| probe(&self.filter, prefix(index), self.tag_len) & 1 == 1)
    }

    /// Where the first group with a candidate starts, or the tags that are left over.
    #[inline(always)]
    fn skip_groups(&self, tags: &[u8], range: Range<usize>, tag_len: usize) -> usize {
        let (filter, mut start, mut rest) =
            (&self.filter[..], range.start, &tags[range.start * tag_len..]);
        assert!(!filter.is_empty());
        while start + GROUP <= range.end
            && let Some(group) = rest.get(..GROUP * tag_len + size_of::<u64>())
        {
            let mut passed = 0;
            for nth in 0..GROUP {
                let eight = group[nth * tag_len..].first_chunk().expect("there is room");
                passed |= probe(filter, u64::from_le_bytes(*eight), tag_len);
            }
            if passed & 1 == 1 {
                break;
            }
            (start, rest) = (start + GROUP, &rest[GROUP * tag_len..]);
        }
        start
    }

    /// Appends to `rows` each row that has the prefix of `tag`.
    pub fn find(&self, tag: &[u8], rows: &mut Vec<usize>) {
        let prefix = prefix(tag);
        let mut number = self.heads[chain(prefix, self.multiplier, self.heads.len())] as usize;
        while let Some(row) = self.rows.get(number) {
            if row.prefix == prefix {
                rows.push(number);
            }
            number = row.next as usize;
        }
    }

    /// Adds the rows from `first` on to the filter and the chains.
    #[inline(always)]
    fn index_from(&mut self, first: usize) {
        let (words, multiplier, tag_len) = (self.filter.len(), self.multiplier, self.tag_len);
        let (filter, heads) = (&mut self.filter[..words], &mut self.heads[..words]);
        for (row, number) in self.rows[first..].iter_mut().zip(first as u32..) {
            let (word, [one, other]) = in_filter(row.prefix.into(), tag_len, words);
            filter[word] |= 1u64.wrapping_shl(one) | 1u64.wrapping_shl(other);
            row.next = std::mem::replace(&mut heads[chain(row.prefix, multiplier, words)], number);
        }
    }
}

fn words_for(rows: usize) -> usize {
    (rows / TAGS_PER_WORD + 1).next_power_of_two().clamp(MIN_WORDS, MAX_WORDS)
}

fn prefix(tag: &[u8]) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|at| tag.get(at).copied().unwrap_or(0)))
}

/// The word for the tag that `bytes` start with, and its two bits there, modulo 64. Tags are random,
/// so their own bits serve: the prefix's first six, its last six, and those after the first.
#[inline(always)]
fn in_filter(bytes: u64, tag_len: usize, words: usize) -> (usize, [u32; 2]) {
    let word = (bytes >> 6) as usize & (words - 1);
    (word, [bytes as u32, (bytes >> (8 * tag_len.min(4) - 6)) as u32])
}

/// Probes the filter. The result's lowest bit says whether the tag gets past it.
#[inline(always)]
fn probe(filter: &[u64], bytes: u64, tag_len: usize) -> u64 {
    let (word, [one, other]) = in_filter(bytes, tag_len, filter.len());
    filter[word].wrapping_shr(one) & filter[word].wrapping_shr(other)
}

#[inline(always)]
fn chain(prefix: u32, multiplier: u64, chains: usize) -> usize {
    (u64::from(prefix).wrapping_mul(multiplier) >> 32) as usize & (chains - 1)
}

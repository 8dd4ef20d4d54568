//! The tags that a detector expects: a blocked Bloom filter, then a chained hash table.
//!
//! Both are keyed by a tag's *prefix*, its first four bytes, so that they fit in the cache.

use std::ops::Range;

use bb_dpienc::Block;

/// Tags per 64-bit word of a new filter, at most. About 1 in 200 other tags then gets past it.
const TAGS_PER_WORD: usize = 2;

/// The filter's smallest size: an eighth of the first-level cache, which costs nothing.
const MIN_WORDS: usize = 512;

/// The filter's largest size. The shortest tags have too few bits to index more words.
const MAX_WORDS: usize = 1 << 18;

/// Tags that are screened between two branches.
const GROUP: usize = 8;

/// The bits of a row's number. There is a row for each entry, and one for each hit in an epoch.
const NUMBER_BITS: u32 = 21;

/// The number that ends a chain.
const END: u32 = (1 << NUMBER_BITS) - 1;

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

/// The number of the chain's next row, below some bits of the hash of this row's prefix.
#[derive(Clone, Copy)]
struct Row(u32);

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

    pub fn memory(&self) -> usize {
        self.filter.capacity() * size_of::<u64>()
            + self.heads.capacity() * size_of::<u32>()
            + self.rows.capacity() * size_of::<Row>()
    }

    /// Whether so many rows were added that the table should be cleared and filled anew.
    pub fn is_full(&self) -> bool {
        self.filter.len() < MAX_WORDS && self.rows.len() >= 2 * TAGS_PER_WORD * self.filter.len()
    }

    /// Removes all rows, and makes room for `len`.
    pub fn clear(&mut self, len: usize) {
        self.rows.clear();
        self.rows.reserve_exact(len + len / 16);
        self.filter.clear();
        self.filter.resize(words_for(len), 0);
        self.heads.clear();
        self.heads.resize(words_for(len), END);
    }

    /// Adds a row for each tag. The table must have been [cleared](Self::clear).
    #[inline(always)]
    pub fn fill(&mut self, tags: &[Block]) {
        let (words, multiplier, tag_len) = (self.filter.len(), self.multiplier, self.tag_len);
        let (filter, heads) = (&mut self.filter[..words], &mut self.heads[..words]);
        let (mask, first) = (u32::MAX >> (32 - 8 * tag_len.min(4)), self.rows.len());
        assert!(first + tags.len() <= END as usize, "a manifest's limits keep the rows fewer");
        // A plain loop, since `extend` is not inlined and would lack the kernel's instructions.
        self.rows.resize(first + tags.len(), Row(END));
        for ((row, &tag), number) in self.rows[first..].iter_mut().zip(tags).zip(first as u32..) {
            let prefix = u128::from_le_bytes(tag) as u32 & mask;
            let (word, [one, other]) = in_filter(prefix.into(), tag_len, words);
            filter[word] |= 1u64.wrapping_shl(one) | 1u64.wrapping_shl(other);
            let (chain, check) = hash(prefix, multiplier, words);
            *row = Row(check | std::mem::replace(&mut heads[chain], number));
        }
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

    /// Appends to `rows` each row that has the prefix of `tag`, and rarely another.
    pub fn find(&self, tag: &[u8], rows: &mut Vec<usize>) {
        let (chain, check) = hash(prefix(tag), self.multiplier, self.heads.len());
        let mut number = self.heads[chain] as usize;
        while let Some(&Row(row)) = self.rows.get(number) {
            if row & !END == check {
                rows.push(number);
            }
            number = (row & END) as usize;
        }
    }
}

fn words_for(rows: usize) -> usize {
    (rows / TAGS_PER_WORD + 1).next_power_of_two().clamp(MIN_WORDS, MAX_WORDS)
}

#[inline(always)]
fn prefix(tag: &[u8]) -> u32 {
    match *tag {
        [a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]),
        _ => tag.iter().rev().fold(0, |high, &byte| high << 8 | u32::from(byte)),
    }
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

/// A prefix's chain, and the bits above [`END`] that tell it from others there.
#[inline(always)]
fn hash(prefix: u32, multiplier: u64, chains: usize) -> (usize, u32) {
    let hash = (u64::from(prefix).wrapping_mul(multiplier) >> 32) as u32;
    (hash as usize & (chains - 1), hash & !END)
}

//! The tags that a detector expects: a blocked Bloom filter, then a chained hash table.

use std::ops::Range;

use bb_dpienc::Block;

/// Tags per 64-bit word of the filter, at most. About 1 in 200 other tags then gets past it.
const TAGS_PER_WORD: usize = 2;

/// With few keywords, a filter that fills an eighth of the first-level cache is free.
const MIN_WORDS: usize = 512;

const END: u32 = u32::MAX;

/// Rows are numbered in the order that they were added.
pub struct Table {
    tag_len: usize,
    hash: Hash,
    filter: Vec<u64>,
    /// For each word of the filter, the first of its rows.
    heads: Vec<u32>,
    /// For each row, its tag, and the next row of the same word.
    tags: Vec<Block>,
    links: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Hash {
    /// Keeps the bytes of a tag's first eight that belong to it.
    prefix_mask: u64,
    /// Secret and odd, since a sender knows the keys and could choose colliding tags.
    multiplier: u64,
}

impl Hash {
    /// The word, among a power of two, and the bits for the tag that `bytes` start with.
    #[inline]
    fn place(self, bytes: &[u8], words: usize) -> (usize, u64) {
        let prefix = match bytes.first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight),
            None => bytes.iter().rev().fold(0, |prefix, &byte| prefix << 8 | u64::from(byte)),
        } & self.prefix_mask;
        let word = (prefix.wrapping_mul(self.multiplier) >> 32) as usize & (words - 1);
        (word, 1 << (prefix & 63) | 1 << (prefix >> 8 & 63))
    }
}

impl Table {
    pub fn new(tag_len: usize) -> Self {
        let hash = Hash {
            prefix_mask: u64::MAX >> (64 - 8 * tag_len.min(8)),
            multiplier: u64::from_ne_bytes(bb_manifest::random()) | 1,
        };
        Self {
            tag_len,
            hash,
            filter: Vec::new(),
            heads: Vec::new(),
            tags: Vec::new(),
            links: Vec::new(),
        }
    }

    /// Replaces all rows by `len` new ones, which start as `salt` and are made tags by `encrypt`.
    pub fn refill(&mut self, len: usize, salt: Block, encrypt: impl FnOnce(&mut [Block])) {
        self.tags.clear();
        self.tags.resize(len, salt);
        encrypt(&mut self.tags);
        self.index_anew();
    }

    pub fn push(&mut self, tag: Block) {
        self.tags.push(tag);
        if self.tags.len() > self.filter.len() * TAGS_PER_WORD {
            self.index_anew();
        } else {
            self.index_from(self.tags.len() - 1);
        }
    }

    /// The first index in `range` whose tag gets past the filter.
    #[inline]
    pub fn next_candidate(&self, tags: &[u8], range: Range<usize>) -> Option<usize> {
        let (hash, filter, tag_len) = (self.hash, &self.filter[..], self.tag_len);
        assert!(filter.len().is_power_of_two());
        let passes = |bytes: &[u8]| {
            let (word, bits) = hash.place(bytes, filter.len());
            filter[word] & bits == bits
        };
        // Short tags are read eight bytes at a time too, until that would run off the end.
        let eights = tags[range.start * tag_len..].array_windows::<8>().step_by(tag_len);
        let mut index = range.start;
        for eight in eights.take(range.len()) {
            if passes(eight) {
                return Some(index);
            }
            index += 1;
        }
        (index..range.end).find(|index| passes(&tags[index * tag_len..]))
    }

    /// Appends to `rows` each one that has `tag`.
    pub fn find(&self, tag: &[u8], rows: &mut Vec<usize>) {
        let mut row = self.heads[self.hash.place(tag, self.filter.len()).0] as usize;
        while let Some(held) = self.tags.get(row) {
            if held[0] == tag[0] && held.starts_with(tag) {
                rows.push(row);
            }
            row = self.links[row] as usize;
        }
    }

    fn index_anew(&mut self) {
        let words = (self.tags.len() / TAGS_PER_WORD + 1).next_power_of_two().max(MIN_WORDS);
        self.filter.clear();
        self.filter.resize(words, 0);
        self.heads.clear();
        self.heads.resize(words, END);
        self.links.clear();
        self.index_from(0);
    }

    fn index_from(&mut self, first: usize) {
        let (hash, filter, heads) = (self.hash, &mut self.filter[..], &mut self.heads[..]);
        self.links.extend(self.tags[first..].iter().zip(first as u32..).map(|(tag, row)| {
            let (word, bits) = hash.place(tag, filter.len());
            filter[word] |= bits;
            std::mem::replace(&mut heads[word], row)
        }));
    }
}

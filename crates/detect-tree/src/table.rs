//! The tags that a detector expects: a blocked Bloom filter, then a chained hash table.

use std::ops::Range;

use bb_dpienc::Block;

/// Tags per 64-bit word of the filter, at most. About 1 in 250 other tags then gets past it.
const TAGS_PER_WORD: usize = 2;

/// With few keywords, a filter that fills an eighth of the first-level cache is free.
const MIN_WORDS: usize = 512;

const END: u32 = u32::MAX;

/// What a tag would mean: this key's entry, occurring for the `count`th time after its first.
#[derive(Clone, Copy)]
pub struct Expected {
    pub key: u32,
    pub count: u32,
}

struct Row {
    tag: Block,
    expected: Expected,
    next: u32,
}

pub struct Table {
    tag_len: usize,
    /// Keeps the bytes of a tag's first eight that belong to it.
    prefix_mask: u64,
    /// A secret, odd multiplier, since a sender knows the keys and could choose colliding tags.
    multiplier: u64,
    filter: Vec<u64>,
    /// For each word of the filter, the first of its rows.
    heads: Vec<u32>,
    rows: Vec<Row>,
}

impl Table {
    pub fn new(tag_len: usize) -> Self {
        Self {
            tag_len,
            prefix_mask: u64::MAX >> (64 - 8 * tag_len.min(8)),
            multiplier: u64::from_ne_bytes(bb_manifest::random()) | 1,
            filter: Vec::new(),
            heads: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Empties the table, and sizes it for `tags`.
    pub fn reset(&mut self, tags: usize) {
        self.rows.clear();
        self.clear_index((tags / TAGS_PER_WORD + 1).next_power_of_two().max(MIN_WORDS));
    }

    #[inline]
    pub fn insert(&mut self, tag: &Block, expected: Expected) {
        if self.rows.len() >= self.filter.len() * TAGS_PER_WORD {
            self.clear_index(self.filter.len() * 2);
            (0..self.rows.len()).for_each(|row| self.index(row));
        }
        self.rows.push(Row { tag: *tag, expected, next: END });
        self.index(self.rows.len() - 1);
    }

    /// The first index in `range` whose tag gets past the filter.
    pub fn next_candidate(&self, tags: &[u8], range: Range<usize>) -> Option<usize> {
        range.into_iter().find(|index| {
            let (word, bits) = self.place(&tags[index * self.tag_len..]);
            self.filter[word] & bits == bits
        })
    }

    /// Appends to `found` every meaning of `tag`.
    pub fn find(&self, tag: &[u8], found: &mut Vec<Expected>) {
        let mut next = self.heads[self.place(tag).0];
        while let Some(row) = self.rows.get(next as usize) {
            if row.tag.starts_with(tag) {
                found.push(row.expected);
            }
            next = row.next;
        }
    }

    fn clear_index(&mut self, words: usize) {
        self.filter.clear();
        self.filter.resize(words, 0);
        self.heads.clear();
        self.heads.resize(words, END);
    }

    #[inline]
    fn index(&mut self, row: usize) {
        let (word, bits) = self.place(&self.rows[row].tag);
        self.filter[word] |= bits;
        self.rows[row].next = std::mem::replace(&mut self.heads[word], row as u32);
    }

    /// The filter's word and bits for the tag that `bytes` start with.
    #[inline]
    fn place(&self, bytes: &[u8]) -> (usize, u64) {
        let prefix = match bytes.first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight),
            None => bytes.iter().rev().fold(0, |prefix, &byte| prefix << 8 | u64::from(byte)),
        } & self.prefix_mask;
        let word = (prefix.wrapping_mul(self.multiplier) >> 32) as usize & (self.filter.len() - 1);
        (word, 1 << (prefix & 63) | 1 << (prefix >> 8 & 63))
    }
}

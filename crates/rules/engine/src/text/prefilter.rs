//! Finds thousands of keywords in one pass, by hashing short runs of the text, called *grams*.
//!
//! A keyword that has `width + stride - 1` bytes holds a whole gram at one of any `stride`
//! consecutive positions. So it is filed under that many grams, and only one position in `stride`
//! is hashed. The longer the keyword, the wider both can be.

use bb_rule::Keyword;

use crate::needle;

/// The fewest bytes in a keyword that the prefilter takes.
pub const MIN_LEN: usize = 4;

/// A keyword's grams lie in this many bytes at its end, so no more are read again with each piece.
const TAIL: usize = 48;

/// Slots of a filter for each gram in it. Under one probe in a thousand then passes by chance.
const SLOTS_PER_GRAM: usize = 8;

/// The most slots in a filter, unless its grams are more. A larger one would miss the processor's
/// cache too often.
const MAX_SLOTS: usize = 1 << 16;

/// Slots of a filter that share one list of grams.
const SLOTS_PER_BUCKET: usize = 4;

/// Keywords of at least [`MIN_LEN`] bytes, indexed by their grams.
pub struct Prefilter {
    short: Tier<4, 1>,
    medium: Tier<6, 2>,
    long: Tier<8, 4>,
    /// The length of the longest keyword.
    pub longest: usize,
}

struct Tier<const WIDTH: usize, const STRIDE: usize> {
    /// For each slot, the bits that are clear in the hashes of all its grams. A hash that has one of
    /// them is no gram's. The length is a power of two.
    filter: Vec<u32>,
    /// How far before a piece a gram can start, if its keyword ends in the piece.
    lookback: usize,
    /// Where each bucket's grams start in `grams`, and where the last one's end.
    buckets: Vec<u32>,
    grams: Vec<Gram>,
}

struct Gram {
    hash: u32,
    keyword: u32,
    /// Where the gram lies in the keyword.
    offset: u16,
    /// Where the keyword's `check` lies in it.
    check_offset: u16,
    /// Four more of the keyword's bytes, folded. They settle most near misses without its text.
    check: u32,
}

impl Prefilter {
    /// Indexes the `keywords` that have these `numbers`.
    pub fn new(keywords: &[Keyword], numbers: &[usize]) -> Self {
        let mut rest = Vec::from_iter(numbers.iter().map(|&at| (at, &keywords[at].text[..])));
        let longest = rest.iter().map(|(_, text)| text.len()).max().unwrap_or(0);
        let long = Tier::take_from(&mut rest);
        let medium = Tier::take_from(&mut rest);
        Self { short: Tier::new(&rest), medium, long, longest }
    }

    /// Gives `found` the number and the start of each keyword that ends in `text[old..]`.
    pub fn find(
        &self,
        keywords: &[Keyword],
        text: &[u8],
        old: usize,
        found: &mut dyn FnMut(usize, usize),
    ) {
        let mut confirm = |number: usize, start: usize| {
            let keyword = &keywords[number];
            if start + keyword.text.len() > old && needle::is_at(keyword, text, start) {
                found(number, start);
            }
        };
        self.short.find(text, old, &mut confirm);
        self.medium.find(text, old, &mut confirm);
        self.long.find(text, old, &mut confirm);
    }
}

impl<const WIDTH: usize, const STRIDE: usize> Tier<WIDTH, STRIDE> {
    /// Takes the keywords that are long enough, and need not be filed under padding.
    fn take_from(keywords: &mut Vec<(usize, &[u8])>) -> Self {
        let fits = |(_, text): &mut (usize, &[u8])| {
            let mut runs = text[text.len().saturating_sub(TAIL)..].windows(WIDTH + STRIDE - 1);
            runs.any(|run| !run.windows(WIDTH).any(is_padding))
        };
        Self::new(&Vec::from_iter(keywords.extract_if(.., fits)))
    }

    fn new(keywords: &[(usize, &[u8])]) -> Self {
        let count = keywords.len() * STRIDE;
        let slots = (count * SLOTS_PER_GRAM).clamp(SLOTS_PER_BUCKET, MAX_SLOTS.max(2 * count));
        let slots = slots.next_power_of_two();

        // Keywords often share a part, such as `/wp-content/`, and traffic is then likely to have it too.
        let counters = (count * 32).next_power_of_two();
        let mut sharing = vec![0_u8; counters];
        let slot = |gram: &[u8]| slot_of(Self::hash(word(gram)), counters);
        for (_, text) in keywords {
            for gram in text[text.len().saturating_sub(TAIL)..].windows(WIDTH) {
                sharing[slot(gram)] = sharing[slot(gram)].saturating_add(1);
            }
        }
        let worth = |gram: &[u8]| {
            if is_padding(gram) {
                return i32::MIN;
            }
            // A byte that repeats is no surprise the second time.
            let fresh = gram.windows(2).filter(|pair| pair[0] != pair[1]).map(|pair| pair[1]);
            let surprise: i32 = fresh.chain([gram[0]]).map(needle::surprise).map(i32::from).sum();
            surprise - 6 * sharing[slot(gram)].ilog2() as i32
        };

        let mut grams = Vec::with_capacity(count);
        let mut lookback = 0;
        let mut worths = Vec::new();
        for &(number, text) in keywords {
            let tail = text.len().saturating_sub(TAIL);
            worths.clear();
            worths.extend(text[tail..].windows(WIDTH).map(worth));
            let runs = worths.windows(STRIDE).enumerate();
            let best = runs.max_by_key(|(_, run)| run.iter().min()).map_or(0, |(at, _)| at);
            lookback = lookback.max(text.len() - tail - best);
            grams.extend((tail + best..).take(STRIDE).map(|offset| {
                let is_near_start = offset < text.len() - WIDTH - offset;
                let check_offset = if is_near_start { text.len() - 4 } else { 0 };
                Gram {
                    hash: Self::hash(word(&text[offset..])),
                    keyword: number as u32,
                    offset: offset as u16,
                    check_offset: check_offset as u16,
                    check: fold(word(&text[check_offset..])) as u32,
                }
            }));
        }

        let slot = |gram: &Gram| slot_of(gram.hash, slots);
        grams.sort_unstable_by_key(slot);
        let mut filter = vec![u32::MAX; slots];
        let mut buckets = vec![0; slots / SLOTS_PER_BUCKET + 1];
        for gram in &grams {
            filter[slot(gram)] &= !gram.hash;
            buckets[slot(gram) / SLOTS_PER_BUCKET + 1] += 1;
        }
        for nth in 1..buckets.len() {
            buckets[nth] += buckets[nth - 1];
        }
        Self { filter, lookback, buckets, grams }
    }

    /// Gives `confirm` each keyword that may end in `text[old..]`, and where it would start.
    fn find(&self, text: &[u8], old: usize, confirm: &mut impl FnMut(usize, usize)) {
        /// Probes between two checks of the text's bounds.
        const PROBES: usize = 8;
        let filter = &self.filter[..];
        if self.grams.is_empty() || filter.is_empty() {
            return;
        }
        let passes = |hash: u32| filter[slot_of(hash, filter.len())] & hash == 0;
        let mut at = old.saturating_sub(self.lookback);
        while let Some(block) = text.get(at..at + (PROBES - 1) * STRIDE + 8) {
            for nth in 0..PROBES {
                let hash = Self::hash(word(&block[nth * STRIDE..][..8]));
                if passes(hash) {
                    self.look_up(hash, text, at + nth * STRIDE, confirm);
                }
            }
            at += PROBES * STRIDE;
        }
        let last_word = word(&text[text.len().saturating_sub(8)..]);
        while at + WIDTH <= text.len() {
            let hash = Self::hash(match text[at..].first_chunk() {
                Some(bytes) => u64::from_le_bytes(*bytes),
                None => last_word >> (8 * (at - text.len().saturating_sub(8))),
            });
            if passes(hash) {
                self.look_up(hash, text, at, confirm);
            }
            at += STRIDE;
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, hash: u32, text: &[u8], at: usize, confirm: &mut impl FnMut(usize, usize)) {
        let bucket = slot_of(hash, self.filter.len()) / SLOTS_PER_BUCKET;
        let grams = &self.grams[self.buckets[bucket] as usize..self.buckets[bucket + 1] as usize];
        for gram in grams.iter().filter(|gram| gram.hash == hash) {
            if let Some(start) = at.checked_sub(gram.offset.into())
                && let Some(there) = text.get(start + usize::from(gram.check_offset)..)
                && fold(word(there)) as u32 == gram.check
            {
                confirm(gram.keyword as usize, start);
            }
        }
    }

    /// Hashes the first `WIDTH` bytes of `word`.
    #[inline]
    fn hash(word: u64) -> u32 {
        let others = u64::MAX.unbounded_shl(8 * WIDTH as u32);
        // The middle bits of the product depend on every byte.
        ((u128::from(fold(word) | others) * 0x9e37_79b9_7f4a_7c15) >> 64) as u32
    }
}

/// A hash's slot in a table whose length is a power of two.
#[inline]
fn slot_of(hash: u32, slots: usize) -> usize {
    hash as usize & (slots - 1)
}

/// Whether a gram is one byte over and over, once folded. Traffic has long runs of spaces and zeros.
fn is_padding(gram: &[u8]) -> bool {
    gram.iter().all(|&byte| fold(byte.into()) == fold(gram[0].into()))
}

/// The first 8 bytes of `text`, with zeros for those that it lacks.
#[inline]
fn word(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => text.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Makes upper and lower case equal, and some other bytes too.
#[inline]
fn fold(word: u64) -> u64 {
    word | 0x2020_2020_2020_2020
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_of_every_length_are_found_once_at_every_offset_and_split() {
        let source = b"Zq%7 the quick brown fox jumps over the lazy dog, and then it rests";
        let keywords = Vec::from_iter((MIN_LEN..source.len()).map(|len| {
            let (text, fold) = (&source[..len], len % 2 == 0);
            Keyword { text: if fold { text.to_ascii_lowercase() } else { text.into() }, fold }
        }));
        let prefilter = Prefilter::new(&keywords, &Vec::from_iter(0..keywords.len()));
        for before in 0..40 {
            let text = [&vec![b'.'; before][..], source, &source.to_ascii_uppercase()].concat();
            let mut expected = Vec::new();
            for (number, keyword) in keywords.iter().enumerate() {
                let starts = (0..text.len()).filter(|&at| needle::is_at(keyword, &text, at));
                expected.extend(starts.map(|start| (number, start)));
            }
            for split in 0..text.len() {
                let mut found = Vec::new();
                for (old, len) in [(0, split), (split, text.len())] {
                    prefilter.find(&keywords, &text[..len], old, &mut |number, start| {
                        found.push((number, start))
                    });
                }
                found.sort_unstable();
                assert_eq!(found, expected, "{before} {split}");
            }
        }
    }
}

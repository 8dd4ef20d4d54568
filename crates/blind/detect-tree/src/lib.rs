//! Finds keyword hits among tags (BlindBox Detect, section 3.2 of the paper).
//!
//! The paper keeps each entry's next tag in a search tree. Tags are uniformly random, so a hash
//! table behind a small filter does the same in constant time.
//!
//! Unlike in the paper, a hit *adds* the entry's next tag and removes nothing until the reset.
//! Otherwise a chance match, which a sender can search for, would hide the next true one.

mod table;

use std::sync::Arc;

use bb_dpienc::{Block, Epoch, Exhausted, Kernel, Nonce};
use bb_manifest::Lane;

use table::Table;

/// Keys whose first tags are made at once.
const KEYS_PER_PASS: usize = 256;

/// The entries of one lane, and the keys that one preparation gave the middlebox.
pub struct LaneKeys {
    entries: Arc<[u32]>,
    keys: Arc<dyn AsRef<[Block]> + Send + Sync>,
}

impl LaneKeys {
    /// `keys` has a key for each entry of the bundle. Neither list is copied, so all preparations can share
    /// `entries`, and all lanes `keys`. It gives `None` if an entry has no key.
    pub fn new(entries: Arc<[u32]>, keys: Arc<dyn AsRef<[Block]> + Send + Sync>) -> Option<Self> {
        let count = (*keys).as_ref().len();
        entries.iter().all(|&entry| (entry as usize) < count).then_some(Self { entries, keys })
    }

    fn all(&self) -> &[Block] {
        (*self.keys).as_ref()
    }
}

/// The keys of a bundle that has only one lane.
impl FromIterator<Block> for LaneKeys {
    fn from_iter<I: IntoIterator<Item = Block>>(keys: I) -> Self {
        let keys = Vec::from_iter(keys);
        Self { entries: (0..keys.len() as u32).collect(), keys: Arc::new(keys) }
    }
}

/// A tag that matched an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// The tag's index among those given to [`Detector::detect`].
    pub index: usize,
    /// The entry's number in the bundle.
    pub entry: u32,
    /// The salt of the matching tag.
    pub salt: Block,
}

/// Detects the entries of one lane in one direction. It holds no memory until its first tag.
pub struct Detector {
    kernel: Kernel,
    keys: Arc<LaneKeys>,
    tag_len: usize,
    epoch: Epoch,
    /// The expected tags. The first rows are each key's tag for the count 0.
    table: Table,
    /// The rows after the first rows, from which a freed table is rebuilt.
    later: Vec<LaterRow>,
    /// A bit for each row whose next count is in the table too.
    followed: Vec<u64>,
    found: Vec<usize>,
}

/// The tag that is expected of an entry after a hit.
#[derive(Clone, Copy)]
struct LaterRow {
    entry: u32,
    count: u32,
    /// The row that was hit.
    after: u32,
}

impl Detector {
    /// Starts a lane.
    pub fn new(kernel: Kernel, keys: Arc<LaneKeys>, lane: &Lane, nonce: Nonce) -> Self {
        Self {
            kernel,
            keys,
            tag_len: lane.tag_len.into(),
            epoch: Epoch::first(nonce, lane.epoch_tokens),
            table: Table::new(lane.tag_len.into()),
            later: Vec::new(),
            followed: Vec::new(),
            found: Vec::new(),
        }
    }

    /// Looks up the lane's next tags, which lie end to end, and reports matches in order.
    pub fn detect(&mut self, tags: &[u8], mut report: impl FnMut(Match)) -> Result<(), Exhausted> {
        let total = tags.len() / self.tag_len;
        let mut index = 0;
        while index < total {
            let (len, fresh) = self.epoch.advance(total - index)?;
            if fresh {
                self.later.clear();
            }
            if fresh || self.table.is_freed() {
                self.fill_table();
            }
            let end = index + len;
            while let Some(candidate) = self.kernel.vectorised(
                #[inline(always)]
                || self.table.next_candidate(tags, index..end),
            ) {
                let tag = &tags[candidate * self.tag_len..][..self.tag_len];
                self.table.find(tag, &mut self.found);
                while let Some(row) = self.found.pop() {
                    if let Some((entry, count)) = self.record_hit(row, tag) {
                        report(Match { index: candidate, entry, salt: self.epoch.salt(count) });
                    }
                }
                index = candidate + 1;
            }
            index = end;
        }
        Ok(())
    }

    /// Frees the table, which is most of the detector's memory. The next tag rebuilds it.
    pub fn rest(&mut self) {
        self.table.free();
        self.followed = Vec::new();
        self.later.shrink_to_fit();
    }

    /// The bytes that [`rest`](Self::rest) frees.
    pub fn table_memory(&self) -> usize {
        self.table.memory() + self.followed.capacity() * size_of::<u64>()
    }

    /// The bytes that record this epoch's hits, which cannot be rebuilt.
    pub fn hit_memory(&self) -> usize {
        self.later.capacity() * size_of::<LaterRow>()
    }

    fn fill_table(&mut self) {
        let (kernel, entries, all) = (self.kernel, &self.keys.entries, self.keys.all());
        let salt = self.epoch.salt(0);
        let keys = &mut [Block::default(); KEYS_PER_PASS];
        self.table.clear(entries.len() + self.later.len());
        kernel.vectorised(
            #[inline(always)]
            || {
                for entries in entries.chunks(KEYS_PER_PASS) {
                    let tags = &mut [salt; KEYS_PER_PASS][..entries.len()];
                    keys.iter_mut().zip(entries).for_each(|(key, &at)| *key = all[at as usize]);
                    kernel.encrypt_each(&keys[..entries.len()], tags);
                    self.table.fill(tags);
                }
            },
        );
        self.followed.clear();
        for rows in self.later.chunks(KEYS_PER_PASS) {
            let tags = &mut [salt; KEYS_PER_PASS][..rows.len()];
            for ((key, tag), row) in keys.iter_mut().zip(&mut *tags).zip(rows) {
                (*key, *tag) = (all[row.entry as usize], self.epoch.salt(row.count));
                set_bit(&mut self.followed, row.after as usize);
            }
            kernel.encrypt_each(&keys[..rows.len()], tags);
            self.table.fill(tags);
        }
        bb_dpienc::wipe(keys);
    }

    /// If `tag` is the row's own, returns its entry and its count, and expects its next occurrence.
    fn record_hit(&mut self, row: usize, tag: &[u8]) -> Option<(u32, u32)> {
        let entries = &self.keys.entries;
        let (entry, count) = match row.checked_sub(entries.len()) {
            Some(later) => (self.later[later].entry, self.later[later].count),
            None => (entries[row], 0),
        };
        let mut tags = [count, count + 1].map(|count| self.epoch.salt(count));
        self.kernel.encrypt_each(&[self.keys.all()[entry as usize]; 2], &mut tags);
        if !tags[0].starts_with(tag) {
            return None;
        }
        if set_bit(&mut self.followed, row) {
            self.later.push(LaterRow { entry, count: count + 1, after: row as u32 });
            match self.table.is_full() {
                true => self.fill_table(),
                false => self.table.fill(&tags[1..]),
            }
        }
        Some((entry, count))
    }
}

/// Sets a bit, and returns whether it was clear.
fn set_bit(bits: &mut Vec<u64>, nth: usize) -> bool {
    bits.resize(bits.len().max(nth / 64 + 1), 0);
    let before = bits[nth / 64];
    bits[nth / 64] |= 1 << (nth % 64);
    bits[nth / 64] != before
}

#[cfg(test)]
mod tests {
    use bb_dpienc::{Cipher, EntryKeys, Tagger};
    use bb_manifest::{Entry, Shape, Token};

    use super::*;

    const NONCE: Nonce = [5; 10];

    fn parties(
        keywords: &[Token],
        tag_len: u8,
        epoch_tokens: u32,
    ) -> (EntryKeys, Tagger, Detector) {
        let lane = Lane {
            fields: vec![],
            ports: vec![],
            shape: Shape::Window,
            fold: false,
            tag_len,
            epoch_tokens,
            carries_key: false,
            places: 0,
        };
        let master = Cipher::new(Kernel::best(), &[1; 16]);
        let keys = keywords.iter().map(|&word| master.encrypt_one(Entry::token(0, word).block()));
        // The bundle's first hundred entries are another lane's.
        let keys = Vec::from_iter([[0; 16]; 100].into_iter().chain(keys));
        let keys = LaneKeys::new((100..keys.len() as u32).collect(), Arc::new(keys)).unwrap();
        let detector = Detector::new(Kernel::best(), keys.into(), &lane, NONCE);
        (EntryKeys::Garbled(master.into()), Tagger::new(0, &lane, NONCE), detector)
    }

    fn matches(detector: &mut Detector, tags: &[u8]) -> Vec<(usize, u32)> {
        let mut found = Vec::new();
        detector.detect(tags, |hit| found.push((hit.index, hit.entry))).unwrap();
        found
    }

    #[test]
    fn every_occurrence_is_found_across_resets_rests_and_splits() {
        let keywords: Vec<Token> = (0..40u64).map(u64::to_le_bytes).collect();
        let numbers: Vec<u64> = (0..5000).map(|n| n * n % 211).collect();
        let tokens: Vec<Token> = numbers.iter().map(|n| n.to_le_bytes()).collect();
        for (tag_len, epoch_tokens, split) in [(6, 16, 5000), (9, 1000, 33), (16, 8192, 1)] {
            let (master, mut tagger, mut detector) = parties(&keywords, tag_len, epoch_tokens);
            for (tokens, numbers) in tokens.chunks(split).zip(numbers.chunks(split)) {
                let mut tags = Vec::new();
                tagger.tag(&master, tokens, &mut tags).unwrap();
                let expected: Vec<_> = (numbers.iter().enumerate())
                    .filter(|&(_, &number)| number < 40)
                    .map(|(index, &number)| (index, 100 + number as u32))
                    .collect();
                assert_eq!(matches(&mut detector, &tags), expected);
                if numbers[0] % 5 == 1 {
                    detector.rest();
                }
            }
        }
    }

    #[test]
    fn hits_that_outgrow_the_table_are_all_found() {
        let (master, mut tagger, mut detector) = parties(&[*b"attack!!"], 9, 1 << 18);
        let mut tags = Vec::new();
        tagger.tag(&master, &[*b"attack!!"; 20_000], &mut tags).unwrap();
        assert!(matches(&mut detector, &tags).into_iter().eq((0..20_000).map(|at| (at, 100))));
    }

    #[test]
    fn a_rest_frees_the_table_and_a_repeated_tag_adds_no_row() {
        let (master, mut tagger, mut detector) = parties(&[*b"attack!!"], 9, 1000);
        let mut tags = Vec::new();
        tagger.tag(&master, &[*b"attack!!"], &mut tags).unwrap();
        for _ in 0..3 {
            assert_eq!(matches(&mut detector, &tags), [(0, 100)]);
            assert!(detector.table_memory() > 0);
            detector.rest();
            assert_eq!(detector.table_memory(), 0);
            assert_eq!(detector.hit_memory(), size_of::<LaterRow>());
        }
    }

    #[test]
    fn an_entry_with_no_key_makes_no_lane() {
        assert!(LaneKeys::new([0, 2].into(), Arc::new(vec![[0; 16]; 2])).is_none());
    }

    #[test]
    fn a_tag_that_differs_in_its_last_byte_is_no_match() {
        for tag_len in [3, 8, 9, 16] {
            let (master, mut tagger, mut detector) = parties(&[*b"attack!!"], tag_len, 64);
            let mut tags = Vec::new();
            tagger.tag(&master, &[*b"attack!!"], &mut tags).unwrap();
            *tags.last_mut().unwrap() ^= 0x80;
            assert_eq!(matches(&mut detector, &tags), []);
        }
    }

    /// The sender knows every key, so it can search for harmless text with an entry's tag.
    #[test]
    fn a_chance_match_ahead_of_a_true_one_does_not_hide_it() {
        let keywords: Vec<Token> = (0..256u64).map(|n| (n << 56 | 1 << 55).to_le_bytes()).collect();
        let (master, mut tagger, mut detector) = parties(&keywords, 3, 64);
        let first_tag = |token: Token| {
            let key =
                Cipher::new(Kernel::best(), &[1; 16]).encrypt_one(Entry::token(0, token).block());
            let tag =
                Cipher::new(Kernel::best(), &key).encrypt_one(Epoch::first(NONCE, 64).salt(0));
            [tag[0], tag[1], tag[2]]
        };
        let targets = keywords.iter().zip(100..).map(|(&word, nth)| (first_tag(word), (word, nth)));
        let targets: std::collections::HashMap<_, _> = targets.collect();
        let collision = |decoy| Some((decoy, targets.get(&first_tag(decoy))?));
        let (decoy, &(keyword, entry)) =
            (0..u64::MAX).map(u64::to_le_bytes).find_map(collision).unwrap();

        let mut tags = Vec::new();
        tagger.tag(&master, &[decoy, keyword, keyword], &mut tags).unwrap();
        let expected: Vec<_> = (0..3).map(|index| (index, entry)).collect();
        assert_eq!(matches(&mut detector, &tags), expected);
    }
}

//! Turns keywords into entries, and the fields that hold them into lanes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use bb_manifest::limits::MAX_TABLE_ENTRIES;
use bb_manifest::{Entry, Field, Lane, Shape};

use super::CompileError;
use crate::{Content, Cover, Keyword, Rule};

/// There is a lane for each of exact and folded case, if used.
pub struct Layout {
    shape: Shape,
    lanes: Vec<LaneUse>,
    pub entries: Vec<Entry>,
    numbers: HashMap<Entry, u32>,
    pub covers: Vec<Cover>,
    covered: HashMap<Keyword, usize>,
}

#[derive(Default)]
struct LaneUse {
    fold: bool,
    fields: BTreeSet<Field>,
    carries_key: bool,
}

impl Layout {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            lanes: Vec::new(),
            entries: vec![Entry::CANARY],
            numbers: HashMap::new(),
            covers: Vec::new(),
            covered: HashMap::new(),
        }
    }

    pub fn add(&mut self, rule: &Rule) -> Result<(), CompileError> {
        for variant in &rule.variants {
            for Content { keyword, buffer, .. } in &variant.contents {
                let lane = self.lane(keyword);
                self.lanes[lane]
                    .fields
                    .insert(Field { direction: variant.direction, buffer: *buffer });
                self.cover(keyword, lane as u8)?;
            }
            // The middlebox learns the length of a field only if it is in some lane.
            for &(buffer, _) in &variant.sizes {
                let field = Field { direction: variant.direction, buffer };
                if !self.lanes.iter().any(|lane| lane.fields.contains(&field)) {
                    self.lanes[0].fields.insert(field);
                }
            }
        }
        Ok(())
    }

    /// Also signs the cause twin of one fragment in each variant: that with the most distinct bytes,
    /// in its most telling content.
    pub fn add_screen(&mut self, screen: &Rule) -> Result<(), CompileError> {
        self.add(screen)?;
        for variant in &screen.variants {
            let worth = |content: &&Content| (content.fast_pattern, content.keyword.text.len());
            let keyword =
                &variant.contents.iter().max_by_key(worth).expect("a screen has contents").keyword;
            let entries = self.covers[self.covered[keyword]]
                .fragments
                .iter()
                .map(|&(_, number)| self.entries[number as usize]);
            let variety = |entry: &Entry| Reverse(HashSet::from(entry.block()).len());
            let suspicious = entries.min_by_key(variety).expect("a cover has fragments");
            self.number(suspicious.cause())?;
            let lane = self.lane(keyword);
            self.lanes[lane].carries_key = true;
        }
        Ok(())
    }

    pub fn lanes(&self, chosen_epoch: Option<u32>) -> Vec<Lane> {
        let (tag_len, epoch_tokens) =
            lane_sizes(self.entries.len(), self.lanes.len(), chosen_epoch);
        let lane = |LaneUse { fold, fields, carries_key }: &LaneUse| Lane {
            fields: fields.iter().copied().collect(),
            shape: self.shape,
            fold: *fold,
            tag_len,
            epoch_tokens,
            carries_key: *carries_key,
        };
        self.lanes.iter().map(lane).collect()
    }

    fn lane(&mut self, keyword: &Keyword) -> usize {
        self.lanes.iter().position(|lane| lane.fold == keyword.fold).unwrap_or_else(|| {
            self.lanes.push(LaneUse { fold: keyword.fold, ..LaneUse::default() });
            self.lanes.len() - 1
        })
    }

    fn cover(&mut self, keyword: &Keyword, lane: u8) -> Result<(), CompileError> {
        if !self.covered.contains_key(keyword) {
            let cover = bb_tokenizer::cover(self.shape, &keyword.text)
                .expect("short contents were left out");
            let fragments = (cover.fragments.into_iter())
                .map(|(offset, token)| Ok((offset, self.number(Entry::token(lane, token))?)))
                .collect::<Result<_, CompileError>>()?;
            self.covered.insert(keyword.clone(), self.covers.len());
            self.covers.push(Cover { keyword: keyword.clone(), fragments });
        }
        Ok(())
    }

    fn number(&mut self, entry: Entry) -> Result<u32, CompileError> {
        let number = *self.numbers.entry(entry).or_insert_with(|| {
            self.entries.push(entry);
            self.entries.len() as u32 - 1
        });
        if number < MAX_TABLE_ENTRIES { Ok(number) } else { Err(CompileError::TooManyEntries) }
    }
}

/// The tag length and the epoch of each lane in a bundle, unless the epoch is `chosen`.
pub fn lane_sizes(entries: usize, lanes: usize, chosen: Option<u32>) -> (u8, u32) {
    // A reset costs the middlebox a tag per entry; a long epoch costs endpoints cache misses.
    let balanced =
        ((4 * entries / lanes.max(1)) as u32).next_power_of_two().clamp(1 << 13, 1 << 18);
    let epoch_tokens = chosen.unwrap_or(balanced);
    (tag_len(entries + lanes * epoch_tokens as usize), epoch_tokens)
}

/// The shortest tags with under one chance hit, and so under one false verdict, per petabyte of
/// field text. The middlebox expects a tag per entry, and one more per hit until the reset.
fn tag_len(most_expected_tags: usize) -> u8 {
    const PETABYTE: u128 = 10u128.pow(15);
    ((most_expected_tags.max(1) as u128 * PETABYTE).ilog2() / 8 + 1) as u8
}

#[cfg(test)]
mod tests {
    #[test]
    fn tags_grow_when_a_chance_hit_per_petabyte_gets_likely() {
        // 2^64 / 10^15 = 18,446.7
        assert_eq!((super::tag_len(18_446), super::tag_len(18_447)), (8, 9));
    }
}

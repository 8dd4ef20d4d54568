//! A bundle's entries and lanes, as they are gathered.

use std::collections::{BTreeSet, HashMap};

use bb_asks::Triple;
use bb_manifest::{Buffer, Direction, Entry, Field, Lane, Shape};
use bb_rule::{Content, Keyword, Rule, Variant};
use bb_ruleset::{Cover, Grid, PriceSetter};
use bb_tokenizer::listed;

use super::grids::LaneId;
use super::places::Places;

pub struct Layout {
    lanes: Vec<LaneUse>,
    pub entries: Vec<Entry>,
    numbers: HashMap<Entry, u32>,
    pub covers: Vec<Cover>,
    pub places: Places,
}

/// What a lane tags. There is one lane for each distinct value in use.
#[derive(Clone, Copy, PartialEq)]
pub enum LaneKind {
    /// Keyword fragments in this shape, with case folded or not.
    Fragments(Shape, bool),
    Windows(LaneId),
    Urls,
}

impl LaneKind {
    fn id(self) -> Option<LaneId> {
        if let Self::Windows(id) = self { Some(id) } else { None }
    }
}

struct LaneUse {
    kind: LaneKind,
    fields: BTreeSet<Field>,
    ports: BTreeSet<u16>,
    carries_key: bool,
    /// The most labels, and the longest path, of the lane's listed URLs.
    url_size: (u8, u16),
}

impl Layout {
    pub fn new() -> Self {
        Self {
            lanes: Vec::new(),
            entries: vec![Entry::CANARY],
            numbers: HashMap::new(),
            covers: Vec::new(),
            places: Places::default(),
        }
    }

    /// Adds `field` to the lane of this kind, and returns the lane's number.
    pub fn lane(&mut self, kind: LaneKind, field: Field) -> u8 {
        let number = self.lanes.iter().position(|lane| lane.kind == kind).unwrap_or_else(|| {
            self.lanes.push(LaneUse {
                kind,
                fields: BTreeSet::new(),
                ports: BTreeSet::new(),
                carries_key: false,
                url_size: (0, 0),
            });
            self.lanes.len() - 1
        });
        self.lanes[number].fields.insert(field);
        number as u8
    }

    pub fn add_ports(&mut self, lane: u8, ports: Vec<u16>) {
        self.lanes[usize::from(lane)].ports.extend(ports);
    }

    pub fn carry_key(&mut self, lane: u8) {
        self.lanes[usize::from(lane)].carries_key = true;
    }

    pub fn number(&mut self, entry: Entry) -> u32 {
        *self.numbers.entry(entry).or_insert_with(|| {
            self.entries.push(entry);
            self.entries.len() as u32 - 1
        })
    }

    /// Adds three entries in a row, and returns the number of the first.
    pub fn triple(&mut self, triple: Triple) -> u32 {
        triple.map(|entry| self.number(entry))[0]
    }

    /// If `rule` lists URLs, turns them into a keyword that a hit on any one stands for.
    pub fn add_urls(&mut self, rule: &mut Rule) -> bool {
        let Some(urls) = rule.urls() else { return false };
        let keyword = Keyword { text: format!("list {}", rule.sid).into(), fold: false };
        let (direction, buffer) = (Direction::ToServer, Buffer::Url);
        let lane = self.lane(LaneKind::Urls, Field { direction, buffer });
        let size = &mut self.lanes[usize::from(lane)].url_size;
        *size = (size.0.max(urls.labels), size.1.max(urls.path_len));
        for url in urls.items() {
            let fragments = vec![(0, self.number(Entry::token(lane, listed::token(url))))];
            self.covers.push(Cover { keyword: keyword.clone(), fragments });
        }
        rule.variants = vec![Variant::of(direction, vec![Content::anywhere(keyword, buffer)])];
        true
    }

    /// Puts `setters` in the order of the lanes.
    pub fn price_setters(
        &self,
        mut setters: HashMap<LaneId, PriceSetter>,
    ) -> Vec<Option<PriceSetter>> {
        self.lanes.iter().map(|lane| setters.remove(&lane.kind.id()?)).collect()
    }

    pub fn lanes(&self, chosen_epoch: Option<u32>) -> Vec<Lane> {
        let standing = self.entries.iter().filter(|entry| entry.lane().is_some()).count();
        let (tag_len, epoch_tokens) = lane_sizes(standing, self.lanes.len(), chosen_epoch);
        let places = self.places.by_lane();
        let lane =
            |(number, LaneUse { kind, fields, ports, carries_key, url_size }): (u8, &LaneUse)| {
                let epoch_tokens = match kind {
                    // Lanes of windows differ a hundredfold in size. At a stride, endpoints have time to spare.
                    LaneKind::Windows((grid, _)) if chosen_epoch.is_none() => {
                        let own = self.entries.iter().filter(|entry| entry.lane() == Some(number));
                        balanced_epoch(own.count() * usize::from(grid.stride)).min(1 << 17)
                    }
                    _ => epoch_tokens,
                };
                let (shape, fold, tag_len) = match *kind {
                    LaneKind::Fragments(shape, fold) => (shape, fold, tag_len),
                    LaneKind::Windows((Grid { width, stride, tag_len, .. }, _)) => {
                        (Shape::Padded { width, stride }, true, tag_len)
                    }
                    LaneKind::Urls => {
                        (Shape::Urls { labels: url_size.0, path_len: url_size.1 }, true, tag_len)
                    }
                };
                Lane {
                    fields: fields.iter().copied().collect(),
                    ports: ports.iter().copied().collect(),
                    shape,
                    fold,
                    tag_len,
                    epoch_tokens,
                    carries_key: *carries_key,
                    places: kind.id().and_then(|id| places.get(&id).copied()).unwrap_or(0),
                }
            };
        (0..).zip(&self.lanes).map(lane).collect()
    }
}

/// The tag length and the epoch of each lane in a bundle, unless the epoch is `chosen`.
pub fn lane_sizes(entries: usize, lanes: usize, chosen: Option<u32>) -> (u8, u32) {
    let epoch_tokens = chosen.unwrap_or(balanced_epoch(entries / lanes.max(1)));
    (tag_len(entries + lanes * epoch_tokens as usize), epoch_tokens)
}

/// A reset costs the middlebox a tag per entry; a long epoch costs endpoints cache misses.
fn balanced_epoch(entries: usize) -> u32 {
    (4 * entries as u32).next_power_of_two().clamp(1 << 13, 1 << 18)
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

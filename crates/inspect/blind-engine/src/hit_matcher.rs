use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bb_engine::Occurrence;
use bb_manifest::{Buffer, Direction, Hit, Piece};
use foldhash::HashMap;

/// Maps the entries that tags can hit to the keywords that they make up. All connections share one index.
pub struct HitIndex {
    /// For each entry, the keywords whose last fragment it is.
    completions: HashMap<u32, Vec<Completion>>,
    longest: u64,
}

struct Completion {
    keyword: usize,
    last_offset: u32,
    earlier: Vec<(u32, u32)>,
}

impl HitIndex {
    /// Indexes covers, each given as a keyword's number, its length, and its fragments.
    pub fn new<'a>(covers: impl Iterator<Item = (usize, usize, &'a [(u32, u32)])>) -> Self {
        let mut index = Self { completions: HashMap::default(), longest: 0 };
        for (keyword, len, fragments) in covers {
            if let Some((&(last_offset, entry), earlier)) = fragments.split_last() {
                let completion = Completion { keyword, last_offset, earlier: earlier.to_vec() };
                index.completions.entry(entry).or_default().push(completion);
                index.longest = index.longest.max(len as u64);
            }
        }
        index
    }
}

/// Joins the hits in one connection's fields into keywords.
pub struct HitMatcher {
    index: Arc<HitIndex>,
    /// The last hits of each open field, in order.
    recent: BTreeMap<(Direction, Option<u64>, Buffer), VecDeque<Hit>>,
}

impl HitMatcher {
    pub fn new(index: Arc<HitIndex>) -> Self {
        Self { index, recent: BTreeMap::new() }
    }

    /// About how many bytes the open fields' hits take.
    pub fn memory(&self) -> usize {
        self.recent.values().map(|hits| hits.capacity() * size_of::<Hit>()).sum()
    }

    /// The keyword occurrences that `hits` complete. `hits` are the hits of `piece` in all its lanes.
    pub fn find(&mut self, direction: Direction, piece: &Piece, hits: &[Hit]) -> Vec<Occurrence> {
        if hits.is_empty() && self.recent.is_empty() {
            return Vec::new();
        }
        let field = (direction, piece.message, piece.buffer);
        let mut recent = self.recent.remove(&field).unwrap_or_default();
        recent.extend(hits);
        recent.make_contiguous().sort();

        let mut occurrences = Vec::new();
        for hit in hits {
            for completion in self.index.completions.get(&hit.entry).into_iter().flatten() {
                let Some(start) = hit.offset.checked_sub(completion.last_offset.into()) else {
                    continue;
                };
                let was_hit = |&(offset, entry): &(u32, u32)| {
                    recent.binary_search(&Hit { offset: start + u64::from(offset), entry }).is_ok()
                };
                if completion.earlier.iter().all(was_hit) {
                    occurrences.push(Occurrence { keyword: completion.keyword, start });
                }
            }
        }
        recent.drain(..recent.partition_point(|hit| hit.offset + self.index.longest < piece.end()));
        if !piece.closes && !recent.is_empty() {
            recent.shrink_to(2 * recent.len());
            self.recent.insert(field, recent);
        }
        occurrences
    }
}

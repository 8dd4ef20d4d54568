//! Decides contents from a list of every keyword's occurrences, for a field whose text is not known.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bb_manifest::{Field, Piece};
use foldhash::HashMap;

use crate::chain::{Evidence, Extent, Run};
use crate::{Occurrence, Program};

/// The occurrences in one field that can still matter, and the progress of every chain on them.
#[derive(Default)]
pub struct Occurrences {
    seen: Seen,
    pub runs: BTreeMap<usize, Run>,
    /// The occurrences in `seen`.
    pub held: usize,
    /// On the raw stream, where each keyword has last occurred.
    pub last_starts: HashMap<usize, u64>,
}

#[derive(Default)]
struct Seen {
    extent: Extent,
    /// For each keyword, the occurrences that a chain can still reach.
    starts: HashMap<usize, VecDeque<i64>>,
}

impl Occurrences {
    /// Handles a piece, and adds to `watched` the clauses whose trigger newly holds.
    pub fn feed(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        found: impl Iterator<Item = Occurrence>,
        watched: &mut BTreeSet<usize>,
    ) {
        self.seen.extent = Extent { len: piece.end() as i64, is_closed: piece.closes };
        let uses = &program.uses;
        for Occurrence { keyword, start } in found {
            let Some(uses) = uses.get(&(field, keyword)) else { continue };
            let starts = self.seen.starts.entry(keyword).or_insert_with(|| {
                for &chain in &uses.chains {
                    self.runs.entry(chain).or_insert_with(|| Run::new(&program.chains[chain], 0));
                }
                VecDeque::new()
            });
            starts.push_back(start as i64);
        }
        for (&number, run) in self.runs.iter_mut().filter(|(_, run)| !run.holds) {
            run.advance(&program.chains[number], &self.seen);
            if run.holds {
                watched.extend(&program.triggers[number]);
            }
        }

        self.held = 0;
        self.seen.starts.retain(|&keyword, starts| {
            if let Some(&last) = starts.back().filter(|_| piece.message.is_none()) {
                self.last_starts.insert(keyword, last as u64);
            }
            let oldest = piece.end().saturating_sub(uses[&(field, keyword)].reach) as i64;
            starts.drain(..starts.partition_point(|&start| start < oldest));
            starts.shrink_to(2 * starts.len());
            self.held += starts.len();
            !starts.is_empty()
        });
    }
}

impl Evidence for Seen {
    fn len(&self) -> i64 {
        self.extent.len
    }

    fn is_closed(&self) -> bool {
        self.extent.is_closed
    }

    fn starts(&self, keyword: usize, lowest: i64) -> impl Iterator<Item = i64> {
        let from_lowest = move |starts| {
            VecDeque::range(starts, VecDeque::partition_point(starts, |&start| start < lowest)..)
        };
        self.starts.get(&keyword).into_iter().flat_map(from_lowest).copied()
    }
}

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bb_manifest::{Field, Piece};

use crate::chain::{Evidence, Run};
use crate::{Occurrence, Program};

/// The progress of every chain in one field.
#[derive(Default)]
pub struct FieldState {
    seen: Seen,
    runs: BTreeMap<usize, Run>,
    /// The occurrences in `seen`.
    held: usize,
    is_given_up: bool,
    /// What is kept of the text, if a rule needs it.
    pub text: Vec<u8>,
    /// Whether some of it was not.
    pub is_text_cut: bool,
}

#[derive(Default)]
struct Seen {
    len: u64,
    closed: bool,
    /// For each keyword, the occurrences that a chain can still reach.
    starts: HashMap<usize, VecDeque<i64>>,
}

impl FieldState {
    /// Takes in a piece, and adds to `watched` the clauses whose trigger newly holds.
    pub fn advance(
        &mut self,
        program: &Program,
        field: Field,
        piece: &Piece,
        occurrences: &[Occurrence],
        watched: &mut BTreeSet<usize>,
    ) {
        if self.is_given_up {
            return;
        }
        (self.seen.len, self.seen.closed) = (piece.end(), piece.closes);
        for &Occurrence { keyword, start } in occurrences {
            let Some(uses) = program.uses.get(&(field, keyword)) else { continue };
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
            let oldest = piece.end().saturating_sub(program.uses[&(field, keyword)].reach) as i64;
            starts.drain(..starts.partition_point(|&start| start < oldest));
            starts.shrink_to(2 * starts.len());
            self.held += starts.len();
            !starts.is_empty()
        });
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn len(&self) -> u64 {
        self.seen.len
    }

    /// The field's length, if it is whole.
    pub fn final_len(&self) -> Option<u64> {
        self.seen.closed.then_some(self.seen.len)
    }

    /// The field's length, if it is still open.
    pub fn open_len(&self) -> Option<u64> {
        (!self.seen.closed).then_some(self.seen.len)
    }

    /// Stops following the field, and frees its memory.
    pub fn give_up(&mut self) {
        *self = Self { is_given_up: true, text: std::mem::take(&mut self.text), ..Self::default() };
    }

    pub fn holds(&self, program: &Program, chain: usize) -> bool {
        match self.runs.get(&chain) {
            Some(run) => run.holds,
            None => program.chains[chain].holds_untouched(&self.seen),
        }
    }

    /// Likewise for each `chosen` chain that has begun.
    pub fn rearm_all(&mut self, program: &Program, chosen: impl Fn(usize) -> bool) {
        let begun: Vec<_> = self.runs.keys().copied().filter(|&chain| chosen(chain)).collect();
        begun.into_iter().for_each(|chain| self.rearm(program, chain));
    }

    /// Makes a chain that has held look for its text again, from here on.
    pub fn rearm(&mut self, program: &Program, chain: usize) {
        if !program.chains[chain].is_negation() {
            self.runs.insert(chain, Run::new(&program.chains[chain], self.seen.len as i64));
        }
    }
}

impl Evidence for Seen {
    fn len(&self) -> i64 {
        self.len as i64
    }

    fn is_closed(&self) -> bool {
        self.closed
    }

    fn starts(&self, keyword: usize, lowest: i64) -> impl Iterator<Item = i64> {
        let from_lowest = move |starts| {
            VecDeque::range(starts, VecDeque::partition_point(starts, |&start| start < lowest)..)
        };
        self.starts.get(&keyword).into_iter().flat_map(from_lowest).copied()
    }
}

//! The `table` suite: an oblivious PRF from a key-value store, as in VOLE-based set intersection.
//!
//! The middlebox's input is a table `P` in which each signed entry's three cells add up to its
//! fingerprint `f`. The OTs give the endpoint `K[i]` and the middlebox `K[i] ⊕ P[i]·Δ`. So for a
//! signed entry the middlebox's three cells add up to the endpoint's three plus `f·Δ`, and for any
//! other they are off by a multiple of `Δ`.

use bb_dpienc::{Block, Kernel, Place, TableHash};
use bb_manifest::{Suite, TableShape};
use zeroize::Zeroizing;

use crate::Plan;
use crate::seed::hash;

/// A shape in which `entries`, which are distinct, can be solved.
pub fn shape_for(entries: &[Block]) -> TableShape {
    // Graf and Lemire's sizes for binary fuse filters. Each failure adds a little room.
    let count = entries.len().max(2) as f64;
    let segment_bits = ((count.ln() / 3.33f64.ln() + 2.25) as u8).clamp(4, 16);
    let cells = count * (0.875 + 0.25 * 1e6f64.ln() / count.ln()).max(1.125);
    let mut shapes = (0..).map(|attempt: u32| TableShape {
        seed: bb_manifest::random(),
        segment_bits,
        segments: ((cells as u32).div_ceil(1 << segment_bits) + attempt / 4).max(3),
    });
    let is_solvable = |&shape: &TableShape| {
        peel(&TableHash::new(Kernel::best(), shape).places(entries), shape.cells()).is_some()
    };
    shapes.find(is_solvable).expect("the attempts never end")
}

/// The rows of `P`. Cells that no entry decides come from `secret`, so that the table is as hard to
/// guess as the opening.
pub fn solve(shape: TableShape, entries: &[Block], secret: &[u8; 32]) -> Option<Vec<Block>> {
    let places = TableHash::new(Kernel::best(), shape).places(entries);
    let mut cells: Vec<u64> = (0..shape.cells() as u32)
        .map(|cell| u64::from_le_bytes(hash("cell", &[secret, &cell.to_le_bytes()])))
        .collect();
    for (entry, own) in peel(&places, cells.len())?.into_iter().rev() {
        let Place { cells: all, fingerprint } = places[entry];
        cells[own] =
            all.iter().fold(fingerprint ^ cells[own], |sum, &cell| sum ^ cells[cell as usize]);
    }
    let cell_len = TableShape::CELL_BITS / 8;
    let bytes: Vec<u8> =
        cells.iter().flat_map(|cell| cell.to_le_bytes().into_iter().take(cell_len)).collect();
    Some(bytes.as_chunks().0.to_vec())
}

/// Orders the entries so that each has a cell that no later entry uses, and pairs it with that
/// cell. `None` if there is no such order.
fn peel(places: &[Place], cells: usize) -> Option<Vec<(usize, usize)>> {
    // For each cell, how many entries are left in it, and the sum of their numbers.
    let mut users = vec![(0u32, 0usize); cells];
    let numbered = places.iter().enumerate();
    for (entry, cell) in
        numbered.flat_map(|(entry, place)| place.cells.map(|cell| (entry, cell as usize)))
    {
        users[cell] = (users[cell].0 + 1, users[cell].1 ^ entry);
    }
    let (mut order, mut waiting) = (Vec::new(), Vec::from_iter(0..cells));
    while let Some(own) = waiting.pop() {
        let (1, entry) = users[own] else { continue };
        order.push((entry, own));
        for cell in places[entry].cells.map(|cell| cell as usize) {
            users[cell] = (users[cell].0 - 1, users[cell].1 ^ entry);
            waiting.push(cell);
        }
    }
    (order.len() == places.len()).then_some(order)
}

/// Turns the OTs' values, as they come, into each cell's `Σ X^j·value_j`.
pub struct Cells {
    pub finished: Zeroizing<Vec<Block>>,
    wanted: usize,
    /// The values of a cell that a chunk ended in.
    started: Zeroizing<Vec<Block>>,
}

impl Cells {
    /// Starts with no cell finished. The garbled suite needs none.
    pub fn new(plan: &Plan) -> Self {
        let wanted = if let Suite::Table(shape) = plan.suite { shape.cells() } else { 0 };
        let started = Vec::with_capacity(TableShape::CELL_BITS).into();
        Self { finished: Vec::with_capacity(wanted).into(), wanted, started }
    }

    /// Adds the next OTs' values. Those past the last cell are ignored.
    pub fn add(&mut self, mut values: &[Block]) {
        while !values.is_empty() && self.finished.len() < self.wanted {
            let missing = TableShape::CELL_BITS - self.started.len();
            let taken;
            (taken, values) = values.split_at(missing.min(values.len()));
            if taken.len() < TableShape::CELL_BITS {
                self.started.extend(taken);
            }
            if let Some(bits) = taken.first_chunk().or(self.started.first_chunk()) {
                self.finished.push(cell(bits));
                self.started.clear();
            }
        }
    }
}

fn cell(bits: &[Block; TableShape::CELL_BITS]) -> Block {
    // The two halves of the values, summed without reduction.
    let (mut low, mut high) = (0u128, 0u128);
    for value in bits.iter().rev().map(|&value| u128::from_le_bytes(value)) {
        (low, high) = (low << 1 ^ u128::from(value as u64), high << 1 ^ value >> 64);
    }
    let overflow = high >> 64;
    (low ^ high << 64 ^ overflow ^ overflow << 1 ^ overflow << 2 ^ overflow << 7).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_table_has_under_one_and_a_quarter_cells_for_each_entry() {
        let entries: Vec<Block> = (0..50_000u128).map(u128::to_le_bytes).collect();
        assert!(shape_for(&entries).cells() < 62_500);
        assert!(shape_for(&entries[..1]).cells().is_multiple_of(16));
    }
}

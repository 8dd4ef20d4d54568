//! The `table` suite: an oblivious PRF from a key-value store, as in VOLE-based set intersection.
//!
//! The middlebox's input is a table `P` in which each signed entry's three cells add up to its
//! fingerprint `f`. The OTs give the endpoint `K[i]` and the middlebox `K[i] ⊕ P[i]·Δ`. So for a
//! signed entry the middlebox's three cells add up to the endpoint's three plus `f·Δ`, and for any
//! other they are off by a multiple of `Δ`.

use bb_dpienc::{Block, Kernel, Place, TableHash};
use bb_manifest::TableShape;

use crate::seed::hash_into;
use crate::xor_into;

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
    let mut rows = vec![[0; 16]; shape.cells() * TableShape::CELL_BITS / 128];
    hash_into("cells", &[secret], rows.as_flattened_mut());
    let (cells, _) = rows.as_flattened_mut().as_chunks_mut::<{ TableShape::CELL_BITS / 8 }>();
    for (entry, own) in peel(&places, cells.len())?.into_iter().rev() {
        let Place { cells: all, fingerprint } = places[entry];
        let mut error = fingerprint.to_le_bytes();
        all.iter().for_each(|&cell| xor_into(&mut error, &cells[cell as usize]));
        xor_into(&mut cells[own], &error);
    }
    Some(rows)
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

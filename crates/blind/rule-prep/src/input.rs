//! The middlebox's secret input, and the rule generator's commitments to its codeword.

use std::num::NonZero;
use std::sync::Mutex;
use std::thread;

use bb_dpienc::{Block, Kernel, Scratch};
use bb_manifest::{CodeShape, Entry, Suite};

use crate::commitment::{BLINDING_LEN, Committer};
use crate::seed::hash;
use crate::{Commitment, Plan, code, merkle, table};

/// Columns that a thread encodes at once. They share the cost of tabulating the input.
const COLUMNS_AT_ONCE: usize = 2048;

/// The secret behind the commitments' blindings, and behind a table's free cells.
pub type Opening = [u8; 32];

/// The middlebox's secret input, with the signed commitments to it.
pub struct Input {
    pub(crate) entries: Vec<Block>,
    /// The entries or their table, in rows of 128 bits.
    pub(crate) rows: Vec<Block>,
    pub(crate) tree: merkle::Tree,
    opening: Opening,
}

/// Commits to each column of the codeword of `entries`, on all cores. `None` if they do not fit the shapes.
pub fn commit(
    suite: Suite,
    code: CodeShape,
    entries: &[Entry],
    opening: &Opening,
) -> Option<Vec<Commitment>> {
    code.check(suite.cells(entries.len()), suite.cell_bits()).ok()?;
    let input = Input::new(suite, entries, opening, &[])?;
    let width = code.rows as usize * suite.cell_bits() / 8;
    let mut commitments = vec![[0; 32]; code.length as usize];
    let committer = Committer::new(width, commitments.len());

    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let threads = cores.min(commitments.len().div_ceil(COLUMNS_AT_ONCE));
    let batches = Mutex::new(commitments.chunks_mut(COLUMNS_AT_ONCE).enumerate());
    let next_batch = || batches.lock().ok()?.next();
    let work = || {
        while let Some((nth, batch)) = next_batch() {
            let numbers = Vec::from_iter((nth * COLUMNS_AT_ONCE..).take(batch.len()));
            let columns = code::encode(Kernel::best(), input.rows.as_flattened(), width, &numbers);
            for ((out, number), column) in batch.iter_mut().zip(numbers).zip(columns.chunks(width))
            {
                *out = committer.commit(&input.blinding(number), column);
            }
        }
    };
    thread::scope(|scope| {
        // The share of a thread that cannot be started falls to the others.
        (1..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
    Some(commitments)
}

impl Input {
    /// Lays out `entries` as choice bits. `None` if they do not fit a table's shape.
    pub fn new(
        suite: Suite,
        entries: &[Entry],
        opening: &Opening,
        commitments: &[Commitment],
    ) -> Option<Self> {
        let entries: Vec<_> = entries.iter().map(Entry::block).collect();
        let rows = match suite {
            Suite::Table(shape) => table::solve(shape, &entries, opening)?,
            _ => entries.clone(),
        };
        Some(Self { entries, rows, tree: merkle::Tree::new(commitments), opening: *opening })
    }

    /// The root of the Merkle tree over the commitments.
    pub fn merkle_root(&self) -> [u8; 32] {
        self.tree.root()
    }

    /// The blinding and then the cells of each of the codeword's `columns`. They must never be sent unmasked.
    pub(crate) fn sampled_bits(
        &self,
        kernel: Kernel,
        plan: &Plan,
        columns: &[usize],
    ) -> Scratch<u8> {
        let width = plan.column_bits() / 8 - BLINDING_LEN;
        let encoded = code::encode(kernel, self.rows.as_flattened(), width, columns);
        let mut bits = Scratch(Vec::with_capacity(plan.sampled_bits() / 8));
        for (&number, column) in columns.iter().zip(encoded.chunks(width)) {
            bits.0.extend(self.blinding(number).iter().chain(column));
        }
        bits
    }

    fn blinding(&self, column: usize) -> [u8; BLINDING_LEN] {
        hash("blinding", &[&self.opening, &(column as u64).to_le_bytes()])
    }
}

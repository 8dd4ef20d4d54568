//! Derives `key(x)`, the key of an entry, in each suite.

use bb_manifest::TableShape;
use zeroize::Zeroizing;

use crate::cells::Cells;
use crate::kernel::prefetch;
use crate::{Block, Cipher, Kernel, wipe};

/// Entries per pass through the kernels: few enough that their cells stay in the first-level cache.
pub(crate) const RUN: usize = 64;

/// An endpoint's secret, from which it derives the key of any entry.
pub enum EntryKeys {
    /// The `garbled` suite, where the key is `AES_k(x)`.
    Garbled(Box<Cipher>),
    /// The `table` suite, where the key is a hash of `K[i0] ⊕ K[i1] ⊕ K[i2] ⊕ f·Δ`.
    Table(Box<KeyTable>),
}

/// The `table` suite's public hashes.
pub struct TableHash {
    shape: TableShape,
    placing: Cipher,
    finishing: Cipher,
}

/// An entry's three cells, and its fingerprint.
#[derive(Clone, Copy)]
pub struct Place {
    /// The cells' numbers.
    pub cells: [u32; 3],
    /// What the rule generator makes those cells add up to, if it signs the entry.
    pub fingerprint: u64,
}

/// An endpoint's cells `K` and its `Δ`. A middlebox's cells, with 0 for `Δ`, give the keys of the
/// signed entries.
pub struct KeyTable {
    hash: TableHash,
    cells: Cells,
    delta: Zeroizing<Block>,
}

/// A run of entries whose cells are found, and not yet added up.
#[repr(align(64))]
pub(crate) struct Pending {
    places: [Block; RUN],
    sums: [Block; RUN],
}

impl EntryKeys {
    /// Replaces each entry by its key.
    pub fn derive(&self, entries: &mut [Block]) {
        let mut pending = Pending::default();
        for run in entries.chunks_mut(RUN) {
            self.begin(run, &mut pending, drop);
            self.finish(run, &mut pending, drop);
        }
    }

    /// The first step of [`derive`](Self::derive), which finds the cells of a [`RUN`] of entries.
    /// Both steps call `meanwhile` with each index, between their AES rounds.
    #[inline(always)]
    pub(crate) fn begin(
        &self,
        entries: &[Block],
        pending: &mut Pending,
        meanwhile: impl FnMut(usize),
    ) {
        match self {
            Self::Garbled(_) => (0..entries.len()).for_each(meanwhile),
            Self::Table(table) => table.begin(entries, pending, meanwhile),
        }
    }

    /// Returns a closure that prefetches the cells of the `nth` entry, between the two steps.
    #[inline(always)]
    pub(crate) fn fetcher(&self, pending: &Pending) -> impl Fn(usize) {
        let cells =
            if let Self::Table(table) = self { Some(table.cells.as_blocks()) } else { None };
        #[inline(always)]
        move |nth| {
            if let Some(cells) = cells {
                for cell in cells_of(&pending.places[nth]) {
                    prefetch(cells, cell as usize);
                }
            }
        }
    }

    /// The second step of [`derive`](Self::derive), which replaces each entry by its key.
    #[inline(always)]
    pub(crate) fn finish(
        &self,
        entries: &mut [Block],
        pending: &mut Pending,
        meanwhile: impl FnMut(usize),
    ) {
        match self {
            Self::Garbled(master) => {
                master.encrypt(entries);
                (0..entries.len()).for_each(meanwhile)
            }
            Self::Table(table) => table.finish(entries, pending, meanwhile),
        }
    }

    /// The kernel that keys are derived on.
    pub fn kernel(&self) -> Kernel {
        match self {
            Self::Garbled(master) => master.kernel(),
            Self::Table(table) => table.hash.placing.kernel(),
        }
    }
}

impl TableHash {
    /// The hashes that a manifest's shape picks.
    pub fn new(kernel: Kernel, shape: TableShape) -> Self {
        let cipher =
            |nth| Cipher::new(kernel, &Cipher::new(kernel, &shape.seed).encrypt_one([nth; 16]));
        Self { shape, placing: cipher(0), finishing: cipher(1) }
    }

    /// Where each entry lies.
    pub fn places(&self, entries: &[Block]) -> Vec<Place> {
        let (mut places, mut fingerprints) = (entries.to_vec(), entries.to_vec());
        let one = 1u128.to_le_bytes();
        self.placing.place(&self.shape, &one, entries, &mut places, &mut fingerprints, drop);
        let place = |(place, fingerprint)| Place {
            cells: cells_of(place),
            fingerprint: u128::from_le_bytes(fingerprint) as u64,
        };
        places.iter().zip(fingerprints).map(place).collect()
    }
}

impl KeyTable {
    /// A table over `cells`, or `None` if their number does not fit `shape`.
    pub fn new(
        kernel: Kernel,
        shape: TableShape,
        cells: Zeroizing<Vec<Block>>,
        delta: &Block,
    ) -> Option<Self> {
        let hash = TableHash::new(kernel, shape);
        (cells.len() == shape.cells()).then(|| Self {
            hash,
            cells: Cells::new(cells),
            delta: Zeroizing::new(*delta),
        })
    }

    fn begin(&self, entries: &[Block], pending: &mut Pending, meanwhile: impl FnMut(usize)) {
        let Pending { places, sums } = pending;
        let (places, sums) = (&mut places[..entries.len()], &mut sums[..entries.len()]);
        self.hash.placing.place(&self.hash.shape, &self.delta, entries, places, sums, meanwhile);
    }

    /// Each sum is hashed, tweaked by its entry: one sum that a middlebox should not have would
    /// give away `Δ`.
    #[inline(always)]
    fn finish(&self, entries: &mut [Block], pending: &mut Pending, meanwhile: impl FnMut(usize)) {
        let (cells, sums) = (self.cells.as_blocks(), &mut pending.sums[..entries.len()]);
        for (sum, place) in sums.iter_mut().zip(&pending.places) {
            let [a, b, c] = cells_of(place).map(|cell| cells[cell as usize]);
            *sum = std::array::from_fn(|at| sum[at] ^ a[at] ^ b[at] ^ c[at]);
        }
        self.hash.finishing.hash_tweaked_while(sums, entries, meanwhile);
    }
}

impl Default for Pending {
    fn default() -> Self {
        Self { places: [[0; 16]; RUN], sums: [[0; 16]; RUN] }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        wipe(&mut self.sums);
    }
}

#[inline(always)]
fn cells_of(place: &Block) -> [u32; 3] {
    let words = place.as_chunks().0;
    [0, 1, 2].map(|nth| u32::from_le_bytes(words[nth]))
}

//! `key(x)`, in each suite.

use bb_manifest::TableShape;
use zeroize::Zeroizing;

use crate::{Block, Cipher, Kernel, xor};

/// Entries per pass through the kernels.
const RUN: usize = 256;

/// What gives an endpoint the key of any entry.
pub enum EntryKeys {
    /// `AES_k(x)`.
    Garbled(Box<Cipher>),
    /// A hash of `K[i0] ⊕ K[i1] ⊕ K[i2] ⊕ f·Δ`.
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

/// An endpoint's cells `K`, and the multiples of its `Δ`.
pub struct KeyTable {
    hash: TableHash,
    cells: Zeroizing<Vec<Block>>,
    /// For each byte of a fingerprint, each of its values times `Δ`.
    multiples: Zeroizing<Vec<u128>>,
}

impl EntryKeys {
    /// Replaces each entry by its key.
    #[inline]
    pub fn derive(&self, entries: &mut [Block]) {
        match self {
            Self::Garbled(master) => master.encrypt(entries),
            Self::Table(table) => table.derive(entries),
        }
    }

    /// The kernel that it runs on.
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
        let mut mixed = entries.to_vec();
        self.placing.encrypt(&mut mixed);
        mixed.iter().zip(entries).map(|(&mixed, &entry)| self.place(xor(mixed, entry))).collect()
    }

    /// Replaces each entry by its key, given the `sum` at its place. That is hashed, tweaked by the
    /// entry, as in [`Cipher::hash`]: one sum that a middlebox should not have would give away `Δ`.
    #[inline]
    pub fn derive(&self, entries: &mut [Block], sum: impl Fn(Place) -> u128) {
        let mut sums = Zeroizing::new([[0; 16]; RUN]);
        for entries in entries.chunks_mut(RUN) {
            let sums = &mut sums[..entries.len()];
            sums.copy_from_slice(entries);
            self.placing.encrypt(sums);
            for (slot, entry) in sums.iter_mut().zip(&*entries) {
                *slot = sum(self.place(xor(*slot, *entry))).to_le_bytes();
            }
            self.finishing.encrypt(sums);
            entries.iter_mut().zip(&*sums).for_each(|(entry, sum)| *entry = xor(*entry, *sum));
            self.finishing.encrypt(entries);
            entries.iter_mut().zip(&*sums).for_each(|(entry, sum)| *entry = xor(*entry, *sum));
        }
    }

    /// The cells and the fingerprint come from separate bits of a 128-bit hash.
    #[inline]
    fn place(&self, hash: Block) -> Place {
        let (hash, segment) = (u128::from_le_bytes(hash), 1u32 << self.shape.segment_bits);
        let starts = u64::from((self.shape.segments - 2) * segment);
        let first = ((u64::from(hash as u32) * starts) >> 32) as u32;
        let later =
            |nth: u32| (first + nth * segment) ^ ((hash >> (16 + 16 * nth)) as u32 & (segment - 1));
        Place {
            cells: [first, later(1), later(2)],
            fingerprint: (hash >> (128 - TableShape::CELL_BITS)) as u64,
        }
    }
}

impl Place {
    /// The sum of its cells in `table`.
    #[inline]
    pub fn sum(&self, table: &[Block]) -> u128 {
        self.cells.iter().fold(0, |sum, &cell| sum ^ u128::from_le_bytes(table[cell as usize]))
    }
}

impl KeyTable {
    /// `None` if `cells` is not of this shape.
    pub fn new(
        kernel: Kernel,
        shape: TableShape,
        cells: Zeroizing<Vec<Block>>,
        delta: &Block,
    ) -> Option<Self> {
        let (mut multiples, mut power) =
            (Zeroizing::new(vec![0; TableShape::CELL_BITS * 32]), u128::from_le_bytes(*delta));
        for of_byte in multiples.chunks_mut(256) {
            for bit in (0..8).map(|nth| 1 << nth) {
                (0..bit).for_each(|lower| of_byte[bit + lower] = of_byte[lower] ^ power);
                power = double(power);
            }
        }
        (cells.len() == shape.cells()).then(|| Self {
            hash: TableHash::new(kernel, shape),
            cells,
            multiples,
        })
    }

    fn derive(&self, entries: &mut [Block]) {
        self.hash.derive(entries, |place| {
            let bytes = place
                .fingerprint
                .to_le_bytes()
                .into_iter()
                .zip(self.multiples.as_chunks::<256>().0);
            bytes.fold(place.sum(&self.cells), |sum, (byte, multiples)| {
                sum ^ multiples[usize::from(byte)]
            })
        });
    }
}

/// Times `X` in GF(2^128), modulo `X^128 + X^7 + X^2 + X + 1`.
#[inline]
pub fn double(element: u128) -> u128 {
    (element << 1) ^ (0x87 & 0u128.wrapping_sub(element >> 127))
}

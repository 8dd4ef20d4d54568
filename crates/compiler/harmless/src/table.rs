use serde::{Deserialize, Serialize};

use crate::Class;

/// The longest run that is counted.
pub const ORDER: usize = 7;

/// Slots in each of the two buckets that a run may lie in. Each has 11 bits of its hash and 5 of its count's logarithm.
const BUCKET: usize = 3;
const STEPS_PER_BIT: f32 = 1.2;

/// What a run that was not kept loses against the estimate from its parts, in bits.
const ABSENCE: f32 = 0.5;

/// The weight of a byte that ends a known run. Long phrases recur whole, which short runs don't show.
const FAMILIARITY: f32 = 0.5;

/// Counts of runs. All are logarithms.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    /// For each class that had any text: its length, and about the highest count that was not kept.
    pub sizes: [Option<(f32, f32)>; 2],
    #[serde(with = "serde_bytes")]
    slots: Vec<u8>,
}

impl Table {
    pub fn with_room(runs: usize) -> Self {
        Self {
            sizes: [None; 2],
            slots: vec![0; (runs * 5 / 4).div_ceil(BUCKET).max(1) * BUCKET * 2],
        }
    }

    /// A run is left out if its buckets are full, so the commonest go in first.
    pub fn insert(&mut self, class: Class, run: &[u8], count: u32) {
        let (starts, fingerprint) = self.place(class, run);
        let level = (((count as f32).log2() * STEPS_PER_BIT).round() as u16).min(31);
        let first_free = |at: usize| Some((self.bucket(at).position(|slot| slot == 0)?, at));
        if let Some((nth, at)) = starts.into_iter().filter_map(first_free).min() {
            self.slots[at + 2 * nth..][..2]
                .copy_from_slice(&(fingerprint << 5 | level).to_le_bytes());
        }
    }

    pub fn surprise(&self, class: Class, text: &[u8]) -> Option<f32> {
        let (total, cutoff) = self.sizes[class as usize]?;
        // The counts of the runs that end at the last byte, by their length.
        let (mut before, mut bits) = ([total; ORDER + 1], 0.0);
        for end in 1..=text.len() {
            let (mut counts, longest, mut is_known) = ([total; ORDER + 1], end.min(ORDER), true);
            for len in 1..=longest {
                let kept = self.count(class, &text[end - len..end]);
                let guess = match len {
                    1 => 0.0,
                    _ => before[len - 1] + counts[len - 1] - before[len - 2] - ABSENCE,
                };
                counts[len] =
                    kept.unwrap_or(guess.min(cutoff)).min(before[len - 1]).min(counts[len - 1]);
                is_known = kept.is_some();
            }
            let weight = if is_known && end > ORDER { FAMILIARITY } else { 1.0 };
            bits += weight * (before[longest - 1] - counts[longest]);
            before = counts;
        }
        Some(bits)
    }

    fn count(&self, class: Class, run: &[u8]) -> Option<f32> {
        let (starts, fingerprint) = self.place(class, run);
        // If two runs share a fingerprint, it is safer to take the commoner.
        let slots = starts.into_iter().flat_map(|at| self.bucket(at));
        let slot = slots.filter(|slot| slot >> 5 == fingerprint).max()?;
        Some(f32::from(slot & 31) / STEPS_PER_BIT)
    }

    fn bucket(&self, at: usize) -> impl Iterator<Item = u16> {
        self.slots[at..][..BUCKET * 2].as_chunks().0.iter().map(|&slot| u16::from_le_bytes(slot))
    }

    fn place(&self, class: Class, run: &[u8]) -> ([usize; 2], u16) {
        // SplitMix64's finaliser.
        let key = run.iter().fold(1 + class as u64, |key, &byte| key << 8 | u64::from(byte));
        let mixed = (key ^ key >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let (hash, buckets) = (mixed ^ mixed >> 31, (self.slots.len() / (BUCKET * 2)) as u64);
        let start =
            |shift: u32| (((hash >> shift & 0xff_ffff) * buckets) >> 24) as usize * BUCKET * 2;
        ([start(16), start(40)], hash as u16 % 2047 + 1)
    }
}

//! Stretches the trees' leaves into any number of correlated OTs.
//!
//! For each tree, with `r_x` the stream of leaf `x`, the middlebox has `u = Σ r_x` and
//! `v = Σ x·r_x`. The endpoint has `w = Σ (x ⊕ Δ)·r_x = v ⊕ Δ·u`, in which the missing leaf has
//! no part. The correction `u ⊕ b` turns that into `v ⊕ Δ·b`. Each tree gives 8 of 128 *columns*.
//!
//! Expanding the streams is most of a preparation's work. The endpoint does it once, as it knows its
//! challenge from the start. The middlebox does it again when it learns the challenge, since keeping the
//! columns would take 16 bytes for each OT. Under `garbled`, each does it once more for the circuits' labels.

use std::hint::black_box;
use std::ops::Range;

use bb_dpienc::{Block, Kernel, Scratch, Strip, times, xor};
use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::forest::{BAND, Band, Forest};
use super::{CORRECTION_LEN_PER_ROW, DEPTH, TREES, base, tree};
use crate::seed::hash;
use crate::{Error, bit, items, secret_bit};

/// Bytes in the middlebox's reply to the base OT request.
const REPLY_LEN: usize = base::REPLY_LEN + TREES * tree::MESSAGE_LEN;

/// The middlebox's side.
pub struct Receiver(Forest);

/// The endpoint's side.
pub struct Sender {
    forest: Forest,
    delta: Zeroizing<Block>,
    /// The hash of each column's rows so far.
    hashes: ColumnHashes,
}

/// A row's correction for each tree.
pub type Correction = [u8; CORRECTION_LEN_PER_ROW];

impl Receiver {
    /// Answers the endpoint's base OT request.
    pub fn new(kernel: Kernel, request: &[u8]) -> Result<(Self, Vec<u8>), Error> {
        let (reply, keys) = base::send(request)?;
        let mut reply = reply.to_vec();
        let leaves = keys.chunks(DEPTH).map(|keys| tree::build(keys, &mut reply));
        Ok((Self(Forest::new(kernel, &Zeroizing::new(leaves.collect::<Vec<_>>()))), reply))
    }

    /// Returns the message that fixes the choices of some rows, and passes their OTs' values to `visit`.
    pub fn corrections(
        &self,
        rows: Range<usize>,
        choice: impl Fn(usize) -> Block,
        mut visit: impl FnMut(&[Block]),
    ) -> Vec<u8> {
        let mut message = Vec::with_capacity(rows.len() * TREES);
        let mut values = band_values();
        self.0.expand(rows, |band| {
            for (nth, choice) in band.rows.clone().map(&choice).enumerate() {
                message.extend(band.sums.iter().map(|sum| xor(sum[nth], choice)));
            }
            band.transpose_into(self.0.kernel(), &mut values.0);
            visit(&values);
        });
        message.into_flattened()
    }

    /// Answers the consistency check on all `rows` rows. The last row's choices must be random, and
    /// must serve nothing else, as the answer can show them.
    pub fn respond(
        &self,
        challenge: &Block,
        rows: usize,
        choice: impl Fn(usize) -> Block,
    ) -> Vec<u8> {
        let mut columns = ColumnHashes::new(challenge, rows);
        self.0.expand(0..rows, |band| columns.add(band));
        let mut choice_hash = ColumnHash::new(challenge);
        (0..rows).for_each(|row| choice_hash.add(&[choice(row)], row + 1 == rows));
        [
            &choice_hash.finish()[..],
            &hash::<32>("column hashes", &[columns.finish().as_flattened()]),
        ]
        .concat()
    }

    /// `q_j ⊕ b_j·Δ` for each OT of at most [`BAND`] rows, computed again.
    pub fn values(&self, rows: Range<usize>) -> Scratch<Block> {
        let mut values = band_values();
        self.0.expand(rows, |band| band.transpose_into(self.0.kernel(), &mut values.0));
        values
    }
}

impl Sender {
    /// Starts the base OTs, and returns their request.
    pub fn request(seed: &crate::Seed, delta: &Block) -> (base::Receiver, Vec<u8>) {
        base::Receiver::new(seed, &delta.map(|byte| !byte))
    }

    /// Handles the reply, for an extension to `rows` rows that will be checked under `challenge`.
    pub fn new(
        kernel: Kernel,
        base: base::Receiver,
        delta: &Block,
        challenge: &Block,
        rows: usize,
        reply: &[u8],
    ) -> Result<Self, Error> {
        let (point, trees) = items::<REPLY_LEN>(reply, 1)?[0].split_at(base::REPLY_LEN);
        let keys = base.keys(&items(point, 1)?[0], &delta.map(|byte| !byte))?;
        // Every tree is checked before any failure counts, so the time taken doesn't name it.
        let leaves: Vec<_> = (keys.chunks(DEPTH).zip(*delta).zip(items(trees, TREES)?))
            .map(|((keys, missing), message)| tree::puncture(keys, missing, message))
            .collect();
        let leaves = Zeroizing::new(leaves.into_iter().collect::<Result<Vec<_>, _>>()?);
        let forest = Forest::new(kernel, &leaves);
        Ok(Self {
            forest,
            delta: Zeroizing::new(*delta),
            hashes: ColumnHashes::new(challenge, rows),
        })
    }

    /// Handles the corrections of the next rows, which start at `first`, and passes their OTs' values to `visit`.
    pub fn correct(
        &mut self,
        first: usize,
        corrections: &[Correction],
        mut visit: impl FnMut(&[Block]),
    ) {
        let mut values = band_values();
        self.forest.expand(first..first + corrections.len(), |band| {
            let kernel = self.forest.kernel();
            apply(kernel, &self.delta, &corrections[band.rows.start - first..], band);
            self.hashes.add(band);
            band.transpose_into(kernel, &mut values.0);
            visit(&values);
        });
    }

    /// Checks that the middlebox made the same choices in every tree.
    pub fn check(&self, response: &[u8]) -> Result<(), Error> {
        let (choice_hash, expected) = response.split_first_chunk().ok_or(Error::Malformed)?;
        let mut columns = self.hashes.finish();
        for (index, column) in columns.iter_mut().enumerate() {
            *column = xor(*column, times(secret_bit(&*self.delta, index), choice_hash));
        }
        let ours = hash::<32>("column hashes", &[columns.as_flattened()]);
        if ours.ct_eq(expected).into() { Ok(()) } else { Err(Error::Inconsistent) }
    }

    /// `q_j` for each OT of at most [`BAND`] rows, which start at `first`, computed again.
    pub fn values(&self, first: usize, corrections: &[Correction]) -> Scratch<Block> {
        let mut values = band_values();
        self.forest.expand(first..first + corrections.len(), |band| {
            apply(self.forest.kernel(), &self.delta, corrections, band);
            band.transpose_into(self.forest.kernel(), &mut values.0);
        });
        values
    }
}

/// Room for a band's values. It never grows, which would leave a copy behind.
fn band_values() -> Scratch<Block> {
    Scratch(Vec::with_capacity(128 * BAND))
}

/// Adds each tree's corrections to those of its columns whose bit of `Δ` is set.
fn apply(kernel: Kernel, delta: &Block, corrections: &[Correction], band: &mut Band) {
    kernel.vectorised(
        #[inline(always)]
        || {
            for (tree, columns) in band.columns.chunks_mut(DEPTH).enumerate() {
                let mut strip = Strip::default();
                let pairs = strip.iter_mut().zip(corrections);
                pairs.for_each(|(block, row)| *block = row.as_chunks().0[tree]);
                for (level, column) in columns.iter_mut().enumerate() {
                    // Hidden from the compiler, which could branch on this bit of `Δ`.
                    let mask = black_box(bit(delta, tree * DEPTH + level).wrapping_neg());
                    let bytes = column.as_flattened_mut().iter_mut().zip(strip.as_flattened());
                    bytes.for_each(|(byte, correction)| *byte ^= correction & mask);
                }
            }
        },
    );
}

/// A linear, universal hash of a column. The last row is added as it is, so if it is random the
/// hash shows nothing of the others, whatever the challenge.
struct ColumnHash {
    hasher: Polyval,
    last_row: Block,
}

impl ColumnHash {
    fn new(challenge: &Block) -> Self {
        Self { hasher: Polyval::new(challenge.into()), last_row: [0; 16] }
    }

    fn add(&mut self, mut blocks: &[Block], has_last: bool) {
        if has_last && let Some(last_row) = blocks.split_off_last() {
            self.last_row = *last_row;
        }
        self.hasher.update_padded(blocks.as_flattened());
    }

    fn finish(&self) -> Block {
        xor(self.hasher.clone().finalize().into(), self.last_row)
    }
}

struct ColumnHashes {
    columns: Vec<ColumnHash>,
    rows: usize,
}

impl ColumnHashes {
    fn new(challenge: &Block, rows: usize) -> Self {
        Self { columns: (0..128).map(|_| ColumnHash::new(challenge)).collect(), rows }
    }

    fn add(&mut self, band: &Band) {
        for (hash, strip) in self.columns.iter_mut().zip(band.columns.iter()) {
            hash.add(&strip[..band.rows.len()], band.rows.end == self.rows);
        }
    }

    fn finish(&self) -> Scratch<Block> {
        Scratch(self.columns.iter().map(ColumnHash::finish).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Seed;

    const DELTA: Block = *b"sixteen byte key";

    /// Returns the endpoint's values and the middlebox's.
    fn run(
        kernel: Kernel,
        choices: &[Block],
        tamper: impl Fn(&mut [u8]),
    ) -> Result<[Vec<Block>; 2], Error> {
        let (rows, challenge) = (choices.len(), [7; 16]);
        let (base, request) = Sender::request(&Seed::new([1; 32]), &DELTA);
        let (receiver, reply) = Receiver::new(Kernel::best(), &request)?;
        let mut sender = Sender::new(kernel, base, &DELTA, &challenge, rows, &reply)?;
        let [mut zeros, mut chosen] = [Vec::new(), Vec::new()];
        let mut message = receiver.corrections(0..rows, |row| choices[row], |v| chosen.extend(v));
        tamper(&mut message);
        sender.correct(0, message.as_chunks().0, |values| zeros.extend(values));
        sender.check(&receiver.respond(&challenge, rows, |row| choices[row]))?;
        assert_eq!(*sender.values(1, &message.as_chunks().0[1..3]), zeros[128..384]);
        assert_eq!(*receiver.values(1..3), chosen[128..384]);
        Ok([zeros, chosen])
    }

    #[test]
    fn the_two_sides_differ_by_delta_where_the_choice_is_one() {
        let choices: Vec<Block> = (0..40u8).map(|row| hash("choice", &[&[row]])).collect();
        for kernel in Kernel::available() {
            let [zeros, chosen] = run(kernel, &choices, |_| ()).unwrap();
            assert_eq!((zeros.len(), chosen.len()), (40 * 128, 40 * 128));
            for (index, (q, t)) in zeros.into_iter().zip(chosen).enumerate() {
                assert_eq!(xor(q, t), times(bit(choices.as_flattened(), index), &DELTA));
            }
        }
    }

    /// A middlebox whose choices differ between trees would learn bits of `Δ` from the labels.
    #[test]
    fn a_choice_that_differs_between_trees_is_caught() {
        for byte in [0, 17, 2 * CORRECTION_LEN_PER_ROW - 1, 3 * CORRECTION_LEN_PER_ROW - 1] {
            let outcome = run(Kernel::best(), &[[0; 16]; 3], |corrections| corrections[byte] ^= 4);
            assert_eq!(outcome.err(), Some(Error::Inconsistent));
        }
    }
}

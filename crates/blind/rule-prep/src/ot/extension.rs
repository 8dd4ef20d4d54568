//! Stretches the trees' leaves into any number of correlated OTs.
//!
//! For each tree, with `r_x` the stream of leaf `x`, the middlebox has `u = Σ r_x` and
//! `v = Σ x·r_x`. The endpoint has `w = Σ (x ⊕ Δ)·r_x = v ⊕ Δ·u`, in which the missing leaf has
//! no part. The correction `u ⊕ b` turns that into `v ⊕ Δ·b`. Each tree gives 4 of 128 *columns*.
//!
//! Streams are in counter mode, so rows are computed again when needed rather than kept.

use std::hint::black_box;
use std::ops::Range;

use bb_dpienc::{Block, Kernel, Scratch, times, xor};
use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::forest::{BAND, Band, Forest, Strip};
use super::{CORRECTION_LEN_PER_ROW, DEPTH, TREES, base, tree};
use crate::seed::hash;
use crate::{Error, bit, items};

/// Bytes in the middlebox's reply to the base OT request.
const REPLY_LEN: usize = base::REPLY_LEN + TREES * tree::MESSAGE_LEN;

/// The middlebox's side.
pub struct Receiver(Forest);

/// The endpoint's side.
pub struct Sender {
    forest: Forest,
    delta: Zeroizing<Block>,
    /// For each row so far, each tree's correction.
    corrections: Vec<[Block; TREES]>,
}

impl Receiver {
    /// Answers the endpoint's base OT request.
    pub fn new(kernel: Kernel, request: &[u8]) -> Result<(Self, Vec<u8>), Error> {
        let (reply, keys) = base::send(request)?;
        let mut reply = reply.to_vec();
        let leaves = keys.chunks(DEPTH).map(|keys| tree::build(keys, &mut reply));
        Ok((Self(Forest::new(kernel, &Zeroizing::new(leaves.collect::<Vec<_>>()))), reply))
    }

    /// The message that fixes the choices of some rows.
    pub fn corrections(&self, rows: Range<usize>, choices: &[Block]) -> Vec<u8> {
        let mut message = Vec::with_capacity(rows.len() * TREES);
        let mut choices = choices.iter();
        self.0.expand(rows, |band| {
            for (row, choice) in (0..band.rows.len()).zip(&mut choices) {
                message.extend(band.sums.iter().map(|sum| xor(sum[row % BAND], *choice)));
            }
        });
        message.into_flattened()
    }

    /// Answers the consistency check on all of `choices`, of which the last row must be random.
    pub fn respond(&self, challenge: &Block, choices: &[Block]) -> Vec<u8> {
        let mut columns = ColumnHashes::new(challenge, choices.len());
        self.0.expand(0..choices.len(), |band| columns.add(band));
        let mut choice_hash = ColumnHash::new(challenge);
        choice_hash.add(choices, true);
        [
            &choice_hash.finish()[..],
            &hash::<32>("column hashes", &[columns.finish().as_flattened()]),
        ]
        .concat()
    }

    /// `q_j ⊕ b_j·Δ` for each OT of some rows.
    pub fn values(&self, rows: Range<usize>) -> Scratch<Block> {
        let mut values = Scratch(Vec::with_capacity(128 * rows.len()));
        self.0.expand(rows, |band| band.append_values(self.0.kernel(), &mut values.0));
        values
    }
}

impl Sender {
    /// Starts the base OTs, and returns their request.
    pub fn request(seed: &crate::Seed, delta: &Block) -> (base::Receiver, Vec<u8>) {
        base::Receiver::new(seed, &delta.map(|byte| !byte))
    }

    pub fn new(
        kernel: Kernel,
        base: base::Receiver,
        delta: &Block,
        reply: &[u8],
    ) -> Result<Self, Error> {
        let (point, trees) = items::<REPLY_LEN>(reply, 1)?[0].split_at(base::REPLY_LEN);
        let keys = base.keys(&items(point, 1)?[0], &delta.map(|byte| !byte))?;
        let missing = delta.iter().flat_map(|byte| [byte & 15, byte >> 4]);
        // Every tree is checked before any failure counts, so the time taken doesn't name it.
        let leaves: Vec<_> = (keys.chunks(DEPTH).zip(missing).zip(items(trees, TREES)?))
            .map(|((keys, missing), message)| tree::puncture(keys, missing, message))
            .collect();
        let leaves = Zeroizing::new(leaves.into_iter().collect::<Result<Vec<_>, _>>()?);
        let forest = Forest::new(kernel, &leaves);
        Ok(Self { forest, delta: Zeroizing::new(*delta), corrections: Vec::new() })
    }

    /// Stores the corrections of the next `rows` rows.
    pub fn correct(&mut self, rows: usize, message: &[u8]) -> Result<(), Error> {
        for row in items::<CORRECTION_LEN_PER_ROW>(message, rows)? {
            self.corrections.push(std::array::from_fn(|tree| row.as_chunks().0[tree]));
        }
        Ok(())
    }

    /// The endpoint's side of the consistency check, which it can work out while the middlebox does.
    pub fn expectation(&self, challenge: &Block) -> Expectation {
        let mut hashes = ColumnHashes::new(challenge, self.corrections.len());
        self.columns(0..self.corrections.len(), |band| hashes.add(band));
        Expectation(hashes.finish())
    }

    /// Checks that the middlebox made the same choices in every tree.
    pub fn check(
        &self,
        Expectation(mut columns): Expectation,
        response: &[u8],
    ) -> Result<(), Error> {
        let (choice_hash, expected) = response.split_first_chunk().ok_or(Error::Malformed)?;
        for (index, column) in columns.iter_mut().enumerate() {
            *column = xor(*column, times(bit(&*self.delta, index), choice_hash));
        }
        let ours = hash::<32>("column hashes", &[columns.as_flattened()]);
        if ours.ct_eq(expected).into() { Ok(()) } else { Err(Error::Inconsistent) }
    }

    /// `q_j` for each OT of some rows.
    pub fn values(&self, rows: Range<usize>) -> Scratch<Block> {
        let mut values = Scratch(Vec::with_capacity(128 * rows.len()));
        self.columns(rows, |band| band.append_values(self.forest.kernel(), &mut values.0));
        values
    }

    fn columns(&self, rows: Range<usize>, mut visit: impl FnMut(&mut Band)) {
        self.forest.expand(rows, |band| {
            let corrections = &self.corrections[band.rows.clone()];
            self.forest.kernel().vectorised(
                #[inline(always)]
                || {
                    for (tree, columns) in band.columns.chunks_mut(DEPTH).enumerate() {
                        let mut strip = Strip::default();
                        let pairs = strip.iter_mut().zip(corrections);
                        pairs.for_each(|(block, row)| *block = row[tree]);
                        for (level, column) in columns.iter_mut().enumerate() {
                            // Hidden from the compiler, which could branch on this bit of `Δ`.
                            let mask =
                                black_box(bit(&*self.delta, tree * DEPTH + level).wrapping_neg());
                            let bytes =
                                column.as_flattened_mut().iter_mut().zip(strip.as_flattened());
                            bytes.for_each(|(byte, correction)| *byte ^= correction & mask);
                        }
                    }
                },
            );
            visit(band);
        });
    }
}

/// The endpoint's hash of each column.
pub struct Expectation(Scratch<Block>);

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

    fn finish(self) -> Block {
        xor(self.hasher.finalize().into(), self.last_row)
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

    fn finish(self) -> Scratch<Block> {
        Scratch(self.columns.into_iter().map(ColumnHash::finish).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Seed;

    const DELTA: Block = *b"sixteen byte key";

    fn run(choices: &[Block], tamper: impl Fn(&mut [u8])) -> Result<(Sender, Receiver), Error> {
        let (base, request) = Sender::request(&Seed::new([1; 32]), &DELTA);
        let (receiver, reply) = Receiver::new(Kernel::best(), &request)?;
        let mut sender = Sender::new(Kernel::best(), base, &DELTA, &reply)?;
        let mut corrections = receiver.corrections(0..choices.len(), choices);
        tamper(&mut corrections);
        sender.correct(choices.len(), &corrections)?;
        sender.check(sender.expectation(&[7; 16]), &receiver.respond(&[7; 16], choices))?;
        Ok((sender, receiver))
    }

    #[test]
    fn the_two_sides_differ_by_delta_where_the_choice_is_one() {
        let choices: Vec<Block> = (0..40u8).map(|row| hash("choice", &[&[row]])).collect();
        let (sender, receiver) = run(&choices, |_| ()).unwrap();
        for (index, (q, t)) in
            sender.values(3..40).iter().zip(receiver.values(3..40).iter()).enumerate()
        {
            assert_eq!(xor(*q, *t), times(bit(choices[3..].as_flattened(), index), &DELTA));
        }
    }

    /// A middlebox whose choices differ between trees would learn bits of `Δ` from the labels.
    #[test]
    fn a_choice_that_differs_between_trees_is_caught() {
        for byte in [0, 17, 2 * CORRECTION_LEN_PER_ROW - 1, 3 * CORRECTION_LEN_PER_ROW - 1] {
            let outcome = run(&[[0; 16]; 3], |corrections| corrections[byte] ^= 4);
            assert_eq!(outcome.err(), Some(Error::Inconsistent));
        }
    }
}

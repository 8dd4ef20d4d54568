//! Stretches the trees' leaves into any number of correlated OTs.
//!
//! For each tree, with `r_x` the stream of leaf `x`, the middlebox has `u = Σ r_x` and
//! `v = Σ x·r_x`. The endpoint has `w = Σ (x ⊕ Δ)·r_x = v ⊕ Δ·u`, in which the missing leaf has
//! no part. The correction `u ⊕ b` turns that into `v ⊕ Δ·b`. Each tree gives 4 of 128 *columns*.
//!
//! Streams are in counter mode, so rows are computed again when needed rather than kept.

use std::ops::Range;

use bb_dpienc::{Block, Cipher, Kernel, xor};
use polyval::Polyval;
use polyval::universal_hash::{KeyInit, UniversalHash};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{CORRECTION_LEN_PER_ROW, DEPTH, LEAVES, TREES, base, tree};
use crate::seed::hash;
use crate::{Error, bit, items, times, xor_into};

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
        let leaves = keys.chunks(DEPTH).map(|keys| tree::plant(keys, &mut reply));
        Ok((Self(Forest::new(kernel, &Zeroizing::new(leaves.collect::<Vec<_>>()))), reply))
    }

    /// The message that fixes the choices of some rows.
    pub fn corrections(&self, rows: Range<usize>, choices: &[Block]) -> Vec<u8> {
        let (sums, _) = self.0.expand(rows);
        let row = |(sums, choice): ([Block; TREES], &Block)| sums.map(|sum| xor(sum, *choice));
        sums.into_iter().zip(choices).flat_map(row).flatten().collect()
    }

    /// Answers the consistency check on all of `choices`, of which the last row must be random.
    pub fn respond(&self, challenge: &Block, choices: &[Block]) -> Vec<u8> {
        let columns = hash_columns(challenge, choices.len(), |rows| self.0.expand(rows).1);
        let [choice_hash] = hash_columns(challenge, choices.len(), |rows| {
            choices[rows].iter().map(|&row| [row]).collect()
        });
        [&choice_hash[..], &hash::<32>("column hashes", &[columns.as_flattened()])].concat()
    }

    /// `q_j ⊕ b_j·Δ` for each OT of some rows.
    pub fn values(&self, rows: Range<usize>) -> Vec<Block> {
        self.0.expand(rows).1.iter().flat_map(transpose).collect()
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

    /// Takes the corrections of the next `rows` rows.
    pub fn correct(&mut self, rows: usize, message: &[u8]) -> Result<(), Error> {
        for row in items::<CORRECTION_LEN_PER_ROW>(message, rows)? {
            self.corrections.push(std::array::from_fn(|tree| row.as_chunks().0[tree]));
        }
        Ok(())
    }

    /// Checks that the middlebox made the same choices in every tree.
    pub fn check(&self, challenge: &Block, response: &[u8]) -> Result<(), Error> {
        let (choice_hash, expected) = response.split_first_chunk().ok_or(Error::Malformed)?;
        let mut columns =
            hash_columns(challenge, self.corrections.len(), |rows| self.columns(rows));
        for (index, column) in columns.iter_mut().enumerate() {
            *column = xor(*column, times(bit(&*self.delta, index), choice_hash));
        }
        let ours = hash::<32>("column hashes", &[columns.as_flattened()]);
        if ours.ct_eq(expected).into() { Ok(()) } else { Err(Error::Inconsistent) }
    }

    /// `q_j` for each OT of some rows.
    pub fn values(&self, rows: Range<usize>) -> Vec<Block> {
        self.columns(rows).iter().flat_map(transpose).collect()
    }

    fn columns(&self, rows: Range<usize>) -> Vec<[Block; 128]> {
        let (_, mut columns) = self.forest.expand(rows.clone());
        for (row, corrections) in columns.iter_mut().zip(&self.corrections[rows]) {
            for (index, column) in row.iter_mut().enumerate() {
                *column =
                    xor(*column, times(bit(&*self.delta, index), &corrections[index / DEPTH]));
            }
        }
        columns
    }
}

/// A stream for each leaf of each tree.
struct Forest(Vec<Cipher>);

impl Forest {
    fn new(kernel: Kernel, leaves: &[[Block; LEAVES]]) -> Self {
        Self(leaves.as_flattened().iter().map(|leaf| Cipher::new(kernel, leaf)).collect())
    }

    /// For each row: every tree's `Σ r_x`, and the columns of every tree's `Σ x·r_x`.
    fn expand(&self, rows: Range<usize>) -> (Vec<[Block; TREES]>, Vec<[Block; 128]>) {
        let mut sums = vec![[[0; 16]; TREES]; rows.len()];
        let mut columns = vec![[[0; 16]; 128]; rows.len()];
        // A whole number of the widest kernel's groups is faster than an exact fit.
        let counters = (rows.start..).take(rows.len().next_multiple_of(32));
        let counters: Vec<Block> = counters.map(|row| (row as u128).to_le_bytes()).collect();
        let mut streams = vec![[0; 16]; LEAVES * counters.len()];
        for (tree, ciphers) in self.0.chunks(LEAVES).enumerate() {
            for (cipher, stream) in ciphers.iter().zip(streams.chunks_mut(counters.len())) {
                stream.copy_from_slice(&counters);
                cipher.encrypt(stream);
            }
            // The upper half of the leaves has the highest bit set. Its sum is that bit's column,
            // and adding it to the lower half leaves the same problem with one bit less.
            let mut rest = &mut streams[..];
            for level in (0..DEPTH).rev() {
                let upper;
                (rest, upper) = rest.split_at_mut(rest.len() / 2);
                xor_into(rest.as_flattened_mut(), upper.as_flattened());
                let (sum, others) = upper.split_at_mut(counters.len());
                for other in others.chunks(counters.len()) {
                    xor_into(sum.as_flattened_mut(), other.as_flattened());
                }
                columns.iter_mut().zip(sum).for_each(|(row, sum)| row[tree * DEPTH + level] = *sum);
            }
            sums.iter_mut().zip(rest).for_each(|(row, sum)| row[tree] = *sum);
        }
        (sums, columns)
    }
}

/// A linear, universal hash of each column. The last row is added as it is, so if it is random the
/// hash shows nothing of the others, whatever the challenge.
fn hash_columns<const N: usize>(
    challenge: &Block,
    rows: usize,
    columns_of: impl Fn(Range<usize>) -> Vec<[Block; N]>,
) -> [Block; N] {
    const STEP: usize = 32;
    let mut hashers: [Polyval; N] = std::array::from_fn(|_| Polyval::new(challenge.into()));
    for start in (0..rows - 1).step_by(STEP) {
        for row in columns_of(start..(rows - 1).min(start + STEP)) {
            hashers.iter_mut().zip(row).for_each(|(hasher, block)| hasher.update(&[block.into()]));
        }
    }
    let mut hashes = columns_of(rows - 1..rows)[0];
    hashes.iter_mut().zip(hashers).for_each(|(mask, hasher)| xor_into(mask, &hasher.finalize()));
    hashes
}

/// Transposes a 128 × 128 bit matrix, by swapping ever smaller quarters.
fn transpose(matrix: &[Block; 128]) -> [Block; 128] {
    let mut rows = matrix.map(u128::from_le_bytes);
    let (mut width, mut mask) = (64, u128::from(u64::MAX));
    while width > 0 {
        for upper in (0..128).filter(|row| row & width == 0) {
            let difference = (rows[upper] >> width ^ rows[upper + width]) & mask;
            rows[upper] ^= difference << width;
            rows[upper + width] ^= difference;
        }
        width /= 2;
        mask ^= mask << width;
    }
    rows.map(u128::to_le_bytes)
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
        sender.check(&[7; 16], &receiver.respond(&[7; 16], choices))?;
        Ok((sender, receiver))
    }

    #[test]
    fn the_two_sides_differ_by_delta_where_the_choice_is_one() {
        let choices: Vec<Block> = (0..40u8).map(|row| hash("choice", &[&[row]])).collect();
        let (sender, receiver) = run(&choices, |_| ()).unwrap();
        for (index, (q, t)) in sender.values(3..40).iter().zip(receiver.values(3..40)).enumerate() {
            assert_eq!(xor(*q, t), times(bit(choices[3..].as_flattened(), index), &DELTA));
        }
    }

    /// Such a middlebox would learn bits of `Δ` from the labels.
    #[test]
    fn a_choice_that_differs_between_trees_is_caught() {
        for byte in [0, 17, 2 * CORRECTION_LEN_PER_ROW - 1, 3 * CORRECTION_LEN_PER_ROW - 1] {
            let outcome = run(&[[0; 16]; 3], |corrections| corrections[byte] ^= 4);
            assert_eq!(outcome.err(), Some(Error::Inconsistent));
        }
    }
}

//! Garbled AES with the key built in: half-gates with free XOR (Zahur, Rosulek and Evans, 2015).
//!
//! The round keys are the garbler's constants, which only swap the meaning of a wire's two labels.
//! So the 160 S-boxes are the whole cost: two blocks for each of 5,120 AND gates.

mod aes;
mod sbox;

use bb_dpienc::{Block, Cipher, xor};
use zeroize::Zeroizing;

use crate::{Error, items, times};
use aes::{GROUP, Gates, ROUNDS, WIDTH, Wire};

const AND_GATES_PER_ENTRY: usize = ROUNDS * 16 * sbox::AND_GATES;

/// The tables, and one block that decodes the output.
pub const LEN_PER_ENTRY: usize = (2 * AND_GATES_PER_ENTRY + 1) * 16;

/// Garbles one circuit for each 128 `zero_labels`, the first being entry `first_entry`'s.
pub fn garble(
    hasher: &Cipher,
    key: &Block,
    delta: &Block,
    first_entry: usize,
    zero_labels: &[Block],
) -> Vec<u8> {
    let tables = Vec::with_capacity(zero_labels.len() / 128 * LEN_PER_ENTRY / 16);
    let round_keys = aes::round_keys(key);
    let mut garbling = Garbling { hashes: Hashes::new(hasher), delta, round_keys, tables };
    let mut wires = aes::wires();
    for (labels, entry) in zero_labels.chunks(128 * GROUP).zip((first_entry..).step_by(GROUP)) {
        garbling.hashes.start(entry, labels, &mut wires);
        aes::encrypt(&mut garbling, &mut wires);
        garbling.tables.extend(colours(&wires).take(labels.len() / 128));
    }
    garbling.tables.into_flattened()
}

/// Evaluates what [`garble`] made, on one label for each input bit.
pub fn evaluate(
    hasher: &Cipher,
    first_entry: usize,
    labels: &[Block],
    message: &[u8],
) -> Result<Vec<Block>, Error> {
    let tables = items(message, labels.len() / 128 * LEN_PER_ENTRY / 16)?;
    let mut evaluation = Evaluation { hashes: Hashes::new(hasher), tables };
    let mut wires = aes::wires();
    let mut outputs = Vec::new();
    for (labels, entry) in labels.chunks(128 * GROUP).zip((first_entry..).step_by(GROUP)) {
        evaluation.hashes.start(entry, labels, &mut wires);
        aes::encrypt(&mut evaluation, &mut wires);
        let decoding = evaluation.take(labels.len() / 128);
        outputs.extend(colours(&wires).zip(decoding).map(|(colours, zero)| xor(colours, *zero)));
    }
    Ok(outputs)
}

/// The lowest bit of each label of the state, a block for each circuit.
fn colours(state: &[Wire]) -> impl Iterator<Item = Block> {
    let byte =
        |place: usize| (0..8).fold(0, |byte, bit| byte | (state[bit].0[place][0] & 1) << bit);
    (0..GROUP).map(move |circuit| std::array::from_fn(|at| byte(16 * circuit + at)))
}

/// Gives each half of each gate a tweak of its own.
struct Hashes<'a> {
    hasher: &'a Cipher,
    tweak: u64,
    /// The labels of a wire that belong to a circuit. The last group may be short.
    used: usize,
}

impl<'a> Hashes<'a> {
    fn new(hasher: &'a Cipher) -> Self {
        Self { hasher, tweak: 0, used: 0 }
    }

    fn start(&mut self, entry: usize, labels: &[Block], state: &mut [Wire]) {
        // Above every OT's number, and with room for a whole group at each entry.
        self.tweak = (1 << 63) + (entry * GROUP * 2 * AND_GATES_PER_ENTRY) as u64;
        self.used = labels.len() / 8;
        for (bit, wire) in state[..8].iter_mut().enumerate() {
            *wire = Wire::from_fn(|byte| labels.get(8 * byte + bit).copied().unwrap_or_default());
        }
    }

    /// Hashes the labels of one half-gate, all under the same tweaks.
    #[inline]
    fn half<const N: usize>(&mut self, wires: &mut [Wire; N]) {
        wires.iter_mut().for_each(|wire| self.hasher.hash(self.tweak, &mut wire.0));
        self.tweak += WIDTH as u64;
    }
}

struct Garbling<'a> {
    hashes: Hashes<'a>,
    delta: &'a Block,
    round_keys: Zeroizing<[Block; ROUNDS + 1]>,
    tables: Vec<Block>,
}

impl Gates for Garbling<'_> {
    #[inline]
    fn and(&mut self, left: &Wire, right: &Wire, output: &mut Wire) {
        let delta = *self.delta;
        let both = |zero: &Wire| [*zero, Wire::from_fn(|at| xor(zero.0[at], delta))];
        let (mut lefts, mut rights) = (both(left), both(right));
        self.hashes.half(&mut lefts);
        self.hashes.half(&mut rights);
        let mut rows = [[[0; 16]; 2]; WIDTH];
        for (at, rows) in rows.iter_mut().enumerate() {
            let (a, b) = (&left.0[at], &right.0[at]);
            let right_sum = xor(rights[0].0[at], rights[1].0[at]);
            let garbler_row = xor(xor(lefts[0].0[at], lefts[1].0[at]), times(b[0], &delta));
            let garbler_half = xor(lefts[0].0[at], times(a[0], &garbler_row));
            let evaluator_half = xor(rights[0].0[at], times(b[0], &right_sum));
            output.0[at] = xor(garbler_half, evaluator_half);
            *rows = [garbler_row, xor(right_sum, *a)];
        }
        self.tables.extend_from_slice(rows[..self.hashes.used].as_flattened());
    }

    fn add_round_key(&mut self, round: usize, state: &mut [Wire]) {
        for (bit, wire) in state.iter_mut().enumerate() {
            for (label, key_byte) in wire.0.iter_mut().zip(self.round_keys[round].iter().cycle()) {
                *label = xor(*label, times(key_byte >> bit, self.delta));
            }
        }
    }
}

struct Evaluation<'a> {
    hashes: Hashes<'a>,
    tables: &'a [Block],
}

impl<'a> Evaluation<'a> {
    /// The message's length was checked against the number of circuits.
    fn take(&mut self, blocks: usize) -> &'a [Block] {
        let taken;
        (taken, self.tables) = self.tables.split_at(blocks);
        taken
    }
}

impl Gates for Evaluation<'_> {
    #[inline]
    fn and(&mut self, left: &Wire, right: &Wire, output: &mut Wire) {
        let (mut lefts, mut rights) = ([*left], [*right]);
        self.hashes.half(&mut lefts);
        self.hashes.half(&mut rights);
        let (rows, _) = self.take(2 * self.hashes.used).as_chunks::<2>();
        for (at, [garbler_row, evaluator_row]) in (0..WIDTH).zip(rows) {
            let (a, b) = (&left.0[at], &right.0[at]);
            let garbler_half = xor(lefts[0].0[at], times(a[0], garbler_row));
            let evaluator_half = xor(rights[0].0[at], times(b[0], &xor(*evaluator_row, *a)));
            output.0[at] = xor(garbler_half, evaluator_half);
        }
    }

    fn add_round_key(&mut self, _: usize, _: &mut [Wire]) {}
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use bb_dpienc::Kernel;

    use super::*;
    use crate::bit;
    use crate::seed::hash;

    const DELTA: Block = [0x5b; 16];

    #[test]
    fn garbled_aes_gives_the_fips_197_vectors_on_every_kernel() {
        let block = |digits: &str| Block::try_from(hex::decode(digits).unwrap()).unwrap();
        for vector in [
            // Appendix B, then appendix C.1.
            "2b7e151628aed2a6abf7158809cf4f3c 3243f6a8885a308d313198a2e0370734 3925841d02dc09fbdc118597196a0b32",
            "000102030405060708090a0b0c0d0e0f 00112233445566778899aabbccddeeff 69c4e0d86a7b0430d8cdb78070b4c55a",
        ] {
            let blocks: Vec<Block> = vector.split(' ').map(block).collect();
            let inputs = [blocks[1]; GROUP + 1];
            let zeros: Vec<Block> =
                (0..128 * inputs.len()).map(|n| hash("label", &[&n.to_le_bytes()])).collect();
            let labels: Vec<Block> = (zeros.iter().enumerate())
                .map(|(n, zero)| xor(*zero, times(bit(inputs.as_flattened(), n), &DELTA)))
                .collect();
            let tables =
                garble(&Cipher::new(Kernel::best(), &[3; 16]), &blocks[0], &DELTA, 5, &zeros);
            for kernel in Kernel::available() {
                let outputs = evaluate(&Cipher::new(kernel, &[3; 16]), 5, &labels, &tables);
                assert_eq!(outputs.unwrap(), [blocks[2]; GROUP + 1], "{kernel}");
            }
        }
    }

    /// With equal labels everywhere, only the tweaks keep rows apart.
    #[test]
    fn no_two_gates_share_a_tweak() {
        let hasher = Cipher::new(Kernel::best(), &[3; 16]);
        let tables =
            [0, 3].map(|first| garble(&hasher, &[0; 16], &DELTA, first, &[[0; 16]; 3 * 128]));
        let rows: HashSet<&[u8]> = tables.iter().flat_map(|table| table.chunks(16)).collect();
        assert_eq!(rows.len(), 6 * LEN_PER_ENTRY / 16);
    }
}

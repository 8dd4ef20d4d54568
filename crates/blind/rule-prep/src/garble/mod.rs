//! Garbled AES with the key built in: half-gates with free XOR (Zahur, Rosulek and Evans, 2015).
//!
//! The round keys are the garbler's constants, which only swap the meaning of a wire's two labels.
//! So the 160 S-boxes are the whole cost: two blocks for each of 5,120 AND gates.

mod aes;
mod sbox;
mod schedule;

use bb_dpienc::{Block, Cipher, Operand, Scratch, WIDTH, Wire, times, xor};

use crate::{Error, items, secret_bit};
use aes::{Gates, ROUNDS, place_of};
use schedule::SCHEDULE;

/// Circuits in one message. A message of circuits has 655 kB, which stays in the cache.
pub const CIRCUITS_PER_MESSAGE: usize = 4;
const _: () = assert!(crate::ot::BAND.is_multiple_of(CIRCUITS_PER_MESSAGE));

/// The AND gates in one circuit.
pub const AND_GATES_PER_ENTRY: usize = ROUNDS * 16 * sbox::AND_GATES;

/// The bytes of one circuit: its tables, and one block that decodes the output.
pub const LEN_PER_ENTRY: usize = (2 * AND_GATES_PER_ENTRY + 1) * 16;

/// Garbles the circuits of one key.
pub struct Circuits<'a> {
    garbling: Garbling<'a>,
    wires: Scratch<Wire>,
}

impl<'a> Circuits<'a> {
    /// The circuits of AES under `key`, whose labels differ by `delta`.
    pub fn new(hasher: &'a Cipher, key: &Block, delta: &'a Block) -> Self {
        let mut round_keys = Scratch::<[Wire; 8]>::zeros(ROUNDS + 1);
        for (wires, key) in round_keys.iter_mut().zip(aes::round_keys(key).iter()) {
            for (index, at) in (0..128).map(|index| (index, index / 8)) {
                wires[index % 8].0[place_of(at)] = times(secret_bit(key, index), delta);
            }
        }
        let (permuted, tables) = (Scratch::zeros(SCHEDULE.slots), Vec::new());
        let garbling = Garbling { hasher, tweak: 0, delta, round_keys, permuted, tables };
        Self { garbling, wires: Scratch::zeros(SCHEDULE.wires) }
    }

    /// Garbles one circuit for each 128 `zero_labels`, the first being entry `first_entry`'s.
    pub fn garble(&mut self, first_entry: usize, zero_labels: &[Block]) -> Vec<u8> {
        let Self { garbling, wires } = self;
        garbling.tweak = first_tweak(first_entry);
        garbling.tables.reserve(zero_labels.len() / 128 * LEN_PER_ENTRY / 16);
        for labels in zero_labels.as_chunks().0 {
            let colours = run(garbling.hasher, garbling, labels, wires);
            garbling.tables.push(colours);
        }
        std::mem::take(&mut garbling.tables).into_flattened()
    }
}

/// Evaluates what [`Circuits`] made, on one label for each input bit.
pub fn evaluate(
    hasher: &Cipher,
    first_entry: usize,
    labels: &[Block],
    message: &[u8],
) -> Result<Vec<Block>, Error> {
    let tables = items(message, labels.len() / 128 * LEN_PER_ENTRY / 16)?;
    let mut evaluation = Evaluation { hasher, tweak: first_tweak(first_entry), tables };
    let mut wires = Scratch::zeros(SCHEDULE.wires);
    let output =
        |labels| xor(run(hasher, &mut evaluation, labels, &mut wires), evaluation.take::<1>()[0]);
    Ok(labels.as_chunks().0.iter().map(output).collect())
}

/// Each half of each gate has a tweak of its own, above every OT's number.
fn first_tweak(entry: usize) -> u64 {
    (1 << 63) + (entry * 2 * AND_GATES_PER_ENTRY) as u64
}

/// Runs one circuit, and returns the lowest bit of each label of its output.
fn run(
    hasher: &Cipher,
    gates: &mut impl Gates,
    labels: &[Block; 128],
    wires: &mut [Wire],
) -> Block {
    for (index, label) in labels.iter().enumerate() {
        wires[index % 8].0[place_of(index / 8)] = *label;
    }
    aes::encrypt(hasher.kernel(), gates, wires);
    std::array::from_fn(|at| {
        (0..8).fold(0, |byte, bit| byte | (wires[bit].0[place_of(at)][0] & 1) << bit)
    })
}

struct Garbling<'a> {
    hasher: &'a Cipher,
    tweak: u64,
    delta: &'a Block,
    /// The round keys as label offsets: `Δ` for each 1 bit.
    round_keys: Scratch<[Wire; 8]>,
    permuted: Scratch<[Wire; 2]>,
    tables: Vec<Block>,
}

impl Gates for Garbling<'_> {
    #[inline(always)]
    fn permute(&mut self, wire: &Wire, slot: usize) {
        self.hasher.permute_both(self.delta, wire, &mut self.permuted[slot]);
    }

    #[inline(always)]
    fn and(&mut self, operands: [(&Wire, usize); 2], output: &mut Wire) {
        let operands =
            operands.map(|(zeros, slot)| Operand { zeros, permuted: &self.permuted[slot] });
        self.hasher.garble_and(self.delta, self.tweak, &operands, output, &mut self.tables);
        self.tweak += 2 * WIDTH as u64;
    }

    #[inline(always)]
    fn add_round_key(&mut self, round: usize, state: &mut [Wire]) {
        for (wire, key) in state.iter_mut().zip(&self.round_keys[round]) {
            *wire = aes::sum(wire, key);
        }
    }
}

struct Evaluation<'a> {
    hasher: &'a Cipher,
    tweak: u64,
    tables: &'a [Block],
}

impl<'a> Evaluation<'a> {
    fn take<const N: usize>(&mut self) -> &'a [Block; N] {
        let taken;
        (taken, self.tables) = self.tables.split_first_chunk().expect("the length was checked");
        taken
    }
}

impl Gates for Evaluation<'_> {
    /// The evaluator has half the garbler's hashes to compute, so it does not cache this step.
    fn permute(&mut self, _: &Wire, _: usize) {}

    #[inline(always)]
    fn and(&mut self, [(left, _), (right, _)]: [(&Wire, usize); 2], output: &mut Wire) {
        let mut hashes = [left.0, right.0];
        self.hasher.hash(self.tweak, hashes.as_flattened_mut());
        self.tweak += 2 * WIDTH as u64;
        let (garbler_rows, evaluator_rows) = (self.take::<WIDTH>(), self.take::<WIDTH>());
        for at in 0..WIDTH {
            let (a, b) = (&left.0[at], &right.0[at]);
            let garbler_half = xor(hashes[0][at], times(a[0], &garbler_rows[at]));
            let evaluator_half = xor(hashes[1][at], times(b[0], &xor(evaluator_rows[at], *a)));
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
            let inputs = [blocks[1]; 3];
            let zeros: Vec<Block> =
                (0..128 * inputs.len()).map(|n| hash("label", &[&n.to_le_bytes()])).collect();
            let labels: Vec<Block> = (zeros.iter().enumerate())
                .map(|(n, zero)| xor(*zero, times(secret_bit(inputs.as_flattened(), n), &DELTA)))
                .collect();
            let tables = Circuits::new(&Cipher::new(Kernel::best(), &[3; 16]), &blocks[0], &DELTA)
                .garble(5, &zeros);
            for kernel in Kernel::available() {
                let outputs = evaluate(&Cipher::new(kernel, &[3; 16]), 5, &labels, &tables);
                assert_eq!(outputs.unwrap(), [blocks[2]; 3], "{kernel}");
            }
        }
    }

    /// With equal labels everywhere, only the tweaks keep rows apart.
    #[test]
    fn no_two_gates_share_a_tweak() {
        let hasher = Cipher::new(Kernel::best(), &[3; 16]);
        let tables = [0, 3].map(|first| {
            Circuits::new(&hasher, &[0; 16], &DELTA).garble(first, &[[0; 16]; 3 * 128])
        });
        let rows: HashSet<&[u8]> = tables.iter().flat_map(|table| table.chunks(16)).collect();
        assert_eq!(rows.len(), 6 * LEN_PER_ENTRY / 16);
    }
}

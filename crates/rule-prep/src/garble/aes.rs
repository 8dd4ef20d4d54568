//! AES-128 on wire labels, for the garbler and the evaluator alike.
//!
//! The state is bit-sliced: a [`Wire`] is one bit of every byte of [`GROUP`] blocks, so each gate
//! of the S-box is a batch that fills the vector kernels.

use bb_dpienc::{Block, xor};
use zeroize::Zeroizing;

use super::sbox::{self, CIRCUIT, Gate};

/// Circuits that are worked on together.
pub const GROUP: usize = 2;

/// Labels in a [`Wire`].
pub const WIDTH: usize = 16 * GROUP;

pub const ROUNDS: usize = 10;

/// A label for each byte position of each block.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Wire(pub [Block; WIDTH]);

impl Wire {
    pub const ZERO: Self = Self([[0; 16]; WIDTH]);

    #[inline]
    pub fn from_fn(label: impl FnMut(usize) -> Block) -> Self {
        Self(std::array::from_fn(label))
    }

    #[inline]
    fn set_to_sum(&mut self, left: &Self, right: &Self) {
        let operands = left.0.as_flattened().iter().zip(right.0.as_flattened());
        self.0.as_flattened_mut().iter_mut().zip(operands).for_each(|(sum, (a, b))| *sum = a ^ b);
    }
}

/// What differs between the garbler and the evaluator.
pub trait Gates {
    fn and(&mut self, left: &Wire, right: &Wire, output: &mut Wire);
    fn add_round_key(&mut self, round: usize, state: &mut [Wire]);
}

/// Room for the S-box's wires. The first 8 are the state, lowest bit first.
pub fn wires() -> Vec<Wire> {
    vec![Wire::ZERO; 8 + CIRCUIT.gates.len()]
}

/// Encrypts the state in place.
pub fn encrypt(gates: &mut impl Gates, wires: &mut [Wire]) {
    let circuit = &*CIRCUIT;
    gates.add_round_key(0, &mut wires[..8]);
    for round in 1..=ROUNDS {
        for (index, &Gate { is_and, left, right }) in circuit.gates.iter().enumerate() {
            let (driven, rest) = wires.split_at_mut(8 + index);
            match is_and {
                true => gates.and(&driven[left], &driven[right], &mut rest[0]),
                false => rest[0].set_to_sum(&driven[left], &driven[right]),
            }
        }
        let (state, inner) = wires.split_at_mut(8);
        let substituted = circuit.outputs.map(|wire| &inner[wire - 8]);
        for column in (0..WIDTH).step_by(4) {
            // ShiftRows: row `r` comes from `r` columns further on in the same block.
            let source = |row: usize| column / 16 * 16 + (column + 5 * row) % 16;
            let bytes = [0, 1, 2, 3].map(|row| substituted.map(|wire| wire.0[source(row)]));
            let bytes = if round < ROUNDS { mix_column(&bytes) } else { bytes };
            for (row, byte) in bytes.iter().enumerate() {
                state.iter_mut().zip(byte).for_each(|(wire, label)| wire.0[column + row] = *label);
            }
        }
        gates.add_round_key(round, state);
    }
}

/// `out[r] = 2·(a[r] + a[r+1]) + a[r+1] + a[r+2] + a[r+3]` (FIPS 197, section 5.1.3).
#[inline]
fn mix_column(bytes: &[[Block; 8]; 4]) -> [[Block; 8]; 4] {
    use std::array::from_fn;
    let pairs: [[Block; 8]; 4] =
        from_fn(|row| from_fn(|bit| xor(bytes[row][bit], bytes[(row + 1) % 4][bit])));
    from_fn(|row| {
        from_fn(|bit| {
            let shifted = pairs[row][(bit + 7) % 8];
            let doubled =
                if matches!(bit, 1 | 3 | 4) { xor(shifted, pairs[row][7]) } else { shifted };
            xor(xor(doubled, bytes[(row + 1) % 4][bit]), pairs[(row + 2) % 4][bit])
        })
    })
}

/// The round keys, with the S-box's constant added to all but the first. `MixColumns` maps four
/// equal bytes to themselves, so the constant passes through it unchanged.
pub fn round_keys(key: &Block) -> Zeroizing<[Block; ROUNDS + 1]> {
    let mut keys = Zeroizing::new([*key; ROUNDS + 1]);
    let mut round_constant = 1u8;
    for round in 1..=ROUNDS {
        let previous = keys[round - 1];
        let mut word = [13, 14, 15, 12].map(|at| sbox::substitute(previous[at]));
        word[0] ^= round_constant;
        round_constant = (round_constant << 1) ^ ((round_constant >> 7) * 0x1b);
        keys[round] = std::array::from_fn(|at| {
            word[at % 4] ^= previous[at];
            word[at % 4]
        });
    }
    keys[1..].iter_mut().for_each(|key| *key = xor(*key, [sbox::CONSTANT; 16]));
    keys
}

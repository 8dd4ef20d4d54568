//! AES-128 on wire labels, for the garbler and the evaluator alike.
//!
//! The state is bit-sliced: a [`Wire`] is one bit of every byte of a block, so each gate of the
//! S-box is a batch that fills the vector kernels.

use bb_dpienc::{Block, Kernel, WIDTH, Wire, xor};
use zeroize::Zeroizing;

use super::sbox;
use super::schedule::{SCHEDULE, Step};

pub const ROUNDS: usize = 10;

/// The gate operations, which differ between the garbler and the evaluator. An operand is a wire,
/// and the slot that holds its [`permute`](Self::permute) result.
pub trait Gates {
    fn permute(&mut self, wire: &Wire, slot: usize);
    fn and(&mut self, operands: [(&Wire, usize); 2], output: &mut Wire);
    fn add_round_key(&mut self, round: usize, state: &mut [Wire]);
}

/// Encrypts in place the state, which is the first 8 of [`SCHEDULE`]'s wires, lowest bit first.
pub fn encrypt(kernel: Kernel, gates: &mut impl Gates, wires: &mut [Wire]) {
    let schedule = &*SCHEDULE;
    kernel.vectorised(
        #[inline(always)]
        || {
            gates.add_round_key(0, &mut wires[..8]);
            for round in 1..=ROUNDS {
                for &step in &schedule.steps {
                    match step {
                        Step::Permute { wire, slot } => gates.permute(&wires[wire], slot),
                        Step::Xor(places) => {
                            let [left, right, output] = apart(wires, places);
                            *output = sum(left, right);
                        }
                        Step::And(places, slots) => {
                            let [left, right, output] = apart(wires, places);
                            gates.and([(left, slots[0]), (right, slots[1])], output);
                        }
                    }
                }
                let (state, inner) = wires.split_at_mut(8);
                shift_and_mix(schedule.outputs.map(|wire| &inner[wire - 8]), round < ROUNDS, state);
                gates.add_round_key(round, state);
            }
        },
    )
}

#[inline(always)]
fn apart(wires: &mut [Wire], places: [usize; 3]) -> [&mut Wire; 3] {
    wires.get_disjoint_mut(places).expect("a gate's three wires differ")
}

#[inline(always)]
pub fn sum(left: &Wire, right: &Wire) -> Wire {
    let mut sum = *left;
    crate::xor_into(sum.0.as_flattened_mut(), right.0.as_flattened());
    sum
}

/// Where a byte of the block lies in a wire: row by row, so that `MixColumns` adds runs of labels.
pub fn place_of(byte: usize) -> usize {
    byte % 4 * 4 + byte / 4
}

/// `ShiftRows`, and if it `mixes` then `out[r] = 2·(a[r] + a[r+1]) + a[r+1] + a[r+2] + a[r+3]`
/// (FIPS 197, section 5.1.3).
#[inline(always)]
fn shift_and_mix(substituted: [&Wire; 8], mixes: bool, state: &mut [Wire]) {
    #[inline(always)]
    fn gathered(wire: &Wire, source: impl Fn(usize) -> usize) -> Wire {
        let mut gathered = Wire::default();
        for at in 0..WIDTH {
            gathered.0[at] = wire.0[source(at)];
        }
        gathered
    }
    let shifted = |at: usize| at / 4 * 4 + (at + at / 4) % 4;
    let below = |rows: usize| move |at: usize| (at + 4 * rows) % WIDTH;
    let (mut highest, mut lower) = (Wire::default(), Wire::default());
    if mixes {
        let bit = gathered(substituted[7], shifted);
        highest = sum(&bit, &gathered(&bit, below(1)));
    }
    for (nth, (wire, output)) in substituted.into_iter().zip(state).enumerate() {
        *output = gathered(wire, shifted);
        if mixes {
            let next = gathered(output, below(1));
            let pairs = sum(output, &next);
            *output = sum(&sum(&next, &gathered(&pairs, below(2))), &lower);
            if matches!(nth, 0 | 1 | 3 | 4) {
                *output = sum(output, &highest);
            }
            lower = pairs;
        }
    }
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

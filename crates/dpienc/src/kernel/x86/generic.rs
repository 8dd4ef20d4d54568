//! The kernel bodies. Each works on `N` vectors at a time, and on the rest one block at a time.
//!
//! Every function has [`Vector`]'s safety condition, and is inlined into a caller that enables the
//! instructions. Hence plain loops: a closure would be compiled without them.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::arch::x86_64::__m128i;

use super::vector::Vector;
use crate::Block;

const ROUND_CONSTANTS: [u8; 10] = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36];

/// `RotWord` of the last word, in all four columns.
const ROTATED_LAST_WORD: Block = [13, 14, 15, 12, 13, 14, 15, 12, 13, 14, 15, 12, 13, 14, 15, 12];

/// Zero in words 0 and 1; word 1 in words 2 and 3.
const SECOND_WORD_UP: Block = [128, 128, 128, 128, 128, 128, 128, 128, 4, 5, 6, 7, 4, 5, 6, 7];

/// One step of the key expansion (FIPS 197, section 5.2):
///
/// ```text
/// t = SubWord(RotWord(w3)) ⊕ rcon
/// (w0, w1, w2, w3) = (t⊕w0, t⊕w0⊕w1, t⊕w0⊕w1⊕w2, t⊕w0⊕w1⊕w2⊕w3)
/// ```
///
/// With four equal columns `ShiftRows` does nothing, so a last round computes `t`. Unlike
/// `aeskeygenassist`, that is pipelined and has wide forms.
#[inline(always)]
unsafe fn next_key<V: Vector>(key: V, constant: V) -> V {
    let t = key.shuffle_bytes(V::splat(&ROTATED_LAST_WORD)).last_round(constant);
    let pairs = key.xor(key.shift_u64_by_word());
    pairs.xor(pairs.shuffle_bytes(V::splat(&SECOND_WORD_UP))).xor(t)
}

#[inline(always)]
unsafe fn round_constant<V: Vector>(round: usize) -> V {
    let c = ROUND_CONSTANTS[round];
    V::splat(&[c, 0, 0, 0, c, 0, 0, 0, c, 0, 0, 0, c, 0, 0, 0])
}

#[inline(always)]
unsafe fn load<V: Vector, const N: usize>(blocks: &[Block]) -> [V; N] {
    let mut vectors = [V::load(blocks); N];
    for i in 1..N {
        vectors[i] = V::load(&blocks[i * V::BLOCKS..]);
    }
    vectors
}

#[inline(always)]
unsafe fn store<V: Vector, const N: usize>(vectors: [V; N], blocks: &mut [Block]) {
    for i in 0..N {
        vectors[i].store(&mut blocks[i * V::BLOCKS..]);
    }
}

#[inline(always)]
unsafe fn rounds<V: Vector, const N: usize>(schedule: &[Block; 11], mut state: [V; N]) -> [V; N] {
    for i in 0..N {
        state[i] = state[i].xor(V::splat(&schedule[0]));
    }
    for key in &schedule[1..10] {
        for i in 0..N {
            state[i] = state[i].round(V::splat(key));
        }
    }
    for i in 0..N {
        state[i] = state[i].last_round(V::splat(&schedule[10]));
    }
    state
}

#[inline(always)]
pub unsafe fn expand(key: &Block) -> [Block; 11] {
    let mut schedule = [*key; 11];
    let mut key = __m128i::splat(key);
    for round in 0..10 {
        key = next_key(key, round_constant(round));
        key.store(&mut schedule[round + 1..]);
    }
    schedule
}

#[inline(always)]
pub unsafe fn encrypt<V: Vector, const N: usize>(schedule: &[Block; 11], blocks: &mut [Block]) {
    let mut groups = blocks.chunks_exact_mut(N * V::BLOCKS);
    for group in &mut groups {
        store(rounds::<V, N>(schedule, load(group)), group);
    }
    for one in groups.into_remainder().chunks_exact_mut(1) {
        store(rounds::<__m128i, 1>(schedule, load(one)), one);
    }
}

#[inline(always)]
pub unsafe fn encrypt_each<V: Vector, const N: usize>(keys: &[Block], blocks: &mut [Block]) {
    let mut key_groups = keys.chunks_exact(N * V::BLOCKS);
    let mut groups = blocks.chunks_exact_mut(N * V::BLOCKS);
    for (keys, group) in (&mut key_groups).zip(&mut groups) {
        encrypt_group_each::<V, N>(keys, group);
    }
    for (key, one) in key_groups.remainder().chunks(1).zip(groups.into_remainder().chunks_mut(1)) {
        encrypt_group_each::<__m128i, 1>(key, one);
    }
}

/// Expands each key in step with its rounds, so that no schedule is ever stored.
#[inline(always)]
unsafe fn encrypt_group_each<V: Vector, const N: usize>(keys: &[Block], blocks: &mut [Block]) {
    let (mut keys, mut state) = (load::<V, N>(keys), load::<V, N>(blocks));
    for i in 0..N {
        state[i] = state[i].xor(keys[i]);
    }
    for round in 0..9 {
        for i in 0..N {
            keys[i] = next_key(keys[i], round_constant(round));
            state[i] = state[i].round(keys[i]);
        }
    }
    for i in 0..N {
        state[i] = state[i].last_round(next_key(keys[i], round_constant(9)));
    }
    store(state, blocks);
}

#[inline(always)]
pub unsafe fn hash<V: Vector, const N: usize>(
    schedule: &[Block; 11],
    mut tweak: u64,
    blocks: &mut [Block],
) {
    let mut groups = blocks.chunks_exact_mut(N * V::BLOCKS);
    for group in &mut groups {
        hash_group::<V, N>(schedule, tweak, group);
        tweak += group.len() as u64;
    }
    for one in groups.into_remainder().chunks_exact_mut(1) {
        hash_group::<__m128i, 1>(schedule, tweak, one);
        tweak += 1;
    }
}

#[inline(always)]
unsafe fn hash_group<V: Vector, const N: usize>(
    schedule: &[Block; 11],
    tweak: u64,
    blocks: &mut [Block],
) {
    const fn block(number: u64) -> Block {
        (number as u128).to_le_bytes()
    }
    let mut tweaks =
        V::splat(&block(tweak)).add_u64(V::load(&[block(0), block(1), block(2), block(3)]));
    let once = rounds::<V, N>(schedule, load(blocks));
    let mut twice = once;
    for i in 0..N {
        twice[i] = twice[i].xor(tweaks);
        tweaks = tweaks.add_u64(V::splat(&block(V::BLOCKS as u64)));
    }
    twice = rounds(schedule, twice);
    for i in 0..N {
        twice[i] = twice[i].xor(once[i]);
    }
    store(twice, blocks);
}

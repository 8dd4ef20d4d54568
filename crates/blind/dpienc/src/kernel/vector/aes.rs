//! AES under one key, and under a key for each block.

use std::ops::Range;

use super::arch::Single;
use super::register::Vector;
use crate::Block;

pub type RoundKeys = [Block; 11];

const ROUND_CONSTANTS: [u8; 10] = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36];

/// `RotWord` of each column, and then the inverse of `ShiftRows`.
const ROTATED: Block = [1, 14, 11, 4, 5, 2, 15, 8, 9, 6, 3, 12, 13, 10, 7, 0];

/// The key expansions (FIPS 197, section 5.2) of four vectors of keys. One step is
///
/// ```text
/// t = SubWord(RotWord(w3)) ⊕ rcon
/// (w0, w1, w2, w3) = (t⊕w0, t⊕w0⊕w1, t⊕w0⊕w1⊕w2, t⊕w0⊕w1⊕w2⊕w3)
/// ```
///
/// so the last words alone, `a(r)`, decide all: `a(r+1) = t ⊕ a(r−3)`. Each block here holds the
/// last words of four keys, and one last round of AES takes them all a step on. Unlike
/// `aeskeygenassist`, that is pipelined and has wide forms.
struct Expansion<V>([V; 4]);

impl<V: Vector> Expansion<V> {
    #[inline(always)]
    unsafe fn new(keys: [V; 4]) -> Self {
        let [w0, w1, w2, w3] = transpose(keys);
        Self([w3, w2.xor(w3), w1.xor(w3), w0.xor(w1).xor(w2).xor(w3)])
    }

    #[inline(always)]
    unsafe fn next(&mut self, round: usize) -> [V; 4] {
        let [a1, a2, a3, a4] = self.0;
        let constant = V::of(u128::from(ROUND_CONSTANTS[round]) * (u128::MAX / 0xffff_ffff));
        let a0 = a1.shuffle_bytes(V::splat(&ROTATED)).last_round(V::of(0), a4.xor(constant));
        self.0 = [a0, a1, a2, a3];
        let w2 = a0.xor(a1);
        transpose([w2.xor(a2.xor(a3)), a0.xor(a2), w2, a0])
    }
}

/// Transposes the 32-bit words in each block of four vectors.
#[inline(always)]
unsafe fn transpose<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    let ([ab_low, ab_high], [cd_low, cd_high]) = (a.zip_u32(b), c.zip_u32(d));
    let ([first, second], [third, fourth]) = (ab_low.zip_u64(cd_low), ab_high.zip_u64(cd_high));
    [first, second, third, fourth]
}

#[inline(always)]
pub unsafe fn load<V: Vector, const N: usize>(blocks: &[Block]) -> [V; N] {
    let mut vectors = [V::load(blocks); N];
    for i in 1..N {
        vectors[i] = V::load(&blocks[i * V::BLOCKS..]);
    }
    vectors
}

#[inline(always)]
pub unsafe fn store<V: Vector, const N: usize>(vectors: [V; N], blocks: &mut [Block]) {
    for i in 0..N {
        vectors[i].store(&mut blocks[i * V::BLOCKS..]);
    }
}

#[inline(always)]
pub unsafe fn xor<V: Vector, const N: usize>(mut left: [V; N], right: [V; N]) -> [V; N] {
    for i in 0..N {
        left[i] = left[i].xor(right[i]);
    }
    left
}

#[inline(always)]
unsafe fn start<V: Vector, const N: usize>(mut blocks: [V; N], keys: [V; N]) -> [V; N] {
    for i in 0..N {
        blocks[i] = blocks[i].start(keys[i]);
    }
    blocks
}

#[inline(always)]
pub unsafe fn rounds<V: Vector, const N: usize>(keys: &RoundKeys, state: [V; N]) -> [V; N] {
    let mut state = start(state, [V::splat(&keys[0]); N]);
    for round in 1..10 {
        for i in 0..N {
            state[i] = state[i].round(V::splat(&keys[round - 1]), V::splat(&keys[round]));
        }
    }
    for i in 0..N {
        state[i] = state[i].last_round(V::splat(&keys[9]), V::splat(&keys[10]));
    }
    state
}

/// Like [`rounds`], and calls `meanwhile` for each block, between the rounds.
#[inline(always)]
pub unsafe fn rounds_while<V: Vector, const N: usize>(
    keys: &RoundKeys,
    state: [V; N],
    mut meanwhile: impl FnMut(usize),
) -> [V; N] {
    let mut state = start(state, [V::splat(&keys[0]); N]);
    macro_rules! rounds {
        ($($round:literal)*) => {$(
            for i in 0..N {
                let earlier = V::splat(&keys[$round - 1]);
                state[i] = state[i].round(earlier, V::splat(&keys[$round])).pinned();
            }
            for nth in N * V::BLOCKS * ($round - 1) / 9..N * V::BLOCKS * $round / 9 {
                meanwhile(nth);
            }
        )*};
    }
    rounds!(1 2 3 4 5 6 7 8 9);
    for i in 0..N {
        state[i] = state[i].last_round(V::splat(&keys[9]), V::splat(&keys[10]));
    }
    state
}

/// `N` vectors of blocks that count up from `first`.
#[inline(always)]
pub unsafe fn count_from<V: Vector, const N: usize>(first: u64) -> [V; N] {
    const STEPS: [Block; 4] =
        [0u128.to_le_bytes(), 1u128.to_le_bytes(), 2u128.to_le_bytes(), 3u128.to_le_bytes()];
    let mut vectors = [V::of(first.into()).add_u64(V::load(&STEPS)); N];
    for i in 1..N {
        vectors[i] = vectors[i - 1].add_u64(V::of(V::BLOCKS as u128));
    }
    vectors
}

#[inline(always)]
pub unsafe fn expand(key: &Block) -> RoundKeys {
    let mut keys = [*key; 11];
    let mut expansion = Expansion::new([Single::splat(key); 4]);
    for round in 0..10 {
        expansion.next(round)[0].store(&mut keys[round + 1..]);
    }
    keys
}

#[inline(always)]
pub unsafe fn encrypt<V: Vector>(keys: &RoundKeys, blocks: &mut [Block]) {
    #[inline(always)]
    unsafe fn group<V: Vector, const N: usize>(
        at: Range<usize>,
        keys: &RoundKeys,
        blocks: &mut [Block],
    ) {
        let blocks = &mut blocks[at];
        store(rounds::<V, N>(keys, load(blocks)), blocks);
    }
    in_groups!(blocks.len(), group(keys, blocks));
}

#[inline(always)]
pub unsafe fn encrypt_each<V: Vector, S>(
    keys: &[Block],
    blocks: &mut [Block],
    mut side: S,
    meanwhile: impl Fn(&mut S, usize),
) -> S {
    let mut key_groups = keys.chunks_exact(4 * V::BLOCKS);
    let (mut groups, mut done) = (blocks.chunks_exact_mut(4 * V::BLOCKS), 0);
    for (keys, group) in (&mut key_groups).zip(&mut groups) {
        store(
            encrypt_group_each::<V>(
                load(keys),
                load(group),
                #[inline(always)]
                |nth| meanwhile(&mut side, done + nth),
            ),
            group,
        );
        done += 4 * V::BLOCKS;
    }
    for (keys, few) in key_groups.remainder().chunks(4).zip(groups.into_remainder().chunks_mut(4)) {
        let (mut key_vectors, mut state) = ([Single::of(0); 4], [Single::of(0); 4]);
        for i in 0..few.len() {
            (key_vectors[i], state[i]) = (Single::splat(&keys[i]), Single::splat(&few[i]));
        }
        state = encrypt_group_each(key_vectors, state, drop);
        for i in 0..few.len() {
            state[i].store(&mut few[i..]);
            meanwhile(&mut side, done);
            done += 1;
        }
    }
    side
}

/// Expands each key in step with its rounds, so that no schedule is ever stored.
#[inline(always)]
unsafe fn encrypt_group_each<V: Vector>(
    mut keys: [V; 4],
    blocks: [V; 4],
    mut meanwhile: impl FnMut(usize),
) -> [V; 4] {
    let (mut expansion, mut state) = (Expansion::new(keys), start(blocks, keys));
    // Written out, as the compiler would leave a loop, and move the expansion's words each time.
    macro_rules! rounds {
        ($($kind:ident $round:literal),*) => {$(
            let earlier = std::mem::replace(&mut keys, expansion.next($round));
            for i in 0..4 {
                state[i] = state[i].$kind(earlier[i], keys[i]).pinned();
            }
            for nth in V::BLOCKS * $round / 2..V::BLOCKS * usize::min($round + 1, 8) / 2 {
                meanwhile(nth);
            }
        )*};
    }
    rounds!(round 0, round 1, round 2, round 3, round 4, round 5, round 6, round 7, round 8);
    rounds!(last_round 9);
    state
}

#[inline(always)]
pub unsafe fn hash<V: Vector>(keys: &RoundKeys, first_tweak: u64, blocks: &mut [Block]) {
    #[inline(always)]
    unsafe fn group<V: Vector, const N: usize>(
        at: Range<usize>,
        keys: &RoundKeys,
        first_tweak: u64,
        blocks: &mut [Block],
    ) {
        let (tweaks, blocks) = (count_from(first_tweak + at.start as u64), &mut blocks[at]);
        store(tweaked::<V, N>(keys, load(blocks), tweaks), blocks);
    }
    in_groups!(blocks.len(), group(keys, first_tweak, blocks));
}

#[inline(always)]
pub unsafe fn hash_tweaked<V: Vector>(
    keys: &RoundKeys,
    blocks: &[Block],
    tweaks: &mut [Block],
    mut meanwhile: impl FnMut(usize),
) {
    #[inline(always)]
    unsafe fn group<V: Vector, const N: usize>(
        at: Range<usize>,
        keys: &RoundKeys,
        blocks: &[Block],
        tweaks: &mut [Block],
        meanwhile: &mut impl FnMut(usize),
    ) {
        let (start, blocks, tweaks) = (at.start, &blocks[at.clone()], &mut tweaks[at]);
        let once = rounds_while::<V, N>(
            keys,
            load(blocks),
            #[inline(always)]
            |nth| meanwhile(start + nth),
        );
        store(xor(once, rounds(keys, xor(once, load(tweaks)))), tweaks);
    }
    in_groups!(blocks.len(), group(keys, blocks, tweaks, &mut meanwhile));
}

#[inline(always)]
unsafe fn tweaked<V: Vector, const N: usize>(
    keys: &RoundKeys,
    blocks: [V; N],
    tweaks: [V; N],
) -> [V; N] {
    let once = rounds(keys, blocks);
    xor(once, rounds(keys, xor(once, tweaks)))
}

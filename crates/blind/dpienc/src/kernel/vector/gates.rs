//! The garbler's side of half-gates.

use super::aes::{RoundKeys, count_from, load, rounds, store, xor};
use super::register::Vector;
use crate::gates::{Operand, WIDTH};
use crate::{Block, Wire};

#[inline(always)]
pub unsafe fn permute_both<V: Vector>(
    keys: &RoundKeys,
    delta: &Block,
    zeros: &Wire,
    permuted: &mut [Wire; 2],
) {
    for at in (0..WIDTH).step_by(4 * V::BLOCKS) {
        let ([a, b, c, d], delta) = (load::<V, 4>(&zeros.0[at..]), V::splat(delta));
        let [a, b, c, d, e, f, g, h] =
            rounds(keys, [a, b, c, d, a.xor(delta), b.xor(delta), c.xor(delta), d.xor(delta)]);
        store([a, b, c, d], &mut permuted[0].0[at..]);
        store([e, f, g, h], &mut permuted[1].0[at..]);
    }
}

/// The vector form of the portable kernel's `garble_and`.
#[inline(always)]
pub unsafe fn garble_and<V: Vector>(
    keys: &RoundKeys,
    delta: &Block,
    first_tweak: u64,
    operands: &[Operand<'_>; 2],
    output: &mut Wire,
    tables: &mut Vec<Block>,
) {
    let [left, right] = operands;
    tables.reserve(2 * WIDTH);
    let rows = &mut tables.spare_capacity_mut()[..2 * WIDTH];
    let [mut s0] = count_from::<V, 1>(first_tweak);
    for at in (0..WIDTH).step_by(2 * V::BLOCKS) {
        let (step, to_right) = (V::of(V::BLOCKS as u128), V::of(WIDTH as u128));
        let s1 = s0.add_u64(step);
        let (t0, t1) = (s0.add_u64(to_right), s1.add_u64(to_right));
        let ([a0, a1], [a2, a3]) =
            (load(&left.permuted[0].0[at..]), load(&left.permuted[1].0[at..]));
        let ([b0, b1], [b2, b3]) =
            (load(&right.permuted[0].0[at..]), load(&right.permuted[1].0[at..]));
        let once = [a0, a1, a2, a3, b0, b1, b2, b3];
        let hashes = xor(once, rounds(keys, xor(once, [s0, s1, s0, s1, t0, t1, t0, t1])));
        for i in 0..2 {
            let at = at + i * V::BLOCKS;
            let (a, b) = (V::load(&left.zeros.0[at..]), V::load(&right.zeros.0[at..]));
            let (a_colour, b_colour) = (colour(a), colour(b));
            let right_sum = hashes[4 + i].xor(hashes[6 + i]);
            let garbler_row = hashes[i].xor(hashes[2 + i]).xor(b_colour.and(V::splat(delta)));
            let garbler_half = hashes[i].xor(a_colour.and(garbler_row));
            let evaluator_half = hashes[4 + i].xor(b_colour.and(right_sum));
            garbler_half.xor(evaluator_half).store(&mut output.0[at..]);
            for (row, at) in [(garbler_row, at), (right_sum.xor(a), WIDTH + at)] {
                // SAFETY: the slice is one vector long.
                rows[at..][..V::BLOCKS].as_mut_ptr().cast::<V>().write_unaligned(row);
            }
        }
        s0 = s1.add_u64(step);
    }
    // SAFETY: the loop has written every block of `rows`.
    tables.set_len(tables.len() + 2 * WIDTH);
}

/// Each label's lowest bit, in all its bits.
#[inline(always)]
unsafe fn colour<V: Vector>(labels: V) -> V {
    V::of(0).sub_u8(labels.and(V::of(1))).shuffle_bytes(V::of(0))
}

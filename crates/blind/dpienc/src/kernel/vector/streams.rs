//! Sums of counter-mode streams, with the running sum in registers.

use super::aes::{RoundKeys, count_from, rounds, store, xor};
use super::register::Vector;
use crate::{STREAM_BITS, STRIP_LEN, Strip};

/// Vectors that are encrypted together, which hide a round's latency.
const N: usize = 8;

#[inline(always)]
pub unsafe fn sum_streams<V: Vector>(
    schedules: &[RoundKeys],
    first: u64,
    all: &mut Strip,
    by_bit: &mut [Strip; STREAM_BITS],
) {
    const { assert!(STRIP_LEN.is_multiple_of(N * V::BLOCKS)) };
    for start in (0..STRIP_LEN).step_by(N * V::BLOCKS) {
        let counters = count_from::<V, N>(first + start as u64);
        let mut running = [V::of(0); N];
        // The running sums, added up by the number of zeros in which their count of streams ends.
        let mut by_zeros = [running; STREAM_BITS + 1];
        for nth in 0..schedules.len() {
            running = xor(running, rounds(&schedules[nth], counters));
            let total = &mut by_zeros[(nth + 1).trailing_zeros() as usize];
            *total = xor(*total, running);
        }
        store(running, &mut all[start..]);
        for bit in (0..STREAM_BITS).rev() {
            running = xor(running, by_zeros[bit]);
            store(running, &mut by_bit[bit][start..]);
        }
    }
}

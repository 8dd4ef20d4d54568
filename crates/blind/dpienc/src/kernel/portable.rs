//! The kernel for any processor, on the `aes` crate. It states what the others compute.

use aes::cipher::{BlockEncrypt, KeyInit};
use bb_manifest::TableShape;

use crate::gates::{Operand, WIDTH};
use crate::{Block, STREAM_BITS, Strip, Wire, times, xor};

pub type Schedule = aes::Aes128Enc;

/// The most blocks that any of the crate's backends works on at once.
const GROUP: usize = 8;

pub fn expand(key: &Block) -> Schedule {
    Schedule::new(key.into())
}

pub fn encrypt(schedule: &Schedule, blocks: &mut [Block]) {
    let (groups, rest) = blocks.as_chunks_mut::<GROUP>();
    for group in groups {
        let mut work = group.map(aes::Block::from);
        schedule.encrypt_blocks(&mut work);
        *group = work.map(Block::from);
    }
    for block in rest {
        schedule.encrypt_block(block.into());
    }
}

pub fn encrypt_each<S>(
    keys: &[Block],
    blocks: &mut [Block],
    mut side: S,
    meanwhile: impl Fn(&mut S, usize),
) -> S {
    for (index, (key, block)) in keys.iter().zip(blocks).enumerate() {
        expand(key).encrypt_block(block.into());
        meanwhile(&mut side, index);
    }
    side
}

pub fn hash(schedule: &Schedule, first_tweak: u64, blocks: &mut [Block]) {
    for (group, first) in blocks.chunks_mut(GROUP).zip((first_tweak..).step_by(GROUP)) {
        let mut tweaks: [Block; GROUP] =
            std::array::from_fn(|nth| u128::from(first + nth as u64).to_le_bytes());
        hash_tweaked(schedule, group, &mut tweaks[..group.len()], drop);
        group.copy_from_slice(&tweaks[..group.len()]);
    }
}

pub fn hash_tweaked(
    schedule: &Schedule,
    blocks: &[Block],
    tweaks: &mut [Block],
    meanwhile: impl FnMut(usize),
) {
    (0..blocks.len()).for_each(meanwhile);
    for (blocks, tweaks) in blocks.chunks(GROUP).zip(tweaks.chunks_mut(GROUP)) {
        let once = &mut [[0; 16]; GROUP][..blocks.len()];
        once.copy_from_slice(blocks);
        encrypt(schedule, once);
        finish_hashes(schedule, once, tweaks);
    }
}

fn finish_hashes(schedule: &Schedule, once: &[Block], tweaks: &mut [Block]) {
    tweaks.iter_mut().zip(once).for_each(|(tweak, once)| *tweak = xor(*tweak, *once));
    encrypt(schedule, tweaks);
    tweaks.iter_mut().zip(once).for_each(|(twice, once)| *twice = xor(*twice, *once));
}

pub fn sum_streams(
    schedules: &[Schedule],
    first: u64,
    all: &mut Strip,
    by_bit: &mut [Strip; STREAM_BITS],
) {
    let add = |sum: &mut Strip, strip: &Strip| {
        sum.iter_mut().zip(strip).for_each(|(sum, block)| *sum = xor(*sum, *block));
    };
    let counters: Strip = std::array::from_fn(|nth| u128::from(first + nth as u64).to_le_bytes());
    (*all, *by_bit) = Default::default();
    for (count, schedule) in (1usize..).zip(schedules) {
        let mut stream = counters;
        encrypt(schedule, &mut stream);
        add(all, &stream);
        let multiples = by_bit.iter_mut().take(count.trailing_zeros() as usize + 1);
        multiples.for_each(|sum| add(sum, all));
    }
}

/// The cells and the fingerprint come from separate bits of a 128-bit hash.
pub fn place(
    schedule: &Schedule,
    (shape, delta): (&TableShape, &Block),
    entries: &[Block],
    places: &mut [Block],
    products: &mut [Block],
    meanwhile: impl FnMut(usize),
) {
    (0..entries.len()).for_each(meanwhile);
    let (segment, mut power) = (1u32 << shape.segment_bits, u128::from_le_bytes(*delta));
    let starts = u64::from((shape.segments - 2) * segment);
    let powers: [Block; TableShape::CELL_BITS] = std::array::from_fn(|_| {
        let next = double(power);
        std::mem::replace(&mut power, next).to_le_bytes()
    });
    places.copy_from_slice(entries);
    encrypt(schedule, places);
    for ((entry, place), product) in entries.iter().zip(places).zip(products) {
        let hash = u128::from_le_bytes(xor(*place, *entry));
        let first = ((u64::from(hash as u32) * starts) >> 32) as u32;
        let later =
            |nth: u32| (first + nth * segment) ^ ((hash >> (16 + 16 * nth)) as u32 & (segment - 1));
        place.copy_from_slice([first, later(1), later(2), 0].map(u32::to_le_bytes).as_flattened());
        let fingerprint = (hash >> (128 - TableShape::CELL_BITS)) as u64;
        let terms =
            powers.iter().enumerate().map(|(bit, power)| times((fingerprint >> bit) as u8, power));
        *product = terms.fold([0; 16], xor);
    }
}

pub fn permute_both(schedule: &Schedule, delta: &Block, zeros: &Wire, permuted: &mut [Wire; 2]) {
    *permuted = [*zeros, Wire(zeros.0.map(|zero| xor(zero, *delta)))];
    permuted.iter_mut().for_each(|wire| encrypt(schedule, &mut wire.0));
}

/// Figure 2 of Zahur, Rosulek and Evans (2015).
pub fn garble_and(
    schedule: &Schedule,
    delta: &Block,
    first_tweak: u64,
    [left, right]: &[Operand<'_>; 2],
    output: &mut Wire,
    tables: &mut Vec<Block>,
) {
    let hashes = |operand: &Operand<'_>, first: u64| {
        operand.permuted.each_ref().map(|once| {
            let mut tweaks: [Block; WIDTH] =
                std::array::from_fn(|at| u128::from(first + at as u64).to_le_bytes());
            finish_hashes(schedule, &once.0, &mut tweaks);
            tweaks
        })
    };
    let (lefts, rights) = (hashes(left, first_tweak), hashes(right, first_tweak + WIDTH as u64));
    let mut rows = [[[0; 16]; WIDTH]; 2];
    for at in 0..WIDTH {
        let (a, b) = (left.zeros.0[at], right.zeros.0[at]);
        let right_sum = xor(rights[0][at], rights[1][at]);
        let garbler_row = xor(xor(lefts[0][at], lefts[1][at]), times(b[0], delta));
        let garbler_half = xor(lefts[0][at], times(a[0], &garbler_row));
        let evaluator_half = xor(rights[0][at], times(b[0], &right_sum));
        output.0[at] = xor(garbler_half, evaluator_half);
        (rows[0][at], rows[1][at]) = (garbler_row, xor(right_sum, a));
    }
    tables.extend_from_slice(rows.as_flattened());
}

/// Multiplies by `X` in GF(2^128), modulo `X^128 + X^7 + X^2 + X + 1`.
fn double(element: u128) -> u128 {
    (element << 1) ^ (0x87 & 0u128.wrapping_sub(element >> 127))
}

//! Where the `table` suite's entries lie.

use std::ops::Range;

use bb_manifest::TableShape;

use super::aes::{RoundKeys, load, rounds_while, xor};
use super::register::Vector;
use crate::Block;

const Z: u8 = 128;

/// A shuffle that copies the second 32-bit word into the first three.
const FIRST_CELL: Block = [4, 5, 6, 7, 4, 5, 6, 7, 4, 5, 6, 7, Z, Z, Z, Z];
const LATER_CELLS: Block = [Z, Z, Z, Z, 4, 5, Z, Z, 6, 7, Z, Z, Z, Z, Z, Z];
const FINGERPRINT: Block = [11, 12, 13, 14, 15, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z];

/// The vector form of the portable kernel's `place`.
#[inline(always)]
pub unsafe fn place<V: Vector>(
    keys: &RoundKeys,
    (shape, delta): (&TableShape, &Block),
    entries: &[Block],
    places: &mut [Block],
    products: &mut [Block],
    mut meanwhile: impl FnMut(usize),
) {
    in_groups!(
        entries.len(),
        place_group(keys, (shape, delta), entries, places, products, &mut meanwhile)
    );
}

#[inline(always)]
unsafe fn place_group<V: Vector, const N: usize>(
    at: Range<usize>,
    keys: &RoundKeys,
    (shape, delta): (&TableShape, &Block),
    entries: &[Block],
    places: &mut [Block],
    products: &mut [Block],
    meanwhile: &mut impl FnMut(usize),
) {
    let segment = 1u128 << shape.segment_bits;
    let starts = V::of(u128::from(shape.segments - 2) * segment);
    let steps = V::of(segment << 32 | segment << 65);
    let masks = V::of((segment - 1) * (1 << 32 | 1 << 64));
    let entries = load::<V, N>(&entries[at.clone()]);
    let hashes = xor(
        entries,
        rounds_while(
            keys,
            entries,
            #[inline(always)]
            |nth| meanwhile(at.start + nth),
        ),
    );
    let (places, products) = (&mut places[at.clone()], &mut products[at]);
    for i in 0..N {
        let first = hashes[i].mul_u32(starts).shuffle_bytes(V::splat(&FIRST_CELL));
        let later = hashes[i].shuffle_bytes(V::splat(&LATER_CELLS)).and(masks);
        first.add_u64(steps).xor(later).store(&mut places[i * V::BLOCKS..]);

        let fingerprint = hashes[i].shuffle_bytes(V::splat(&FINGERPRINT));
        let low = fingerprint.carryless::<0x00>(V::splat(delta));
        let high = fingerprint.carryless::<0x10>(V::splat(delta));
        let (raised, overflow) = (V::of(0).zip_u64(high)[0], high.carryless::<0x01>(V::of(0x87)));
        low.xor(raised).xor(overflow).store(&mut products[i * V::BLOCKS..]);
    }
}

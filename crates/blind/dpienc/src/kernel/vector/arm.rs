//! The vector of ARMv8's cryptographic extension.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::register::Vector;
use crate::Block;

/// The vector of one block, which is the only one.
pub type Single = uint8x16_t;

/// Proof that the processor has AES and PMULL: only [`Unit::detect`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(());

/// Evaluates `$call`, compiled for the instructions of `$unit`, with `$vector` as its widest vector.
macro_rules! on_unit {
    ($unit:expr, $vector:ident => $call:expr) => {{
        type $vector = arch::Single;
        arch::bits128(
            #[inline(always)]
            move || $call,
        )
    }};
}
pub(super) use on_unit;

#[target_feature(enable = "aes")]
pub fn bits128<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Unit {
    /// The unit, if this processor has it.
    pub fn detect() -> impl Iterator<Item = Self> {
        // Rust's feature of this name includes PMULL.
        let is_usable = is_aarch64_feature_detected!("aes") && cfg!(target_endian = "little");
        is_usable.then_some(Self(())).into_iter()
    }

    pub fn name(self) -> &'static str {
        "armv8"
    }

    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: a `Unit` exists only if `detect` found the feature.
        unsafe { bits128(work) }
    }
}

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch of any address reads nothing.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
    }
}

/// Makes methods of two vectors.
macro_rules! binary {
    ($($name:ident($left:ident, $right:ident) -> $result:ty = $value:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name(self, $right: Self) -> $result {
            let $left = self;
            $value
        }
    )*};
}

impl Vector for Single {
    const BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn load(blocks: &[Block]) -> Self {
        Self::splat(&blocks[0])
    }

    #[inline(always)]
    unsafe fn store(self, blocks: &mut [Block]) {
        // SAFETY: a block is 16 bytes long, and the store needs no alignment.
        unsafe { vst1q_u8(blocks[0].as_mut_ptr(), self) }
    }

    #[inline(always)]
    unsafe fn splat(block: &Block) -> Self {
        // SAFETY: a block is 16 bytes long, and the load needs no alignment.
        unsafe { vld1q_u8(block.as_ptr()) }
    }

    binary! {
        xor(a, b) -> Self = veorq_u8(a, b);
        and(a, b) -> Self = vandq_u8(a, b);
        sub_u8(a, b) -> Self = vsubq_u8(a, b);
        shuffle_bytes(a, indices) -> Self = vqtbl1q_u8(a, indices);
        add_u64(a, b) -> Self = vreinterpretq_u8_u64(vaddq_u64(halves(a), halves(b)));
        mul_u32(a, b) -> Self = vreinterpretq_u8_u64(vmull_u32(vmovn_u64(halves(a)), vmovn_u64(halves(b))));
        zip_u32(a, b) -> [Self; 2] = {
            let (a, b) = (vreinterpretq_u32_u8(a), vreinterpretq_u32_u8(b));
            [vreinterpretq_u8_u32(vzip1q_u32(a, b)), vreinterpretq_u8_u32(vzip2q_u32(a, b))]
        };
        zip_u64(a, b) -> [Self; 2] = {
            let (a, b) = (halves(a), halves(b));
            [vreinterpretq_u8_u64(vzip1q_u64(a, b)), vreinterpretq_u8_u64(vzip2q_u64(a, b))]
        };
    }

    #[inline]
    #[target_feature(enable = "aes")]
    unsafe fn carryless<const HALVES: i32>(self, other: Self) -> Self {
        let (left, right) = (half(self, HALVES & 0x01 != 0), half(other, HALVES & 0x10 != 0));
        vreinterpretq_u8_p128(vmull_p64(left, right))
    }

    #[inline(always)]
    unsafe fn start(self, _: Self) -> Self {
        self
    }

    #[inline]
    #[target_feature(enable = "aes")]
    unsafe fn round(self, earlier_key: Self, _: Self) -> Self {
        vaesmcq_u8(vaeseq_u8(self, earlier_key))
    }

    #[inline]
    #[target_feature(enable = "aes")]
    unsafe fn last_round(self, earlier_key: Self, key: Self) -> Self {
        vaeseq_u8(self, earlier_key).xor(key)
    }

    #[inline(always)]
    unsafe fn pinned(mut self) -> Self {
        // SAFETY: there is no instruction.
        unsafe { asm!("/* {:v} */", inout(vreg) self, options(nomem, nostack, preserves_flags)) };
        self
    }
}

#[inline(always)]
unsafe fn halves(vector: Single) -> uint64x2_t {
    vreinterpretq_u64_u8(vector)
}

#[inline(always)]
unsafe fn half(vector: Single, is_upper: bool) -> u64 {
    if is_upper { vgetq_lane_u64::<1>(halves(vector)) } else { vgetq_lane_u64::<0>(halves(vector)) }
}

//! The vectors of AES-NI, VAES-256 and VAES-512.

use std::arch::asm;
use std::arch::x86_64::*;

use super::register::Vector;
use crate::Block;

/// The vector of one block, which every unit has.
pub type Single = __m128i;

/// Proof that the processor has a width's instructions: only [`Unit::detect`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(pub(super) Width);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Bits512,
    Bits256,
    Bits128,
}

/// Evaluates `$call`, compiled for the instructions of `$unit`, with `$vector` as its widest vector.
macro_rules! on_unit {
    ($unit:expr, $vector:ident => $call:expr) => {
        match $unit.0 {
            arch::Width::Bits512 => on_unit!(bits512, __m512i, $vector, $call),
            arch::Width::Bits256 => on_unit!(bits256, __m256i, $vector, $call),
            arch::Width::Bits128 => on_unit!(bits128, __m128i, $vector, $call),
        }
    };
    ($width:ident, $type:ident, $vector:ident, $call:expr) => {{
        type $vector = std::arch::x86_64::$type;
        arch::$width(
            #[inline(always)]
            move || $call,
        )
    }};
}
pub(super) use on_unit;

#[target_feature(enable = "aes,pclmulqdq,ssse3,avx2,bmi1,bmi2,vaes,vpclmulqdq,avx512f,avx512bw")]
pub fn bits512<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "aes,pclmulqdq,ssse3,avx2,bmi1,bmi2,vaes,vpclmulqdq")]
pub fn bits256<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "aes,pclmulqdq,ssse3")]
pub fn bits128<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Unit {
    /// The units that this processor has, the widest first.
    pub fn detect() -> impl Iterator<Item = Self> {
        use is_x86_feature_detected as has;
        let bits128 = has!("aes") && has!("pclmulqdq") && has!("ssse3");
        let has_avx2 = has!("avx2") && has!("bmi1") && has!("bmi2");
        let bits256 = bits128 && has_avx2 && has!("vaes") && has!("vpclmulqdq");
        let bits512 = bits256 && has!("avx512f") && has!("avx512bw");
        [(bits512, Width::Bits512), (bits256, Width::Bits256), (bits128, Width::Bits128)]
            .into_iter()
            .filter_map(|(present, width)| present.then_some(Self(width)))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Width::Bits512 => "vaes-512",
            Width::Bits256 => "vaes-256",
            Width::Bits128 => "aes-ni",
        }
    }

    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: a `Unit` exists only if `detect` found every feature of its width.
        unsafe {
            match self.0 {
                Width::Bits512 => bits512(work),
                Width::Bits256 => bits256(work),
                Width::Bits128 => bits128(work),
            }
        }
    }
}

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address reads nothing.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

macro_rules! vector {
    ($type:ty, $blocks:literal, $load:ident, $store:ident, $splat:path, $carryless:ident,
     $feature:literal, $register:ident,
     $($binary:ident: $intrinsic:ident),*; $($round:ident: $aes:ident),*;
     $($zip:ident: $low:ident $high:ident),*) => {
        impl Vector for $type {
            const BLOCKS: usize = $blocks;

            #[inline(always)]
            unsafe fn load(blocks: &[Block]) -> Self {
                // SAFETY: the slice is one vector long, and the load needs no alignment.
                unsafe { $load(blocks[..$blocks].as_ptr().cast()) }
            }

            #[inline(always)]
            unsafe fn store(self, blocks: &mut [Block]) {
                // SAFETY: the slice is one vector long, and the store needs no alignment.
                unsafe { $store(blocks[..$blocks].as_mut_ptr().cast(), self) }
            }

            #[inline(always)]
            unsafe fn splat(block: &Block) -> Self {
                // SAFETY: a block is 16 bytes long, and the load needs no alignment.
                unsafe { $splat(_mm_loadu_si128(block.as_ptr().cast())) }
            }

            #[inline(always)]
            unsafe fn carryless<const HALVES: i32>(self, other: Self) -> Self {
                // SAFETY: the caller vouches for the instruction.
                unsafe { $carryless::<HALVES>(self, other) }
            }

            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn pinned(mut self) -> Self {
                // SAFETY: there is no instruction.
                unsafe { asm!("/* {} */", inout($register) self, options(nomem, nostack, preserves_flags)) };
                self
            }

            #[inline(always)]
            unsafe fn start(self, key: Self) -> Self {
                self.xor(key)
            }

            $(#[inline(always)]
            unsafe fn $round(self, _: Self, key: Self) -> Self {
                // SAFETY: the caller vouches for the instruction.
                unsafe { $aes(self, key) }
            })*

            $(#[inline(always)]
            unsafe fn $binary(self, other: Self) -> Self {
                // SAFETY: the caller vouches for the instruction.
                unsafe { $intrinsic(self, other) }
            })*

            $(#[inline(always)]
            unsafe fn $zip(self, other: Self) -> [Self; 2] {
                // SAFETY: the caller vouches for the instructions.
                unsafe { [$low(self, other), $high(self, other)] }
            })*
        }
    };
}

vector! {
    __m128i, 1, _mm_loadu_si128, _mm_storeu_si128, std::convert::identity, _mm_clmulepi64_si128,
    "sse2", xmm_reg,
    xor: _mm_xor_si128, and: _mm_and_si128, add_u64: _mm_add_epi64,
    sub_u8: _mm_sub_epi8, mul_u32: _mm_mul_epu32, shuffle_bytes: _mm_shuffle_epi8;
    round: _mm_aesenc_si128, last_round: _mm_aesenclast_si128;
    zip_u32: _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    zip_u64: _mm_unpacklo_epi64 _mm_unpackhi_epi64
}

vector! {
    __m256i, 2, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_broadcastsi128_si256, _mm256_clmulepi64_epi128,
    "avx", ymm_reg,
    xor: _mm256_xor_si256, and: _mm256_and_si256, add_u64: _mm256_add_epi64,
    sub_u8: _mm256_sub_epi8, mul_u32: _mm256_mul_epu32, shuffle_bytes: _mm256_shuffle_epi8;
    round: _mm256_aesenc_epi128, last_round: _mm256_aesenclast_epi128;
    zip_u32: _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    zip_u64: _mm256_unpacklo_epi64 _mm256_unpackhi_epi64
}

vector! {
    __m512i, 4, _mm512_loadu_si512, _mm512_storeu_si512, _mm512_broadcast_i32x4, _mm512_clmulepi64_epi128,
    "avx512f", zmm_reg,
    xor: _mm512_xor_si512, and: _mm512_and_si512, add_u64: _mm512_add_epi64,
    sub_u8: _mm512_sub_epi8, mul_u32: _mm512_mul_epu32, shuffle_bytes: _mm512_shuffle_epi8;
    round: _mm512_aesenc_epi128, last_round: _mm512_aesenclast_epi128;
    zip_u32: _mm512_unpacklo_epi32 _mm512_unpackhi_epi32,
    zip_u64: _mm512_unpacklo_epi64 _mm512_unpackhi_epi64
}

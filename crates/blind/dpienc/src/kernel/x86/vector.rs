use std::arch::asm;
use std::arch::x86_64::*;

use crate::Block;

/// A register of AES blocks. Every operation works on each block by itself.
///
/// # Safety
///
/// The methods may be called only where the type's instructions are enabled and present.
pub trait Vector: Copy {
    const BLOCKS: usize;

    /// Loads the first `BLOCKS` blocks; panics if there are fewer.
    unsafe fn load(blocks: &[Block]) -> Self;
    /// Stores to the first `BLOCKS` blocks; panics if there are fewer.
    unsafe fn store(self, blocks: &mut [Block]);
    unsafe fn splat(block: &Block) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn and(self, other: Self) -> Self;
    unsafe fn add_u64(self, other: Self) -> Self;
    unsafe fn sub_u8(self, other: Self) -> Self;
    /// The products of the lower 32 bits of each 64.
    unsafe fn mul_u32(self, other: Self) -> Self;
    /// The carry-less product of 64 bits of each: the upper of `self` if bit 0 of `HALVES` is set,
    /// and the upper of `other` if bit 4 is.
    unsafe fn carryless<const HALVES: i32>(self, other: Self) -> Self;
    /// Picks bytes by `indices`. An index of 128 gives a zero.
    unsafe fn shuffle_bytes(self, indices: Self) -> Self;
    /// Interleaves the 32-bit words of two vectors: first their lower halves, then their upper.
    unsafe fn zip_u32(self, other: Self) -> [Self; 2];
    /// Like `zip_u32`, with 64-bit words.
    unsafe fn zip_u64(self, other: Self) -> [Self; 2];
    unsafe fn round(self, key: Self) -> Self;
    unsafe fn last_round(self, key: Self) -> Self;
    /// Forces the value to be computed here. The compiler would put that off until it is needed.
    unsafe fn pinned(self) -> Self;

    /// `number` in every block.
    #[inline(always)]
    unsafe fn of(number: u128) -> Self {
        // SAFETY: the caller vouches for the instruction.
        unsafe { Self::splat(&number.to_le_bytes()) }
    }
}

macro_rules! vector {
    ($type:ty, $blocks:literal, $load:ident, $store:ident, $splat:path, $carryless:ident,
     $feature:literal, $register:ident,
     $($binary:ident: $intrinsic:ident),*; $($zip:ident: $low:ident $high:ident),*) => {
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
    sub_u8: _mm_sub_epi8, mul_u32: _mm_mul_epu32, shuffle_bytes: _mm_shuffle_epi8,
    round: _mm_aesenc_si128, last_round: _mm_aesenclast_si128;
    zip_u32: _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    zip_u64: _mm_unpacklo_epi64 _mm_unpackhi_epi64
}

vector! {
    __m256i, 2, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_broadcastsi128_si256, _mm256_clmulepi64_epi128,
    "avx", ymm_reg,
    xor: _mm256_xor_si256, and: _mm256_and_si256, add_u64: _mm256_add_epi64,
    sub_u8: _mm256_sub_epi8, mul_u32: _mm256_mul_epu32, shuffle_bytes: _mm256_shuffle_epi8,
    round: _mm256_aesenc_epi128, last_round: _mm256_aesenclast_epi128;
    zip_u32: _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    zip_u64: _mm256_unpacklo_epi64 _mm256_unpackhi_epi64
}

vector! {
    __m512i, 4, _mm512_loadu_si512, _mm512_storeu_si512, _mm512_broadcast_i32x4, _mm512_clmulepi64_epi128,
    "avx512f", zmm_reg,
    xor: _mm512_xor_si512, and: _mm512_and_si512, add_u64: _mm512_add_epi64,
    sub_u8: _mm512_sub_epi8, mul_u32: _mm512_mul_epu32, shuffle_bytes: _mm512_shuffle_epi8,
    round: _mm512_aesenc_epi128, last_round: _mm512_aesenclast_epi128;
    zip_u32: _mm512_unpacklo_epi32 _mm512_unpackhi_epi32,
    zip_u64: _mm512_unpacklo_epi64 _mm512_unpackhi_epi64
}

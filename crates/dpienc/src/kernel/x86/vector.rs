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
    unsafe fn add_u64(self, other: Self) -> Self;
    unsafe fn shuffle_bytes(self, indices: Self) -> Self;
    /// Moves the upper 32 bits of each 64 out, and the lower 32 up.
    unsafe fn shift_u64_by_word(self) -> Self;
    unsafe fn round(self, key: Self) -> Self;
    unsafe fn last_round(self, key: Self) -> Self;
}

macro_rules! vector {
    ($type:ty, $blocks:literal, $load:ident, $store:ident, $splat:path, $xor:ident, $add:ident,
     $shuffle:ident, $shift:ident, $round:ident, $last_round:ident) => {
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

            vector!(@binary xor $xor);
            vector!(@binary add_u64 $add);
            vector!(@binary shuffle_bytes $shuffle);
            vector!(@binary round $round);
            vector!(@binary last_round $last_round);

            #[inline(always)]
            unsafe fn shift_u64_by_word(self) -> Self {
                // SAFETY: the caller vouches for the instruction.
                unsafe { $shift::<32>(self) }
            }
        }
    };
    (@binary $name:ident $intrinsic:ident) => {
        #[inline(always)]
        unsafe fn $name(self, other: Self) -> Self {
            // SAFETY: the caller vouches for the instruction.
            unsafe { $intrinsic(self, other) }
        }
    };
}

vector! {
    __m128i, 1, _mm_loadu_si128, _mm_storeu_si128, std::convert::identity, _mm_xor_si128,
    _mm_add_epi64, _mm_shuffle_epi8, _mm_slli_epi64, _mm_aesenc_si128, _mm_aesenclast_si128
}
vector! {
    __m256i, 2, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_broadcastsi128_si256,
    _mm256_xor_si256, _mm256_add_epi64, _mm256_shuffle_epi8, _mm256_slli_epi64,
    _mm256_aesenc_epi128, _mm256_aesenclast_epi128
}
vector! {
    __m512i, 4, _mm512_loadu_si512, _mm512_storeu_si512, _mm512_broadcast_i32x4, _mm512_xor_si512,
    _mm512_add_epi64, _mm512_shuffle_epi8, _mm512_slli_epi64, _mm512_aesenc_epi128,
    _mm512_aesenclast_epi128
}

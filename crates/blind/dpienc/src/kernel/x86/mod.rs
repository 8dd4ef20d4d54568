//! The AES-NI, VAES-256 and VAES-512 kernels: one body each, over three vector widths.
//!
//! Every body has [`Vector`](vector::Vector)'s safety condition, and is inlined into a caller that
//! enables the instructions. Hence plain loops: a closure would be compiled without them.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

/// Calls `$group::<W, N>(range, …)` on ranges that cover `$len` blocks, each `N` vectors of the type
/// `W`. Most are eight of the caller's `V`, which hide a round's latency; the last are single blocks.
macro_rules! in_groups {
    ($len:expr, $group:ident($($argument:expr),*)) => {{
        let (len, mut start) = ($len, 0);
        while len - start >= 8 * V::BLOCKS {
            $group::<V, 8>(start..start + 8 * V::BLOCKS, $($argument),*);
            start += 8 * V::BLOCKS;
        }
        while len - start >= 2 * V::BLOCKS {
            $group::<V, 2>(start..start + 2 * V::BLOCKS, $($argument),*);
            start += 2 * V::BLOCKS;
        }
        for at in start..len {
            $group::<std::arch::x86_64::__m128i, 1>(at..at + 1, $($argument),*);
        }
    }};
}

mod aes;
mod gates;
mod streams;
mod table;
mod vector;

use std::arch::x86_64::{__m128i, __m256i, __m512i, _MM_HINT_T0, _mm_prefetch};

use bb_manifest::TableShape;
use zeroize::Zeroizing;

use crate::gates::Operand;
use crate::{Block, STREAM_BITS, Strip, Wire};
pub use aes::RoundKeys;

pub type Schedule = Zeroizing<RoundKeys>;

/// Proof that the processor has a width's instructions: only [`Unit::detect`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(Width);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Width {
    Bits512,
    Bits256,
    Bits128,
}

/// Makes methods that run a body, compiled for the unit's instructions.
macro_rules! bodies {
    ($(fn $module:ident::$name:ident$(<$generic:ident>)?($($arg:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name$(<$generic>)?(self, $($arg: $type),*) $(-> $result)? {
            // SAFETY: a `Unit` exists only if `detect` found every feature of its width.
            unsafe {
                match self.0 {
                    Width::Bits512 => bits512(#[inline(always)] move || {
                        $module::$name::<__m512i $(, $generic)?>($($arg),*)
                    }),
                    Width::Bits256 => bits256(#[inline(always)] move || {
                        $module::$name::<__m256i $(, $generic)?>($($arg),*)
                    }),
                    Width::Bits128 => bits128(#[inline(always)] move || {
                        $module::$name::<__m128i $(, $generic)?>($($arg),*)
                    }),
                }
            }
        }
    )*};
}

#[target_feature(enable = "aes,pclmulqdq,ssse3,avx2,bmi1,bmi2,vaes,vpclmulqdq,avx512f,avx512bw")]
fn bits512<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "aes,pclmulqdq,ssse3,avx2,bmi1,bmi2,vaes,vpclmulqdq")]
fn bits256<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "aes,pclmulqdq,ssse3")]
fn bits128<T>(work: impl FnOnce() -> T) -> T {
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

    pub fn expand(self, key: &Block) -> Schedule {
        // SAFETY: every `Unit` includes the 128-bit features.
        Zeroizing::new(unsafe {
            bits128(
                #[inline(always)]
                || aes::expand(key),
            )
        })
    }

    bodies! {
        fn aes::encrypt(keys: &RoundKeys, blocks: &mut [Block]);
        fn aes::encrypt_each<S>(keys: &[Block], blocks: &mut [Block], side: S, meanwhile: impl Fn(&mut S, usize)) -> S;
        fn aes::hash(keys: &RoundKeys, first_tweak: u64, blocks: &mut [Block]);
        fn aes::hash_tweaked(keys: &RoundKeys, blocks: &[Block], tweaks: &mut [Block], meanwhile: impl FnMut(usize));
        fn streams::sum_streams(schedules: &[RoundKeys], first: u64, all: &mut Strip, by_bit: &mut [Strip; STREAM_BITS]);
        fn table::place(
            keys: &RoundKeys, table: (&TableShape, &Block),
            entries: &[Block], places: &mut [Block], products: &mut [Block],
            meanwhile: impl FnMut(usize)
        );
        fn gates::permute_both(keys: &RoundKeys, delta: &Block, zeros: &Wire, permuted: &mut [Wire; 2]);
        fn gates::garble_and(
            keys: &RoundKeys, delta: &Block, first_tweak: u64,
            operands: &[Operand<'_>; 2], output: &mut Wire, tables: &mut Vec<Block>
        );
    }
}

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address reads nothing.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

//! The AES-NI, VAES-256 and VAES-512 kernels: one body each, over three vector widths.

mod generic;
mod vector;

use std::arch::x86_64::{__m128i, __m256i, __m512i};

use zeroize::Zeroizing;

use crate::Block;

/// The 11 round keys.
pub type Schedule = Zeroizing<[Block; 11]>;

/// Proof that the processor has a width's instructions: only [`Unit::detect`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(Width);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Width {
    Bits512,
    Bits256,
    Bits128,
}

/// Calls one of `generic`'s functions, compiled for the unit's instructions. The numbers are the
/// vectors kept in flight: enough to hide an AES round's latency, few enough to fit the registers.
macro_rules! dispatch {
    ($unit:expr, $body:ident[$wide:literal, $narrow:literal]($($arg:ident: $type:ty),*)) => {{
        #[target_feature(enable = "aes,ssse3,avx2,vaes,avx512f,avx512bw")]
        fn bits512($($arg: $type),*) {
            // SAFETY: this function enables all that the vector type needs.
            unsafe { generic::$body::<__m512i, $wide>($($arg),*) }
        }
        #[target_feature(enable = "aes,ssse3,avx2,vaes")]
        fn bits256($($arg: $type),*) {
            // SAFETY: as above.
            unsafe { generic::$body::<__m256i, $narrow>($($arg),*) }
        }
        #[target_feature(enable = "aes,ssse3")]
        fn bits128($($arg: $type),*) {
            // SAFETY: as above.
            unsafe { generic::$body::<__m128i, $narrow>($($arg),*) }
        }
        let body = match $unit.0 {
            Width::Bits512 => bits512,
            Width::Bits256 => bits256,
            Width::Bits128 => bits128,
        };
        // SAFETY: a `Unit` exists only if `detect` found every feature of its width.
        unsafe { body($($arg),*) }
    }};
}

impl Unit {
    /// The units that this processor has, the widest first.
    pub fn detect() -> impl Iterator<Item = Self> {
        use is_x86_feature_detected as has;
        let bits128 = has!("aes") && has!("ssse3");
        let bits256 = bits128 && has!("avx2") && has!("vaes");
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

    pub fn expand(self, key: &Block) -> Schedule {
        #[target_feature(enable = "aes,ssse3")]
        fn expand(key: &Block) -> Schedule {
            // SAFETY: this function enables all that the 128-bit vector needs.
            Zeroizing::new(unsafe { generic::expand(key) })
        }
        // SAFETY: every `Unit` includes the 128-bit features.
        unsafe { expand(key) }
    }

    pub fn encrypt(self, schedule: &[Block; 11], blocks: &mut [Block]) {
        dispatch!(self, encrypt[8, 8](schedule: &[Block; 11], blocks: &mut [Block]))
    }

    pub fn encrypt_each(self, keys: &[Block], blocks: &mut [Block]) {
        dispatch!(self, encrypt_each[8, 4](keys: &[Block], blocks: &mut [Block]))
    }

    pub fn hash(self, schedule: &[Block; 11], tweak: u64, blocks: &mut [Block]) {
        dispatch!(self, hash[8, 8](schedule: &[Block; 11], tweak: u64, blocks: &mut [Block]))
    }
}

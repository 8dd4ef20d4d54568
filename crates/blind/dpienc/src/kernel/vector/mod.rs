//! The kernels for AES instructions: one body each, over the vectors of x86 and ARM.
//!
//! Every body has [`Vector`](register::Vector)'s safety condition, and is inlined into a caller that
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
            $group::<super::arch::Single, 1>(at..at + 1, $($argument),*);
        }
    }};
}

mod aes;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
mod arch;
mod gates;
mod register;
mod streams;
mod table;

use bb_manifest::TableShape;
use zeroize::Zeroizing;

use crate::gates::Operand;
use crate::{Block, STREAM_BITS, Strip, Wire};
pub use aes::RoundKeys;
use arch::on_unit;
pub use arch::{Unit, prefetch};

pub type Schedule = Zeroizing<RoundKeys>;

/// Makes methods that run a body, compiled for the unit's instructions.
macro_rules! bodies {
    ($(fn $module:ident::$name:ident$(<$generic:ident>)?($($arg:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name$(<$generic>)?(self, $($arg: $type),*) $(-> $result)? {
            // SAFETY: a `Unit` exists only if `detect` found every feature of its width.
            unsafe { on_unit!(self, V => $module::$name::<V $(, $generic)?>($($arg),*)) }
        }
    )*};
}

impl Unit {
    pub fn expand(self, key: &Block) -> Schedule {
        // SAFETY: every `Unit` includes the 128-bit features.
        Zeroizing::new(unsafe {
            arch::bits128(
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

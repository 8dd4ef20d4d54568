use bb_manifest::TableShape;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::vector;
use super::{Backend, Kernel, portable};
use crate::gates::Operand;
use crate::{Block, Wire};

/// Calls the function of this name in the cipher's kernel.
macro_rules! dispatch {
    ($cipher:ident.$name:ident($($argument:expr),*)) => {
        match &$cipher.0 {
            Schedule::Portable(schedule) => portable::$name(schedule, $($argument),*),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Schedule::Vector(unit, schedule) => unit.$name(schedule, $($argument),*),
        }
    };
}

/// AES-128 under one key, which is wiped on drop.
pub struct Cipher(Schedule);

#[allow(clippy::large_enum_variant, reason = "a box would cost the portable kernel a load")]
enum Schedule {
    Portable(portable::Schedule),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Vector(vector::Unit, vector::Schedule),
}

impl Cipher {
    /// Expands `key`.
    pub fn new(kernel: Kernel, key: &Block) -> Self {
        Self(match kernel.0 {
            Backend::Portable => Schedule::Portable(portable::expand(key)),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Backend::Vector(unit) => Schedule::Vector(unit, unit.expand(key)),
        })
    }

    /// The kernel that this cipher runs on.
    pub fn kernel(&self) -> Kernel {
        Kernel(match self.0 {
            Schedule::Portable(_) => Backend::Portable,
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Schedule::Vector(unit, _) => Backend::Vector(unit),
        })
    }

    /// Encrypts each block.
    pub fn encrypt(&self, blocks: &mut [Block]) {
        dispatch!(self.encrypt(blocks))
    }

    /// Encrypts one block.
    pub fn encrypt_one(&self, block: Block) -> Block {
        let mut blocks = [block];
        self.encrypt(&mut blocks);
        blocks[0]
    }

    /// Replaces each block `x` by `π(π(x) ⊕ tweak) ⊕ π(x)`, where `π` is this cipher and the tweak
    /// counts up from `first_tweak`, as a little-endian block.
    ///
    /// This is the tweakable circular correlation-robust hash of Guo, Katz, Wang and Yu (2020).
    /// The key may be public.
    pub fn hash(&self, first_tweak: u64, blocks: &mut [Block]) {
        dispatch!(self.hash(first_tweak, blocks))
    }

    /// Replaces each tweak by the [hash](Self::hash) of its block under that tweak.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    pub fn hash_tweaked(&self, blocks: &[Block], tweaks: &mut [Block]) {
        self.hash_tweaked_while(blocks, tweaks, drop);
    }

    /// Like [`hash_tweaked`](Self::hash_tweaked), with `meanwhile` as in
    /// [`Kernel::encrypt_each_while`].
    pub(crate) fn hash_tweaked_while(
        &self,
        blocks: &[Block],
        tweaks: &mut [Block],
        meanwhile: impl FnMut(usize),
    ) {
        assert_eq!(blocks.len(), tweaks.len());
        dispatch!(self.hash_tweaked(blocks, tweaks, meanwhile))
    }

    /// The hash's first step, `π(x)`, for each label for 0 and for 1. It has no tweak, so it serves
    /// every gate that reads the wire.
    pub fn permute_both(&self, delta: &Block, zeros: &Wire, permuted: &mut [Wire; 2]) {
        dispatch!(self.permute_both(delta, zeros, permuted))
    }

    /// Garbles a wire of AND gates as half-gates, and appends their rows to `tables`: those of the
    /// garbler's halves, and then the evaluator's. Their tweaks count up from `first_tweak`.
    pub fn garble_and(
        &self,
        delta: &Block,
        first_tweak: u64,
        operands: &[Operand<'_>; 2],
        output: &mut Wire,
        tables: &mut Vec<Block>,
    ) {
        dispatch!(self.garble_and(delta, first_tweak, operands, output, tables))
    }

    /// Hashes each entry to its place in a table, which is three cells' numbers as little-endian
    /// 32-bit words, and to a fingerprint, which it multiplies by `delta`.
    pub(crate) fn place(
        &self,
        shape: &TableShape,
        delta: &Block,
        entries: &[Block],
        places: &mut [Block],
        products: &mut [Block],
        meanwhile: impl FnMut(usize),
    ) {
        dispatch!(self.place((shape, delta), entries, places, products, meanwhile))
    }
}

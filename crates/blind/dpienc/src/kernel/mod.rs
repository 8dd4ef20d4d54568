//! AES-128 in the batched forms that BlindBox needs, on the best instructions at hand.

mod cipher;
mod portable;
mod streams;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[allow(unsafe_code)]
mod vector;

use std::fmt;
use std::sync::LazyLock;

use crate::Block;
pub use cipher::Cipher;
pub use streams::Streams;

/// An implementation of AES that this processor can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Backend);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Backend {
    Portable,
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Vector(vector::Unit),
}

/// `BLINDBOX_KERNEL` names no kernel that this processor can run.
#[derive(Debug, thiserror::Error)]
#[error(
    "BLINDBOX_KERNEL is {0:?}, and this processor has only {names}; unset it for the fastest",
    names = Vec::from_iter(Kernel::available().map(|kernel| kernel.to_string())).join(", ")
)]
pub struct NoSuchKernel(std::ffi::OsString);

impl Kernel {
    /// Every kernel that this processor can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        let units = vector::Unit::detect().map(Backend::Vector);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let units = std::iter::empty();
        units.chain([Backend::Portable]).map(Self)
    }

    /// The kernel that the environment variable `BLINDBOX_KERNEL` names, or else the fastest.
    pub fn chosen() -> Result<Self, NoSuchKernel> {
        let name = std::env::var_os("BLINDBOX_KERNEL").filter(|name| !name.is_empty());
        let is_named =
            |kernel: &Self| name.as_ref().is_none_or(|name| *name == *kernel.to_string());
        Self::available().find(is_named).ok_or_else(|| NoSuchKernel(name.unwrap_or_default()))
    }

    /// The [chosen](Self::chosen) kernel, as of the first call. A bad choice gives the portable one.
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> =
            LazyLock::new(|| Kernel::chosen().unwrap_or(Kernel(Backend::Portable)));
        *BEST
    }

    /// Runs `work`, compiled for this kernel's vectors. That holds only for what is inlined into it,
    /// so mark the closure and its callees `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorised<T>(self, work: impl FnOnce() -> T) -> T {
        match self.0 {
            Backend::Portable => work(),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Backend::Vector(unit) => unit.run(work),
        }
    }

    /// Encrypts each block under its own key.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    pub fn encrypt_each(self, keys: &[Block], blocks: &mut [Block]) {
        self.encrypt_each_while(keys, blocks, (), |_, _| ());
    }

    /// Like [`encrypt_each`](Self::encrypt_each), and calls `meanwhile` with each index in order,
    /// between the rounds. The processor then does scalar work, and waits for memory, while its vector
    /// units are busy. Its state, `side`, is passed by value so that it can stay in registers.
    #[inline(always)]
    pub(crate) fn encrypt_each_while<S>(
        self,
        keys: &[Block],
        blocks: &mut [Block],
        side: S,
        meanwhile: impl Fn(&mut S, usize),
    ) -> S {
        assert_eq!(keys.len(), blocks.len());
        match self.0 {
            Backend::Portable => portable::encrypt_each(keys, blocks, side, meanwhile),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Backend::Vector(unit) => unit.encrypt_each(keys, blocks, side, meanwhile),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.0 {
            Backend::Portable => "portable",
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Backend::Vector(unit) => unit.name(),
        })
    }
}

/// Prefetches `items[index]`, if there is such an item.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    vector::prefetch(_address);
}

//! AES-128 in the three batched forms that BlindBox needs, on the best instructions at hand.

mod portable;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86;

use std::fmt;
use std::sync::LazyLock;

use crate::Block;

/// An implementation of AES that this processor can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Backend);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Backend {
    Portable,
    #[cfg(target_arch = "x86_64")]
    X86(x86::Unit),
}

impl Kernel {
    /// Every kernel that this processor can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let vector = x86::Unit::detect().map(Backend::X86);
        #[cfg(not(target_arch = "x86_64"))]
        let vector = std::iter::empty();
        vector.chain([Backend::Portable]).map(Self)
    }

    /// The fastest kernel that this processor can run.
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> =
            LazyLock::new(|| Kernel::available().next().unwrap_or(Kernel(Backend::Portable)));
        *BEST
    }

    /// Encrypts each block under its own key.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    pub fn encrypt_each(self, keys: &[Block], blocks: &mut [Block]) {
        assert_eq!(keys.len(), blocks.len());
        match self.0 {
            Backend::Portable => portable::encrypt_each(keys, blocks),
            #[cfg(target_arch = "x86_64")]
            Backend::X86(unit) => unit.encrypt_each(keys, blocks),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.0 {
            Backend::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Backend::X86(unit) => unit.name(),
        })
    }
}

/// AES-128 under one key, which is wiped on drop.
pub struct Cipher(Schedule);

#[allow(clippy::large_enum_variant, reason = "a box would cost the portable kernel a load")]
enum Schedule {
    Portable(portable::Schedule),
    #[cfg(target_arch = "x86_64")]
    X86(x86::Unit, x86::Schedule),
}

impl Cipher {
    /// Expands `key`.
    pub fn new(kernel: Kernel, key: &Block) -> Self {
        Self(match kernel.0 {
            Backend::Portable => Schedule::Portable(portable::expand(key)),
            #[cfg(target_arch = "x86_64")]
            Backend::X86(unit) => Schedule::X86(unit, unit.expand(key)),
        })
    }

    /// The kernel that this cipher runs on.
    pub fn kernel(&self) -> Kernel {
        Kernel(match self.0 {
            Schedule::Portable(_) => Backend::Portable,
            #[cfg(target_arch = "x86_64")]
            Schedule::X86(unit, _) => Backend::X86(unit),
        })
    }

    /// Encrypts each block.
    pub fn encrypt(&self, blocks: &mut [Block]) {
        match &self.0 {
            Schedule::Portable(schedule) => portable::encrypt(schedule, blocks),
            #[cfg(target_arch = "x86_64")]
            Schedule::X86(unit, schedule) => unit.encrypt(schedule, blocks),
        }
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
        match &self.0 {
            Schedule::Portable(schedule) => portable::hash(schedule, first_tweak, blocks),
            #[cfg(target_arch = "x86_64")]
            Schedule::X86(unit, schedule) => unit.hash(schedule, first_tweak, blocks),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use aes::Aes128;
    use aes::cipher::{BlockEncrypt, KeyInit};

    use super::*;
    use crate::xor;

    pub fn naive_aes(key: Block, block: Block) -> Block {
        let mut block = block.into();
        Aes128::new(&key.into()).encrypt_block(&mut block);
        block.into()
    }

    fn blocks(seed: u8, len: usize) -> Vec<Block> {
        (0..len as u128).map(|n| naive_aes([seed; 16], n.to_le_bytes())).collect()
    }

    #[test]
    fn every_kernel_gives_the_fips_197_vector() {
        let block = |digits| Block::try_from(hex::decode(digits).unwrap()).unwrap();
        let key = block("000102030405060708090a0b0c0d0e0f");
        let plain = block("00112233445566778899aabbccddeeff");
        let expected = block("69c4e0d86a7b0430d8cdb78070b4c55a");
        for kernel in Kernel::available() {
            assert_eq!(Cipher::new(kernel, &key).encrypt_one(plain), expected, "{kernel}");
            let mut each = [plain];
            kernel.encrypt_each(&[key], &mut each);
            assert_eq!(each, [expected], "{kernel}");
        }
    }

    #[test]
    fn every_kernel_equals_the_naive_one_at_every_length() {
        let key = [9; 16];
        let first_tweak = u64::from(u32::MAX) - 20;
        for kernel in Kernel::available() {
            println!("checking the {kernel} kernel");
            let cipher = Cipher::new(kernel, &key);
            for len in 0..=100 {
                let (keys, input) = (blocks(1, len), blocks(2, len));
                let (mut fixed, mut each, mut hashed) =
                    (input.clone(), input.clone(), input.clone());
                cipher.encrypt(&mut fixed);
                kernel.encrypt_each(&keys, &mut each);
                cipher.hash(first_tweak, &mut hashed);
                for at in 0..len {
                    let once = naive_aes(key, input[at]);
                    let tweak = u128::from(first_tweak + at as u64).to_le_bytes();
                    assert_eq!(fixed[at], once, "{kernel} {at}/{len}");
                    assert_eq!(each[at], naive_aes(keys[at], input[at]), "{kernel} {at}/{len}");
                    let hash = xor(naive_aes(key, xor(once, tweak)), once);
                    assert_eq!(hashed[at], hash, "{kernel} {at}/{len}");
                }
            }
        }
    }
}

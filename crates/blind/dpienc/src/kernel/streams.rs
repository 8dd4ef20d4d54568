//! Sums of many counter-mode streams: the inner loop of SoftSpokenOT (Roy, 2022).

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::vector;
use super::{Backend, Kernel, portable};
use crate::{Block, STREAM_BITS, Strip};

/// A stream for each number of [`STREAM_BITS`] bits: AES of a counter, under that number's key.
pub struct Streams(Schedules);

enum Schedules {
    Portable(Vec<portable::Schedule>),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Vector(vector::Unit, crate::Scratch<vector::RoundKeys>),
}

impl Streams {
    /// Expands `keys`. They are wiped on drop.
    pub fn new(kernel: Kernel, keys: &[Block; 1 << STREAM_BITS]) -> Self {
        Self(match kernel.0 {
            Backend::Portable => Schedules::Portable(keys.iter().map(portable::expand).collect()),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Backend::Vector(unit) => {
                let schedules = keys.iter().map(|key| *unit.expand(key));
                Schedules::Vector(unit, crate::Scratch(schedules.collect()))
            }
        })
    }

    /// From the counter `first` on, sets `all` to the XOR of all streams, and `by_bit[l]` to the XOR of
    /// those whose number has bit `l` set.
    ///
    /// The kernels keep a running sum. A stream is in an odd number of the running sums at the multiples
    /// of `2^l` just if its bit `l` is set, so each stream costs two XORs.
    pub fn sum(&self, first: u64, all: &mut Strip, by_bit: &mut [Strip; STREAM_BITS]) {
        match &self.0 {
            Schedules::Portable(schedules) => portable::sum_streams(schedules, first, all, by_bit),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Schedules::Vector(unit, schedules) => unit.sum_streams(schedules, first, all, by_bit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cipher, STRIP_LEN, xor};

    #[test]
    fn every_kernel_gives_the_sums_of_single_blocks() {
        let (keys, first) = (std::array::from_fn(|nth| [nth as u8; 16]), (1 << 32) - 5);
        let expected = |mask: usize| -> Strip {
            std::array::from_fn(|at| {
                let counter = (u128::from(first) + at as u128).to_le_bytes();
                let chosen = (0..1 << STREAM_BITS).filter(|number| number & mask == mask);
                let block =
                    |nth| Cipher::new(Kernel::best(), &[nth as u8; 16]).encrypt_one(counter);
                chosen.map(block).fold([0; 16], xor)
            })
        };
        for kernel in Kernel::available() {
            let (mut all, mut by_bit) = ([[1; 16]; STRIP_LEN], [[[1; 16]; STRIP_LEN]; STREAM_BITS]);
            Streams::new(kernel, &keys).sum(first, &mut all, &mut by_bit);
            assert_eq!(all, expected(0), "{kernel}");
            assert_eq!(by_bit, std::array::from_fn(|bit| expected(1 << bit)), "{kernel}");
        }
    }
}

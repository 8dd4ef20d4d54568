//! Keyed BLAKE3 of every window of a text. The `blake3` crate hashes short inputs one at a time,
//! which is most of a scan's work, so this lays many side by side for the vector units.

use bb_dpienc::Kernel;

/// Windows that are hashed together.
pub const RUN: usize = 64;

/// The longest window that is one block.
const BLOCK_LEN: usize = 64;

const IV: [u32; 4] = [0x6a09_e667, 0xbb67_ae85, 0x3c6e_f372, 0xa54f_f53a];

/// `CHUNK_START`, `CHUNK_END`, `ROOT` and `KEYED_HASH`.
const FLAGS: u32 = 1 | 2 | 8 | 16;

const PERMUTATION: [usize; 16] = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];

/// The first 48 bytes of output.
pub type Hash = [u8; 48];

pub fn hash_one(key: &[u8; 32], text: &[u8]) -> Hash {
    let mut hash = [0; 48];
    blake3::Hasher::new_keyed(key).update(text).finalize_xof().fill(&mut hash);
    hash
}

/// Hashes as many windows of `len` bytes as there are `hashes`, at most a [`RUN`].
pub fn hash_each(kernel: Kernel, key: &[u8; 32], text: &[u8], len: usize, hashes: &mut [Hash]) {
    if len > BLOCK_LEN || hashes.len() < RUN / 8 {
        let pairs = hashes.iter_mut().zip(text.windows(len));
        return pairs.for_each(|(hash, text)| *hash = hash_one(key, text));
    }
    let (mut padded, used) = ([0; RUN + BLOCK_LEN], hashes.len() + len - 1);
    padded[..used].copy_from_slice(&text[..used]);
    let key: [u32; 8] = std::array::from_fn(|nth| u32::from_le_bytes(key.as_chunks().0[nth]));
    kernel.vectorised(
        #[inline(always)]
        || {
            // The word at each offset, and the bytes of each word of a block that a window fills.
            let (mut words, mut masks) = ([0; RUN + BLOCK_LEN], [0; 16]);
            for (word, bytes) in words.iter_mut().zip(padded.array_windows()) {
                *word = u32::from_le_bytes(*bytes);
            }
            for (nth, mask) in masks.iter_mut().enumerate() {
                *mask = ((1u64 << (8 * len.saturating_sub(4 * nth).min(4))) - 1) as u32;
            }
            let mut outputs = [[0; RUN]; 12];
            for at in 0..RUN {
                let mut block = [0; 16];
                for nth in 0..16 {
                    block[nth] = words[at + 4 * nth] & masks[nth];
                }
                let output = compress(&key, block, len as u32);
                for nth in 0..12 {
                    outputs[nth][at] = output[nth];
                }
            }
            for (at, hash) in (0..RUN).zip(hashes) {
                for (word, output) in hash.as_chunks_mut().0.iter_mut().zip(&outputs) {
                    *word = output[at].to_le_bytes();
                }
            }
        },
    )
}

/// Section 2.2 of the BLAKE3 specification, with a counter of 0.
#[inline(always)]
fn compress(key: &[u32; 8], mut block: [u32; 16], len: u32) -> [u32; 16] {
    let mut state = [0; 16];
    state[..8].copy_from_slice(key);
    state[8..12].copy_from_slice(&IV);
    (state[14], state[15]) = (len, FLAGS);
    // The rounds are written out, or the loop around them would not be vectorised.
    block = round(&mut state, block);
    block = round(&mut state, block);
    block = round(&mut state, block);
    block = round(&mut state, block);
    block = round(&mut state, block);
    block = round(&mut state, block);
    round(&mut state, block);
    for nth in 0..8 {
        state[nth] ^= state[nth + 8];
        state[nth + 8] ^= key[nth];
    }
    state
}

/// Runs one round, and returns the block for the next.
#[inline(always)]
fn round(state: &mut [u32; 16], block: [u32; 16]) -> [u32; 16] {
    for column in 0..4 {
        mix(state, [column, 4 + column, 8 + column, 12 + column], &block[2 * column..]);
    }
    for first in 0..4 {
        let diagonal = [first, 4 + (first + 1) % 4, 8 + (first + 2) % 4, 12 + (first + 3) % 4];
        mix(state, diagonal, &block[8 + 2 * first..]);
    }
    let mut next = block;
    for nth in 0..16 {
        next[nth] = block[PERMUTATION[nth]];
    }
    next
}

#[inline(always)]
fn mix(state: &mut [u32; 16], [a, b, c, d]: [usize; 4], words: &[u32]) {
    for (word, first, second) in [(words[0], 16, 12), (words[1], 8, 7)] {
        state[a] = state[a].wrapping_add(state[b]).wrapping_add(word);
        state[d] = (state[d] ^ state[a]).rotate_right(first);
        state[c] = state[c].wrapping_add(state[d]);
        state[b] = (state[b] ^ state[c]).rotate_right(second);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_count_equals_the_blake3_crate_on_every_kernel() {
        let text = Vec::from_iter((0..200u32).map(|n| (n * n * 7 + n + 129) as u8));
        let key = std::array::from_fn(|at| at as u8 * 5);
        for kernel in Kernel::available() {
            for (len, count) in (1..=70).flat_map(|len| [1, 8, 37, RUN].map(|count| (len, count))) {
                let mut hashes = vec![[0; 48]; count];
                hash_each(kernel, &key, &text, len, &mut hashes);
                let expected = text.windows(len).take(count).map(|text| hash_one(&key, text));
                assert!(hashes.into_iter().eq(expected), "{kernel}: {count} of {len} bytes");
            }
        }
    }
}

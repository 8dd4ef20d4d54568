//! Turns tokens into tags (DPIEnc, section 3.1 of the paper), on batched AES kernels.
//!
//! A token `x` gets the tag `AES_key(x)(salt)`, truncated, with `key(x)` from [`EntryKeys`]. The salt
//! counts the token's earlier occurrences, so equal tokens have unrelated tags.
//!
//! This is the workspace's only crate with `unsafe`, all of it in `kernel::vector`.

mod cells;
mod counters;
mod gates;
mod helpers;
mod kernel;
mod keys;
mod pipeline;
mod salt;
mod scratch;
mod strip;
mod tagger;

pub use counters::Counters;
pub use gates::{Operand, WIDTH, Wire};
pub use kernel::{Cipher, Kernel, NoSuchKernel, Streams};
pub use keys::{EntryKeys, KeyTable, Place, TableHash};
pub use salt::{Epoch, Exhausted, Nonce, canary_tag, mask};
pub use scratch::{Scratch, wipe};
pub use strip::{STREAM_BITS, STRIP_LEN, Strip};
pub use tagger::Tagger;

/// An AES block or key.
pub type Block = [u8; 16];

/// `a ⊕ b`.
#[inline]
pub fn xor(a: Block, b: Block) -> Block {
    (u128::from_ne_bytes(a) ^ u128::from_ne_bytes(b)).to_ne_bytes()
}

/// `block` if the lowest bit of `bit` is 1 and zero if it is 0, with no branch.
#[inline]
pub fn times(bit: u8, block: &Block) -> Block {
    (u128::from_ne_bytes(*block) & 0u128.wrapping_sub((bit & 1).into())).to_ne_bytes()
}

//! Rule preparation: gives the middlebox `key(x)` for each signed entry `x` and nothing else,
//! while the endpoint, which can compute any key, learns nothing of the entries.
//!
//! The rule generator encodes the middlebox's [`Input`] with an error-correcting [`code`], commits to
//! each column of the codeword ([`commitment`]), and signs the root of a [`merkle`] tree over those.
//!
//! The middlebox gets labels for its input bits by oblivious transfer ([`ot`]). It proves that a random
//! sample of its codeword's columns are the signed ones ([`authorise`]). It then evaluates one garbled AES
//! circuit per entry ([`garble`]) or adds up cells of a [`table`]. [`Offered`] and [`Evaluator`] run those steps in order.
//!
//! The endpoint's messages are a function of its [`Seed`] and of what the middlebox sent, so two
//! endpoints with one seed check each other. Only the equality test differs from link to link.
//!
//! This composition is the project's own. It has no proof and no outside audit.

#![allow(rustdoc::private_intra_doc_links)]

mod authorise;
mod code;
mod commitment;
mod evaluator;
pub mod garble;
mod garbler;
mod input;
mod merkle;
mod ot;
mod plan;
mod seed;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use commitment::Commitment;
pub use evaluator::{Authorised, Chosen, EqualityTest, Evaluator, Responded};
pub use garbler::{Challenged, Extending, Garbler, Offered, Sampling, Sharing};
pub use input::{Input, Opening, commit};
pub use merkle::root as merkle_root;
pub use plan::{Plan, code_shape_for};
pub use seed::Seed;
pub use table::shape_for as table_shape_for;

/// Why a preparation stopped. Each is the peer's fault, and the seed must not be run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A message has the wrong length, or holds an invalid point.
    #[error("a preparation message is malformed")]
    Malformed,
    /// The middlebox's side of the OT extension is inconsistent.
    #[error("the middlebox's oblivious transfers are inconsistent")]
    Inconsistent,
    /// A column's Merkle path is wrong, or the equality test failed.
    #[error("the middlebox's input is not the one that the rule generator signed")]
    Unauthorised,
}

/// Reads a message of exactly `count` items of `N` bytes.
fn items<const N: usize>(message: &[u8], count: usize) -> Result<&[[u8; N]], Error> {
    match message.as_chunks() {
        (items, []) if items.len() == count => Ok(items),
        _ => Err(Error::Malformed),
    }
}

/// Bit `index` of `bytes`, lowest first.
#[inline]
fn bit(bytes: &[u8], index: usize) -> u8 {
    bytes[index / 8] >> (index % 8) & 1
}

/// Like [`bit`], behind a barrier that keeps the compiler from branching on it.
#[inline]
fn secret_bit(bytes: &[u8], index: usize) -> u8 {
    std::hint::black_box(bit(bytes, index))
}

#[inline]
fn xor_into(target: &mut [u8], source: &[u8]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target ^= source);
}

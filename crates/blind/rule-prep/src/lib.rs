//! Rule preparation: gives the middlebox `key(x)` for each signed entry `x` and nothing else,
//! while the endpoint, which can compute any key, learns nothing of the entries.
//!
//! The middlebox gets labels for its input bits by oblivious transfer ([`ot`]), proves that those
//! bits are the ones in the signed commitment ([`authorise`]), and then evaluates one garbled AES
//! circuit per entry ([`garble`]) or adds up cells of a [`table`]. [`Garbler`] and [`Evaluator`] run those steps in order.
//!
//! The endpoint's messages are a function of its [`Seed`] and of what the middlebox sent, so two
//! endpoints with one seed check each other. Only the equality test differs from link to link.
//!
//! This composition is the project's own. It has no proof and no outside audit.

#![allow(rustdoc::private_intra_doc_links)]

mod authorise;
mod commitment;
mod evaluator;
pub mod garble;
mod garbler;
mod generators;
mod ot;
mod plan;
mod seed;
mod table;

pub use commitment::{Input, Opening};
pub use evaluator::{Authorised, Chosen, EqualityTest, Evaluator};
pub use garbler::{Challenged, Extending, Garbler, Offered, Sharing};
pub use plan::Plan;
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
    /// The equality test failed.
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

#[inline]
fn xor_into(target: &mut [u8], source: &[u8]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target ^= source);
}

//! Runs a bundle's rules on traffic that stays encrypted.
//!
//! [`RuleIndex`] holds what all connections share. Each connection has a [`Blind`], which turns hits and
//! the answers to asks into keyword occurrences for the evaluator of `bb-engine`. It reads the TLS
//! handshake in the clear, and under `classic` the plaintext too once there is probable cause.

mod blind;
mod index;
mod screened;
mod unenforced;

pub use blind::{Blind, Decrypted, Evaluation, Findings};
pub use index::RuleIndex;
pub use unenforced::UnenforcedDrops;

//! Runs a bundle's rules on traffic that stays encrypted.
//!
//! [`RuleIndex`] holds what all connections share. Each connection has a [`Blind`], which turns hits and
//! the answers to asks into keyword occurrences for the evaluator of `bb-engine`. It reads the TLS
//! handshake in the clear, and under `classic` the plaintext too once there is probable cause.

mod blind;
mod evaluation;
mod hit_matcher;
mod hosts;
mod index;
mod retention;
mod screened;
mod unenforced;

pub use blind::{Blind, Decrypted};
pub use evaluation::{Evaluation, Findings};
pub use index::RuleIndex;
pub use unenforced::UnenforcedDrops;

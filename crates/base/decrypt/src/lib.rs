//! Recovers streams from packets, and plaintext from TLS, QUIC, SSH and ESP, without taking part in their
//! connections.
//!
//! ```text
//! Packet ─► Reassembler ─► Decryptor ─► Clear
//!                             │   ▲
//!                      Evidence   Keys
//! ```
//!
//! Whoever has a session's secrets answers its [`Evidence`] with [`Keys`].

mod cipher;
mod connection;
mod decryptor;
pub mod esp;
mod keys;
pub mod limits;
mod packet;
pub mod quic;
mod reassembler;
pub mod ssh;
mod stream;
pub mod tls;

pub use cipher::{Cipher, Hash, Secret};
pub use connection::{Connection, Event};
pub use decryptor::{Clear, Decryptor};
pub use keys::{Evidence, Keys, Subject};
pub use packet::{Datagram, Packet, Segment};
pub use reassembler::Reassembler;

/// Why something cannot be decrypted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecryptError {
    /// The traffic breaks its protocol's grammar, or a limit.
    #[error("a record or a message is malformed")]
    Malformed,
    /// The traffic does not authenticate.
    #[error("a record does not open under the given keys")]
    WrongKeys,
    /// A secret, or a part of the handshake, has yet to come.
    #[error("a secret or a part of the handshake is missing")]
    Incomplete,
    /// A stream has different bytes at an offset that has already been seen.
    #[error("a stream has other bytes at an offset that has been seen")]
    Contradiction,
    /// The session uses this cipher, version or feature.
    #[error("{0} is not supported")]
    Unsupported(String),
}

impl DecryptError {
    /// The error's name in logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::WrongKeys => "wrong_keys",
            Self::Incomplete => "no_keys",
            Self::Contradiction => "overlapping_segments",
            Self::Unsupported(_) => "unsupported",
        }
    }

    /// The error for an unsupported `name`, which is shortened and escaped as it may be a peer's.
    pub fn unsupported(name: &str) -> Self {
        Self::Unsupported(name.chars().take(80).flat_map(char::escape_debug).collect())
    }
}

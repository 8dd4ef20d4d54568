//! Passive TLS 1.2 and 1.3: what a handshake shows to anyone, and records under given keys.

mod framing;
mod handshake;
mod keys;
mod opener;

pub use handshake::{Handshake, Hello, Message};
pub use keys::{Cipher, TrafficKeys};
pub use opener::Opener;

/// TLS 1.3, as on the wire.
pub const TLS_1_3: u16 = 0x0304;

/// Why a stream cannot be followed further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsError {
    /// A record or a handshake message breaks TLS's grammar, or a limit.
    #[error("a TLS record or message is malformed")]
    Malformed,
    /// A record does not authenticate.
    #[error("a TLS record does not open under the given keys")]
    WrongKeys,
}

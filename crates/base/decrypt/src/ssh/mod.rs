//! Passive SSH 2 (RFC 4253), with OpenSSH's ciphers and its strict key exchange.

mod channels;
mod decryptor;
mod exchange;
mod protection;

pub use decryptor::SshDecryptor;
pub use exchange::{Exchange, SshKeys};

/// What each side's first line starts with.
pub const GREETING: &[u8] = b"SSH-";

/// Reads a string from `input` (RFC 4251, section 5).
fn string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    bb_bytes::vector(input, 4)
}

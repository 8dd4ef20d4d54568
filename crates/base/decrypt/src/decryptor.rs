//! One interface to the encrypted protocols that run over TCP: TLS and SSH.

use bb_manifest::Direction;

use crate::{DecryptError, Evidence, Keys, ssh, tls};

/// Follows one connection. It keeps what it cannot open until it has the keys.
pub enum Decryptor {
    /// TLS 1.2 or 1.3.
    Tls(Box<tls::TlsDecryptor>),
    /// SSH 2.
    Ssh(Box<ssh::SshDecryptor>),
}

/// Decrypted output. TLS has only the stream 0, SSH adds one for each channel, and QUIC has its
/// own.
pub enum Clear {
    /// A stream's next bytes.
    Data(u64, Vec<u8>),
    /// A stream's clean end.
    End(u64),
    /// A stream is reset by its sender.
    Cut(u64),
    /// A TLS handshake message that does not show in a TCP stream.
    Message(tls::Message),
}

impl Decryptor {
    /// The session for a connection that starts with these bytes, if it is TLS or SSH.
    pub fn starting_with(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [first, ..] if tls::Handshake::starts_with(*first) => Some(Self::Tls(Box::default())),
            _ => bytes.starts_with(ssh::GREETING).then(|| Self::Ssh(Box::default())),
        }
    }

    /// The TLS session, if this is one.
    pub fn as_tls(&self) -> Option<&tls::TlsDecryptor> {
        if let Self::Tls(session) = self { Some(session) } else { None }
    }

    /// The protocol's name, for logs.
    pub fn protocol(&self) -> &'static str {
        if matches!(self, Self::Tls(_)) { "tls" } else { "ssh" }
    }

    /// Buffers a direction's next bytes, for [`poll`](Self::poll) to read.
    pub fn push(&mut self, direction: Direction, bytes: &[u8]) {
        match self {
            Self::Tls(session) => session.push(direction, bytes),
            Self::Ssh(session) => session.push(direction, bytes),
        }
    }

    /// The next decrypted item in either direction. After an error, the session is of no more use.
    pub fn poll(&mut self) -> Result<Option<(Direction, Clear)>, DecryptError> {
        // Reading one direction can unblock the other without giving an item itself.
        for direction in [Direction::ToClient, Direction::ToServer, Direction::ToClient] {
            let next = match self {
                Self::Tls(session) => session.next(direction)?,
                Self::Ssh(session) => session.next(direction)?,
            };
            if let Some(clear) = next {
                return Ok(Some((direction, clear)));
            }
        }
        Ok(None)
    }

    /// If a direction waits for keys: the offset up to which it is only a handshake.
    pub fn barrier(&self, direction: Direction) -> Option<u64> {
        match self {
            Self::Tls(session) => session.barrier(direction),
            Self::Ssh(session) => session.barrier(direction),
        }
    }

    /// Whether either direction waits for keys.
    pub fn is_waiting(&self) -> bool {
        Direction::BOTH.iter().any(|&direction| self.barrier(direction).is_some())
    }

    /// The evidence with which to request the session's keys, once enough has been seen.
    pub fn evidence(&self) -> Option<Evidence> {
        match self {
            Self::Tls(session) => session.evidence(),
            Self::Ssh(session) => session.evidence(),
        }
    }

    /// Installs keys. Wrong ones may only show as an error from a later [`poll`](Self::poll).
    pub fn unlock(&mut self, keys: Keys) -> Result<(), DecryptError> {
        match (self, keys) {
            (Self::Tls(session), Keys::Tls(keys)) => session.unlock(keys),
            (Self::Ssh(session), Keys::Ssh(keys)) => session.unlock(keys),
            _ => Err(DecryptError::WrongKeys),
        }
    }

    /// Whether anything has opened under the session's keys.
    pub fn has_opened(&self) -> bool {
        match self {
            Self::Tls(session) => session.has_opened(),
            Self::Ssh(session) => session.has_opened(),
        }
    }

    /// How many bytes are held without having been decrypted.
    pub fn cost(&self) -> usize {
        match self {
            Self::Tls(session) => session.cost(),
            Self::Ssh(session) => session.cost(),
        }
    }
}

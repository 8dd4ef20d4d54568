//! The evidence with which a session's keys are requested, and the keys that come back.

use serde::{Deserialize, Serialize};

use crate::{DecryptError, Hash, esp, quic, ssh, tls};

/// What a passive observer has seen of a session, from which the holder of its secrets makes [`Keys`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Evidence {
    /// A TLS handshake, up to a `Finished`.
    Tls(tls::Proof),
    /// One record of a TLS connection whose start was missed.
    RunningTls(tls::Sample),
    /// A QUIC handshake. Its keys are those of TLS.
    Quic(quic::Proof),
    /// An SSH key exchange.
    Ssh(ssh::Exchange),
    /// One ESP packet.
    Esp(Vec<u8>),
}

/// Names a session by something that NAT leaves alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject(pub [u8; 16]);

/// The keys that decrypt one session, and nothing else: no other session, and no exported key.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is for that protocol")]
pub enum Keys {
    Tls(tls::TrafficKeys),
    Ssh(ssh::SshKeys),
    Esp(esp::EspKeys),
}

impl Subject {
    /// The subject of the TLS connection with this client random.
    pub fn of_tls(random: &[u8]) -> Self {
        Self::new("tls", random)
    }

    /// The subject of the SSH key exchange with this cookie.
    pub fn of_ssh(cookie: &[u8]) -> Self {
        Self::new("ssh", cookie)
    }

    /// The subject of the ESP association with this index.
    pub fn of_esp(index: u32) -> Self {
        Self::new("esp", &index.to_be_bytes())
    }

    fn new(kind: &str, bytes: &[u8]) -> Self {
        let hash = Hash::Sha256.of(&[b"blindbox v1 subject ", kind.as_bytes(), b"\0", bytes]);
        Self(std::array::from_fn(|nth| hash[nth]))
    }
}

impl Evidence {
    /// The session that the evidence claims to come from.
    pub fn subject(&self) -> Subject {
        match self {
            Self::Tls(tls::Proof { messages, .. }) | Self::Quic(quic::Proof { messages, .. }) => {
                Subject::of_tls(tls::client_random(messages))
            }
            Self::RunningTls(sample) => Subject::new("record", &sample.record),
            Self::Ssh(exchange) => Subject::of_ssh(exchange.cookies()[0]),
            Self::Esp(packet) => Subject::of_esp(esp::index(packet).unwrap_or(0)),
        }
    }
}

impl Keys {
    /// Sets up an ESP association, and proves the keys by decrypting its packet `first`.
    pub fn open_esp(&self, first: &[u8]) -> Result<(esp::Association, esp::Inner), DecryptError> {
        let Self::Esp(keys) = self else { return Err(DecryptError::WrongKeys) };
        let association = esp::Association::new(keys)?;
        let inner = association.open(first).ok_or(DecryptError::WrongKeys)?;
        Ok((association, inner))
    }

    /// Removes any separate MAC key, so that such a session can be read but not forged.
    pub fn read_only(mut self) -> Self {
        match &mut self {
            Self::Tls(keys) => keys.withhold_mac(),
            Self::Ssh(keys) => keys.withhold_mac(),
            Self::Esp(keys) => keys.mac_key = None,
        }
        self
    }

    /// Whether the key that reads can also write, so that nothing can be withheld.
    pub fn is_aead(&self) -> bool {
        match self {
            Self::Tls(keys) => keys.suite().cipher.is_aead(),
            Self::Ssh(keys) => keys.is_aead(),
            Self::Esp(keys) => keys.cipher.is_aead(),
        }
    }
}

use serde::{Deserialize, Serialize};

use super::{Hello, TLS_1_2, TLS_1_3, version_name};
use crate::{Cipher, DecryptError, Hash};

const ENCRYPT_THEN_MAC: u16 = 22;

/// How a connection's records are protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(u16, bool)", into = "(u16, bool)")]
pub struct Suite {
    number: u16,
    pub(crate) cipher: Cipher,
    pub(crate) key_len: usize,
    /// The hash of the handshake.
    pub(crate) hash: Hash,
    pub(super) mac: Option<Hash>,
    /// Whether Encrypt-then-MAC is in use (RFC 7366).
    pub(super) encrypts_first: bool,
}

impl Suite {
    /// The suite with this number. The error has the name of one that is not supported.
    pub fn new(number: u16) -> Result<Self, DecryptError> {
        let name = rustls::CipherSuite::from(number).as_str();
        let name = name.map_or_else(|| format!("the cipher suite 0x{number:04x}"), String::from);
        let ending = name.split_once("_WITH_").map(|(_, ending)| ending);
        let ending = ending.or(name.strip_prefix("TLS13_")).unwrap_or_default();
        let (cipher, key_len, hash) = match ending.rsplit_once('_').unwrap_or_default() {
            ("AES_128_GCM", hash) => (Cipher::AesGcm, 16, hash),
            ("AES_256_GCM", hash) => (Cipher::AesGcm, 32, hash),
            ("CHACHA20_POLY1305", hash) => (Cipher::ChaCha20Poly1305, 32, hash),
            ("AES_128_CBC", hash) => (Cipher::AesCbc, 16, hash),
            ("AES_256_CBC", hash) => (Cipher::AesCbc, 32, hash),
            _ => return Err(DecryptError::unsupported(&name)),
        };
        let (mac, hash) = match hash {
            "SHA" => (Hash::Sha1, Hash::Sha256),
            "SHA256" => (Hash::Sha256, Hash::Sha256),
            "SHA384" => (Hash::Sha384, Hash::Sha384),
            _ => return Err(DecryptError::unsupported(&name)),
        };
        let mac = (!cipher.is_aead()).then_some(mac);
        Ok(Self { number, cipher, key_len, hash, mac, encrypts_first: false })
    }

    /// The suite that a server's hello has chosen.
    pub(crate) fn chosen(hello: &Hello) -> Result<Self, DecryptError> {
        let version = hello.chosen_version.unwrap_or(hello.legacy_version);
        if version != TLS_1_2 && version != TLS_1_3 {
            return Err(DecryptError::unsupported(&version_name(version)));
        } else if hello.is_compressed {
            return Err(DecryptError::unsupported("TLS compression"));
        }
        let number = *hello.suites.first().ok_or(DecryptError::Malformed)?;
        let suite = Self::try_from((number, hello.extensions.contains(&ENCRYPT_THEN_MAC)))?;
        (suite.is_tls13() == (version == TLS_1_3)).then_some(suite).ok_or(DecryptError::Malformed)
    }

    /// The TLS 1.3 suites whose hash has the length of `secret`.
    pub(crate) fn fitting(secret: &[u8]) -> impl Iterator<Item = Self> {
        (0x1301..=0x1303).flat_map(Self::new).filter(|suite| suite.hash.len() == secret.len())
    }

    pub(crate) fn is_tls13(self) -> bool {
        self.number >> 8 == 0x13
    }

    /// The length of the fixed part of a nonce.
    pub(super) fn iv_len(self) -> usize {
        match self.cipher {
            Cipher::AesGcm if !self.is_tls13() => 4,
            Cipher::AesCbc => 0,
            _ => 12,
        }
    }
}

impl TryFrom<(u16, bool)> for Suite {
    type Error = DecryptError;

    fn try_from((number, encrypts_first): (u16, bool)) -> Result<Self, DecryptError> {
        Ok(Self { encrypts_first, ..Self::new(number)? })
    }
}

impl From<Suite> for (u16, bool) {
    fn from(suite: Suite) -> Self {
        (suite.number, suite.encrypts_first)
    }
}

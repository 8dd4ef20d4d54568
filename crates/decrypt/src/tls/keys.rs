use aws_lc_rs::aead::{self, LessSafeKey, UnboundKey};
use aws_lc_rs::{hkdf, tls_prf};
use bb_manifest::Direction;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

type Secret = Zeroizing<Vec<u8>>;

/// How records are protected. These are all that rustls offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the AEAD of that name")]
pub enum Cipher {
    Aes128Gcm,
    Aes256Gcm,
    ChaCha20Poly1305,
}

/// What opens one connection's application data, and nothing else: no handshake, no other
/// connection, and no exported key.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrafficKeys {
    cipher: Cipher,
    is_tls13: bool,
    /// For each direction, TLS 1.3's traffic secret, or TLS 1.2's key and then its IV.
    secrets: [Secret; 2],
}

/// One direction's keys at one time.
pub struct RecordKeys {
    pub cipher: Cipher,
    pub key: LessSafeKey,
    /// For TLS 1.2's GCM, only the first 4 bytes count.
    pub iv: [u8; aead::NONCE_LEN],
    /// In TLS 1.3, what they come from.
    pub secret: Option<Secret>,
}

impl Cipher {
    /// The cipher of a suite, by its number.
    pub fn of_suite(suite: u16) -> Option<Self> {
        Some(match suite {
            0x1301 | 0xc02b | 0xc02f => Self::Aes128Gcm,
            0x1302 | 0xc02c | 0xc030 => Self::Aes256Gcm,
            0x1303 | 0xcca8 | 0xcca9 => Self::ChaCha20Poly1305,
            _ => return None,
        })
    }

    fn aead(self) -> &'static aead::Algorithm {
        match self {
            Self::Aes128Gcm => &aead::AES_128_GCM,
            Self::Aes256Gcm => &aead::AES_256_GCM,
            Self::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        }
    }

    /// HKDF-Expand-Label with no context (RFC 8446, section 7.1).
    fn expand(self, secret: &[u8], label: &str, len: usize) -> Option<Secret> {
        struct Len(usize);
        impl hkdf::KeyType for Len {
            fn len(&self) -> usize {
                self.0
            }
        }
        let hash = if self == Self::Aes256Gcm { hkdf::HKDF_SHA384 } else { hkdf::HKDF_SHA256 };
        // A longer one would panic.
        (secret.len() == hkdf::KeyType::len(&hash)).then_some(())?;
        let info = [&[0, len as u8, 6 + label.len() as u8], &b"tls13 "[..], label.as_bytes(), &[0]];
        let mut out = Zeroizing::new(vec![0; len]);
        hkdf::Prk::new_less_safe(hash, secret).expand(&info, Len(len)).ok()?.fill(&mut out).ok()?;
        Some(out)
    }
}

impl TrafficKeys {
    /// From the client's and the server's first application traffic secrets.
    pub fn tls13(cipher: Cipher, secrets: [&[u8]; 2]) -> Self {
        Self { cipher, is_tls13: true, secrets: secrets.map(|secret| secret.to_vec().into()) }
    }

    /// Derives the record keys (RFC 5246, section 6.3), and keeps nothing of the master secret.
    pub fn tls12(
        cipher: Cipher,
        master: &[u8],
        client_random: &[u8],
        server_random: &[u8],
    ) -> Option<Self> {
        let hash =
            if cipher == Cipher::Aes256Gcm { &tls_prf::P_SHA384 } else { &tls_prf::P_SHA256 };
        let key_len = cipher.aead().key_len();
        let iv_len = if cipher == Cipher::ChaCha20Poly1305 { aead::NONCE_LEN } else { 4 };
        let block = tls_prf::Secret::new(hash, master).ok()?;
        let block = block
            .derive_with_seed_concatination(
                b"key expansion",
                server_random,
                client_random,
                2 * (key_len + iv_len),
            )
            .ok()?;
        let (keys, ivs) = block.as_ref().split_at(2 * key_len);
        let secret = |nth: usize| {
            [&keys[nth * key_len..][..key_len], &ivs[nth * iv_len..][..iv_len]].concat().into()
        };
        Some(Self { cipher, is_tls13: false, secrets: [0, 1].map(secret) })
    }

    pub(super) fn first(&self, direction: Direction) -> Option<RecordKeys> {
        let secret = &self.secrets[direction as usize];
        if self.is_tls13 {
            return RecordKeys::tls13(self.cipher, secret.clone());
        }
        let (key, iv) = secret.split_at_checked(self.cipher.aead().key_len())?;
        RecordKeys::new(self.cipher, key, iv)
    }
}

impl RecordKeys {
    /// Those after a `KeyUpdate`.
    pub fn next(&self) -> Option<Self> {
        let secret = self.secret.as_ref()?;
        Self::tls13(self.cipher, self.cipher.expand(secret, "traffic upd", secret.len())?)
    }

    fn tls13(cipher: Cipher, secret: Secret) -> Option<Self> {
        let key = cipher.expand(&secret, "key", cipher.aead().key_len())?;
        let keys = Self::new(cipher, &key, &cipher.expand(&secret, "iv", aead::NONCE_LEN)?)?;
        Some(Self { secret: Some(secret), ..keys })
    }

    fn new(cipher: Cipher, key: &[u8], fixed_iv: &[u8]) -> Option<Self> {
        let mut iv = [0; aead::NONCE_LEN];
        iv.get_mut(..fixed_iv.len())?.copy_from_slice(fixed_iv);
        Some(Self {
            cipher,
            key: LessSafeKey::new(UnboundKey::new(cipher.aead(), key).ok()?),
            iv,
            secret: None,
        })
    }
}

//! The primitives that the protocols share.

use aws_lc_rs::aead::{self, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{
    self, DecryptingKey, DecryptionContext, EncryptingKey, EncryptionContext, UnboundCipherKey,
};
use aws_lc_rs::{digest, hkdf, hmac};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

pub const BLOCK_LEN: usize = 16;
pub const TAG_LEN: usize = 16;

/// Bytes that are wiped when dropped.
pub type Secret = Zeroizing<Vec<u8>>;

/// A cipher and its mode. The key's length picks among the sizes of AES.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the cipher of that name")]
pub enum Cipher {
    AesGcm,
    ChaCha20Poly1305,
    AesCbc,
    AesCtr,
}

/// A hash, as for HMAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the hash of that name")]
pub enum Hash {
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

impl Cipher {
    /// Whether the key that reads can also write.
    pub fn is_aead(self) -> bool {
        matches!(self, Self::AesGcm | Self::ChaCha20Poly1305)
    }

    pub(crate) fn aead(self, key: &[u8]) -> Option<LessSafeKey> {
        let algorithm = match (self, key.len()) {
            (Self::AesGcm, 16) => &aead::AES_128_GCM,
            (Self::AesGcm, 24) => &aead::AES_192_GCM,
            (Self::AesGcm, _) => &aead::AES_256_GCM,
            (Self::ChaCha20Poly1305, _) => &aead::CHACHA20_POLY1305,
            _ => return None,
        };
        UnboundKey::new(algorithm, key).ok().map(LessSafeKey::new)
    }
}

impl Hash {
    pub(crate) fn len(self) -> usize {
        self.hmac().tag_len()
    }

    pub(crate) fn of(self, parts: &[&[u8]]) -> Secret {
        let mut context = digest::Context::new(self.hmac().digest_algorithm());
        parts.iter().for_each(|part| context.update(part));
        context.finish().as_ref().to_vec().into()
    }

    /// HKDF-Expand-Label with no context (RFC 8446, section 7.1).
    pub(crate) fn expand(self, secret: &[u8], label: &str, len: usize) -> Option<Secret> {
        struct Len(usize);
        impl hkdf::KeyType for Len {
            fn len(&self) -> usize {
                self.0
            }
        }
        let hash = if self == Self::Sha384 { hkdf::HKDF_SHA384 } else { hkdf::HKDF_SHA256 };
        // A longer secret would make `new_less_safe` panic.
        (secret.len() == hkdf::KeyType::len(&hash)).then_some(())?;
        let info = [&[0, len as u8, 6 + label.len() as u8], &b"tls13 "[..], label.as_bytes(), &[0]];
        let mut out = Zeroizing::new(vec![0; len]);
        hkdf::Prk::new_less_safe(hash, secret).expand(&info, Len(len)).ok()?.fill(&mut out).ok()?;
        Some(out)
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha384 => hmac::HMAC_SHA384,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

pub struct Mac(Box<hmac::Key>);

impl Mac {
    pub fn new(hash: Hash, key: &[u8]) -> Self {
        Self(hmac::Key::new(hash.hmac(), key).into())
    }

    pub fn of(&self, parts: &[&[u8]]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.0);
        parts.iter().for_each(|part| context.update(part));
        context.sign()
    }

    /// Whether `tag`, which may be truncated, is the MAC of `parts`.
    pub fn verifies(&self, parts: &[&[u8]], tag: &[u8]) -> bool {
        let whole = self.of(parts);
        whole.as_ref().get(..tag.len()).is_some_and(|own| !own.is_empty() && is_same(own, tag))
    }
}

/// AES in a mode that does not authenticate. Texts must be whole blocks, except under CTR.
pub struct Aes(Box<(EncryptingKey, DecryptingKey)>);

impl Aes {
    pub fn new(mode: Cipher, key: &[u8]) -> Option<Self> {
        let algorithm = match key.len() {
            16 => &cipher::AES_128,
            24 => &cipher::AES_192,
            _ => &cipher::AES_256,
        };
        let key = || UnboundCipherKey::new(algorithm, key).ok();
        let keys = match mode {
            Cipher::AesCbc => (EncryptingKey::cbc(key()?).ok()?, DecryptingKey::cbc(key()?).ok()?),
            Cipher::AesCtr => (EncryptingKey::ctr(key()?).ok()?, DecryptingKey::ctr(key()?).ok()?),
            _ => return None,
        };
        Some(Self(keys.into()))
    }

    pub fn encrypt(&self, iv: [u8; BLOCK_LEN], text: &mut [u8]) -> Option<()> {
        self.0.0.less_safe_encrypt(text, EncryptionContext::Iv128(iv.into())).ok().map(drop)
    }

    pub fn decrypt(&self, iv: [u8; BLOCK_LEN], text: &mut [u8]) -> Option<()> {
        self.0.1.decrypt(text, DecryptionContext::Iv128(iv.into())).ok().map(drop)
    }
}

/// `fixed`, padded with zeros, with `low` XORed into its last 8 bytes.
pub fn nonce(fixed: &[u8], low: [u8; 8]) -> Nonce {
    let mut nonce = [0; aead::NONCE_LEN];
    nonce.iter_mut().zip(fixed).for_each(|(byte, own)| *byte = *own);
    nonce[4..].iter_mut().zip(low).for_each(|(byte, other)| *byte ^= other);
    Nonce::assume_unique_for_key(nonce)
}

pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.ct_eq(other).into()
}

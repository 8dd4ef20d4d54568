//! The binary packet protocol: RFC 4253, section 6; RFCs 4344 and 5647; and OpenSSH's `PROTOCOL`.

use aws_lc_rs::aead::chacha20_poly1305_openssh::OpeningKey;
use aws_lc_rs::aead::{Aad, LessSafeKey};
use bb_bytes::number;
use serde::{Deserialize, Serialize};

use crate::cipher::{Aes, BLOCK_LEN, Mac, TAG_LEN, nonce};
use crate::{Cipher, DecryptError, Hash, Secret, limits};

const LENGTH_LEN: usize = 4;
const MIN_PADDING: usize = 4;

/// What one direction has agreed on.
#[derive(Clone, Copy)]
pub struct Algorithms {
    pub cipher: Cipher,
    pub key_len: usize,
    /// The MAC's hash. `None` for an AEAD, and for UMAC, which is not checked.
    pub mac: Option<Hash>,
    tag_len: usize,
    encrypts_first: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SideKeys {
    pub iv: Secret,
    pub key: Secret,
    pub mac_key: Option<Secret>,
}

/// Opens one direction's packets.
#[derive(Default)]
pub struct Protection {
    engine: Engine,
    tag_len: usize,
}

#[derive(Default)]
enum Engine {
    #[default]
    None,
    ChaCha(Box<OpeningKey>),
    Gcm {
        key: LessSafeKey,
        fixed: Secret,
        counter: u64,
    },
    Ctr {
        aes: Aes,
        counter: u128,
        mac: Option<Mac>,
        encrypts_first: bool,
    },
}

impl Algorithms {
    /// Looks the algorithms up by name. `mac` gives the MAC's name, which an AEAD does not need.
    pub fn new<'a>(
        cipher: &str,
        mac: impl FnOnce() -> Result<&'a str, DecryptError>,
    ) -> Result<Self, DecryptError> {
        let (cipher, key_len) = match cipher.trim_end_matches("@openssh.com") {
            "chacha20-poly1305" => (Cipher::ChaCha20Poly1305, 64),
            "aes128-gcm" => (Cipher::AesGcm, 16),
            "aes256-gcm" => (Cipher::AesGcm, 32),
            "aes128-ctr" => (Cipher::AesCtr, 16),
            "aes192-ctr" => (Cipher::AesCtr, 24),
            "aes256-ctr" => (Cipher::AesCtr, 32),
            _ => return Err(DecryptError::unsupported(cipher)),
        };
        if cipher.is_aead() {
            return Ok(Self { cipher, key_len, mac: None, tag_len: TAG_LEN, encrypts_first: true });
        }
        let name = mac()?;
        let bare = name.trim_end_matches("@openssh.com");
        let (mac, tag_len) = match bare.trim_end_matches("-etm") {
            "hmac-sha1" => (Some(Hash::Sha1), 20),
            "hmac-sha2-256" => (Some(Hash::Sha256), 32),
            "hmac-sha2-512" => (Some(Hash::Sha512), 64),
            "umac-64" => (None, 8),
            "umac-128" => (None, 16),
            _ => return Err(DecryptError::unsupported(name)),
        };
        Ok(Self { cipher, key_len, mac, tag_len, encrypts_first: bare.ends_with("-etm") })
    }

    pub fn iv_len(&self) -> usize {
        match self.cipher {
            Cipher::ChaCha20Poly1305 => 0,
            Cipher::AesGcm => 12,
            _ => BLOCK_LEN,
        }
    }
}

impl Protection {
    pub fn new(algorithms: Algorithms, keys: &SideKeys) -> Option<Self> {
        let Algorithms { cipher, key_len, mac, tag_len, encrypts_first } = algorithms;
        (keys.key.len() == key_len).then_some(())?;
        let engine = match cipher {
            Cipher::ChaCha20Poly1305 => {
                Engine::ChaCha(OpeningKey::new(keys.key[..].try_into().ok()?).into())
            }
            Cipher::AesGcm => {
                let (fixed, counter) = keys.iv.split_last_chunk()?;
                let (fixed, counter) = (fixed.to_vec().into(), u64::from_be_bytes(*counter));
                Engine::Gcm { key: cipher.aead(&keys.key)?, fixed, counter }
            }
            _ => Engine::Ctr {
                aes: Aes::new(cipher, &keys.key)?,
                counter: u128::from_be_bytes(keys.iv[..].try_into().ok()?),
                mac: mac.zip(keys.mac_key.as_ref()).map(|(hash, key)| Mac::new(hash, key)),
                encrypts_first,
            },
        };
        Some(Self { engine, tag_len })
    }

    pub fn has_keys(&self) -> bool {
        !matches!(self.engine, Engine::None)
    }

    /// The error for an invalid packet: under keys, the likely cause is that they are wrong.
    pub fn fault(&self) -> DecryptError {
        if self.has_keys() { DecryptError::WrongKeys } else { DecryptError::Malformed }
    }

    /// The length of the packet that `bytes` start with, once that shows.
    pub fn len(&self, sequence: u32, bytes: &[u8]) -> Result<Option<usize>, DecryptError> {
        let Some(mut length) = bytes.first_chunk::<LENGTH_LEN>().copied() else { return Ok(None) };
        let (block_len, outside) = match &self.engine {
            Engine::None => (8, 0),
            Engine::ChaCha(key) => {
                length = key.decrypt_packet_length(sequence, length);
                (8, LENGTH_LEN)
            }
            Engine::Ctr { aes, counter, encrypts_first: false, .. } => {
                aes.decrypt(counter.to_be_bytes(), &mut length).ok_or(self.fault())?;
                (BLOCK_LEN, 0)
            }
            _ => (BLOCK_LEN, LENGTH_LEN),
        };
        let len = LENGTH_LEN.saturating_add(number(&length));
        let is_sound =
            len <= limits::MAX_SSH_PACKET_LEN && (len - outside).is_multiple_of(block_len);
        is_sound.then_some(Some(len + self.tag_len)).ok_or(self.fault())
    }

    /// Decrypts a whole packet, and returns its payload.
    pub fn open(&mut self, sequence: u32, packet: &[u8]) -> Option<Vec<u8>> {
        let (sealed, tag) = packet.split_at(packet.len().checked_sub(self.tag_len)?);
        let mut text = sealed.to_vec();
        match &mut self.engine {
            Engine::None => {}
            Engine::ChaCha(key) => {
                _ = key.open_in_place(sequence, &mut text, tag.try_into().ok()?).ok()?
            }
            Engine::Gcm { key, fixed, counter } => {
                let (length, rest) = text.split_first_chunk_mut::<LENGTH_LEN>()?;
                let nonce = nonce(fixed, counter.to_be_bytes());
                let ciphertext = &sealed[LENGTH_LEN..];
                key.open_separate_gather(nonce, Aad::from(length), ciphertext, tag, rest).ok()?;
                *counter = counter.wrapping_add(1);
            }
            Engine::Ctr { aes, counter, mac, encrypts_first } => {
                let hidden = text.get_mut(if *encrypts_first { LENGTH_LEN } else { 0 }..)?;
                aes.decrypt(counter.to_be_bytes(), hidden)?;
                *counter = counter.wrapping_add((hidden.len() / BLOCK_LEN) as u128);
                let parts =
                    [&sequence.to_be_bytes()[..], if *encrypts_first { sealed } else { &text }];
                mac.as_ref().is_none_or(|mac| mac.verifies(&parts, tag)).then_some(())?;
            }
        }
        let (&padding, rest) = text.get(LENGTH_LEN..)?.split_first()?;
        let payload = rest.get(..rest.len().checked_sub(padding.into())?)?;
        (usize::from(padding) >= MIN_PADDING && !payload.is_empty()).then(|| payload.into())
    }
}

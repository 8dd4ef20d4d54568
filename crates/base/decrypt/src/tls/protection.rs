//! The record layer: RFC 8446, section 5.2; RFC 5246, section 6.2.3; RFCs 5288, 7366 and 7905.

use aws_lc_rs::aead::{Aad, LessSafeKey};
use serde::{Deserialize, Serialize};

use super::Suite;
use super::framing::{APPLICATION_DATA, RECORD_HEADER_LEN};
use crate::cipher::{Aes, BLOCK_LEN, Mac, TAG_LEN, nonce};
use crate::{Cipher, Hash, Secret};

const EXPLICIT_NONCE_LEN: usize = 8;

/// One direction's keys, from one record on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Traffic {
    /// TLS 1.3's traffic secret, or TLS 1.2's key and then its IV.
    pub secret: Secret,
    pub mac_key: Option<Secret>,
    pub sequence: u64,
}

impl Traffic {
    pub fn new(secret: &[u8]) -> Self {
        Self { secret: secret.to_vec().into(), mac_key: None, sequence: 0 }
    }
}

/// One direction's keys at one time.
pub struct Protection {
    suite: Suite,
    engine: Engine,
    secret: Secret,
    /// The sequence number of the next record.
    pub sequence: u64,
}

enum Engine {
    Aead(LessSafeKey, Secret),
    Cbc(Aes, Option<Mac>),
}

/// The key and the IV that a direction's secret stands for.
pub fn key_and_iv(suite: Suite, secret: &[u8]) -> Option<(Secret, Secret)> {
    if suite.is_tls13() {
        let expand = |label, len| suite.hash.expand(secret, label, len);
        return Some((expand("key", suite.key_len)?, expand("iv", suite.iv_len())?));
    }
    let (key, iv) = secret.split_at_checked(suite.key_len)?;
    (iv.len() == suite.iv_len()).then(|| (key.to_vec().into(), iv.to_vec().into()))
}

/// The secret after a `KeyUpdate`.
pub fn updated(suite: Suite, secret: &[u8]) -> Option<Secret> {
    suite.hash.expand(secret, "traffic upd", secret.len()).filter(|_| suite.is_tls13())
}

impl Protection {
    pub fn new(suite: Suite, traffic: &Traffic) -> Option<Self> {
        let (key, iv) = key_and_iv(suite, &traffic.secret)?;
        let engine = match suite.mac {
            None => Engine::Aead(suite.cipher.aead(&key)?, iv),
            Some(hash) => Engine::Cbc(
                Aes::new(suite.cipher, &key)?,
                traffic.mac_key.as_ref().map(|key| Mac::new(hash, key)),
            ),
        };
        Some(Self { suite, engine, secret: traffic.secret.clone(), sequence: traffic.sequence })
    }

    /// The keys that follow a `KeyUpdate`.
    pub fn next(&self) -> Option<Self> {
        Self::new(self.suite, &Traffic::new(&updated(self.suite, &self.secret)?))
    }

    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// The next record's true type and its content. With no MAC key, only the padding is checked.
    pub fn open(&mut self, record: &[u8]) -> Option<(u8, Vec<u8>)> {
        let (header, payload) = record.split_first_chunk::<RECORD_HEADER_LEN>()?;
        let opened = match &self.engine {
            Engine::Aead(key, iv) if self.suite.is_tls13() => {
                // rustls authenticates this header whatever type and version the record shows.
                let header = [APPLICATION_DATA, 3, 3, header[3], header[4]];
                let mut text = open(key, iv, self.sequence.to_be_bytes(), &header, payload)?;
                text.truncate(text.iter().rposition(|&byte| byte != 0)? + 1);
                (text.pop()?, text)
            }
            Engine::Aead(key, iv) => {
                let (low, sealed) = match self.suite.cipher {
                    Cipher::AesGcm => {
                        payload.split_first_chunk().map(|(low, rest)| (*low, rest))?
                    }
                    _ => (self.sequence.to_be_bytes(), payload),
                };
                let covered = covered(self.sequence, header[0], sealed.len().checked_sub(TAG_LEN)?);
                (header[0], open(key, iv, low, &covered, sealed)?)
            }
            Engine::Cbc(aes, mac) => (header[0], self.open_cbc(aes, mac, header[0], payload)?),
        };
        self.sequence = self.sequence.checked_add(1)?;
        Some(opened)
    }

    /// Encrypts a whole record. With `len`, it is padded to the length of the record that it replaces.
    pub fn seal(
        &self,
        sequence: u64,
        kind: u8,
        text: &[u8],
        len: Option<usize>,
    ) -> Option<Vec<u8>> {
        let payload_len = len.map(|len| len.saturating_sub(RECORD_HEADER_LEN));
        let header = |kind, len: usize| [kind, 3, 3, (len >> 8) as u8, len as u8];
        let (kind, payload) = match &self.engine {
            Engine::Aead(key, iv) if self.suite.is_tls13() => {
                let mut inner = [text, &[kind]].concat();
                inner.resize(inner.len().max(payload_len.unwrap_or(0).saturating_sub(TAG_LEN)), 0);
                let header = header(APPLICATION_DATA, inner.len() + TAG_LEN);
                (APPLICATION_DATA, seal(key, iv, sequence.to_be_bytes(), &header, inner)?)
            }
            Engine::Aead(key, iv) => {
                // Here the sender picks the nonce, so none is used twice.
                let explicit = (self.suite.cipher == Cipher::AesGcm)
                    .then(bb_manifest::random::<EXPLICIT_NONCE_LEN>);
                let low = explicit.unwrap_or(sequence.to_be_bytes());
                let sealed = seal(key, iv, low, &covered(sequence, kind, text.len()), text.into())?;
                (kind, [explicit.as_slice().as_flattened(), &sealed].concat())
            }
            Engine::Cbc(aes, mac) => {
                let sign = |bytes: &[u8]| {
                    let tag = mac.as_ref()?.of(&[&covered(sequence, kind, bytes.len()), bytes]);
                    Some([bytes, tag.as_ref()].concat())
                };
                let (is_first, iv) = (self.suite.encrypts_first, bb_manifest::random());
                let mut inner = if is_first { text.into() } else { sign(text)? };
                let around = BLOCK_LEN + if is_first { self.mac_len() } else { 0 };
                let padded_len = match payload_len {
                    Some(len) => len.checked_sub(around)?,
                    None => (inner.len() + 1).next_multiple_of(BLOCK_LEN),
                };
                let padding = u8::try_from(padded_len.checked_sub(inner.len() + 1)?).ok()?;
                inner.resize(padded_len, padding);
                aes.encrypt(iv, &mut inner)?;
                let sealed = [&iv, &inner[..]].concat();
                (kind, if is_first { sign(&sealed)? } else { sealed })
            }
        };
        let record = [&header(kind, payload.len())[..], &payload].concat();
        len.is_none_or(|len| len == record.len()).then_some(record)
    }

    fn mac_len(&self) -> usize {
        self.suite.mac.map_or(0, Hash::len)
    }

    /// Decrypts a CBC record. Any failure ends the connection, so its timing is no padding oracle.
    fn open_cbc(&self, aes: &Aes, mac: &Option<Mac>, kind: u8, payload: &[u8]) -> Option<Vec<u8>> {
        // Gives the length of what precedes the MAC.
        let check = |bytes: &[u8]| {
            let (signed, tag) = bytes.split_at(bytes.len().checked_sub(self.mac_len())?);
            let parts = [&covered(self.sequence, kind, signed.len())[..], signed];
            mac.as_ref().is_none_or(|mac| mac.verifies(&parts, tag)).then_some(signed.len())
        };
        let is_first = self.suite.encrypts_first;
        let sealed = if is_first { &payload[..check(payload)?] } else { payload };
        let (iv, mut text) = sealed.split_first_chunk().map(|(iv, rest)| (*iv, rest.to_vec()))?;
        aes.decrypt(iv, &mut text)?;
        let last = *text.last()?;
        let padding = text.split_off(text.len().checked_sub(usize::from(last) + 1)?);
        padding.iter().all(|&byte| byte == last).then_some(())?;
        if !is_first {
            text.truncate(check(&text)?);
        }
        Some(text)
    }
}

/// What TLS 1.2 authenticates beside a record's bytes.
fn covered(sequence: u64, kind: u8, len: usize) -> Vec<u8> {
    [&sequence.to_be_bytes()[..], &[kind, 3, 3], &(len as u16).to_be_bytes()].concat()
}

fn open(
    key: &LessSafeKey,
    iv: &[u8],
    low: [u8; 8],
    covered: &[u8],
    sealed: &[u8],
) -> Option<Vec<u8>> {
    let mut text = sealed.to_vec();
    let len = key.open_in_place(nonce(iv, low), Aad::from(covered), &mut text).ok()?.len();
    text.truncate(len);
    Some(text)
}

pub fn seal(
    key: &LessSafeKey,
    iv: &[u8],
    low: [u8; 8],
    covered: &[u8],
    mut text: Vec<u8>,
) -> Option<Vec<u8>> {
    key.seal_in_place_append_tag(nonce(iv, low), Aad::from(covered), &mut text).ok()?;
    Some(text)
}

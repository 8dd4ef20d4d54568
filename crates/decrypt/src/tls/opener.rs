use aws_lc_rs::aead::{Aad, Nonce};
use bb_manifest::Direction;

use super::framing::{ALERT, APPLICATION_DATA, CHANGE_CIPHER_SPEC, Framer, HANDSHAKE};
use super::keys::RecordKeys;
use super::{Cipher, TlsError, TrafficKeys};
use crate::limits;

const KEY_UPDATE: u8 = 24;
const CLOSE_NOTIFY: u8 = 0;
const TAG_LEN: usize = 16;

/// Decrypts one direction of a connection, from its first byte.
pub struct Opener {
    records: Framer,
    messages: Framer,
    keys: RecordKeys,
    sequence: u64,
    /// The bytes of the handshake, until the keys are in use.
    skipped: Option<usize>,
    has_opened: bool,
    has_closed: bool,
}

impl Opener {
    /// Starts a direction.
    pub fn new(keys: &TrafficKeys, direction: Direction) -> Result<Self, TlsError> {
        Ok(Self {
            records: Framer::default(),
            messages: Framer::default(),
            keys: keys.first(direction).ok_or(TlsError::WrongKeys)?,
            sequence: 0,
            skipped: Some(0),
            has_opened: false,
            has_closed: false,
        })
    }

    /// Appends to `text` the application data that `bytes` complete.
    pub fn open(&mut self, bytes: &[u8], text: &mut Vec<u8>) -> Result<(), TlsError> {
        self.records.push(bytes);
        let is_tls13 = self.keys.secret.is_some();
        while !self.has_closed
            && let Some((header, payload)) = self.records.record()?
        {
            let len = header.len() + payload.len();
            let opened = match is_tls13 {
                true => open_tls13(&self.keys, self.sequence, header, payload),
                false if self.skipped.is_some() => None,
                false => open_tls12(&self.keys, self.sequence, header, payload),
            };
            // TLS 1.3's handshake is under other keys, so its end shows in the first record that opens.
            let Some((kind, content)) = opened else {
                let skipped = self
                    .skipped
                    .map(|skipped| skipped + len)
                    .filter(|&len| len <= limits::MAX_HANDSHAKE_LEN);
                self.skipped = Some(skipped.ok_or(TlsError::WrongKeys)?)
                    .filter(|_| is_tls13 || header[0] != CHANGE_CIPHER_SPEC);
                continue;
            };
            (self.skipped, self.has_opened) = (None, true);
            self.sequence += 1;
            match (kind, content) {
                (APPLICATION_DATA, _) => text.extend_from_slice(content),
                (ALERT, [_, CLOSE_NOTIFY]) => self.has_closed = true,
                (HANDSHAKE, _) => self.messages.push(content),
                _ => {}
            }
            while let Some(([kind, ..], _)) = self.messages.message()? {
                if kind == KEY_UPDATE {
                    (self.keys, self.sequence) = (self.keys.next().ok_or(TlsError::Malformed)?, 0);
                }
            }
        }
        // A receiver may have passed over a `close_notify` that came during the handshake.
        if self.has_closed && !self.records.is_empty() { Err(TlsError::Malformed) } else { Ok(()) }
    }

    /// Whether any record has authenticated. Until then, the keys may be wrong.
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }

    /// Whether a `close_notify` has come.
    pub fn has_closed(&self) -> bool {
        self.has_closed
    }
}

fn nonce(keys: &RecordKeys, low: [u8; 8]) -> Nonce {
    let mut nonce = keys.iv;
    nonce[4..].iter_mut().zip(low).for_each(|(byte, other)| *byte ^= other);
    Nonce::assume_unique_for_key(nonce)
}

/// A record's true type and its content (RFC 8446, section 5.2).
fn open_tls13<'a>(
    keys: &RecordKeys,
    sequence: u64,
    header: [u8; 5],
    payload: &'a mut [u8],
) -> Option<(u8, &'a [u8])> {
    // rustls authenticates this header whatever type and version the record shows.
    let header = [APPLICATION_DATA, 3, 3, header[3], header[4]];
    let padded = keys
        .key
        .open_in_place(nonce(keys, sequence.to_be_bytes()), Aad::from(header), payload)
        .ok()?;
    let len = padded.iter().rposition(|&byte| byte != 0)?;
    Some((padded[len], &padded[..len]))
}

/// RFC 5288 and RFC 7905.
fn open_tls12<'a>(
    keys: &RecordKeys,
    sequence: u64,
    header: [u8; 5],
    payload: &'a mut [u8],
) -> Option<(u8, &'a [u8])> {
    let (low, sealed) = match keys.cipher {
        Cipher::ChaCha20Poly1305 => (sequence.to_be_bytes(), payload),
        _ => payload.split_first_chunk_mut().map(|(explicit, sealed)| (*explicit, sealed))?,
    };
    let len = sealed.len().checked_sub(TAG_LEN)? as u16;
    let aad = [&sequence.to_be_bytes()[..], &header[..3], &len.to_be_bytes()].concat();
    Some((header[0], keys.key.open_in_place(nonce(keys, low), Aad::from(aad), sealed).ok()?))
}

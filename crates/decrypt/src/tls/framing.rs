//! Records from a stream, and handshake messages from records.

use super::TlsError;
use crate::limits;

pub const CHANGE_CIPHER_SPEC: u8 = 20;
pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;

/// A header, and what it announces.
pub type Unit<'a, const N: usize> = ([u8; N], &'a mut [u8]);

/// Collects units that each start with a type and end their header with a length.
#[derive(Default)]
pub struct Framer {
    bytes: Vec<u8>,
    read: usize,
}

impl Framer {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.read));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.read == self.bytes.len()
    }

    /// The next whole record's header and payload.
    pub fn record(&mut self) -> Result<Option<Unit<'_, 5>>, TlsError> {
        match self.bytes[self.read..] {
            [CHANGE_CIPHER_SPEC..=APPLICATION_DATA]
            | [CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, ..]
            | [] => self.unit(2, limits::MAX_RECORD_LEN),
            _ => Err(TlsError::Malformed),
        }
    }

    /// The next whole handshake message's header and body.
    pub fn message(&mut self) -> Result<Option<Unit<'_, 4>>, TlsError> {
        self.unit(3, limits::MAX_HANDSHAKE_LEN)
    }

    fn unit<const N: usize>(
        &mut self,
        len_len: usize,
        limit: usize,
    ) -> Result<Option<Unit<'_, N>>, TlsError> {
        let Some((header, rest)) = self.bytes[self.read..].split_first_chunk_mut::<N>() else {
            return Ok(None);
        };
        let len = number(&header[N - len_len..]);
        if len > limit {
            return Err(TlsError::Malformed);
        }
        let Some(payload) = rest.get_mut(..len) else { return Ok(None) };
        self.read += N + len;
        Ok(Some((*header, payload)))
    }
}

pub fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Takes a length of `len_len` bytes off `input`, and then that many bytes.
pub fn vector<'a>(input: &mut &'a [u8], len_len: usize) -> Option<&'a [u8]> {
    let len = number(input.split_off(..len_len)?);
    input.split_off(..len)
}

//! Records from a stream, and handshake messages from records.

use bb_bytes::{HeaderScanner, number};

use crate::{DecryptError, limits};

pub const CHANGE_CIPHER_SPEC: u8 = 20;
pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;

pub const CLIENT_HELLO: u8 = 1;
pub const SERVER_HELLO: u8 = 2;
pub const END_OF_EARLY_DATA: u8 = 5;
pub const CERTIFICATE: u8 = 11;
pub const FINISHED: u8 = 20;
pub const KEY_UPDATE: u8 = 24;

pub const CLOSE_NOTIFY: u8 = 0;

pub const RECORD_HEADER_LEN: usize = 5;
pub const MESSAGE_HEADER_LEN: usize = 4;

/// The bytes of a stream that have not been taken yet.
#[derive(Default)]
pub struct Framer {
    bytes: Vec<u8>,
    read: usize,
    offset: u64,
}

impl Framer {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.read));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.read..]
    }

    /// Where the rest starts in the stream.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Removes the next `len` bytes, which must be there.
    pub fn take(&mut self, len: usize) -> &[u8] {
        (self.read, self.offset) = (self.read + len, self.offset + len as u64);
        &self.bytes[self.read - len..self.read]
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// Frees the buffer if it is empty, so that an idle connection costs little.
    pub fn shrink(&mut self) {
        if self.rest().is_empty() {
            (self.bytes, self.read) = (Vec::new(), 0);
        }
    }

    /// Removes the next whole record, with its header.
    pub fn record(&mut self) -> Result<Option<&[u8]>, DecryptError> {
        Ok(record(self.rest())?.map(<[u8]>::len).map(|len| self.take(len)))
    }

    /// Removes the next whole handshake message, with its header.
    pub fn message(&mut self) -> Result<Option<&[u8]>, DecryptError> {
        Ok(message(self.rest())?.map(<[u8]>::len).map(|len| self.take(len)))
    }
}

/// Measures the records of one direction, without buffering or checking them.
#[derive(Default)]
pub struct RecordSizes(HeaderScanner<RECORD_HEADER_LEN>);

impl RecordSizes {
    /// Consumes `input` up to the end of the next header, and returns its record's size.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<usize> {
        self.0.next(input, payload_len).map(|header| RECORD_HEADER_LEN + payload_len(header))
    }
}

fn payload_len([.., high, low]: [u8; RECORD_HEADER_LEN]) -> usize {
    number(&[high, low])
}

/// The record that `bytes` start with, if it is whole.
pub fn record(bytes: &[u8]) -> Result<Option<&[u8]>, DecryptError> {
    match bytes {
        [CHANGE_CIPHER_SPEC..=APPLICATION_DATA]
        | [CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, ..]
        | [] => unit(bytes, RECORD_HEADER_LEN, 2, limits::MAX_RECORD_LEN),
        _ => Err(DecryptError::Malformed),
    }
}

/// The whole records that `bytes` start with.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..record(bytes).ok()??.len()))
}

/// The whole handshake messages that `bytes` start with.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..message(bytes).ok()??.len()))
}

fn message(bytes: &[u8]) -> Result<Option<&[u8]>, DecryptError> {
    unit(bytes, MESSAGE_HEADER_LEN, 3, limits::MAX_HANDSHAKE_LEN)
}

/// The record or message that `bytes` start with, if it is whole. Its header ends with its length.
fn unit(
    bytes: &[u8],
    header_len: usize,
    len_len: usize,
    limit: usize,
) -> Result<Option<&[u8]>, DecryptError> {
    match bytes.get(header_len - len_len..header_len).map(number) {
        Some(len) if len > limit => Err(DecryptError::Malformed),
        len => Ok(len.and_then(|len| bytes.get(..header_len + len))),
    }
}

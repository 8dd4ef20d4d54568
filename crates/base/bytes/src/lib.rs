//! Bounds-checked reading of wire input.
//!
//! Each function that takes an `input` consumes what it reads, and returns `None` if too little is left.

/// The big-endian number that `bytes` hold.
pub fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Reads `N` bytes.
pub fn array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// Reads a big-endian `u16`.
pub fn be_u16(input: &mut &[u8]) -> Option<u16> {
    array(input).map(u16::from_be_bytes)
}

/// Reads a big-endian `u32`.
pub fn be_u32(input: &mut &[u8]) -> Option<u32> {
    array(input).map(u32::from_be_bytes)
}

/// Reads a big-endian length of `len_len` bytes, and then that many bytes.
pub fn vector<'a>(input: &mut &'a [u8], len_len: usize) -> Option<&'a [u8]> {
    let len = number(input.split_off(..len_len)?);
    input.split_off(..len)
}

/// Reads a variable-length integer of QUIC and HTTP/3 (RFC 9000, section 16).
pub fn varint(input: &mut &[u8]) -> Option<u64> {
    let (first, rest) = input.split_off(..1 << (input.first()? >> 6))?.split_first()?;
    Some(rest.iter().fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)))
}

/// Reads a [`varint`], and then that many bytes.
pub fn varint_vector<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = varint(input)?.try_into().ok()?;
    input.split_off(..len)
}

/// Finds the `N`-byte headers in a stream of records or frames, and keeps none of their payloads.
#[derive(Default)]
pub struct HeaderScanner<const N: usize> {
    header: Vec<u8>,
    payload_left: usize,
}

impl<const N: usize> HeaderScanner<N> {
    /// Consumes `input` up to the end of the next header, and returns that header once it is whole.
    pub fn next(
        &mut self,
        input: &mut &[u8],
        payload_len: impl FnOnce([u8; N]) -> usize,
    ) -> Option<[u8; N]> {
        self.payload_left -= input.split_off(..self.payload_left.min(input.len()))?.len();
        self.header.extend(input.split_off(..input.len().min(N - self.header.len()))?);
        let header = array(&mut &self.header[..])?;
        self.header.clear();
        self.payload_left = payload_len(header);
        Some(header)
    }

    /// Whether the stream so far ends where a payload does.
    pub fn is_at_boundary(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0
    }
}

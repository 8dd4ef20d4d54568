//! Values on a stream between two of BlindBox's processes, each after its 4-byte length.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Appends a value to `bytes`, after its length.
pub fn push(bytes: &mut Vec<u8>, value: &impl Serialize) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    postcard::to_io(value, &mut *bytes).expect("a Vec takes any length");
    let len = (bytes.len() - start - 4) as u32;
    bytes[start..][..4].copy_from_slice(&len.to_be_bytes());
}

/// Writes a value, after its length.
pub fn write(mut output: impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::new();
    push(&mut bytes, value);
    output.write_all(&bytes)
}

/// Waits for a value of up to `most` bytes.
pub fn read<T: DeserializeOwned>(mut input: impl Read, most: usize) -> io::Result<T> {
    let mut len = [0; 4];
    input.read_exact(&mut len)?;
    let len = Some(u32::from_be_bytes(len) as usize).filter(|&len| len <= most);
    let mut bytes = vec![0; len.ok_or_else(|| io::Error::other("a message is too long"))?];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Whether `bytes` start with a whole value.
pub fn is_whole(bytes: &[u8]) -> bool {
    bytes
        .split_first_chunk()
        .is_some_and(|(len, rest)| rest.len() >= u32::from_be_bytes(*len) as usize)
}

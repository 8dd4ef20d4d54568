//! What HPACK and QPACK share: integers, strings and the dynamic table.

use std::borrow::Cow;
use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

use crate::limits;
use ReadError::{Malformed, Unfinished};

/// What an entry counts for beside its bytes.
pub const ENTRY_COST: usize = 32;

/// Why some bytes were not read.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadError {
    Unfinished,
    Malformed,
}

#[derive(Default)]
pub struct DynamicTable {
    /// The names and values, the newest first.
    entries: VecDeque<[Vec<u8>; 2]>,
    len: usize,
    capacity: usize,
}

impl DynamicTable {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn resize(&mut self, capacity: u64) -> Result<(), ReadError> {
        if capacity > limits::MAX_HPACK_TABLE_LEN as u64 {
            return Err(Malformed);
        }
        self.capacity = capacity as usize;
        self.evict();
        Ok(())
    }

    /// Adds an entry, and says whether it fits. If not, the table is left empty.
    pub fn insert(&mut self, entry: [Vec<u8>; 2]) -> bool {
        self.len += cost(&entry);
        self.entries.push_front(entry);
        self.evict();
        !self.entries.is_empty()
    }

    pub fn newest(&self, nth: u64) -> Result<[&[u8]; 2], ReadError> {
        let [name, value] =
            usize::try_from(nth).ok().and_then(|nth| self.entries.get(nth)).ok_or(Malformed)?;
        Ok([name, value])
    }

    fn evict(&mut self) {
        while let Some(oldest) = self.entries.pop_back_if(|_| self.len > self.capacity) {
            self.len -= cost(&oldest);
        }
    }
}

fn cost([name, value]: &[Vec<u8>; 2]) -> usize {
    name.len() + value.len() + ENTRY_COST
}

/// Reads an integer that starts in the low `bits` of a byte (RFC 7541, section 5.1).
pub fn integer(input: &mut &[u8], bits: u32) -> Result<u64, ReadError> {
    let most = (1 << bits) - 1;
    let mut value = u64::from(*input.split_off_first().ok_or(Unfinished)?) & most;
    if value < most {
        return Ok(value);
    }
    for shift in (0..56).step_by(7) {
        let byte = *input.split_off_first().ok_or(Unfinished)?;
        value += u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    Err(Malformed)
}

/// Reads a string's bytes, and whether they are Huffman-coded.
pub fn raw_string<'a>(input: &mut &'a [u8], bits: u32) -> Result<(&'a [u8], bool), ReadError> {
    let is_coded = input.first().is_some_and(|first| first >> bits & 1 == 1);
    let len = Some(integer(input, bits)?)
        .filter(|&len| len <= limits::MAX_HEAD_LEN as u64)
        .ok_or(Malformed)?;
    Ok((input.split_off(..len as usize).ok_or(Unfinished)?, is_coded))
}

pub fn string<'a>(input: &mut &'a [u8], bits: u32) -> Result<Cow<'a, [u8]>, ReadError> {
    let (bytes, is_coded) = raw_string(input, bits)?;
    if !is_coded {
        return Ok(bytes.into());
    }
    let mut text = Vec::with_capacity(2 * bytes.len());
    httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FiveBits).map_err(|_| Malformed)?;
    Ok(text.into())
}

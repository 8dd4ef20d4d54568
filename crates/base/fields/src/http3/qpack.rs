//! QPACK (RFC 9204), as one direction's decoder.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;

use loona_hpack::huffman::HuffmanDecoder;

use super::static_table::STATIC_TABLE;
use crate::limits;
use crate::multiplexed::Lines;

/// What an entry counts for beside its bytes.
const ENTRY_COST: usize = 32;

#[derive(Default)]
pub struct Table {
    /// The names and values, the newest first.
    entries: VecDeque<[Vec<u8>; 2]>,
    pub inserted: u64,
    len: usize,
    capacity: usize,
}

/// Why some bytes were not read.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadError {
    Unfinished,
    Malformed,
}

use ReadError::{Malformed, Unfinished};

impl Table {
    /// Reads one instruction of the encoder's stream from `input`, and applies it.
    pub fn apply_instruction(&mut self, input: &mut &[u8]) -> Result<(), ReadError> {
        let first = *input.first().ok_or(Unfinished)?;
        let entry = match first.leading_zeros() {
            0 => {
                let index = integer(input, 6)?;
                let [name, _] =
                    if first & 0x40 != 0 { static_entry(index)? } else { self.newest(index)? };
                [name.into(), string(input, 7)?.into()]
            }
            1 => {
                // The name is not decoded again for each part of a long value.
                let mut ahead = *input;
                raw_string(&mut ahead, 5).and_then(|_| raw_string(&mut ahead, 7))?;
                [string(input, 5)?.into(), string(input, 7)?.into()]
            }
            2 => {
                let capacity = Some(integer(input, 5)?)
                    .filter(|&capacity| capacity <= limits::MAX_HPACK_TABLE_LEN as u64);
                self.capacity = capacity.ok_or(Malformed)? as usize;
                return self.make_room(0);
            }
            _ => self.newest(integer(input, 5)?)?.map(Vec::from),
        };
        self.make_room(cost(&entry))?;
        (self.len, self.inserted) = (self.len + cost(&entry), self.inserted + 1);
        self.entries.push_front(entry);
        Ok(())
    }

    /// How many insertions a field section needs. `most` is the capacity that its receiver has allowed.
    pub fn required(&self, mut section: &[u8], most: Option<u64>) -> Result<u64, ReadError> {
        let Some(encoded) = integer(&mut section, 8)?.checked_sub(1) else { return Ok(0) };
        // Early data comes before the server's settings. The count cannot wrap so soon under any that allow this table.
        let Some(most) = most else {
            return (self.inserted == 0 || self.inserted < (self.capacity / ENTRY_COST) as u64)
                .then_some(encoded)
                .ok_or(Malformed);
        };
        let (entries, full) = (most / ENTRY_COST as u64, 2 * (most / ENTRY_COST as u64));
        (encoded < full).then_some(()).ok_or(Malformed)?;
        let highest = self.inserted + entries;
        let required = highest / full * full + encoded;
        if required > highest { required.checked_sub(full) } else { Some(required) }
            .filter(|&count| count > 0)
            .ok_or(Malformed)
    }

    /// Decodes a field section, for which the table has had the `required` insertions.
    pub fn decode(&self, mut input: &[u8], required: u64) -> Result<Lines, ReadError> {
        let input = &mut input;
        integer(input, 8)?;
        let is_below = input.first().is_some_and(|first| first & 0x80 != 0);
        let delta = integer(input, 7)?;
        let base = if is_below { required.checked_sub(delta + 1) } else { Some(required + delta) };
        let base = base.ok_or(Malformed)?;
        let absolute = |index: Option<u64>| {
            let index = index.filter(|&index| index < required).ok_or(Malformed)?;
            self.newest(self.inserted - 1 - index)
        };
        let before_base = |index, is_static| {
            if is_static { static_entry(index) } else { absolute(base.checked_sub(index + 1)) }
        };
        let mut lines = Lines::default();
        while let Some(&first) = input.first() {
            match first.leading_zeros() {
                0 => before_base(integer(input, 6)?, first & 0x40 != 0)
                    .map(|[name, value]| lines.push(name, value))?,
                1 => lines.push(
                    before_base(integer(input, 4)?, first & 0x10 != 0)?[0],
                    &string(input, 7)?,
                ),
                2 => lines.push(&string(input, 3)?, &string(input, 7)?),
                3 => absolute(Some(base + integer(input, 4)?))
                    .map(|[name, value]| lines.push(name, value))?,
                _ => lines.push(absolute(Some(base + integer(input, 3)?))?[0], &string(input, 7)?),
            }
        }
        Ok(lines)
    }

    fn newest(&self, nth: u64) -> Result<[&[u8]; 2], ReadError> {
        let [name, value] =
            usize::try_from(nth).ok().and_then(|nth| self.entries.get(nth)).ok_or(Malformed)?;
        Ok([name, value])
    }

    fn make_room(&mut self, len: usize) -> Result<(), ReadError> {
        while self.len + len > self.capacity {
            self.len -= cost(&self.entries.pop_back().ok_or(Malformed)?);
        }
        Ok(())
    }
}

fn cost([name, value]: &[Vec<u8>; 2]) -> usize {
    name.len() + value.len() + ENTRY_COST
}

fn static_entry<'a>(index: u64) -> Result<[&'a [u8]; 2], ReadError> {
    let (name, value) =
        usize::try_from(index).ok().and_then(|index| STATIC_TABLE.get(index)).ok_or(Malformed)?;
    Ok([name.as_bytes(), value.as_bytes()])
}

/// Reads an integer that starts in the low `bits` of a byte (RFC 7541, section 5.1).
fn integer(input: &mut &[u8], bits: u32) -> Result<u64, ReadError> {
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
fn raw_string<'a>(input: &mut &'a [u8], bits: u32) -> Result<(&'a [u8], bool), ReadError> {
    let is_coded = input.first().is_some_and(|first| first >> bits & 1 == 1);
    let len = Some(integer(input, bits)?)
        .filter(|&len| len <= limits::MAX_HEAD_LEN as u64)
        .ok_or(Malformed)?;
    Ok((input.split_off(..len as usize).ok_or(Unfinished)?, is_coded))
}

fn string<'a>(input: &mut &'a [u8], bits: u32) -> Result<Cow<'a, [u8]>, ReadError> {
    thread_local!(static HUFFMAN: RefCell<HuffmanDecoder> = HuffmanDecoder::new().into());
    match raw_string(input, bits)? {
        (bytes, true) => HUFFMAN
            .with_borrow_mut(|huffman| huffman.decode(bytes))
            .map(Cow::Owned)
            .map_err(|_| Malformed),
        (bytes, false) => Ok(bytes.into()),
    }
}

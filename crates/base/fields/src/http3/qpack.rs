//! QPACK (RFC 9204), as one direction's decoder.

use super::static_table::STATIC_TABLE;
use crate::multiplexed::Lines;
use crate::multiplexed::compression::ReadError::{self, Malformed, Unfinished};
use crate::multiplexed::compression::{DynamicTable, ENTRY_COST, integer, raw_string, string};

#[derive(Default)]
pub struct Table {
    entries: DynamicTable,
    pub inserted: u64,
}

impl Table {
    /// Reads one instruction of the encoder's stream from `input`, and applies it.
    pub fn apply_instruction(&mut self, input: &mut &[u8]) -> Result<(), ReadError> {
        let first = *input.first().ok_or(Unfinished)?;
        let entry = match first.leading_zeros() {
            0 => {
                let index = integer(input, 6)?;
                let [name, _] = if first & 0x40 != 0 {
                    static_entry(index)?
                } else {
                    self.entries.newest(index)?
                };
                [name.into(), string(input, 7)?.into()]
            }
            1 => {
                // The name is not decoded again for each part of a long value.
                let mut ahead = *input;
                raw_string(&mut ahead, 5).and_then(|_| raw_string(&mut ahead, 7))?;
                [string(input, 5)?.into(), string(input, 7)?.into()]
            }
            2 => return self.entries.resize(integer(input, 5)?),
            _ => self.entries.newest(integer(input, 5)?)?.map(Vec::from),
        };
        self.entries.insert(entry).then_some(()).ok_or(Malformed)?;
        self.inserted += 1;
        Ok(())
    }

    /// How many insertions a field section needs. `most` is the capacity that its receiver has allowed.
    pub fn required(&self, mut section: &[u8], most: Option<u64>) -> Result<u64, ReadError> {
        let Some(encoded) = integer(&mut section, 8)?.checked_sub(1) else { return Ok(0) };
        // Early data comes before the server's settings. The count cannot wrap so soon under any that allow this table.
        let Some(most) = most else {
            return (self.inserted == 0
                || self.inserted < (self.entries.capacity() / ENTRY_COST) as u64)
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
            self.entries.newest(self.inserted - 1 - index)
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
}

fn static_entry<'a>(index: u64) -> Result<[&'a [u8]; 2], ReadError> {
    let (name, value) =
        usize::try_from(index).ok().and_then(|index| STATIC_TABLE.get(index)).ok_or(Malformed)?;
    Ok([name.as_bytes(), value.as_bytes()])
}

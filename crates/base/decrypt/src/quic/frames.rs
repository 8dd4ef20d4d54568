//! The frames of RFC 9000, section 19, and those of RFC 9221, for the frequency of acknowledgements, and for reliable resets.

use std::ops::Range;

use bb_bytes::{array, varint, varint_vector, vector};

use crate::DecryptError;

/// A stateless reset token, which ends a connection without its keys.
pub type ResetToken = [u8; 16];

pub enum Frame<'a> {
    Ack(Vec<Range<u64>>),
    Crypto {
        offset: u64,
        bytes: &'a [u8],
    },
    Close,
    /// Padding or a ping, which any packet may have.
    Filler,
    Stream {
        id: u64,
        offset: u64,
        bytes: &'a [u8],
        ends: bool,
    },
    /// A stream, and how much of it is still to be delivered.
    Reset(u64, u64),
    Datagram(&'a [u8]),
    NewId(&'a [u8], ResetToken),
    Other,
}

/// Reads the next frame from a payload that is not empty.
pub fn next<'a>(input: &mut &'a [u8]) -> Result<Frame<'a>, DecryptError> {
    match varint(input).ok_or(DecryptError::Malformed)? {
        kind @ (0x00..=0x1f | 0x24 | 0x30 | 0x31 | 0xaf) => {
            read(kind, input).ok_or(DecryptError::Malformed)
        }
        kind => Err(DecryptError::unsupported(&format!("the QUIC frame {kind:#x}"))),
    }
}

fn read<'a>(kind: u64, input: &mut &'a [u8]) -> Option<Frame<'a>> {
    let skip = |input: &mut &[u8], count| (0..count).try_for_each(|_| varint(input).map(drop));
    Some(match kind {
        0x00 => {
            *input = &input[input.iter().take_while(|&&byte| byte == 0).count()..];
            Frame::Filler
        }
        0x01 => Frame::Filler,
        0x02 | 0x03 => {
            let (mut end, _delay, more) = (varint(input)? + 1, varint(input)?, varint(input)?);
            let mut ranges = Vec::new();
            for nth in 0..=more {
                end = end.checked_sub(if nth > 0 { varint(input)? + 1 } else { 0 })?;
                let start = end.checked_sub(varint(input)? + 1)?;
                ranges.push(start..std::mem::replace(&mut end, start));
            }
            skip(input, if kind == 0x03 { 3 } else { 0 })?;
            Frame::Ack(ranges)
        }
        0x04 | 0x24 => Frame::Reset(
            varint(input).filter(|_| skip(input, 2).is_some())?,
            if kind == 0x24 { varint(input)? } else { 0 },
        ),
        0x06 => Frame::Crypto { offset: varint(input)?, bytes: varint_vector(input)? },
        0x07 => varint_vector(input).map(|_| Frame::Other)?,
        0x08..=0x0f => Frame::Stream {
            id: varint(input)?,
            offset: if kind & 4 != 0 { varint(input)? } else { 0 },
            bytes: if kind & 2 != 0 { varint_vector(input)? } else { std::mem::take(input) },
            ends: kind & 1 != 0,
        },
        0x18 => {
            skip(input, 2)?;
            let id = vector(input, 1).filter(|id| id.len() <= super::MAX_ID_LEN)?;
            Frame::NewId(id, array(input)?)
        }
        0x1a | 0x1b => input.split_off(..8).map(|_| Frame::Other)?,
        0x1c | 0x1d => skip(input, if kind == 0x1c { 2 } else { 1 })
            .and(varint_vector(input))
            .map(|_| Frame::Close)?,
        0x1e | 0x1f => Frame::Other,
        0x30 => Frame::Datagram(std::mem::take(input)),
        0x31 => Frame::Datagram(varint_vector(input)?),
        0x05 | 0x11 | 0x15 => skip(input, 2).map(|()| Frame::Other)?,
        0xaf => skip(input, 4).map(|()| Frame::Other)?,
        _ => skip(input, 1).map(|()| Frame::Other)?,
    })
}

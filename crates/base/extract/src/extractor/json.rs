//! JSON's strings. Nothing else is parsed, so the input may be cut short, or be several documents.

use std::io::{self, BufRead};

use super::escapes::{copy_until, hex_number, next_if};
use super::{Extractor, Outcome};
use crate::Spool;

impl Extractor {
    pub(super) fn json(&mut self, data: &Spool) -> Outcome {
        // A table with quoted cells starts so too, and there a backslash is no escape.
        if data.start().starts_with(b"\"") && data.start().contains(&b'\\') {
            self.literal(data)?;
        }
        let (mut reader, mut value) = (data.reader(), Spool::default());
        loop {
            let quote = copy_until(&mut reader, &mut value, |&byte| byte == b'"')?;
            // What stands between strings may be numbers, or text that only starts as JSON does.
            if !value.start().iter().all(|byte| b"{}[]:, \r\n\t".contains(byte)) {
                self.literal(&value)?;
                self.base64_runs(&value)?;
            }
            value.clear();
            if quote.is_none() {
                return Ok(());
            }
            read_string(&mut reader, &mut value)?;
            self.open_and_clear(&mut value)?;
        }
    }
}

/// Reads the rest of a string, with its escapes undone.
fn read_string(reader: &mut impl BufRead, out: &mut Spool) -> io::Result<()> {
    let mut high_surrogate = None;
    while copy_until(reader, out, |byte| matches!(byte, b'"' | b'\\'))? == Some(b'\\') {
        match next_if(reader, |_| true)? {
            Some(b'u') => match hex_number::<4>(reader)? {
                Ok(unit @ 0xd800..0xdc00) => high_surrogate = Some(unit),
                Ok(unit) => {
                    let units = high_surrogate.take().into_iter().chain([unit]);
                    for letter in char::decode_utf16(units).flatten() {
                        out.push(letter.encode_utf8(&mut [0; 4]).as_bytes())?;
                    }
                }
                Err(digits) => out.push(&[b"\\u", &digits[..]].concat())?,
            },
            Some(b'n') => out.push(b"\n")?,
            Some(b'r') => out.push(b"\r")?,
            Some(b't' | b'f' | b'b') => out.push(b"\t")?,
            Some(byte @ (b'"' | b'\\' | b'/')) => out.push(&[byte])?,
            Some(byte) => out.push(&[b'\\', byte])?,
            None => {}
        }
    }
    Ok(())
}

//! Forms and quoted-printable, which both write a byte as a mark and two hex digits.

use std::io::{self, BufRead, Read};

use super::{Extractor, Outcome};
use crate::Spool;

impl Extractor {
    /// Opens each name and each value of a form or a query.
    pub(super) fn form(&mut self, data: &Spool) -> Outcome {
        let (mut reader, mut value, mut is_name) = (data.reader(), Spool::default(), true);
        while let Some(mark) = copy_until(&mut reader, &mut value, |byte| b"%+&=".contains(byte))? {
            match mark {
                b'%' => unescape(mark, &mut reader, &mut value)?,
                b'+' => value.push(b" ")?,
                b'=' if !is_name => value.push(b"=")?,
                _ => {
                    is_name = mark == b'&';
                    self.open_and_clear(&mut value)?;
                }
            }
        }
        self.open(&value)
    }
}

pub fn undo_quoted_printable(mut reader: impl BufRead) -> io::Result<Spool> {
    let mut decoded = Spool::default();
    while let Some(mark) = copy_until(&mut reader, &mut decoded, |&byte| byte == b'=')? {
        let has_return = next_if(&mut reader, |&byte| byte == b'\r')?.is_some();
        if next_if(&mut reader, |&byte| byte == b'\n')?.is_none() && !has_return {
            unescape(mark, &mut reader, &mut decoded)?;
        }
    }
    Ok(decoded)
}

/// Copies the bytes before the next mark, and consumes and returns that. Returns `None` at the end.
pub fn copy_until(
    reader: &mut impl BufRead,
    out: &mut Spool,
    is_mark: impl Fn(&u8) -> bool,
) -> io::Result<Option<u8>> {
    while let part @ [_, ..] = reader.fill_buf()? {
        let len = part.iter().position(&is_mark).unwrap_or(part.len());
        let mark = part.get(len).copied();
        out.push(&part[..len])?;
        reader.consume(len + usize::from(mark.is_some()));
        if mark.is_some() {
            return Ok(mark);
        }
    }
    Ok(None)
}

/// Consumes and returns the next byte, if it passes `test`.
pub fn next_if(reader: &mut impl BufRead, test: impl Fn(&u8) -> bool) -> io::Result<Option<u8>> {
    let is_wanted = reader.fill_buf()?.first().is_some_and(test);
    reader.bytes().take(is_wanted.into()).next().transpose()
}

/// Reads `N` hex digits as a number. If there are fewer, it returns them.
pub fn hex_number<const N: usize>(reader: &mut impl BufRead) -> io::Result<Result<u16, Vec<u8>>> {
    let (mut digits, mut number) = ([0; N], 0);
    for nth in 0..N {
        let Some(digit) = next_if(reader, u8::is_ascii_hexdigit)? else {
            return Ok(Err(digits[..nth].into()));
        };
        digits[nth] = digit;
        number = number << 4 | char::from(digit).to_digit(16).unwrap_or_default() as u16;
    }
    Ok(Ok(number))
}

/// Adds the byte that the digits after a `mark` stand for. With no digits, the mark stands for itself.
fn unescape(mark: u8, reader: &mut impl BufRead, out: &mut Spool) -> io::Result<()> {
    match hex_number::<2>(reader)? {
        Ok(byte) => out.push(&[byte as u8]),
        Err(digits) => out.push(&[&[mark], &digits[..]].concat()),
    }
}

//! Reads a response's head as Chromium does, or as curl does where only that accepts it, and writes it
//! in the form that every client reads alike.

use bb_manifest::Notice;

use crate::head::is_token;
use crate::limits::MAX_STRAY_LEN;

/// How a status line starts. Internet radio servers write the second.
const PROTOCOLS: [&[u8]; 2] = [b"http", b"icy "];

/// Whether a status line may begin with `line`, which has no leading white space.
pub fn may_start_status_line(line: &[u8]) -> bool {
    (line.len() < MAX_STRAY_LEN + 4 && !line.ends_with(b"\n")) || without_strays(line).is_some()
}

fn without_strays(line: &[u8]) -> Option<&[u8]> {
    let is_protocol = |word: &[u8]| PROTOCOLS.iter().any(|name| word.eq_ignore_ascii_case(name));
    line.windows(4).take(MAX_STRAY_LEN + 1).position(is_protocol).map(|at| &line[at..])
}

/// A whole head within HTTP's grammar. A line that is within it already stays as it is.
pub fn tidy(head: &[u8]) -> Result<Vec<u8>, Notice> {
    let head = without_strays(head.trim_ascii_start()).ok_or(Notice::MalformedHead)?;
    let mut lines = head.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
    let mut tidied = Vec::with_capacity(head.len());
    push_status_line(lines.next().unwrap_or_default(), &mut tidied)?;
    let mut has_header = false;
    for line in lines {
        if is_blank(&line[0]) {
            if has_header {
                tidied.push(b' ');
                push_text(line.trim_ascii_start(), &mut tidied);
            }
            continue;
        }
        let header = split_header(line);
        has_header = header.is_some();
        if let Some((name, value)) = header {
            tidied.extend_from_slice(b"\r\n");
            tidied.extend_from_slice(name);
            tidied.push(b':');
            push_text(value, &mut tidied);
        }
    }
    tidied.extend_from_slice(b"\r\n\r\n");
    Ok(tidied)
}

/// A line of a trailer within HTTP's grammar, or nothing if it would have to be changed.
pub fn trailer_line(line: &[u8]) -> Vec<u8> {
    let line = line.trim_ascii_end();
    let is_sound = split_header(line).is_some_and(|(name, value)| {
        name.len() + 1 + value.len() == line.len() && !value.iter().any(is_control)
    });
    if is_sound { [line, b"\r\n"].concat() } else { Vec::new() }
}

/// The size in a chunk's line, whatever follows it. As `0x10` could be 0 or 16, it is neither.
pub fn chunk_size(line: &[u8]) -> Option<u64> {
    let (size, rest) = leading_number(line.trim_ascii_start(), 16)?;
    (!rest.first()?.is_ascii_alphabetic()).then_some(size)
}

fn push_status_line(line: &[u8], out: &mut Vec<u8>) -> Result<(), Notice> {
    let (protocol, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let rest = rest.trim_ascii_start();
    let (code, reason) = leading_number(rest, 10).unwrap_or((200, rest));
    if !(100..=999).contains(&code) {
        return Err(Notice::MalformedHead);
    }
    let is_recent = matches!(
        protocol,
        [_, _, _, _, b'/', b'2'..=b'9', ..] | [_, _, _, _, b'/', b'1', b'.', b'1'..=b'9', ..]
    );
    out.extend(format!("HTTP/1.{} {code}", u8::from(is_recent)).bytes());
    out.extend(reason.first().filter(|byte| !is_blank(byte)).map(|_| b' '));
    let start = out.len();
    push_text(reason, out);
    if let Some(separator) = out.get_mut(start).filter(|byte| **byte == b'\t') {
        *separator = b' ';
    }
    Ok(())
}

/// A header's name, without the white space after it, and all that follows its colon.
fn split_header(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    let name = name.trim_ascii_end();
    (!name.is_empty() && name.iter().all(is_token)).then_some((name, &value[1..]))
}

/// The number that `text` starts with, and the rest of it.
pub fn leading_number(text: &[u8], radix: u32) -> Option<(u64, &[u8])> {
    let len = text.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count();
    let (digits, rest) = text.split_at(len);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?, rest))
}

/// Appends `text` with a space for each control character (RFC 9110, section 5.5).
fn push_text(text: &[u8], out: &mut Vec<u8>) {
    out.extend(text.iter().map(|byte| if is_control(byte) { b' ' } else { *byte }));
}

fn is_control(byte: &u8) -> bool {
    byte.is_ascii_control() && *byte != b'\t'
}

fn is_blank(byte: &u8) -> bool {
    b" \t".contains(byte)
}

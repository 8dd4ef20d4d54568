//! Carries a request's target through hyper, whose `Uri` refuses some bytes that programs send and sites
//! accept: quotes and angle brackets, a backtick in a path, and text that is not UTF-8.
//!
//! On the way in, each such byte becomes a private-use character. On the way out, it becomes that byte again.

use hyper::Uri;

/// The character for the byte 0. The others follow it.
const FIRST_ESCAPE: u32 = 0xf700;

/// Whether `byte` is escaped. All that are not ASCII are, so that no escape is a program's own.
pub(crate) fn needs_escape(byte: &u8) -> bool {
    !byte.is_ascii() || b"\"<>`".contains(byte)
}

pub(crate) fn escape(bytes: &[u8]) -> String {
    let escape =
        |byte: &u8| char::from_u32(FIRST_ESCAPE + u32::from(*byte)).filter(|_| needs_escape(byte));
    bytes.iter().map(|byte| escape(byte).unwrap_or(char::from(*byte))).collect()
}

/// The bytes that `text` stands for, if it has an escape.
pub(crate) fn restore(text: &str) -> Option<Vec<u8>> {
    replace_escapes(text, |byte, out| out.push(byte))
}

/// Whether `uri` still has an escape. Only HTTP/1 can then carry it exactly.
pub fn is_escaped(uri: &Uri) -> bool {
    uri.path_and_query()
        .is_some_and(|target| target.as_str().chars().any(|c| escaped_byte(c).is_some()))
}

/// Restores the escapes of `uri`, if the result is one that hyper accepts as it is.
pub fn restore_if_valid(uri: &mut Uri) {
    if is_escaped(uri)
        && let Some(Ok(restored)) = restore(&uri.to_string()).map(Uri::try_from)
        && !is_escaped(&restored)
    {
        *uri = restored;
    }
}

/// Writes the escapes of `uri` as a browser would, for programs that may not take the bytes themselves.
pub fn percent_encode(uri: &mut Uri) {
    let encode = |byte, out: &mut Vec<u8>| out.extend(format!("%{byte:02X}").bytes());
    if is_escaped(uri)
        && let Some(Ok(encoded)) = replace_escapes(&uri.to_string(), encode).map(Uri::try_from)
    {
        *uri = encoded;
    }
}

fn escaped_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(FIRST_ESCAPE)?).ok().filter(needs_escape)
}

fn replace_escapes(text: &str, write: impl Fn(u8, &mut Vec<u8>)) -> Option<Vec<u8>> {
    text.chars().find_map(escaped_byte)?;
    let mut out = Vec::with_capacity(text.len());
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => write(byte, &mut out),
            None => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    Some(out)
}

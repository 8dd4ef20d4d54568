use std::io;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};

use crate::{FileError, read};

/// Why bytes cannot be read as text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextError {
    /// There is a zero byte, as in a binary file or in UTF-16 with no byte-order mark.
    #[error("it is not text, or is UTF-16 with no byte-order mark; save it as UTF-8")]
    Binary,
    /// No one encoding fits all of the bytes.
    #[error("it mixes encodings, such as UTF-8 and Windows-1252, or is damaged; save it as UTF-8")]
    Mixed,
}

/// Reads a text file of at most `limit` bytes; see [`decode_text`].
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    decode_text(&read(path, limit)?)
        .map_err(|cause| FileError::new("read", path, io::Error::other(cause)))
}

/// Decodes UTF-8, Windows-1252, or UTF-16 with a byte-order mark. Drops such marks, and ends lines
/// with `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, TextError> {
    let unmarked = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, encoding, is_malformed) = unmarked.decode(bytes);
    if text.contains('\0') {
        Err(TextError::Binary)
    } else if is_malformed || (encoding == WINDOWS_1252 && holds_utf8(bytes)) {
        Err(TextError::Mixed)
    } else {
        Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
    }
}

/// Whether a whole line, a Western letter or a punctuation mark is in UTF-8 beyond ASCII. Other
/// sequences arise in Windows-1252 by chance, as at the end of `„Fuß“`.
fn holds_utf8(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|byte| b"\r\n".contains(byte));
    let is_western = |c| matches!(c, '\u{a0}'..='\u{ff}' | '\u{2000}'..='\u{21ff}' | '\u{feff}');
    lines.any(|line| !line.is_ascii() && str::from_utf8(line).is_ok())
        || bytes.utf8_chunks().any(|chunk| chunk.valid().contains(is_western))
}

/// Whether `text` holds a secret key or a key log, which an error message must not quote.
pub fn holds_secret(text: &str) -> bool {
    let is_pem_key = text.contains("PRIVATE KEY-----\n");
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
    text.lines().take(20).any(|line| match Vec::from_iter(line.split_whitespace())[..] {
        ["blindbox", name, _, _, ..] => name.ends_with("-secret-key"),
        [label, random, _] => {
            random.len() == 64 && (label == "CLIENT_RANDOM" || label.contains("_SECRET"))
        }
        [word] => is_pem_key && word.len() == 64 && word.bytes().all(is_base64),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_told_from_keywords_that_look_for_them() {
        let (digits, begin) = ("ab".repeat(32), "-----BEGIN PRIVATE KEY-----");
        assert!(holds_secret(&format!("blindbox signing-secret-key v1 {digits}")));
        assert!(holds_secret(&format!("# NSS\nSERVER_TRAFFIC_SECRET_0 {digits} {digits}")));
        assert!(holds_secret(&format!("{begin}\n{digits}\n")));
        assert!(!holds_secret(&format!("{begin}\nblindbox signing-public-key v1 {digits}")));
    }

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        for saved in [
            "café\nb\n".as_bytes().to_vec(),
            "\u{feff}café\r\nb\r\n".as_bytes().to_vec(),
            b"caf\xe9\rb\r".to_vec(),
            utf16("\u{feff}café\r\nb\r\n", u16::to_le_bytes),
            utf16("\u{feff}café\nb\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode_text(&saved).unwrap(), "café\nb\n", "{saved:?}");
        }
        assert_eq!(decode_text(b"\x84Fu\xdf\x93").unwrap(), "„Fuß“");
    }

    #[test]
    fn a_file_that_would_be_misread_is_an_error_with_its_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (saved, cause) in [
            (utf16("café\n", u16::to_le_bytes), TextError::Binary),
            (utf16("cafe\n", u16::to_be_bytes), TextError::Binary),
            (["тайна\n".as_bytes(), b"caf\xe9\n"].concat(), TextError::Mixed),
            (["café ".as_bytes(), b"caf\xe9\n"].concat(), TextError::Mixed),
            (["\u{feff}a\n".as_bytes(), b"caf\xe9\n"].concat(), TextError::Mixed),
        ] {
            std::fs::write(&file, saved).unwrap();
            let error = read_text(file.path(), 100).unwrap_err().to_string();
            assert_eq!(error, format!("cannot read {}: {cause}", file.path().display()));
        }
    }
}

use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::{FileError, read};

/// Reads a text file of at most `limit` bytes; see [`decode_text`].
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    read(path, limit).map(|bytes| decode_text(&bytes))
}

/// Decodes UTF-8, UTF-16 or Windows-1252, drops byte-order marks, and ends lines with `\n`.
pub fn decode_text(bytes: &[u8]) -> String {
    let encoding = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, _)), _) => encoding,
        (None, [1..=0x7f, 0, ..]) => UTF_16LE,
        (None, [0, 1..=0x7f, ..]) => UTF_16BE,
        (None, _) => UTF_8,
    };
    let text: String = if encoding == UTF_8 {
        // Decoded by the line, since a file joined from several can mix the two encodings.
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        lines
            .map(|line| match str::from_utf8(line) {
                Ok(text) => text.into(),
                Err(_) => WINDOWS_1252.decode(line).0,
            })
            .collect()
    } else {
        encoding.decode(bytes).0.into_owned()
    };
    text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n")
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

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(order).collect()
        };
        for saved in [
            "café\nb\n".as_bytes().to_vec(),
            "\u{feff}café\r\nb\r\n".as_bytes().to_vec(),
            b"caf\xe9\rb\r".to_vec(),
            utf16("\u{feff}café\r\nb\r\n", u16::to_le_bytes),
            utf16("\u{feff}café\nb\n", u16::to_be_bytes),
            utf16("café\nb\n", u16::to_le_bytes),
        ] {
            assert_eq!(decode_text(&saved), "café\nb\n", "{saved:?}");
        }
    }
}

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
        // By the line, since a file joined from several can mix the two encodings.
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

#[cfg(test)]
mod tests {
    use super::*;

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

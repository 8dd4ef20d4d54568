//! The names of content encodings.

use crate::limits;

const DEFLATE_WINDOW_BITS: u8 = 15;
const BROTLI_WINDOW_BITS: u8 = 24;

/// What servers write for no encoding, rightly or not.
const NO_CODING: [&str; 6] = ["", "identity", "none", "utf-8", "binary", "8bit"];

/// The encodings that some client undoes, and that are not decoded here: IANA's, and those in use beside them.
#[rustfmt::skip]
const UNDECODED: [&str; 20] = [
    "aes128gcm", "brotli", "bz2", "bzip2", "compress", "dcb", "dcz", "exi", "lz4", "lzfse", "lzip", "lzma",
    "pack200-gzip", "peerdist", "sdch", "x-bzip2", "x-compress", "xpress", "xz", "zlib",
];

/// A content encoding.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "each is named as in HTTP")]
pub enum Coding {
    Gzip,
    /// Deflate with zlib's wrapper, as RFC 9110 says, or without, as some servers send it.
    Deflate,
    BareDeflate,
    Brotli,
    Zstd,
    Snappy,
    AwsChunked,
}

impl Coding {
    /// The encoding with this name in HTTP, which must be in lower case.
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" | b"x-deflate" => Self::Deflate,
            b"br" => Self::Brotli,
            b"zstd" => Self::Zstd,
            b"snappy" | b"x-snappy-framed" => Self::Snappy,
            _ => return None,
        })
    }

    fn is_known_to_clients(name: &[u8]) -> bool {
        Self::named(name).is_some() || UNDECODED.iter().any(|known| known.as_bytes() == name)
    }

    /// Whether `name` means no encoding to every receiver.
    pub(crate) fn is_none(name: &[u8]) -> bool {
        NO_CODING.iter().any(|known| known.as_bytes() == name)
    }

    /// The most bytes that a decoder keeps of its text.
    pub fn window_len(self) -> u64 {
        match self {
            Self::Brotli => 1 << BROTLI_WINDOW_BITS,
            Self::Zstd => 1 << limits::MAX_ZSTD_WINDOW_LOG,
            Self::Snappy => 2 * limits::MAX_SNAPPY_WINDOW as u64,
            _ => 1 << DEFLATE_WINDOW_BITS,
        }
    }
}

/// What a response's `Content-Encoding` means to clients. Sites also put charsets and media types there.
pub struct Listed {
    /// The names for which some client would decode the body, in lower case.
    pub names: Vec<Vec<u8>>,
    /// Whether other words stand among those. Clients then differ: Python's urllib3 takes each for deflate.
    pub is_mixed: bool,
}

impl Listed {
    /// Reads the values of all the header's lines.
    pub fn new<'a>(values: impl Iterator<Item = &'a [u8]>) -> Self {
        let elements = values.flat_map(|value| value.split(|&byte| byte == b','));
        let elements = Vec::from_iter(elements.map(|text| text.trim_ascii().to_ascii_lowercase()));
        // Firefox splits at white space too.
        let words = elements.iter().flat_map(|text| text.split(u8::is_ascii_whitespace));
        let names =
            Vec::from_iter(words.filter(|word| Coding::is_known_to_clients(word)).map(Vec::from));
        Self { is_mixed: !names.is_empty() && names != elements, names }
    }

    /// The value that every client reads alike, if the header's own is not one.
    pub fn clean_value(&self) -> Option<Vec<u8>> {
        self.is_mixed.then(|| self.names.join(&b", "[..]))
    }
}

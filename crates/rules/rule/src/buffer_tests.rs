//! Tests that need a buffer's text.

use bb_manifest::Buffer;
use serde::{Deserialize, Serialize};

use crate::{Dataset, Domains, Keyword, Urls};

/// Tests on one buffer, in order. Each may move a cursor that relative ones count from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BufferTests {
    /// The buffer that is tested.
    pub buffer: Buffer,
    /// The changes made to the text before it is tested.
    pub transforms: Vec<Transform>,
    /// What it means if a message has no such buffer.
    pub absence: Absence,
    /// The tests, in order.
    pub tests: Vec<Test>,
}

impl BufferTests {
    /// Tests on a buffer that must be present, with no transform.
    pub fn of(buffer: Buffer, tests: Vec<Test>) -> Self {
        Self { buffer, transforms: Vec::new(), absence: Absence::Fails, tests }
    }

    /// Whether the buffer's length and the keywords' positions are enough to decide the tests.
    pub fn needs_only_keywords(&self) -> bool {
        let is_enough = |test: &Test| {
            matches!(test, Test::Content { .. } | Test::DataAt { .. } | Test::Size(_))
        };
        self.transforms.is_empty() && !self.buffer.is_list() && self.tests.iter().all(is_enough)
    }

    /// The list that the tests look the buffer up in, if they come from one.
    pub fn listing(&self) -> Option<&Listing> {
        if let [Test::Listed(listing)] = &self.tests[..] { Some(listing) } else { None }
    }
}

/// What a missing buffer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Absence {
    /// The tests fail, which is the default.
    Fails,
    /// The tests hold: `absent: or_else`.
    Matches,
    /// The tests hold only if the buffer is missing: `absent`.
    Required,
}

/// A change to a buffer's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is Suricata's transform of that name")]
pub enum Transform {
    Dotprefix,
    ToLowercase,
    ToUppercase,
    HeaderLowercase,
    StripWhitespace,
    CompressWhitespace,
    UrlDecode,
    StripPseudoHeaders,
    ToMd5,
    ToSha1,
    ToSha256,
    Domain,
    Tld,
    Xor(Vec<u8>),
    /// `pcrexform`, with a pattern as in [`Test::Regex`].
    Capture(String),
    /// A `len` of 0 takes all.
    FromBase64 {
        len: usize,
        offset: usize,
        mode: Base64Mode,
    },
    /// `gunzip`, with the most bytes that it gives.
    Gunzip(u32),
    /// `zlib_deflate`, with the most bytes that it gives.
    Inflate(u32),
}

impl Transform {
    /// Whether it gives a hash, which only the whole text can match.
    pub fn is_hash(&self) -> bool {
        matches!(self, Self::ToMd5 | Self::ToSha1 | Self::ToSha256)
    }
}

/// What `from_base64` does at a character outside the alphabet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base64Mode {
    /// It stops: `rfc4648`.
    Stop,
    /// It skips it: `rfc2045`.
    Skip,
    /// It decodes nothing: `strict`.
    Refuse,
}

/// A number, or one that an earlier test of the rule extracted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    /// A number written in the rule.
    Number(i64),
    /// A variable, numbered in the order that the rule defines them.
    Variable(usize),
}

/// A set of lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The lowest and the highest length.
    pub range: (u64, u64),
    /// Whether the set is everything outside `range` instead.
    pub negated: bool,
}

impl Bounds {
    /// Whether `len` is in the set.
    pub fn contains(&self, len: u64) -> bool {
        (self.range.0..=self.range.1).contains(&len) != self.negated
    }

    /// Whether `len` and every greater length are in the set.
    pub fn contains_all_from(&self, len: u64) -> bool {
        if self.negated {
            len > self.range.1
        } else {
            len >= self.range.0 && self.range.1 == u64::MAX
        }
    }
}

/// Where and how a `byte_` keyword reads its number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    /// The most bytes to read.
    pub len: Value,
    /// Where the bytes start.
    pub offset: Value,
    /// Whether `offset` counts from the cursor.
    pub relative: bool,
    /// Whether a binary number has its lowest byte first.
    pub little_endian: bool,
    /// The base, if the number is written in digits.
    pub radix: Option<u32>,
    /// The bits that count, which are then moved to the lowest place.
    pub mask: u64,
    /// What the number is then multiplied by.
    pub multiplier: u64,
    /// The result is rounded up to a multiple of this.
    pub align: u64,
}

/// The comparisons of `byte_test`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is its operator")]
pub enum Comparison {
    Less,
    Greater,
    Equal,
    SharesBits,
}

/// The operations of `byte_math`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is its operator")]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    ShiftLeft,
    ShiftRight,
}

/// What `byte_jump` counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Jump {
    /// The end of the number.
    FromNumber,
    /// The buffer's start.
    FromStart,
    /// The buffer's end.
    FromEnd,
}

/// One test of a [`BufferTests`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are the keywords' own arguments")]
pub enum Test {
    /// `content`, with the fields of a [`Content`](crate::Content).
    Content {
        keyword: Keyword,
        negated: bool,
        relative: bool,
        from: Value,
        span: Option<Value>,
        at_end: bool,
    },
    /// `pcre`, in the syntax of `fancy-regex` on bytes.
    Regex { pattern: String, negated: bool, relative: bool },
    /// `byte_test`.
    Compare { read: Read, comparison: Comparison, negated: bool, value: Value },
    /// `byte_jump`.
    Jump { read: Read, base: Jump, post_offset: Value },
    /// `byte_extract`, or with `math` `byte_math`.
    Extract { read: Read, math: Option<(Operator, Value)>, variable: usize },
    /// `isdataat`.
    DataAt { offset: Value, negated: bool, relative: bool },
    /// `bsize`, `urilen` or `dsize`.
    Size(Bounds),
    /// `base64_decode`. The tests after it read what it decodes. A `len` of 0 takes all.
    Base64 { len: usize, offset: usize, relative: bool },
    /// `asn1`: some BER element from `offset` on has one of these faults.
    Asn1 {
        offset: i64,
        relative: bool,
        oversize: Option<u64>,
        bitstring_overflow: bool,
        double_overflow: bool,
    },
    /// `ftpbounce`: the address after the cursor is not the sender's.
    FtpBounce,
    /// The text is a host or a URL that a list covers.
    Listed(Listing),
    /// `dataset`, `datarep` or a list of files' hashes.
    Dataset(Dataset),
    /// `entropy`: `bounds` are on millionths of a bit for each byte. A `len` of 0 takes all.
    Entropy { len: usize, offset: usize, bounds: Bounds },
}

/// A list that a host or a URL is looked up in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is what its type says")]
pub enum Listing {
    Domains(Domains),
    Urls(Urls),
}

impl Listing {
    /// Whether the list covers `text`, which is a host or a URL as the list's items are.
    pub fn covers(&self, text: &[u8]) -> bool {
        match self {
            Self::Domains(domains) => domains.covers(text),
            Self::Urls(urls) => urls.covers(text),
        }
    }
}

impl Test {
    /// Every number that may be a variable.
    pub fn values(&self) -> Vec<Value> {
        match self {
            Self::Content { from, span, .. } => [*from].into_iter().chain(*span).collect(),
            Self::Compare { read, value, .. } | Self::Jump { read, post_offset: value, .. } => {
                vec![read.len, read.offset, *value]
            }
            Self::Extract { read, math, .. } => {
                [read.len, read.offset].into_iter().chain(math.map(|m| m.1)).collect()
            }
            Self::DataAt { offset, .. } => vec![*offset],
            _ => Vec::new(),
        }
    }
}

//! The types of a version 1 bundle. The order of their fields and variants is the file's layout, so
//! it never changes. Only their conversions follow today's types.

#![allow(clippy::enum_variant_names, reason = "the variants have the names of today's")]

use std::collections::BTreeMap;
use std::time::Duration;

use bb_manifest::{Middlebox, PublicKey, Signature, Signing};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::convert::{Convert, stored};

#[derive(Deserialize)]
pub struct File {
    pub signer: PublicKey<Signing>,
    /// The manifest's bytes, and their signature.
    pub manifest: (Vec<u8>, Signature),
    pub secret: Secret,
    pub signature: Signature,
}

/// The start of a manifest's bytes. The rest follows from the rules and the choices.
#[derive(Deserialize)]
pub struct ManifestStart {
    _format: u32,
    pub deployment: String,
    pub version: u64,
    pub issued: u64,
    pub expires: u64,
    pub grace: Duration,
    pub middlebox_keys: Vec<PublicKey<Middlebox>>,
}

#[derive(Serialize, Deserialize)]
pub struct Secret {
    pub rules: Vec<Rule>,
    screens: Vec<Rule>,
    pub unsupported: Vec<Unsupported>,
    pub written: Vec<Rule>,
    covers: Vec<(Keyword, Fragments)>,
    screening: (Vec<Anchor>, Vec<Sweep>),
    entries: Vec<[u8; 16]>,
    opening: [u8; 32],
    pub choices: Choices,
    pub picks: BTreeMap<(u32, u32), Vec<Option<Pick>>>,
}

// What the compiler derived from the rules is only read past, so its fields have no names here.
type Fragments = Vec<(u32, u32)>;
type Anchor = ((Direction, Buffer), (Buffer, u64, u32, [bool; 3]), Vec<Fragments>, Option<u32>);
type Sweep = (Buffer, u32, bool, Vec<u32>);
type Terms = (Vec<Buffer>, Vec<(bool, i64, Option<u32>)>, Vec<(u16, u16)>);
type Source = Option<(usize, u32)>;
type Lead = (usize, Vec<usize>, Vec<Source>, Vec<(Buffer, Keyword, Source)>, Option<(Terms, u32)>);

#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub place: Place,
    pub gid: u32,
    pub sid: u32,
    pub rev: u32,
    pub message: String,
    pub category: String,
    pub severity: u8,
    pub metadata: Vec<(String, String)>,
    pub action: Action,
    pub header: Header,
    pub protocol: Protocol,
    pub conditions: Vec<Condition>,
    pub variants: Vec<Variant>,
    pub script: Option<Script>,
    pub bits: Vec<BitUse>,
    pub rates: Vec<Rate>,
    pub silent: bool,
    pub weakened: Vec<String>,
    pub suppressed: Vec<Header>,
    pub stage: Stage,
}

#[derive(Serialize, Deserialize)]
pub struct Variant {
    pub direction: Direction,
    pub contents: Vec<Content>,
    pub sizes: Vec<(Buffer, Bounds)>,
    pub passages: Vec<Passage>,
    lead: Option<Lead>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub source: (Set<IpNet>, Set<(u16, u16)>),
    pub destination: (Set<IpNet>, Set<(u16, u16)>),
    pub either_way: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Set<T> {
    Any,
    One(T),
    Not(Box<Self>),
    List(Vec<Self>),
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub shape: Shape,
    pub text: Vec<u8>,
    pub spans: Vec<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Choices {
    pub profile: Profile,
    pub is_lean: bool,
    pub shape: Shape,
    pub privacy: Privacy,
    pub depth: Depth,
    pub uses_table: bool,
    pub exact_only: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Shape {
    Window,
    Delimited,
    Padded { width: u8, stride: u8 },
    Domains,
    Urls { labels: u8, path_len: u16 },
}

#[derive(Serialize, Deserialize)]
pub struct Depth {
    pub upload: u64,
    pub response: u64,
    pub media: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Grid {
    pub width: u8,
    pub stride: u8,
    pub tag_len: u8,
    pub is_streamed: bool,
}

stored!(enum Profile => bb_manifest::Profile { Classic, Screened });
stored!(enum Privacy => bb_manifest::Privacy { ExactMatch, ProbableCause });
stored!(struct Pick => bb_ruleset::Pick {
    content: usize, grid: Grid, windows: Vec<usize>, guards: Vec<(usize, Vec<usize>)>,
});

#[derive(Serialize, Deserialize)]
pub struct Unsupported {
    pub place: Place,
    pub gid: u32,
    pub sid: u32,
    pub action: Action,
    pub changed_bits: Vec<String>,
    pub reason: String,
    pub is_other_protocol: bool,
    pub has_stand_in: bool,
}

stored!(struct Place => bb_rule::Place { file: String, line: usize });
stored!(enum Action => bb_rule::Action { Alert, Drop, Pass });
stored!(enum Protocol => bb_rule::Protocol { Any, Http, Http1, Http2, WebSocket, Tls });
stored!(enum Stage => bb_rule::Stage { Tags, Handshake, Plaintext });
stored!(struct Script => bb_rule::Script {
    source: String, fields: Vec<(String, Buffer)>, negated: bool,
});

stored!(enum Direction => bb_manifest::Direction { ToServer, ToClient });
stored!(enum Buffer => bb_manifest::Buffer {
    Raw, Uri, RawUri, Host, Url, Header, RawHeader, Body, StartLine, Start, Method, Protocol,
    StatusCode, StatusMessage, RawHost, HeaderNames, Cookie, Value(name: HeaderName), HeaderLines,
    Oddities, WebSocket, Tls(part: TlsPart),
});
stored!(enum HeaderName => bb_manifest::HeaderName {
    Accept, AcceptEncoding, AcceptLanguage, Connection, ContentLength, ContentType, Location,
    Referer, Server, UserAgent,
});
stored!(enum TlsPart => bb_manifest::TlsPart {
    ServerName, Ja3Text, Ja3Hash, Certificates, Subject, Issuer, Serial, Fingerprint, Ja4,
    Protocols, AlternativeNames,
});

stored!(struct Keyword => bb_rule::Keyword { text: Vec<u8>, fold: bool });

#[derive(Serialize, Deserialize)]
pub struct Content {
    keyword: Keyword,
    buffer: Buffer,
    negated: bool,
    relative: bool,
    from: i64,
    span: Option<u32>,
    at_end: bool,
    fast_pattern: bool,
}

impl Convert for Content {
    type Today = bb_rule::Content;

    fn convert(self) -> Self::Today {
        let Self { keyword, buffer, negated, relative, from, span, at_end, fast_pattern } = self;
        let anywhere = bb_rule::Content::anywhere(keyword.convert(), buffer.convert());
        bb_rule::Content { negated, relative, from, span, at_end, fast_pattern, ..anywhere }
    }
}

stored!(struct Bounds => bb_rule::Bounds { range: (u64, u64), negated: bool });
stored!(struct Passage => bb_rule::BufferTests {
    buffer: Buffer, transforms: Vec<Transform>, absence: Absence, tests: Vec<Test>,
});
stored!(enum Absence => bb_rule::Absence { Fails, Matches, Required });
stored!(enum Transform => bb_rule::Transform {
    Dotprefix, ToLowercase, ToUppercase, HeaderLowercase, StripWhitespace, CompressWhitespace,
    UrlDecode,
});
stored!(enum Test => bb_rule::Test {
    Content {
        keyword: Keyword, negated: bool, relative: bool, from: Value, span: Option<Value>,
        at_end: bool
    },
    Regex { pattern: String, negated: bool, relative: bool },
    Compare { read: Read, comparison: Comparison, negated: bool, value: Value },
    Jump { read: Read, base: Jump, post_offset: Value },
    Extract { read: Read, math: Option<(Operator, Value)>, variable: usize },
    DataAt { offset: Value, negated: bool, relative: bool },
    Size(bounds: Bounds),
    Base64 { len: usize, offset: usize, relative: bool },
    Asn1 {
        offset: i64, relative: bool, oversize: Option<u64>, bitstring_overflow: bool,
        double_overflow: bool
    },
    FtpBounce,
    Listed(listing: Listing),
});
stored!(enum Value => bb_rule::Value { Number(number: i64), Variable(variable: usize) });
stored!(struct Read => bb_rule::Read {
    len: Value, offset: Value, relative: bool, little_endian: bool, radix: Option<u32>, mask: u64,
    multiplier: u64, align: u64,
});
stored!(enum Comparison => bb_rule::Comparison { Less, Greater, Equal, SharesBits });
stored!(enum Operator => bb_rule::Operator { Add, Subtract, Multiply, Divide, ShiftLeft, ShiftRight });
stored!(enum Jump => bb_rule::Jump { FromNumber, FromStart, FromEnd });

stored!(enum Condition => bb_rule::Condition {
    Packet(test: PacketTest),
    StreamSize(sender: Sender, bounds: Bounds),
    TlsVersion(choices: Vec<(u16, bool)>),
    TlsState(choices: Vec<(u8, bool)>),
});
stored!(enum Sender => bb_rule::Sender { Client, Server, Both, Either });
stored!(enum PacketTest => bb_rule::PacketTest {
    Flags { mask: u8, wanted: u8, equal: bool },
    Sequence(bounds: Bounds),
    Acknowledgement(bounds: Bounds),
    Window(bounds: Bounds),
});

stored!(enum Track => bb_rule::Track { Connection, Source, Destination, Pair, Everyone });
stored!(struct BitUse => bb_rule::BitUse {
    operation: BitOperation, names: Vec<String>, track: Track, seconds: u64,
});
stored!(enum BitOperation => bb_rule::BitOperation {
    IsSet, IsNotSet, Set, Unset, Toggle, IsWithin(bounds: Bounds), Add(more: i64),
    Assign(value: u64),
});
stored!(struct Rate => bb_rule::Rate { kind: RateKind, track: Track, count: u64, seconds: u64 });
stored!(enum RateKind => bb_rule::RateKind { Limit, Threshold, Both, Beyond });

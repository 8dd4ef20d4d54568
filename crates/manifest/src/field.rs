use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// One half of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    /// From the client.
    ToServer,
    /// From the server.
    ToClient,
}

impl Direction {
    /// Both directions.
    pub const BOTH: [Self; 2] = [Self::ToServer, Self::ToClient];

    /// The other direction.
    pub fn reverse(self) -> Self {
        match self {
            Self::ToServer => Self::ToClient,
            Self::ToClient => Self::ToServer,
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ToServer => "to_server",
            Self::ToClient => "to_client",
        })
    }
}

/// One value for each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerDirection<T>([T; 2]);

impl<T> PerDirection<T> {
    /// Makes each direction's value.
    pub fn new(make: impl FnMut(Direction) -> T) -> Self {
        Self(Direction::BOTH.map(make))
    }
}

impl<T> From<[T; 2]> for PerDirection<T> {
    /// Takes the values in the order of [`Direction::BOTH`].
    fn from(values: [T; 2]) -> Self {
        Self(values)
    }
}

impl<T> Index<Direction> for PerDirection<T> {
    type Output = T;

    fn index(&self, direction: Direction) -> &T {
        &self.0[direction as usize]
    }
}

impl<T> IndexMut<Direction> for PerDirection<T> {
    fn index_mut(&mut self, direction: Direction) -> &mut T {
        &mut self.0[direction as usize]
    }
}

/// A view of the stream that rules match, named as in Suricata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Buffer {
    /// Every byte of the stream, undecoded.
    Raw,
    /// A request's path and query, percent-decoded and without dot segments or doubled slashes.
    Uri,
    /// A request's target as it was sent.
    RawUri,
    /// A request's host in lower case, without its port.
    Host,
    /// The header lines as `Name: value\r\n`, without cookies.
    Header,
    /// The header lines as they were sent, and the blank line after them.
    RawHeader,
    /// The body, with its transfer and content encodings undone.
    Body,
    /// The request line or the status line, without its ending.
    StartLine,
    /// The start line, the header lines with cookies, and the blank line.
    Start,
    /// A request's method.
    Method,
    /// The version in the start line, such as `HTTP/1.1`.
    Protocol,
    /// A response's three digits.
    StatusCode,
    /// A response's reason phrase.
    StatusMessage,
    /// A request's host as it was sent.
    RawHost,
    /// The headers' names, each between line endings, and the blank line.
    HeaderNames,
    /// The value of `Cookie` in a request, or of `Set-Cookie` in a response.
    Cookie,
    /// The value of one header.
    Value(HeaderName),
}

/// The headers whose value is a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the header of that name")]
pub enum HeaderName {
    Accept,
    AcceptEncoding,
    AcceptLanguage,
    Connection,
    ContentLength,
    ContentType,
    Location,
    Referer,
    Server,
    UserAgent,
}

impl HeaderName {
    /// Each one, its name in HTTP, and its buffer's name in rules.
    pub const ALL: [(Self, &str, &str); 10] = [
        (Self::Accept, "accept", "http.accept"),
        (Self::AcceptEncoding, "accept-encoding", "http.accept_enc"),
        (Self::AcceptLanguage, "accept-language", "http.accept_lang"),
        (Self::Connection, "connection", "http.connection"),
        (Self::ContentLength, "content-length", "http.content_len"),
        (Self::ContentType, "content-type", "http.content_type"),
        (Self::Location, "location", "http.location"),
        (Self::Referer, "referer", "http.referer"),
        (Self::Server, "server", "http.server"),
        (Self::UserAgent, "user-agent", "http.user_agent"),
    ];
}

/// A buffer in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Field {
    /// Who sends it.
    pub direction: Direction,
    /// What it holds.
    pub buffer: Buffer,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match (self.buffer, self.direction) {
            (Buffer::Raw, _) => "raw",
            (Buffer::Uri, _) => "http.uri",
            (Buffer::RawUri, _) => "http.uri.raw",
            (Buffer::Host, _) => "http.host",
            (Buffer::Header, _) => "http.header",
            (Buffer::RawHeader, _) => "http.header.raw",
            (Buffer::Body, Direction::ToServer) => "http.request_body",
            (Buffer::Body, Direction::ToClient) => "http.response_body",
            (Buffer::StartLine, Direction::ToServer) => "http.request_line",
            (Buffer::StartLine, Direction::ToClient) => "http.response_line",
            (Buffer::Start, _) => "http.start",
            (Buffer::Method, _) => "http.method",
            (Buffer::Protocol, _) => "http.protocol",
            (Buffer::StatusCode, _) => "http.stat_code",
            (Buffer::StatusMessage, _) => "http.stat_msg",
            (Buffer::RawHost, _) => "http.host.raw",
            (Buffer::HeaderNames, _) => "http.header_names",
            (Buffer::Cookie, _) => "http.cookie",
            (Buffer::Value(header), _) => HeaderName::ALL[header as usize].2,
        };
        write!(f, "{}:{name}", self.direction)
    }
}

/// One step in a direction's fields. The steps, unlike the bytes, are known to the middlebox.
///
/// Messages are numbered by their request, from 0. The numbers are explicit so that the messages
/// of a multiplexed protocol can interleave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// A message's head is complete. Its fields follow.
    Begin(u64),
    /// More bytes of a field.
    Piece(Piece),
    /// A message is complete, and all its fields are closed.
    End(u64),
    /// Part of the stream has no fields but the raw one.
    Notice(Notice),
}

/// Where some bytes lie in their field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The message that the field belongs to. The raw stream belongs to none.
    pub message: Option<u64>,
    /// The field's buffer.
    pub buffer: Buffer,
    /// The bytes of the field that came before.
    pub offset: u64,
    /// The bytes in this piece.
    pub len: u32,
    /// Whether the field ends here.
    pub closes: bool,
}

impl Piece {
    /// The field's length so far.
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }
}

/// Why part of a stream could not be decoded as HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Notice {
    /// The stream is another protocol from its start.
    NotHttp,
    /// The stream left HTTP after an `Upgrade` or `CONNECT`.
    Upgraded,
    /// The stream is HTTP/2, which is not decoded.
    Http2,
    /// A start line or header breaks HTTP's grammar.
    MalformedHead,
    /// A head is over the limit on its size or its number of lines.
    HeadTooLarge,
    /// The headers give no single length or host.
    AmbiguousFraming,
    /// A chunk's size line, ending or trailer is wrong.
    MalformedChunk,
    /// A body has an encoding that is not decoded.
    UnknownEncoding,
    /// A body is not the gzip that it claims to be.
    CorruptEncoding,
    /// A body expands past the limit.
    CompressionBomb,
    /// A chunked body has a trailer, which is in no header field.
    Trailer,
}

impl Notice {
    /// Whether it is about one message's body, so that later messages are still decoded.
    pub fn is_about_body(self) -> bool {
        matches!(
            self,
            Self::UnknownEncoding | Self::CorruptEncoding | Self::CompressionBomb | Self::Trailer
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotHttp => "not_http",
            Self::Upgraded => "upgraded",
            Self::Http2 => "http2_not_decoded",
            Self::MalformedHead => "malformed_head",
            Self::HeadTooLarge => "head_too_large",
            Self::AmbiguousFraming => "ambiguous_framing",
            Self::MalformedChunk => "malformed_chunk",
            Self::UnknownEncoding => "unknown_encoding",
            Self::CorruptEncoding => "corrupt_encoding",
            Self::CompressionBomb => "compression_bomb",
            Self::Trailer => "trailer",
        })
    }
}

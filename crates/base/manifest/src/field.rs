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
    /// Uses the values in the order of [`Direction::BOTH`].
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
#[non_exhaustive]
pub enum Buffer {
    /// The stream as it was sent, but without bodies past their depth, with WebSocket frames
    /// unmasked, and with each HTTP/2 head also as text.
    Raw,
    /// A request's path and query, decoded once, and with the path in its normal form.
    Uri,
    /// A request's target as it was sent.
    RawUri,
    /// A request's host in lower case, without its port or a final dot.
    Host,
    /// The normalised host, a line feed, and the normalised path and query. Only URL lists read it.
    Url,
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
    /// Every header as `Name: value\r\n`, repeated ones apart. Rules test each line by itself.
    HeaderLines,
    /// The name of each oddity of a head, as in Suricata's `app-layer-event`, between line feeds.
    Oddities,
    /// A WebSocket message, unmasked and inflated.
    WebSocket,
    /// A part of a TLS handshake. It travels in the clear, so no endpoint tags it.
    Tls(TlsPart),
    /// What follows the depth in a response's body that starts as text. It begins with the last
    /// bytes before the depth, so that no keyword is split. Only keyword lists read it.
    BodyRest,
    /// The host that the client asked the middlebox to reach. Only lists of domains read it, and no
    /// endpoint tags it.
    DialledHost,
    /// The text that is extracted from a request's body, in its normal form. It is known only at the
    /// body's end, and so is in a preview.
    Text,
    /// The text of a request's query, in the same form.
    QueryText,
    /// An uploaded file: each in turn of a multipart body, or else the whole body.
    File,
    /// The name of a file that is uploaded or downloaded. It comes with the file's first byte.
    FileName,
}

impl Buffer {
    /// Whether the buffer holds several items, each of which a rule tests by itself.
    pub fn is_list(self) -> bool {
        matches!(
            self,
            Self::HeaderLines
                | Self::Tls(TlsPart::Certificates | TlsPart::Protocols | TlsPart::AlternativeNames)
        )
    }

    /// Whether the buffer can grow over many steps, rather than arriving whole with the head.
    pub fn is_streamed(self) -> bool {
        matches!(self, Self::Raw | Self::Body | Self::BodyRest | Self::WebSocket)
            || matches!(self, Self::Text | Self::QueryText | Self::File)
    }

    /// Whether the buffer comes with the certificates of a TLS handshake, and not with a hello.
    pub fn is_of_certificate(self) -> bool {
        use TlsPart::{AlternativeNames, Certificates, Fingerprint, Issuer, Serial, Subject};
        matches!(
            self,
            Self::Tls(Certificates | Subject | Issuer | Serial | Fingerprint | AlternativeNames)
        )
    }

    /// Whether the buffer begins anew with [each file](crate::Step::NextFile) of a message.
    pub fn is_of_file(self) -> bool {
        matches!(self, Self::File | Self::FileName)
    }
}

/// What a TLS handshake shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TlsPart {
    /// The server name that the client asks for.
    ServerName,
    /// The text of a hello's JA3 fingerprint, or for a server JA3S.
    Ja3Text,
    /// The MD5 hash of the JA3 or JA3S text, in hex.
    Ja3Hash,
    /// Each certificate after its 3-byte length. Rules test each by itself.
    Certificates,
    /// The first certificate's subject.
    Subject,
    /// The first certificate's issuer.
    Issuer,
    /// The first certificate's serial number, as `0A:1B`.
    Serial,
    /// The first certificate's SHA-1 hash, as `0a:1b`.
    Fingerprint,
    /// A client's JA4 fingerprint.
    Ja4,
    /// Each application protocol of a hello, after its 3-byte length.
    Protocols,
    /// Each DNS name of the first certificate, after its 3-byte length.
    AlternativeNames,
    /// A hello's 32 random bytes.
    Random,
    /// The first 4 of those, which were once a time.
    RandomTime,
    /// The other 28.
    RandomBytes,
    /// With a hello inside QUIC, the 4 bytes of QUIC's version.
    QuicVersion,
    /// The names of Suricata's events for a malformed message, between line feeds.
    Oddities,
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
    /// Each header, its name in HTTP, and its buffer's name in rules.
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
    /// The direction that the buffer is sent in.
    pub direction: Direction,
    /// The part of the traffic that the field holds.
    pub buffer: Buffer,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match (self.buffer, self.direction) {
            (Buffer::Raw, _) => "raw",
            (Buffer::Uri, _) => "http.uri",
            (Buffer::RawUri, _) => "http.uri.raw",
            (Buffer::Host, _) => "http.host",
            (Buffer::DialledHost, _) => "dialled_host",
            (Buffer::Url, _) => "url",
            (Buffer::Text, _) => "http.request_text",
            (Buffer::QueryText, _) => "http.request_text.query",
            (Buffer::File, _) => "file.data",
            (Buffer::FileName, _) => "file.name",
            (Buffer::Header, _) => "http.header",
            (Buffer::RawHeader, _) => "http.header.raw",
            (Buffer::Body, Direction::ToServer) => "http.request_body",
            (Buffer::Body, Direction::ToClient) => "http.response_body",
            (Buffer::BodyRest, _) => "http.response_body.rest",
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
            (Buffer::HeaderLines, Direction::ToServer) => "http.request_header",
            (Buffer::HeaderLines, Direction::ToClient) => "http.response_header",
            (Buffer::Oddities, _) => "app-layer-event",
            (Buffer::WebSocket, _) => "websocket.payload",
            (Buffer::Tls(_), _) => "tls",
        };
        write!(f, "{}:{name}", self.direction)
    }
}

//! What a head means, whichever version of HTTP carried it.

mod buffers;
mod characters;
mod oddities;
mod uri;

use bb_manifest::{Buffer, Depth, MessageKind, Notice, Reading};
use httparse::Header;

pub use buffers::lines_of;
pub use characters::plain_path_characters;
pub use oddities::is_oddity;
pub use uri::{normalise as normalise_uri, path_of};

use crate::body::{Body, Coder, Coding, Listed, Stack};
use crate::limits;
use crate::output::Output;

const AWS_CHUNKED: &[u8] = b"aws-chunked";

pub struct Head<'a> {
    pub start: Start<'a>,
    /// The version of HTTP, such as `HTTP/1.1`.
    pub protocol: &'static str,
    /// The request line or status line, without its line ending.
    pub start_line: &'a [u8],
    /// The header lines as they were sent, and the blank line.
    pub raw: &'a [u8],
    pub headers: &'a [Header<'a>],
}

#[derive(Clone, Copy)]
pub enum Start<'a> {
    Request { method: &'a [u8], target: &'a [u8] },
    Response { code: u16, reason: &'a [u8] },
}

/// What `Content-Length` says.
#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Unstated,
    Stated(u64),
    Invalid,
}

impl Head<'_> {
    pub const HTTP2: &'static str = "HTTP/2";
    pub const HTTP3: &'static str = "HTTP/3";

    /// Begins `message` with the head's fields.
    pub fn emit(&self, message: u64, out: &mut Output<'_>) {
        let is_http2 = [Self::HTTP2, Self::HTTP3].contains(&self.protocol);
        let cookie = if self.is_request() { "cookie" } else { "set-cookie" };
        // HTTP/2 may split one cookie header in many (RFC 9113, section 8.2.3).
        let separator = if is_http2 { b"; " } else { b", " };
        let mut fields = buffers::of_headers(self.start_line, self.headers, cookie, separator);
        // In Suricata, and so in rules, only HTTP/2's start line has an ending.
        let ending: &[u8] = if is_http2 { b"\r\n" } else { b"" };
        fields.push((Buffer::StartLine, [self.start_line, ending].concat()));
        fields.push((Buffer::RawHeader, self.raw.to_vec()));
        fields.push((Buffer::Protocol, self.protocol.into()));
        match self.start {
            Start::Request { method, target } => {
                let (authority, path) = uri::split(target);
                let host = authority.or(self.hosts().next());
                fields.push((Buffer::Method, method.to_vec()));
                fields.extend(host.map(|host| (Buffer::RawHost, host.to_vec())));
                fields.push((Buffer::RawUri, target.to_vec()));
                let query =
                    memchr::memchr(b'?', path).map(|at| bb_extract::query_text(&path[at + 1..]));
                fields.extend(query.map(|text| (Buffer::QueryText, text)));
                let (path, host) = (uri::normalise(path), host.map(uri::host));
                let url = host.as_ref().map(|host| [host, &b"\n"[..], &path].concat());
                fields.push((Buffer::Uri, path));
                fields.extend(host.map(|host| (Buffer::Host, host)));
                fields.extend(url.map(|url| (Buffer::Url, url)));
            }
            Start::Response { code, reason } => {
                fields.push((Buffer::StatusCode, format!("{code:03}").into()));
                fields.push((Buffer::StatusMessage, reason.to_vec()));
            }
        }
        fields.extend(oddities::of(self).map(|names| (Buffer::Oddities, names)));
        let kind = match self.is_request() && self.list("upgrade").contains(&b"h2c".to_vec()) {
            _ if is_http2 => MessageKind::Http2,
            true => MessageKind::Http1To2,
            false => MessageKind::Http1,
        };
        out.begin(message, kind, &fields);
    }

    /// Starts the body that follows. A body in an unknown encoding is taken as it is, with a notice.
    pub fn body(&self, message: u64, depth: Depth, out: &mut Output<'_>) -> Body {
        let (own, rest) = match self.is_request() {
            true => (depth.upload, 0),
            false if self.is_media() => (depth.media.min(depth.response), depth.keywords),
            false => (depth.response, depth.keywords),
        };
        // The body's own field must hold the bytes that tell whether it is text.
        let own = own.max(rest.min(limits::SNIFFED_LEN));
        let is_range = matches!(self.start, Start::Response { code: 206, .. });
        let reading = if is_range { Reading::Lenient } else { out.output_state.reading };
        // Only under a lenient reading is the program given a header that has one meaning.
        let is_ambiguous = !self.is_request() && !out.is_lenient() && self.encodings().is_mixed;
        let coders = self.coders(reading).filter(|_| !is_ambiguous);
        let is_encoded = coders.as_ref().is_none_or(|coders| !coders.is_empty());
        if is_range && is_encoded {
            out.notice(Notice::EncodedRange);
        }
        if coders.is_none() {
            out.notice(Notice::UnknownEncoding);
        }
        let stack = coders.filter(|_| is_encoded).map(Stack::new);
        Body::new(message, Buffer::Body, own, stack).with_rest(rest).with_range(is_range)
    }

    pub fn is_request(&self) -> bool {
        matches!(self.start, Start::Request { .. })
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named =
            self.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value)
    }

    /// The elements of a comma-separated header, over all its lines, in lower case.
    pub fn list(&self, name: &str) -> Vec<Vec<u8>> {
        let elements = self.values(name).flat_map(|value| value.split(|&byte| byte == b','));
        elements.map(|element| element.trim_ascii().to_ascii_lowercase()).collect()
    }

    pub fn encodings(&self) -> Listed {
        Listed::new(self.values("content-encoding"))
    }

    pub fn hosts(&self) -> impl Iterator<Item = &[u8]> {
        self.values(":authority").chain(self.values("host"))
    }

    /// Whether an absolute target names another host than a header does. Servers differ on which counts.
    pub fn has_other_host_in_target(&self) -> bool {
        let Start::Request { target, .. } = self.start else { return false };
        let Some(authority) = uri::split(target).0 else { return false };
        self.hosts().any(|host| uri::host(host) != uri::host(authority))
    }

    pub fn length(&self) -> Length {
        match &self.list("content-length")[..] {
            [] => Length::Unstated,
            [first, others @ ..] if others.iter().all(|other| other == first) => {
                let digits = str::from_utf8(first).ok().filter(|text| !text.starts_with('+'));
                digits.and_then(|text| text.parse().ok()).map_or(Length::Invalid, Length::Stated)
            }
            _ => Length::Invalid,
        }
    }

    /// Whether the body is an image, audio or video. SVG is not: it is text, and can hold scripts.
    fn is_media(&self) -> bool {
        self.is_of_type(|kind| {
            [&b"image/"[..], b"audio/", b"video/"].iter().any(|prefix| kind.starts_with(prefix))
                && memchr::memmem::find(kind, b"xml").is_none()
        })
    }

    /// Whether the body is a stream of events or calls, which may rightly be quiet for long.
    pub fn is_long_lived(&self) -> bool {
        self.is_of_type(|kind| {
            kind.starts_with(b"text/event-stream") || kind.starts_with(b"application/grpc")
        })
    }

    /// Whether every `Content-Type` passes `test`. Of several, a receiver may use any.
    fn is_of_type(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        let kinds = self.list("content-type");
        !kinds.is_empty() && kinds.iter().all(|kind| test(kind))
    }

    /// The body's coders, the outermost first, or `None` if it cannot be decoded.
    fn coders(&self, reading: Reading) -> Option<Vec<Coder>> {
        let codings = |header| {
            let mut names = match reading {
                Reading::Strict => self.list(header),
                Reading::Lenient => Listed::new(self.values(header)).names,
            };
            names.retain(|name| !Coding::is_none(name) && name != AWS_CHUNKED);
            names.into_iter().rev().map(|name| Coding::named(&name))
        };
        let whole = self.is_aws_chunked().then_some(Some(Coding::AwsChunked)).into_iter();
        let whole = whole.chain(codings("content-encoding"));
        let whole = whole.map(|coding| coding.map(|coding| Coder::new(coding, reading)));
        // Only a gRPC receiver heeds `grpc-encoding`.
        let is_grpc = self.is_of_type(|kind| kind.starts_with(b"application/grpc"));
        let each_message =
            codings("grpc-encoding").filter(|_| is_grpc).map(|coding| coding.map(Coder::for_grpc));
        let coders: Vec<_> = whole.chain(each_message).collect::<Option<_>>()?;
        // With `:protocol`, the body is another protocol's frames (RFC 8441).
        (coders.len() <= limits::MAX_CODINGS && self.values(":protocol").next().is_none())
            .then_some(coders)
    }

    /// S3 undoes this first, wherever it is listed. It keeps the name with an object that it has decoded.
    fn is_aws_chunked(&self) -> bool {
        let is_streamed = |value: &[u8]| value.starts_with(b"STREAMING-");
        self.is_request()
            && (self.list("content-encoding").iter().any(|name| name == AWS_CHUNKED)
                || self.values("x-amz-content-sha256").any(is_streamed))
    }
}

/// Whether `byte` may be in a token (RFC 9110, section 5.6.2).
pub fn is_token(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte)
}

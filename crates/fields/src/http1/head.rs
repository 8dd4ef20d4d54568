use bb_manifest::{Buffer, Direction, Notice};
use httparse::{Header, Status};

use super::body::Encoding;
use super::{buffers, read_line, uri};
use crate::limits;

/// Collects a head, line by line.
#[derive(Default)]
pub struct HeadReader {
    bytes: Vec<u8>,
    line_start: usize,
    has_start_line: bool,
}

impl HeadReader {
    /// Reads at most one line. `other_protocol` is the notice for a start line that is not HTTP.
    pub fn read(
        &mut self,
        input: &mut &[u8],
        direction: Direction,
        other_protocol: Option<Notice>,
    ) -> Result<Option<Vec<u8>>, Notice> {
        if read_line(input, &mut self.bytes, limits::MAX_HEAD_LEN) {
            let is_blank = matches!(self.line(), b"\n" | b"\r\n");
            if is_blank && self.has_start_line {
                return Ok(Some(std::mem::take(self).bytes));
            }
            if !is_blank && !self.has_start_line {
                // At once, as a server may answer a bad start line without waiting for more.
                if !is_start_line(self.line(), direction) {
                    return Err(self.bad_start_line(other_protocol));
                }
                self.has_start_line = true;
            }
            self.line_start = self.bytes.len();
        }
        if self.bytes.len() < limits::MAX_HEAD_LEN {
            return Ok(None);
        }
        // The rest of the line is unseen, so whatever starts with a method may yet be a request.
        let first_word = self.line().trim_ascii_start().split(u8::is_ascii_whitespace).next();
        let may_be_http =
            self.has_start_line || first_word.unwrap_or_default().iter().all(is_token);
        Err(other_protocol.filter(|_| !may_be_http).unwrap_or(Notice::HeadTooLarge))
    }

    /// What it means if the stream ends here.
    pub fn unfinished(&self, other_protocol: Option<Notice>) -> Option<Notice> {
        if self.has_start_line {
            return Some(Notice::MalformedHead);
        }
        (!self.line().trim_ascii().is_empty()).then(|| self.bad_start_line(other_protocol))
    }

    /// The head so far, completed, if it has a start line. A receiver may act on one that the end of
    /// the stream cuts short.
    pub fn completed(&self) -> Option<Vec<u8>> {
        let whole_lines = &self.bytes[..self.line_start];
        let last_line = Some(self.line().trim_ascii_end()).filter(|line| line.contains(&b':'));
        let last_line = last_line.map(|line| [line, b"\r\n"].concat()).unwrap_or_default();
        self.has_start_line.then(|| [whole_lines, &last_line, b"\r\n"].concat())
    }

    fn line(&self) -> &[u8] {
        &self.bytes[self.line_start..]
    }

    /// Anything that a lenient server could take for HTTP is malformed HTTP, not another protocol.
    fn bad_start_line(&self, other_protocol: Option<Notice>) -> Notice {
        let line = self.line().trim_ascii().to_ascii_lowercase();
        if line == b"pri * http/2.0" {
            return Notice::Http2;
        }
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let is_target = |word: &[u8]| word.starts_with(b"/") || word.starts_with(b"http");
        let like_http = line.is_empty()
            || (words.next().is_some_and(|word| word.iter().all(is_token))
                && words.next().is_some_and(is_target))
            || memchr::memmem::find(&line, b"http/").is_some();
        other_protocol.filter(|_| !like_http).unwrap_or(Notice::MalformedHead)
    }
}

/// Extra spaces in a start line have one meaning, so they are allowed (RFC 9112, section 3).
fn parser() -> httparse::ParserConfig {
    let mut config = httparse::ParserConfig::default();
    config.allow_multiple_spaces_in_request_line_delimiters(true);
    config.allow_multiple_spaces_in_response_status_delimiters(true);
    config
}

fn is_start_line(line: &[u8], direction: Direction) -> bool {
    match direction {
        Direction::ToServer => {
            parser().parse_request(&mut httparse::Request::new(&mut []), line).is_ok()
        }
        Direction::ToClient => {
            parser().parse_response(&mut httparse::Response::new(&mut []), line).is_ok()
        }
    }
}

/// RFC 9110, section 5.6.2.
fn is_token(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte)
}

/// What about a request changes how its response is framed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Asked {
    pub head: bool,
    pub connect: bool,
    pub upgrade: bool,
}

/// What follows a head (RFC 9112, section 6.3).
#[derive(Clone, Copy)]
pub enum Framing {
    Sized(u64),
    Chunked,
    UntilClose,
    /// Another response to the same request.
    Interim,
    /// Another protocol.
    Tunnel,
    Ambiguous,
}

pub struct Head {
    pub fields: Vec<(Buffer, Vec<u8>)>,
    pub framing: Framing,
    pub encoding: Encoding,
    /// Nothing, for a response.
    pub asked: Asked,
}

impl Head {
    pub fn request(bytes: &[u8]) -> Result<Self, Notice> {
        let mut slots = [httparse::EMPTY_HEADER; limits::MAX_HEADERS];
        let mut request = httparse::Request::new(&mut slots);
        check(parser().parse_request(&mut request, bytes))?;
        let (headers, target) = (&*request.headers, request.path.unwrap_or_default().as_bytes());
        // Servers disagree on whether a path goes on after it, and no client may send one.
        if target.contains(&b'#') {
            return Err(Notice::MalformedHead);
        }
        let mut hosts = values(headers, "host");
        let (authority, path) = uri::split(target);
        let host = authority.or(hosts.next());
        let framing = match values(headers, "host").count() {
            0 | 1 => framing(headers, request.version).unwrap_or(Framing::Sized(0)),
            _ => Framing::Ambiguous,
        };

        let mut head = Self::new(bytes, headers, "cookie", framing);
        let method = request.method.unwrap_or_default();
        head.fields.push((Buffer::Method, method.into()));
        head.fields.push((Buffer::Protocol, protocol(request.version)));
        head.fields.extend(host.map(|host| (Buffer::RawHost, host.to_vec())));
        head.fields.push((Buffer::RawUri, target.to_vec()));
        head.fields.push((Buffer::Uri, uri::normalise(path)));
        head.fields.extend(host.map(|host| (Buffer::Host, uri::host(host))));
        head.asked = Asked {
            head: method == "HEAD",
            connect: method == "CONNECT",
            upgrade: values(headers, "upgrade").next().is_some(),
        };
        Ok(head)
    }

    pub fn response(bytes: &[u8], asked: Asked) -> Result<Self, Notice> {
        let mut slots = [httparse::EMPTY_HEADER; limits::MAX_HEADERS];
        let mut response = httparse::Response::new(&mut slots);
        check(parser().parse_response(&mut response, bytes))?;
        let framing = match response.code.unwrap_or_default() {
            101 if asked.upgrade => Framing::Tunnel,
            // Some clients would skip it, and read another response.
            101 => Framing::Ambiguous,
            100..=199 => Framing::Interim,
            200..=299 if asked.connect => Framing::Tunnel,
            204 | 304 => Framing::Sized(0),
            _ if asked.head => Framing::Sized(0),
            _ => framing(response.headers, response.version).unwrap_or(Framing::UntilClose),
        };
        let mut head = Self::new(bytes, response.headers, "set-cookie", framing);
        let code = format!("{:03}", response.code.unwrap_or_default());
        head.fields.push((Buffer::StatusCode, code.into()));
        head.fields.push((Buffer::StatusMessage, response.reason.unwrap_or_default().into()));
        head.fields.push((Buffer::Protocol, protocol(response.version)));
        Ok(head)
    }

    fn new(bytes: &[u8], headers: &[Header<'_>], cookie: &str, framing: Framing) -> Self {
        let from_start_line = bytes.trim_ascii_start();
        let start_line_len = memchr::memchr(b'\n', from_start_line).map_or(0, |at| at + 1);
        let (start_line, raw) = from_start_line.split_at(start_line_len);
        let mut fields = buffers::of_headers(start_line.trim_ascii_end(), headers, cookie);
        fields.push((Buffer::RawHeader, raw.to_vec()));
        Self { fields, framing, encoding: encoding(headers), asked: Asked::default() }
    }
}

fn protocol(minor_version: Option<u8>) -> Vec<u8> {
    format!("HTTP/1.{}", minor_version.unwrap_or_default()).into()
}

fn check(outcome: httparse::Result<usize>) -> Result<(), Notice> {
    match outcome {
        Ok(Status::Complete(_)) => Ok(()),
        Err(httparse::Error::TooManyHeaders) => Err(Notice::HeadTooLarge),
        _ => Err(Notice::MalformedHead),
    }
}

fn values<'a>(headers: &'a [Header<'_>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers
        .iter()
        .filter(|header| header.name.eq_ignore_ascii_case(name))
        .map(|header| header.value)
}

/// The elements of a comma-separated header, over all its lines, in lower case.
fn list(headers: &[Header<'_>], name: &str) -> Vec<Vec<u8>> {
    let elements = values(headers, name).flat_map(|value| value.split(|&byte| byte == b','));
    elements.map(|element| element.trim_ascii().to_ascii_lowercase()).collect()
}

fn framing(headers: &[Header<'_>], minor_version: Option<u8>) -> Option<Framing> {
    let digits = |text: &[u8]| {
        let text = str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?;
        text.parse().ok()
    };
    match (&list(headers, "transfer-encoding")[..], &list(headers, "content-length")[..]) {
        ([], []) => None,
        ([coding], []) if coding == b"chunked" && minor_version == Some(1) => {
            Some(Framing::Chunked)
        }
        ([], [first, others @ ..]) if others.iter().all(|other| other == first) => {
            Some(digits(first).map_or(Framing::Ambiguous, Framing::Sized))
        }
        _ => Some(Framing::Ambiguous),
    }
}

fn encoding(headers: &[Header<'_>]) -> Encoding {
    let mut codings = list(headers, "content-encoding");
    codings.retain(|coding| !coding.is_empty() && coding != b"identity");
    match &codings[..] {
        [] => Encoding::Identity,
        [coding] if coding == b"gzip" || coding == b"x-gzip" => Encoding::Gzip,
        _ => Encoding::Unknown,
    }
}

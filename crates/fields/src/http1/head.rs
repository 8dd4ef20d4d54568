use bb_manifest::{Buffer, Notice};
use httparse::{Header, Status};

use super::body::Encoding;
use super::{read_line, uri};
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
        other_protocol: Option<Notice>,
    ) -> Result<Option<Vec<u8>>, Notice> {
        if read_line(input, &mut self.bytes, limits::MAX_HEAD_LEN) {
            let line = &self.bytes[self.line_start..];
            if !matches!(line, b"\n" | b"\r\n") {
                if !self.has_start_line {
                    self.check_protocol(other_protocol)?;
                    self.has_start_line = !line.trim_ascii().is_empty();
                }
            } else if self.has_start_line {
                return Ok(Some(std::mem::take(self).bytes));
            }
            self.line_start = self.bytes.len();
        }
        if self.bytes.len() == limits::MAX_HEAD_LEN {
            self.check_protocol(other_protocol)?;
            return Err(Notice::HeadTooLarge);
        }
        Ok(None)
    }

    /// What it means if the stream ends here.
    pub fn unfinished(&self, other_protocol: Option<Notice>) -> Option<Notice> {
        let notice = || self.check_protocol(other_protocol).err().unwrap_or(Notice::MalformedHead);
        (!self.bytes.trim_ascii().is_empty()).then(notice)
    }

    /// Anything that a lenient server could take for HTTP counts as HTTP, and must then parse.
    fn check_protocol(&self, other_protocol: Option<Notice>) -> Result<(), Notice> {
        if self.has_start_line {
            return Ok(());
        }
        let line = self.bytes[self.line_start..].trim_ascii().to_ascii_lowercase();
        if line == b"pri * http/2.0" {
            return Err(Notice::Http2);
        }
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let starts_like_request = words.next().is_some_and(|w| w.iter().all(u8::is_ascii_graphic))
            && words.next().is_some_and(|target| target.starts_with(b"/"));
        let like_http = line.is_empty()
            || starts_like_request
            || memchr::memmem::find(&line, b"http/").is_some();
        match other_protocol {
            Some(notice) if !like_http => Err(notice),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Head,
    Connect,
    Other,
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
    /// `Other` for a response.
    pub method: Method,
    pub asks_to_upgrade: bool,
}

impl Head {
    pub fn request(bytes: &[u8]) -> Result<Self, Notice> {
        let mut slots = [httparse::EMPTY_HEADER; limits::MAX_HEADERS];
        let mut request = httparse::Request::new(&mut slots);
        check(request.parse(bytes))?;
        let (headers, target) = (&*request.headers, request.path.unwrap_or_default().as_bytes());
        let mut hosts = values(headers, "host");
        let (authority, path) = uri::split(target);
        let host = authority.or(hosts.next()).map(uri::host);
        let framing = match values(headers, "host").count() {
            0 | 1 => framing(headers, request.version).unwrap_or(Framing::Sized(0)),
            _ => Framing::Ambiguous,
        };

        let mut head = Self::new(bytes, headers, framing);
        head.fields.push((Buffer::RawUri, target.to_vec()));
        head.fields.push((Buffer::Uri, uri::normalise(path)));
        head.fields.extend(host.map(|host| (Buffer::Host, host)));
        head.method = match request.method {
            Some("HEAD") => Method::Head,
            Some("CONNECT") => Method::Connect,
            _ => Method::Other,
        };
        head.asks_to_upgrade =
            head.method == Method::Connect || values(headers, "upgrade").next().is_some();
        Ok(head)
    }

    pub fn response(bytes: &[u8], request: Method) -> Result<Self, Notice> {
        let mut slots = [httparse::EMPTY_HEADER; limits::MAX_HEADERS];
        let mut response = httparse::Response::new(&mut slots);
        check(response.parse(bytes))?;
        let framing = match (response.code.unwrap_or_default(), request) {
            (101, _) | (200..=299, Method::Connect) => Framing::Tunnel,
            (100..=199, _) => Framing::Interim,
            (204 | 304, _) | (_, Method::Head) => Framing::Sized(0),
            _ => framing(response.headers, response.version).unwrap_or(Framing::UntilClose),
        };
        Ok(Self::new(bytes, response.headers, framing))
    }

    fn new(bytes: &[u8], headers: &[Header<'_>], framing: Framing) -> Self {
        let from_start_line = bytes.trim_ascii_start();
        let start_line_len = memchr::memchr(b'\n', from_start_line).map_or(0, |at| at + 1);
        let is_cookie =
            |name: &str| ["cookie", "set-cookie"].iter().any(|c| name.eq_ignore_ascii_case(c));
        let normalised = (headers.iter().filter(|header| !is_cookie(header.name)))
            .flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"])
            .collect::<Vec<_>>()
            .concat();
        let raw = from_start_line[start_line_len..].to_vec();
        Self {
            fields: vec![(Buffer::RawHeader, raw), (Buffer::Header, normalised)],
            framing,
            encoding: encoding(headers),
            method: Method::Other,
            asks_to_upgrade: false,
        }
    }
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

use std::borrow::Cow;

use bb_manifest::{Direction, Notice};
use httparse::Status;

use super::lenient;
use crate::head::{Head, Start, is_token};
use crate::limits;
use crate::output::Output;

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
        out: &mut Output<'_>,
    ) -> Result<Option<Vec<u8>>, Notice> {
        let has_line = out.fill_line(input, &mut self.bytes, limits::MAX_HEAD_LEN);
        if out.is_lenient() {
            return self.follow_leniently(has_line);
        }
        if has_line {
            let is_blank = matches!(self.line(), b"\n" | b"\r\n");
            if is_blank && self.has_start_line {
                return Ok(Some(std::mem::take(self).bytes));
            }
            if !is_blank && !self.has_start_line {
                // Checked at once, as a server may answer a bad start line without waiting for more.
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

    fn follow_leniently(&mut self, has_line: bool) -> Result<Option<Vec<u8>>, Notice> {
        if self.has_start_line {
            // A script on Windows ends its lines with two carriage returns.
            if has_line && self.line().iter().all(|byte| b"\r\n".contains(byte)) {
                return Ok(Some(std::mem::take(self).bytes));
            }
        } else {
            self.line_start = self.bytes.len() - self.line().trim_ascii_start().len();
            if !lenient::may_start_status_line(self.line()) {
                return Err(Notice::NotHttp);
            }
            self.has_start_line = has_line && !self.line().is_empty();
        }
        if has_line {
            self.line_start = self.bytes.len();
        }
        if self.bytes.len() < limits::MAX_HEAD_LEN { Ok(None) } else { Err(Notice::HeadTooLarge) }
    }

    pub fn has_start_line(&self) -> bool {
        self.has_start_line
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// The notice to give if the stream ends here.
    pub fn unfinished(&self, other_protocol: Option<Notice>) -> Option<Notice> {
        if self.has_start_line {
            return Some(Notice::MalformedHead);
        }
        (!self.line().trim_ascii().is_empty()).then(|| self.bad_start_line(other_protocol))
    }

    /// The head so far, completed, if it has a start line. A receiver may act on a truncated head.
    pub fn completed(&self) -> Option<Vec<u8>> {
        let whole_lines = &self.bytes[..self.line_start];
        let last_line = Some(self.line().trim_ascii_end()).filter(|line| line.contains(&b':'));
        let last_line = last_line.map(|line| [line, b"\r\n"].concat()).unwrap_or_default();
        self.has_start_line.then(|| [whole_lines, &last_line, b"\r\n"].concat())
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn line(&self) -> &[u8] {
        &self.bytes[self.line_start..]
    }

    /// The notice for an invalid start line. Anything that a lenient server could take for HTTP is
    /// malformed HTTP, not another protocol.
    fn bad_start_line(&self, other_protocol: Option<Notice>) -> Notice {
        if self.bytes == b"PRI * HTTP/2.0\r\n" && other_protocol.is_some() {
            return Notice::Http2;
        }
        let line = self.line().trim_ascii().to_ascii_lowercase();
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
        Direction::ToServer => parser()
            .parse_request(&mut httparse::Request::new(&mut []), &with_text_target(line))
            .is_ok(),
        Direction::ToClient => {
            parser().parse_response(&mut httparse::Response::new(&mut []), line).is_ok()
        }
    }
}

/// A request with a letter for each byte of its first line that is not ASCII. httparse takes only a target in
/// UTF-8, and programs send Latin-1 too.
pub fn with_text_target(request: &[u8]) -> Cow<'_, [u8]> {
    let line = 0..request.len() - header_lines(request).len();
    let mut request = Cow::from(request);
    if !request[line.clone()].is_ascii() {
        request.to_mut()[line]
            .iter_mut()
            .filter(|byte| !byte.is_ascii())
            .for_each(|byte| *byte = b'x');
    }
    request
}

/// Room for the headers of a head that starts `bytes`, as many as it may have.
pub fn header_slots<'a>(bytes: &[u8]) -> Vec<httparse::Header<'a>> {
    vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', bytes).count().min(limits::MAX_HEADERS)]
}

/// The header lines of a whole head, with its blank line.
pub fn header_lines(bytes: &[u8]) -> &[u8] {
    let rest = bytes.trim_ascii_start();
    let mut rest = &rest[memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len())..];
    while let [b'\r', after @ ..] = rest {
        rest = after;
    }
    rest.strip_prefix(b"\n").unwrap_or(rest)
}

/// Parses a whole head, and passes it to `then`.
pub fn parse<T>(
    bytes: &[u8],
    direction: Direction,
    then: impl FnOnce(&Head<'_>) -> T,
) -> Result<T, Notice> {
    let as_text;
    let mut slots = header_slots(bytes);
    let (start, version, headers) = match direction {
        Direction::ToServer => {
            let mut request = httparse::Request::new(&mut slots);
            as_text = with_text_target(bytes);
            check(parser().parse_request(&mut request, &as_text))?;
            let mut words = bytes.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let [method, target] = [(); 2].map(|()| words.next().unwrap_or_default());
            // Servers disagree on whether a path goes on after it, and no client may send one.
            if target.contains(&b'#') {
                return Err(Notice::MalformedHead);
            }
            (Start::Request { method, target }, request.version, request.headers)
        }
        Direction::ToClient => {
            let mut response = httparse::Response::new(&mut slots);
            check(parser().parse_response(&mut response, bytes))?;
            let code = response.code.unwrap_or_default();
            let reason = response.reason.unwrap_or_default();
            let start = Start::Response { code, reason: reason.as_bytes() };
            (start, response.version, response.headers)
        }
    };
    let from_start_line = bytes.trim_ascii_start();
    let raw = header_lines(bytes);
    let start_line = &from_start_line[..from_start_line.len() - raw.len()];
    let protocol = if version == Some(1) { "HTTP/1.1" } else { "HTTP/1.0" };
    Ok(then(&Head { start, protocol, start_line: start_line.trim_ascii_end(), raw, headers }))
}

fn check(outcome: httparse::Result<usize>) -> Result<(), Notice> {
    match outcome {
        Ok(Status::Complete(_)) => Ok(()),
        Err(httparse::Error::TooManyHeaders) => Err(Notice::HeadTooLarge),
        _ => Err(Notice::MalformedHead),
    }
}

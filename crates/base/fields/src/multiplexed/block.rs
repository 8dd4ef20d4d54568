//! A decoded header block, and the head that it spells (RFC 9113, section 8.3).

use bb_manifest::{Direction, Notice};
use httparse::Header;

use crate::head::{Head, Length, Start, lines_of};
use crate::limits;
use crate::output::Output;

/// The names and values of a decoded header block.
pub struct Block(Vec<(String, Vec<u8>)>);

/// Collects a block's lines, as far as they are within the limits.
#[derive(Default)]
pub struct Lines {
    headers: Vec<(String, Vec<u8>)>,
    count: usize,
    len: usize,
}

impl Lines {
    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        (self.count, self.len) =
            (self.count + 1, self.len + name.len() + value.len() + ": \r\n".len());
        if self.fits() {
            self.headers.push((String::from_utf8_lossy(name).into_owned(), value.into()));
        }
    }

    /// Checks the lines. `sent_len` is the block's encoded length with its frame's header.
    pub fn finish(self, sent_len: usize, out: &mut Output<'_>) -> Result<Block, Notice> {
        out.output_state.expansion.earn_for_head(sent_len as u64);
        if !self.fits() || out.output_state.expansion.spend(self.len) < self.len {
            return Err(Notice::HeadTooLarge);
        }
        let headers = self.headers;
        // These would let one header pose as two, here or in a server that speaks HTTP/1 onward.
        let is_sound = |(name, value): &(String, Vec<u8>)| {
            let name = name.strip_prefix(':').unwrap_or(name);
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
                && memchr::memchr3(0, b'\r', b'\n', value).is_none()
        };
        if headers.iter().all(is_sound) { Ok(Block(headers)) } else { Err(Notice::MalformedHead) }
    }

    fn fits(&self) -> bool {
        self.count <= limits::MAX_HEADERS && self.len <= limits::MAX_HEAD_LEN
    }
}

impl Block {
    /// Adds a trailer or a promise to the raw stream.
    pub fn show(&self, out: &mut Output<'_>) {
        out.add_raw(&lines_of(&self.headers()));
    }

    /// Adds the head to the raw stream, so that its compression hides nothing from rules on that
    /// stream, and passes it to `then`.
    pub fn parse<T>(
        &self,
        (direction, protocol): (Direction, &'static str),
        out: &mut Output<'_>,
        then: impl FnOnce(&Head<'_>, &mut Output<'_>) -> T,
    ) -> Result<T, Notice> {
        let (start, start_line) = match direction {
            Direction::ToServer => {
                let method = self.only(":method")?;
                let target = match self.only(":path") {
                    Err(_) if method == b"CONNECT" => self.only(":authority")?,
                    path => path?,
                };
                if method.iter().chain(target).any(|byte| b" \t#".contains(byte)) {
                    return Err(Notice::MalformedHead);
                }
                let line = [method, target, protocol.as_bytes()].join(&b' ');
                (Start::Request { method, target }, line)
            }
            Direction::ToClient => {
                let status = Some(self.only(":status")?).filter(|digits| digits.len() == 3);
                let code = status.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
                let code = code.ok_or(Notice::MalformedHead)?;
                (Start::Response { code, reason: b"" }, format!("{protocol} {code}").into())
            }
        };
        let headers = self.headers();
        let raw = [&lines_of(&headers)[..], b"\r\n"].concat();
        out.add_raw(&[&start_line[..], b"\r\n", &raw].concat());
        let head = Head { start, protocol, start_line: &start_line, raw: &raw, headers: &headers };
        Ok(then(&head, out))
    }

    fn headers(&self) -> Vec<Header<'_>> {
        self.0.iter().map(|(name, value)| Header { name, value }).collect()
    }

    fn only(&self, wanted: &str) -> Result<&[u8], Notice> {
        let mut named = self.0.iter().filter(|(name, _)| name == wanted);
        match (named.next(), named.next()) {
            (Some((_, value)), None) => Ok(value),
            _ => Err(Notice::MalformedHead),
        }
    }
}

/// Whether a server that speaks HTTP/1 onward could frame or route the message in another way.
pub fn is_ambiguous(head: &Head<'_>) -> bool {
    let first_host = head.hosts().next();
    let is_other = |host| first_host.is_some_and(|first| !first.eq_ignore_ascii_case(host));
    head.length() == Length::Invalid
        || head.values("transfer-encoding").next().is_some()
        || head.hosts().any(is_other)
        || head.has_other_host_in_target()
}

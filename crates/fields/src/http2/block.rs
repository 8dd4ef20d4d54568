//! A header block (RFC 7541), and the head that it spells (RFC 9113, section 8.3).

use bb_manifest::{Direction, Notice};
use httparse::Header;

use crate::head::{Head, Length, Start, lines_of};
use crate::limits;
use crate::output::Output;

/// One direction's HPACK state.
pub struct Hpack(loona_hpack::Decoder<'static>);

impl Default for Hpack {
    fn default() -> Self {
        let mut decoder = loona_hpack::Decoder::new();
        decoder.set_max_allowed_table_size(limits::MAX_HPACK_TABLE_LEN);
        Self(decoder)
    }
}

/// Names and values.
pub struct Block(Vec<(String, Vec<u8>)>);

impl Hpack {
    pub fn decode(&mut self, bytes: &[u8], out: &mut Output<'_>) -> Result<Block, Notice> {
        let (mut headers, mut count, mut len) = (Vec::new(), 0, 0);
        let fits = |count, len| count <= limits::MAX_HEADERS && len <= limits::MAX_HEAD_LEN;
        let decoded = self.0.decode_with_cb(bytes, |name, value| {
            (count, len) = (count + 1, len + name.len() + value.len() + ": \r\n".len());
            if fits(count, len) {
                headers.push((String::from_utf8_lossy(&name).into_owned(), value.into_owned()));
            }
        });
        decoded.map_err(|_| Notice::MalformedFrame)?;
        out.tally.expansion.earn((bytes.len() + super::FRAME_HEADER_LEN) as u64);
        if !fits(count, len) || out.tally.expansion.spend(len) < len {
            return Err(Notice::HeadTooLarge);
        }
        // These would let one header pose as two, here or in a server that speaks HTTP/1 onward.
        let is_sound = |(name, value): &(String, Vec<u8>)| {
            let name = name.strip_prefix(':').unwrap_or(name);
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
                && memchr::memchr3(0, b'\r', b'\n', value).is_none()
        };
        if headers.iter().all(is_sound) { Ok(Block(headers)) } else { Err(Notice::MalformedHead) }
    }
}

impl Block {
    /// Adds a trailer or a promise to the raw stream.
    pub fn show(&self, out: &mut Output<'_>) {
        out.add_raw(&lines_of(&self.headers()));
    }

    /// Adds the head to the raw stream, so that HPACK hides nothing from rules on that, and shows
    /// it to `then`.
    pub fn parse<T>(
        &self,
        direction: Direction,
        out: &mut Output<'_>,
        then: impl FnOnce(&Head<'_>, &mut Output<'_>) -> T,
    ) -> Result<T, Notice> {
        let protocol = Head::HTTP2;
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
                (
                    Start::Request { method, target },
                    [method, target, protocol.as_bytes()].join(&b' '),
                )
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
        Ok(then(
            &Head { start, protocol, start_line: &start_line, raw: &raw, headers: &headers },
            out,
        ))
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

/// Whether a server that speaks HTTP/1 onward could frame or route it in another way.
pub fn is_ambiguous(head: &Head<'_>) -> bool {
    let first_host = head.hosts().next();
    head.length() == Length::Invalid
        || head.values("transfer-encoding").next().is_some()
        || head
            .hosts()
            .any(|host| first_host.is_some_and(|first| !first.eq_ignore_ascii_case(host)))
}

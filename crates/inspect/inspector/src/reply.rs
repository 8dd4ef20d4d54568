//! The response that takes the place of a blocked one, in HTTP/1.1 or HTTP/2.

use std::collections::BTreeSet;

use bb_bytes::HeaderScanner;
use bb_fields::Decoder;
use bb_fields::http2_frame::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, FRAME_HEADER_LEN, Frame, GOAWAY, HEADERS,
    PUSH_PROMISE, SETTINGS, frame,
};
use bb_manifest::{Buffer, Depth, Direction, HeaderName, MessageKind, Notice, Piece, Step};
use bb_page::Page;
use http::StatusCode;
use http::header::CONNECTION;

/// Requests that are remembered until they are answered.
const MAX_UNANSWERED: usize = 256;

/// A GOAWAY with this id lets the client take no request for unprocessed.
const LAST_STREAM: u32 = (1 << 31) - 1;

/// HPACK's instruction to empty its table, which is valid whatever size the client has asked for.
const EMPTY_TABLE: u8 = 0x20;

/// Follows what the client has asked, and what it has been sent.
pub struct Exchanges {
    decoder: Decoder,
    unanswered: BTreeSet<u64>,
    /// Responses that have begun and not ended.
    begun: BTreeSet<u64>,
    is_http2: bool,
    /// Whether a request has been for a page, as a browser's is.
    wants_html: bool,
    /// Whether the response under way is an interim one, which the true one follows.
    is_interim: bool,
    is_in_response: bool,
    is_lost: bool,
    /// Where the server's stream is among HTTP/2's frames.
    frames: HeaderScanner<FRAME_HEADER_LEN>,
    last_frame: Option<Frame>,
}

impl Default for Exchanges {
    fn default() -> Self {
        Self {
            decoder: Decoder::new(Depth { upload: 0, response: 0, media: 0, keywords: 0 }),
            unanswered: BTreeSet::new(),
            begun: BTreeSet::new(),
            is_http2: false,
            wants_html: false,
            is_interim: false,
            is_in_response: false,
            is_lost: false,
            frames: HeaderScanner::default(),
            last_frame: None,
        }
    }
}

impl Exchanges {
    /// Follows what the client has sent, or has been sent.
    pub fn feed(&mut self, direction: Direction, mut text: &[u8]) {
        let decoded =
            self.decoder.decode_all(direction, text, |step, value| match (step, direction) {
                (Step::Begin(message, kind), Direction::ToServer)
                    if self.unanswered.len() < MAX_UNANSWERED =>
                {
                    self.unanswered.insert(message);
                    self.is_http2 = kind == MessageKind::Http2;
                }
                (Step::Begin(message, _), Direction::ToClient) => {
                    let answered = self.unanswered.take(&message);
                    self.begun.extend(answered.filter(|_| self.begun.len() < MAX_UNANSWERED));
                }
                (Step::Piece(Piece { buffer: Buffer::Value(HeaderName::Accept), .. }), _) => {
                    self.wants_html |= value.starts_with(b"text/html");
                }
                (Step::Piece(Piece { buffer: Buffer::StatusCode, .. }), _) => {
                    self.is_interim = value.starts_with(b"1")
                }
                (Step::Notice(Notice::NotHttp | Notice::Upgraded | Notice::WebSocket), _) => {
                    self.is_lost = true
                }
                (Step::Piece(piece), Direction::ToClient) if piece.message.is_none() => {
                    self.is_in_response = true
                }
                (Step::End(message), Direction::ToClient) => {
                    if self.begun.remove(&message) && self.is_interim {
                        self.unanswered.insert(message);
                    }
                    self.is_in_response = false;
                }
                _ => {}
            });
        self.is_lost |= decoded.is_err();
        while direction == Direction::ToClient
            && let Some(header) =
                self.frames.next(&mut text, |header| Frame::parse(header).len as usize)
        {
            self.last_frame = Some(Frame::parse(header));
        }
    }

    /// Whether a response is under way that has begun since [`forget_responses`](Self::forget_responses).
    pub fn has_new_response(&self) -> bool {
        !self.begun.is_empty()
    }

    /// Forgets the responses that have begun.
    pub fn forget_responses(&mut self) {
        self.begun.clear();
    }

    /// What to send the client, if it can take a response now: `page`, or a redirect to `location`. With the
    /// requests that a block has `involved`, no other is answered, as the server may have acted on it.
    pub fn answer(
        &self,
        page: &Page,
        location: Option<&str>,
        involved: Option<&[u64]>,
    ) -> Option<Vec<u8>> {
        let is_blocked = |message: &&u64| match involved {
            Some([]) => self.unanswered.len() == 1,
            Some(involved) => involved.contains(message),
            None => true,
        };
        let first = self.unanswered.first().filter(|_| !self.is_lost)?;
        let (status, headers, body) = response(page, location, self.wants_html);
        if !self.is_http2 {
            let lines = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
            let lines = String::from_iter(lines);
            let text = format!("HTTP/1.1 {status}\r\n{lines}connection: close\r\n\r\n{body}");
            return (!self.is_in_response && is_blocked(&first)).then(|| text.into());
        }
        let is_in_block = self.last_frame.is_some_and(|last| {
            matches!(last.kind, HEADERS | PUSH_PROMISE | CONTINUATION) && !last.has(END_HEADERS)
        });
        (self.frames.is_at_boundary() && !is_in_block).then_some(())?;
        let mut block = vec![EMPTY_TABLE];
        for (name, value) in [(":status".into(), status.as_str().into())].iter().chain(&headers) {
            block.extend([&[0], &literal(name)[..], &literal(value)].concat());
        }
        let stream = |message: &u64| 2 * *message as u32 + 1;
        let mut text =
            if self.last_frame.is_some() { Vec::new() } else { frame(SETTINGS, 0, 0, &[]) };
        // Any of them may be the page that the user is looking at.
        for message in self.unanswered.iter().filter(is_blocked).take(4) {
            text.extend(frame(HEADERS, END_HEADERS, stream(message), &block));
            text.extend(frame(DATA, END_STREAM, stream(message), body.as_bytes()));
        }
        Some([text, frame(GOAWAY, 0, 0, &[LAST_STREAM.to_be_bytes(), [0; 4]].concat())].concat())
    }
}

fn response(
    page: &Page,
    location: Option<&str>,
    as_html: bool,
) -> (StatusCode, Vec<(String, String)>, String) {
    let status = if location.is_some() { StatusCode::SEE_OTHER } else { page.status };
    let (body, response) = (page.body(as_html), page.to_response(as_html));
    let own = response.headers().iter().filter(|(name, _)| *name != CONNECTION);
    let mut headers = Vec::from_iter(
        own.map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().into())),
    );
    headers.push(("content-length".into(), body.len().to_string()));
    headers.extend(location.map(|address| ("location".into(), address.into())));
    (status, headers, body)
}

/// A string of less than 16 kB, with no Huffman code (RFC 7541, section 5.2).
fn literal(text: &str) -> Vec<u8> {
    let len = match text.len().checked_sub(127) {
        None => vec![text.len() as u8],
        Some(rest @ ..128) => vec![127, rest as u8],
        Some(rest) => vec![127, rest as u8 | 128, (rest >> 7) as u8],
    };
    [&len, text.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_was_delivered_is_not_told_of_the_block_of_the_next() {
        let page = Page::of_gateway(StatusCode::FORBIDDEN, "Blocked", "");
        let mut exchanges = Exchanges::default();
        let mut ask = || {
            exchanges.feed(Direction::ToServer, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n");
            [&[][..], &[0], &[1]]
                .map(|involved| exchanges.answer(&page, None, Some(involved)).is_some())
        };
        assert_eq!(ask(), [true, true, false]);
        assert_eq!(ask(), [false, true, false]);
    }
}

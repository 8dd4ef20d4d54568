//! HTTP/1 framing (RFC 9112): where each message and each body starts and ends.

mod body;
mod buffers;
mod chunked;
mod head;
mod requests;
mod uri;

use bb_manifest::{Direction, Notice, Step};

use crate::{Decoded, FramingError};
use body::Body;
use chunked::Chunked;
use head::{Asked, Framing, Head, HeadReader};
pub use requests::Requests;

/// One direction's messages.
pub struct Stream {
    direction: Direction,
    message: u64,
    /// What it means if the next head is not HTTP. `None` where only HTTP may follow.
    other_protocol: Option<Notice>,
    state: State,
}

enum State {
    Head(HeadReader),
    Sized(Body, u64),
    Chunked(Body, Chunked),
    UntilClose(Body),
    /// Nothing more is decoded.
    Opaque,
}

impl Stream {
    pub fn new(direction: Direction) -> Self {
        let state = State::Head(HeadReader::default());
        Self { direction, message: 0, other_protocol: Some(Notice::NotHttp), state }
    }

    /// Reads up to the end of a message, of `input`, or of the room in `out`.
    pub fn read_message(
        &mut self,
        input: &[u8],
        requests: &mut Requests,
        out: &mut Decoded,
    ) -> Result<usize, FramingError> {
        let mut rest = input;
        while !rest.is_empty() && !out.is_full() {
            let ended = match &mut self.state {
                State::Head(reader) => {
                    match reader.read(&mut rest, self.direction, self.other_protocol) {
                        Ok(Some(head)) => self.begin(&head, requests, out)?,
                        Ok(None) => false,
                        Err(notice) => self.give_up(notice, out),
                    }
                }
                State::Sized(body, left) => {
                    body.read_at_most(left, &mut rest, out);
                    *left == 0 && self.end(out)
                }
                State::Chunked(body, chunked) => match chunked.read(&mut rest, body, out) {
                    Ok(complete) => complete && self.end(out),
                    Err(notice) => self.give_up(notice, out),
                },
                State::UntilClose(body) => {
                    body.read_at_most(&mut { u64::MAX }, &mut rest, out);
                    false
                }
                State::Opaque => return Ok(input.len()),
            };
            if ended {
                break;
            }
        }
        Ok(input.len() - rest.len())
    }

    pub fn finish(&mut self, out: &mut Decoded) {
        match &self.state {
            State::Head(reader) => {
                if let Some(head) =
                    reader.completed().and_then(|bytes| self.parse(&bytes, Asked::default()).ok())
                {
                    self.emit(&head, out);
                }
                if let Some(notice) = reader.unfinished(self.other_protocol) {
                    out.mark(Step::Notice(notice));
                }
            }
            State::Opaque => {}
            // A receiver may act on a body that was cut short, so it is judged as it stands.
            _ => _ = self.end(out),
        }
        self.state = State::Opaque;
    }

    /// Like `end` and `give_up`, returns whether the message is over.
    fn begin(
        &mut self,
        bytes: &[u8],
        requests: &mut Requests,
        out: &mut Decoded,
    ) -> Result<bool, FramingError> {
        let asked = match self.direction {
            Direction::ToServer => Asked::default(),
            Direction::ToClient => requests.answer(self.message),
        };
        let head = match self.parse(bytes, asked) {
            Ok(head) => head,
            Err(notice) => return Ok(self.give_up(notice, out)),
        };
        requests.note(self.message, head.asked)?;
        self.other_protocol =
            (head.asked.upgrade || head.asked.connect).then_some(Notice::Upgraded);
        self.emit(&head, out);
        let mut body = || Body::new(self.message, head.encoding, out);
        self.state = match head.framing {
            Framing::Sized(0) => return Ok(self.end(out)),
            Framing::Sized(len) => State::Sized(body(), len),
            Framing::Chunked => State::Chunked(body(), Chunked::default()),
            Framing::UntilClose => State::UntilClose(body()),
            Framing::Interim => {
                out.mark(Step::End(self.message));
                return Ok(true);
            }
            Framing::Tunnel => {
                out.mark(Step::End(self.message));
                return Ok(self.give_up(Notice::Upgraded, out));
            }
            Framing::Ambiguous => return Ok(self.give_up(Notice::AmbiguousFraming, out)),
        };
        Ok(false)
    }

    fn parse(&self, bytes: &[u8], asked: Asked) -> Result<Head, Notice> {
        match self.direction {
            Direction::ToServer => Head::request(bytes),
            Direction::ToClient => Head::response(bytes, asked),
        }
    }

    fn emit(&self, head: &Head, out: &mut Decoded) {
        out.mark(Step::Begin(self.message));
        for (buffer, text) in &head.fields {
            out.extend(self.message, *buffer, 0, text, true);
        }
    }

    fn end(&mut self, out: &mut Decoded) -> bool {
        if let State::Sized(body, _) | State::Chunked(body, _) | State::UntilClose(body) =
            &mut self.state
        {
            body.close(out);
        }
        out.mark(Step::End(self.message));
        self.message += 1;
        self.state = State::Head(HeadReader::default());
        true
    }

    fn give_up(&mut self, notice: Notice, out: &mut Decoded) -> bool {
        out.mark(Step::Notice(notice));
        self.state = State::Opaque;
        true
    }
}

/// Moves bytes from `input` to `line` up to a line feed, and says whether it found one. It never
/// lets `line` grow past `limit`.
fn read_line(input: &mut &[u8], line: &mut Vec<u8>, limit: usize) -> bool {
    let room = &input[..input.len().min(limit - line.len())];
    let feed = memchr::memchr(b'\n', room);
    let taken = feed.map_or(room.len(), |at| at + 1);
    line.extend_from_slice(&room[..taken]);
    *input = &input[taken..];
    feed.is_some()
}

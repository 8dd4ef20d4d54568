//! HTTP/1 framing (RFC 9112): where each message and each body starts and ends.

mod chunked;
mod framing;
mod head;
mod lenient;
mod requests;

use bb_manifest::{Depth, Direction, Notice};

use crate::body::Body;
use crate::head::Head;
use crate::output::Output;
use crate::{Reader, Stop, http2, websocket};
use chunked::Chunked;
use framing::{Framing, RequestTraits, Upgrade};
use head::HeadReader;
pub use head::{header_slots, with_text_target};
pub use requests::Requests;

/// One direction's messages.
pub struct Stream {
    direction: Direction,
    depth: Depth,
    message: u64,
    /// The notice to give if the next head is not HTTP. `None` where only HTTP may follow.
    other_protocol: Option<Notice>,
    has_asked_for_websocket: bool,
    state: State,
}

enum State {
    Head(HeadReader),
    Sized(Body, u64),
    Chunked(Body, Chunked),
    UntilClose(Body),
}

impl Stream {
    pub fn new(direction: Direction, depth: Depth) -> Self {
        Self {
            direction,
            depth,
            message: 0,
            other_protocol: Some(Notice::NotHttp),
            has_asked_for_websocket: false,
            state: State::Head(HeadReader::default()),
        }
    }

    pub fn has_backlog(&self) -> bool {
        match &self.state {
            State::Head(_) => false,
            State::Sized(body, _) | State::Chunked(body, _) | State::UntilClose(body) => {
                body.has_backlog()
            }
        }
    }

    pub fn memory(&self) -> usize {
        match &self.state {
            State::Head(reader) => reader.memory(),
            State::Sized(body, _) | State::Chunked(body, _) | State::UntilClose(body) => {
                body.memory_used()
            }
        }
    }

    /// How many messages have begun, if only by a blank line.
    pub fn begun(&self) -> u64 {
        self.message + u64::from(!matches!(&self.state, State::Head(reader) if reader.is_empty()))
    }

    /// The number of the message whose start line comes next, or is unfinished.
    pub fn awaited_message(&self) -> Option<u64> {
        matches!(&self.state, State::Head(reader) if !reader.has_start_line())
            .then_some(self.message)
    }

    pub fn is_in_body(&self) -> bool {
        !matches!(self.state, State::Head(_))
    }

    /// How many of the next bytes are known to be a body's data.
    pub fn data_left(&self) -> u64 {
        match &self.state {
            State::Head(_) => 0,
            State::Sized(_, left) => *left,
            State::Chunked(_, chunked) => chunked.data_left(),
            State::UntilClose(_) => u64::MAX,
        }
    }

    /// Whether the connection's end would complete a body.
    pub fn ends_at_close(&self) -> bool {
        match &self.state {
            State::Chunked(_, chunked) => chunked.has_all_data(),
            state => matches!(state, State::UntilClose(_)),
        }
    }

    /// Reads a line, or some of a body.
    pub fn read(
        &mut self,
        input: &mut &[u8],
        requests: &mut Requests,
        out: &mut Output<'_>,
    ) -> Result<(), Stop> {
        self.look_for_frames(input, out)?;
        let has_ended = match &mut self.state {
            State::Head(reader) => {
                return match reader.read(input, self.direction, self.other_protocol, out) {
                    Ok(None) => Ok(()),
                    Ok(Some(bytes)) if out.is_lenient() => {
                        self.begin_leniently(&bytes, requests, out)
                    }
                    Ok(Some(bytes)) => {
                        head::parse(&bytes, self.direction, |head| self.begin(head, requests, out))?
                    }
                    Err(Notice::Http2) if self.direction == Direction::ToServer => {
                        Err(self.to_http2())
                    }
                    Err(Notice::Http2) => Err(Notice::MalformedHead.into()),
                    Err(notice) => Err(notice.into()),
                };
            }
            State::Sized(body, left) => {
                read_body(body, left, input, out);
                *left == 0 && !body.has_backlog()
            }
            State::Chunked(body, chunked) => chunked.read(input, body, out)?,
            State::UntilClose(body) => {
                read_body(body, &mut { u64::MAX }, input, out);
                false
            }
        };
        if has_ended {
            self.end(out);
        }
        Ok(())
    }

    pub fn finish(&mut self, out: &mut Output<'_>) {
        // A receiver may act on a message that was cut short, so it is judged as it stands.
        if matches!(&self.state, State::Chunked(_, chunked) if chunked.has_all_data()) {
            out.deliver(b"\r\n");
        }
        let State::Head(reader) = &self.state else { return self.end(out) };
        if out.is_lenient() {
            // No part of a head is delivered before its end.
            return;
        }
        if let Some(bytes) = reader.completed() {
            _ = head::parse(&bytes, self.direction, |head| head.emit(self.message, out));
        }
        if let Some(notice) = reader.unfinished(self.other_protocol) {
            out.notice(notice);
        }
    }

    /// Detects a switch to another protocol. Each direction's protocol shows in its own next byte,
    /// so the two endpoints agree on it however the directions interleave.
    fn look_for_frames(&self, input: &[u8], out: &mut Output<'_>) -> Result<(), Stop> {
        const TLS_HANDSHAKE: u8 = 22;
        let is_first = self.other_protocol == Some(Notice::NotHttp);
        match (&self.state, input.first()) {
            (State::Head(reader), _) if !reader.is_empty() => Ok(()),
            (State::Head(_), Some(0)) if is_first && self.direction == Direction::ToClient => {
                Err(self.to_http2())
            }
            (State::Head(_), Some(&TLS_HANDSHAKE)) if is_first => Err(Notice::NotHttp.into()),
            // `A` and `B` start a compressed fragment, and hardly any method.
            (State::Head(_), Some(b'C'..=b'z' | b'\r' | b'\n' | b' ')) => Ok(()),
            (State::Head(_), Some(_)) if self.has_asked_for_websocket => {
                Err(self.to_websocket(out))
            }
            _ => Ok(()),
        }
    }

    /// Whether the last request has asked for another protocol.
    pub fn has_asked_to_switch(&self) -> bool {
        self.other_protocol == Some(Notice::Upgraded)
    }

    fn to_http2(&self) -> Stop {
        let refusal = self.other_protocol.filter(|_| self.direction == Direction::ToClient);
        let notice = refusal.unwrap_or(Notice::MalformedFrame);
        let stream = http2::Stream::new(self.direction, self.depth, notice);
        Stop::Switch(Reader::Http2(Box::new(stream)))
    }

    fn to_websocket(&self, out: &mut Output<'_>) -> Stop {
        out.notice(Notice::WebSocket);
        let stream = websocket::Stream::new(self.direction, self.message);
        Stop::Switch(Reader::WebSocket(Box::new(stream)))
    }

    fn begin_leniently(
        &mut self,
        bytes: &[u8],
        requests: &mut Requests,
        out: &mut Output<'_>,
    ) -> Result<(), Stop> {
        let tidied = lenient::tidy(bytes)?;
        head::parse(&tidied, self.direction, |head| {
            let clean = framing::with_one_meaning(head, &tidied);
            // Keyword lists read heads in the raw stream, which must therefore have what is delivered.
            if clean != bytes {
                out.add_raw(&clean);
            }
            let begun =
                self.begin(&Head { raw: head::header_lines(bytes), ..*head }, requests, out);
            if matches!(begun, Ok(()) | Err(Stop::Switch(_) | Stop::GiveUp(Notice::Upgraded))) {
                out.deliver(&clean);
            }
            begun
        })?
    }

    fn begin(
        &mut self,
        head: &Head<'_>,
        requests: &mut Requests,
        out: &mut Output<'_>,
    ) -> Result<(), Stop> {
        let answers = (!head.is_request()).then(|| requests.answer(self.message));
        let answers = answers.unwrap_or_default();
        let asks = RequestTraits::by(head);
        requests.note(self.message, asks).map_err(Stop::Unframed)?;
        self.other_protocol = (asks.upgrade.is_some() || asks.connect).then_some(Notice::Upgraded);
        self.has_asked_for_websocket = asks.upgrade == Some(Upgrade::WebSocket);
        let framing = Framing::after(head, answers, out.is_lenient());
        if out.makes_fields() {
            head.emit(self.message, out);
        }
        let mut body = || match out.makes_fields() {
            true => head.body(self.message, self.depth, out),
            false => Body::unread(),
        };
        match framing {
            Framing::Sized(0) => self.end(out),
            Framing::Sized(len) => self.state = State::Sized(body(), len),
            Framing::Chunked => self.state = State::Chunked(body(), Chunked::default()),
            Framing::UntilClose => self.state = State::UntilClose(body()),
            Framing::Interim => out.end(self.message),
            Framing::Tunnel(upgrade) => {
                self.end(out);
                return Err(match upgrade {
                    Upgrade::WebSocket => self.to_websocket(out),
                    Upgrade::Http2 => {
                        // Given here, as the client may answer before the server's first frame.
                        out.notice(Notice::Http2);
                        self.to_http2()
                    }
                    Upgrade::Other => Notice::Upgraded.into(),
                });
            }
            Framing::Ambiguous => return Err(Notice::AmbiguousFraming.into()),
        }
        Ok(())
    }

    fn end(&mut self, out: &mut Output<'_>) {
        if let State::Sized(body, _) | State::Chunked(body, _) | State::UntilClose(body) =
            &mut self.state
        {
            body.close(out);
        }
        out.end(self.message);
        self.message += 1;
        self.state = State::Head(HeadReader::default());
    }
}

/// Reads some of a body, and delivers those bytes as they are.
fn read_body(body: &mut Body, left: &mut u64, input: &mut &[u8], out: &mut Output<'_>) {
    let before = *input;
    body.read(left, input, out);
    out.deliver(&before[..before.len() - input.len()]);
}

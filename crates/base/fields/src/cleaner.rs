//! Delivers HTTP/1 responses as a lenient [`Decoder`](crate::Decoder) reads them. It runs the same reader,
//! which then writes each message in clean form where it would make fields.

use std::ops::Range;

use bb_manifest::{Depth, Direction, Notice, Reading};

use crate::http1::{Requests, Stream};
use crate::output::{Output, OutputState};
use crate::{Decoded, FramingError, Stop, limits};

/// Why nothing more of a connection is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A response has no status line, as in HTTP/0.9.
    #[error("its response does not start with a status line, such as HTTP/1.1 200 OK")]
    NoStatusLine,
    /// A status code is out of range.
    #[error("its status code is not between 100 and 999")]
    BadStatus,
    /// A head is over a limit.
    #[error("its headers are over {} KiB or {} lines", limits::MAX_HEAD_LEN >> 10, limits::MAX_HEADERS)]
    HeadTooLarge,
    /// A chunk cannot be read.
    #[error("a chunk of its body has no valid size or ending")]
    MalformedChunk,
    /// A 101 answers a request that asked for no upgrade.
    #[error("it changed to another protocol unasked")]
    UnaskedUpgrade,
    /// Bytes follow the last response. Those before them are whole.
    #[error("it sent more than was asked for")]
    Unrequested,
    /// Responses cannot be matched to their requests.
    #[error(transparent)]
    Unframed(#[from] FramingError),
}

impl Refusal {
    /// Whether an error page can stand in for the response, as none of that has been delivered.
    pub fn is_of_head(self) -> bool {
        matches!(
            self,
            Self::NoStatusLine | Self::BadStatus | Self::HeadTooLarge | Self::UnaskedUpgrade
        )
    }
}

/// Follows the framing of one direction.
struct Framer {
    /// `None` once the direction is no longer HTTP/1.
    stream: Option<Stream>,
    state: OutputState,
    marks: Decoded,
}

/// Finds the request lines in what a client sends.
pub struct RequestLines {
    framer: Framer,
    requests: Requests,
}

/// Turns the responses of one connection into their clean form.
pub struct Cleaner {
    sent: RequestLines,
    responses: Framer,
    refusal: Option<Refusal>,
}

impl Framer {
    fn new(direction: Direction, reading: Reading) -> Self {
        Self {
            stream: Some(Stream::new(direction, Depth::default())),
            state: OutputState { reading, delivered: Some(Vec::new()), ..OutputState::default() },
            marks: Decoded::default(),
        }
    }

    /// Reads a line, or some of a body.
    fn read(&mut self, input: &mut &[u8], requests: &mut Requests) -> Result<(), Stop> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        self.marks.clear();
        let outcome =
            stream.read(input, requests, &mut Output::new(&mut self.marks, &mut self.state));
        outcome.inspect_err(|_| self.stream = None)
    }
}

impl Default for RequestLines {
    fn default() -> Self {
        Self {
            framer: Framer::new(Direction::ToServer, Reading::Strict),
            requests: Requests::default(),
        }
    }
}

impl RequestLines {
    /// Follows the client's next `bytes`, and returns those of them that are in a request line.
    pub fn find(&mut self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut lines = Vec::new();
        _ = self.follow(bytes, |line, requests| {
            lines.push(line);
            requests.clear();
        });
        lines
    }

    /// Whether the next byte starts a request line, or is within one.
    pub fn expects_line(&self) -> bool {
        self.framer.stream.as_ref().and_then(Stream::awaited_message).is_some()
    }

    /// Whether the last request has asked for another protocol.
    pub fn has_asked_to_switch(&self) -> bool {
        self.framer.stream.as_ref().is_some_and(Stream::has_asked_to_switch)
    }

    fn follow(
        &mut self,
        bytes: &[u8],
        mut visit: impl FnMut(Range<usize>, &mut Requests),
    ) -> Result<(), FramingError> {
        let mut rest = bytes;
        while !rest.is_empty() && self.framer.stream.is_some() {
            let (start, is_line) = (bytes.len() - rest.len(), self.expects_line());
            match self.framer.read(&mut rest, &mut self.requests) {
                Ok(()) if is_line => visit(start..bytes.len() - rest.len(), &mut self.requests),
                Err(Stop::Unframed(error)) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Default for Cleaner {
    fn default() -> Self {
        let responses = Framer::new(Direction::ToClient, Reading::Lenient);
        Self { sent: RequestLines::default(), responses, refusal: None }
    }
}

impl Cleaner {
    /// Follows the next bytes of the requests, on which the responses' framing depends.
    pub fn note_sent(&mut self, bytes: &[u8]) {
        self.refusal = self.refusal.or(self.sent.follow(bytes, |_, _| {}).err().map(Refusal::from));
    }

    /// Whether the next byte that is sent starts a request.
    pub fn expects_request(&self) -> bool {
        self.sent.expects_line() && self.responses.stream.is_some()
    }

    /// Whether all that has been delivered is whole responses in HTTP/1.
    pub fn is_between_responses(&self) -> bool {
        self.responses.stream.as_ref().is_some_and(|stream| !stream.is_in_body())
    }

    /// Whether the connection's end would complete a response.
    pub fn ends_at_close(&self) -> bool {
        self.responses.stream.as_ref().is_some_and(Stream::ends_at_close)
    }

    /// Why nothing more is delivered, once that is so.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// Reads the server's next `bytes`, and returns what to deliver in their place, or `None` to deliver
    /// them as they are. Check for a [refusal](Self::refusal) afterwards.
    pub fn clean(&mut self, mut bytes: &[u8]) -> Option<Vec<u8>> {
        if self.refusal.is_some() {
            return Some(Vec::new());
        }
        if self.responses.stream.as_ref()?.data_left() >= bytes.len() as u64 {
            // A strict reader counts the data alike, and copies none.
            self.responses.state.reading = Reading::Strict;
            _ = self.responses.read(&mut bytes, &mut self.sent.requests);
            self.responses.state.reading = Reading::Lenient;
            return None;
        }
        self.responses.state.delivered = Some(Vec::with_capacity(bytes.len()));
        while !bytes.is_empty() && self.refusal.is_none() && self.responses.stream.is_some() {
            self.refusal = self.read(&mut bytes).err();
        }
        let mut clean = self.responses.state.delivered.replace(Vec::new()).unwrap_or_default();
        if self.refusal.is_none() {
            clean.extend_from_slice(bytes);
        }
        Some(clean)
    }

    /// What to deliver at the server's clean end.
    pub fn finish(&mut self) -> Vec<u8> {
        let Framer { stream, state, marks } = &mut self.responses;
        if let Some(stream) = stream.as_mut().filter(|_| self.refusal.is_none()) {
            stream.finish(&mut Output::new(marks, state));
        }
        state.delivered.replace(Vec::new()).unwrap_or_default()
    }

    fn read(&mut self, bytes: &mut &[u8]) -> Result<(), Refusal> {
        let awaited = self.responses.stream.as_ref().and_then(Stream::awaited_message);
        let requested = self.sent.framer.stream.as_ref().map_or(u64::MAX, Stream::begun);
        // A busy server may answer the first request before it comes.
        let first_line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if awaited.is_some_and(|message| message >= requested.max(1))
            && !first_line.trim_ascii().is_empty()
        {
            return Err(Refusal::Unrequested);
        }
        Err(match self.responses.read(bytes, &mut self.sent.requests) {
            Ok(()) | Err(Stop::Switch(_) | Stop::GiveUp(Notice::Upgraded)) => return Ok(()),
            Err(Stop::GiveUp(Notice::NotHttp)) => Refusal::NoStatusLine,
            Err(Stop::GiveUp(Notice::HeadTooLarge)) => Refusal::HeadTooLarge,
            Err(Stop::GiveUp(Notice::MalformedChunk)) => Refusal::MalformedChunk,
            Err(Stop::GiveUp(Notice::AmbiguousFraming)) => Refusal::UnaskedUpgrade,
            Err(Stop::GiveUp(_)) => Refusal::BadStatus,
            Err(Stop::Unframed(error)) => error.into(),
        })
    }
}

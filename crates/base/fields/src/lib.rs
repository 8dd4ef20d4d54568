//! Cuts a plaintext stream into the named fields that rules match: the raw stream, HTTP/1, 2 and 3,
//! and WebSocket, with bodies in gzip, deflate, brotli, zstd, snappy and `aws-chunked`.
//!
//! Fields are a function of the bytes alone, never of how they were split, so the receiver of a
//! stream can recompute what its sender tagged. Whatever cannot be decoded without a guess is a
//! [`Notice`]. The one exception is the text just before the fault in a corrupt body, which a
//! decoder may or may not produce. The notice comes either way.
//!
//! Responses can also be [read leniently](Decoder::set_reading), if a [`Cleaner`] delivers them.

mod body;
mod cleaner;
mod decoded;
mod expansion;
mod files;
mod frame;
mod head;
mod http1;
mod http2;
mod http3;
pub mod limits;
mod multiplexed;
mod output;
mod upload;
mod websocket;

use bb_manifest::{Depth, Direction, Field, Notice, PerDirection, Reading, Step};

pub use body::{Coder, Coding, Listed, Progress};
pub use cleaner::{Cleaner, Refusal, RequestLines};
pub use decoded::Decoded;
pub use expansion::ExpansionBudget;
use files::Files;
pub use frame::{FramePart, FrameSummary};
pub use head::{is_oddity, normalise_uri, plain_path_characters};
pub use http1::{header_slots, with_text_target};
pub use http2::{Hpack, frame as http2_frame};
pub use http3::StreamPart;
use output::{Output, OutputState};
pub use upload::{Preview, Upload, Uploads};

/// Responses can no longer be matched to their requests, so the connection must end.
///
/// Unlike a notice, this depends on how the two directions interleave, which the two endpoints may
/// see differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    /// Too many requests are unanswered. See [`limits::MAX_UNANSWERED`].
    #[error("too many requests are unanswered")]
    TooManyRequests,
    /// A response was framed before the `HEAD` or `CONNECT` request that it answers.
    #[error("a response came before its request")]
    EarlyResponse,
}

/// Decodes both directions of one connection, as a response's length depends on its request.
pub struct Decoder {
    readers: PerDirection<Reader>,
    outputs: PerDirection<OutputState>,
    requests: http1::Requests,
    /// `None` unless a rule reads files.
    files: Option<Box<Files>>,
}

enum Reader {
    Http1(Box<http1::Stream>),
    Http2(Box<http2::Stream>),
    Http3(Box<http3::Streams>),
    WebSocket(Box<websocket::Stream>),
    /// Nothing more is decoded.
    Opaque,
}

/// Why a reader reads no further.
enum Stop {
    Switch(Reader),
    GiveUp(Notice),
    Unframed(FramingError),
}

impl From<Notice> for Stop {
    fn from(notice: Notice) -> Self {
        Self::GiveUp(notice)
    }
}

impl Decoder {
    /// Starts a connection whose bodies are decoded to `depth`.
    pub fn new(depth: Depth) -> Self {
        Self {
            readers: PerDirection::new(|direction| {
                Reader::Http1(Box::new(http1::Stream::new(direction, depth)))
            }),
            outputs: PerDirection::default(),
            requests: http1::Requests::default(),
            files: None,
        }
    }

    /// Starts a QUIC connection for HTTP/3, whose bytes come by [`push`](Self::push). Its raw stream has the
    /// bytes of all its streams, and its messages count as HTTP/2's.
    pub fn for_http3(depth: Depth) -> Self {
        let reader = |direction| Reader::Http3(http3::Streams::new(direction, depth).into());
        Self { readers: PerDirection::new(reader), ..Self::new(depth) }
    }

    /// Adds a part of a QUIC stream to the [backlog](Self::has_backlog).
    pub fn push(&mut self, direction: Direction, stream: u64, part: StreamPart<'_>) {
        let Reader::Http3(other) = &self.readers[direction.reverse()] else { return };
        let allowed = other.offered_capacity();
        if let Reader::Http3(streams) = &mut self.readers[direction] {
            streams.push(stream, part, allowed);
        }
    }

    /// Makes the decoder mark which pieces are [copies](bb_manifest::Piece::copy_of) of the raw
    /// stream. That shows where a body's chunks and frames end.
    pub fn marking_copies(mut self) -> Self {
        for direction in Direction::BOTH {
            self.outputs[direction].marks_copies = true;
        }
        self
    }

    /// Makes the decoder give the fields of files too, if some rule `reads` one.
    pub fn with_files(self, reads: impl Fn(Field) -> bool) -> Self {
        Self { files: Files::new(reads), ..self }
    }

    /// Sets how responses are read, before their first byte. Only a program that gets them from a
    /// [`Cleaner`] reads them leniently.
    pub fn set_reading(&mut self, reading: Reading) {
        self.outputs[Direction::ToClient].reading = reading;
    }

    /// Whether responses are read leniently, and the connection's end would complete one.
    pub fn response_ends_at_close(&self) -> bool {
        self.outputs[Direction::ToClient].reading == Reading::Lenient
            && matches!(&self.readers[Direction::ToClient], Reader::Http1(stream) if stream.ends_at_close())
    }

    /// Fills `decoded` with the fields of a direction's next bytes, and returns how many it took.
    ///
    /// Decoding stops early once that holds [`limits::FULL`] bytes. Given only the bytes that it took,
    /// a decoder in the same state takes them all, with the same result. If there is a
    /// [backlog](Self::has_backlog), it works on that and takes nothing.
    pub fn decode(
        &mut self,
        direction: Direction,
        input: &[u8],
        decoded: &mut Decoded,
    ) -> Result<usize, FramingError> {
        decoded.clear();
        let reader = &mut self.readers[direction];
        let mut out = Output::new(decoded, &mut self.outputs[direction]);
        let input = if reader.has_backlog() { &[] } else { input };
        let mut rest = input;
        while (!rest.is_empty() || reader.has_backlog()) && !out.is_full() {
            match reader.read(&mut rest, &mut self.requests, &mut out) {
                Ok(()) => {}
                Err(Stop::Switch(next)) => *reader = next,
                Err(Stop::GiveUp(mut notice)) => {
                    if let Reader::Http1(stream) = reader
                        && out.is_lenient()
                        && !matches!(notice, Notice::Upgraded | Notice::AmbiguousFraming)
                    {
                        stream.finish(&mut out);
                        notice = Notice::RefusedResponse;
                    }
                    out.notice(notice);
                    *reader = Reader::Opaque;
                }
                Err(Stop::Unframed(error)) => return Err(error),
            }
        }
        out.place_raw(false);
        self.files.iter_mut().for_each(|files| files.add_to(direction, decoded));
        Ok(input.len() - rest.len())
    }

    /// Decodes all of `input` and its backlog, and gives `visit` each step with its text.
    pub fn decode_all(
        &mut self,
        direction: Direction,
        mut input: &[u8],
        mut visit: impl FnMut(Step, &[u8]),
    ) -> Result<(), FramingError> {
        while !input.is_empty() || self.has_backlog(direction) {
            let mut decoded = Decoded::default();
            input = &input[self.decode(direction, input, &mut decoded)?..];
            decoded.iter().for_each(|(step, text)| visit(step, text));
        }
        Ok(())
    }

    /// Whether the bytes that were taken may decode to more than has been given: a few compressed ones
    /// can stand for megabytes. Those bytes must not be passed on until that has been judged too.
    pub fn has_backlog(&self, direction: Direction) -> bool {
        self.readers[direction].has_backlog()
    }

    /// About how many bytes are held for unfinished heads, header tables and compressed bodies.
    pub fn memory(&self) -> usize {
        let of_direction = |direction| {
            // A header table holds no more than has been sent, and nor does an unfinished block.
            let most = limits::MAX_HPACK_TABLE_LEN + limits::MAX_HEAD_LEN;
            let headers = self.outputs[direction].raw_len.min(most as u64) as usize;
            match &self.readers[direction] {
                Reader::Http1(stream) => stream.memory(),
                Reader::Http2(stream) => headers + stream.memory(),
                Reader::Http3(streams) => headers + streams.memory(),
                Reader::WebSocket(stream) => stream.memory(),
                Reader::Opaque => 0,
            }
        };
        Direction::BOTH.into_iter().map(of_direction).sum::<usize>()
            + self.files.as_deref().map_or(0, Files::memory)
    }

    /// Fills `decoded` with what the clean end of a direction completes. It must have no backlog.
    pub fn finish(&mut self, direction: Direction, decoded: &mut Decoded) {
        decoded.clear();
        let mut out = Output::new(decoded, &mut self.outputs[direction]);
        out.place_raw(true);
        match std::mem::replace(&mut self.readers[direction], Reader::Opaque) {
            Reader::Http1(mut stream) => stream.finish(&mut out),
            Reader::Http2(mut stream) => stream.finish(&mut out),
            Reader::Http3(mut streams) => streams.finish(&mut out),
            Reader::WebSocket(mut stream) => stream.finish(&mut out),
            Reader::Opaque => {}
        }
        self.files.iter_mut().for_each(|files| files.add_to(direction, decoded));
    }
}

impl Reader {
    fn has_backlog(&self) -> bool {
        match self {
            Self::Http1(stream) => stream.has_backlog(),
            Self::Http2(stream) => stream.has_backlog(),
            Self::Http3(streams) => streams.has_backlog(),
            Self::WebSocket(stream) => stream.has_backlog(),
            Self::Opaque => false,
        }
    }

    fn read(
        &mut self,
        input: &mut &[u8],
        requests: &mut http1::Requests,
        out: &mut Output<'_>,
    ) -> Result<(), Stop> {
        match self {
            Self::Http1(stream) => stream.read(input, requests, out)?,
            Self::Http2(stream) => stream.read(input, out)?,
            Self::Http3(streams) if streams.has_backlog() => streams.read(out),
            Self::WebSocket(stream) => stream.read(input, out)?,
            Self::Http3(_) | Self::Opaque => _ = out.consume(input, u64::MAX),
        }
        Ok(())
    }
}

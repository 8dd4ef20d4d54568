use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Buffer, Direction, Unopened};

/// One step in a direction's fields. The steps, unlike the bytes, are known to the middlebox.
///
/// Messages are numbered by their request, from 0. The numbers are explicit so that the messages
/// of a multiplexed protocol can interleave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// A message's head is complete. Its fields follow.
    Begin(u64, MessageKind),
    /// More bytes of a field.
    Piece(Piece),
    /// A message is complete, and all its fields are closed.
    End(u64),
    /// The stream changes its protocol, or part of it has no fields but the raw one.
    Notice(Notice),
    /// A placeholder for a piece of this message's body, if the manifest shows the raw stream and
    /// not the body. A match in the raw stream can then be traced to its message.
    HiddenBody(u64),
    /// This message has another file. The fields of the last one are closed, and begin anew.
    NextFile(u64),
}

/// The protocol of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the protocol of that name")]
pub enum MessageKind {
    Http1,
    Http2,
    /// An HTTP/1 request that asks to be HTTP/2's first (`Upgrade: h2c`). It counts as both.
    Http1To2,
    WebSocket,
    Tls,
}

/// Where some bytes lie in their field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The message that the field belongs to. The raw stream belongs to none.
    pub message: Option<u64>,
    /// The field's buffer.
    pub buffer: Buffer,
    /// The piece's offset in its field.
    pub offset: u64,
    /// The number of bytes in the piece.
    pub len: u32,
    /// Whether the field ends here.
    pub closes: bool,
    /// Where the same bytes lie in the raw stream's last piece, if the decoder was asked to say.
    pub copy_of: Option<u64>,
}

impl Step {
    /// Whether the step begins a message that answers no other: a request, or a WebSocket message.
    pub fn starts_exchange(self, direction: Direction) -> bool {
        match self {
            Self::Begin(_, MessageKind::Tls) => false,
            Self::Begin(_, kind) => {
                direction == Direction::ToServer || kind == MessageKind::WebSocket
            }
            _ => false,
        }
    }
}

impl Piece {
    /// A piece that is not marked as a copy of the raw stream.
    pub fn new(
        message: Option<u64>,
        buffer: Buffer,
        offset: u64,
        len: usize,
        closes: bool,
    ) -> Self {
        Self { message, buffer, offset, len: len as u32, closes, copy_of: None }
    }

    /// The field's length so far.
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }
}

/// How a client reads its responses, which decides what has only one reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    /// An unknown program gets the bytes unchanged, so whatever breaks HTTP's grammar is undecided.
    #[default]
    Strict,
    /// Responses are read as a browser reads them, and the program gets that reading in clean form.
    Lenient,
}

/// A change of protocol, or why part of a stream was not decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Notice {
    /// The stream is another protocol from its start.
    NotHttp,
    /// The stream left HTTP after an `Upgrade` or `CONNECT`.
    Upgraded,
    /// The stream goes on as HTTP/2.
    Http2,
    /// The stream goes on as WebSocket.
    WebSocket,
    /// A start line or header breaks HTTP's grammar.
    MalformedHead,
    /// A head is over the limit on its size or its number of lines.
    HeadTooLarge,
    /// The headers give no single length or host.
    AmbiguousFraming,
    /// A chunk's size line, ending or trailer is wrong.
    MalformedChunk,
    /// A frame of HTTP/2 or WebSocket is wrong, or out of turn.
    MalformedFrame,
    /// A body has an encoding that is not decoded.
    UnknownEncoding,
    /// A body is not in the encoding that it claims.
    CorruptEncoding,
    /// A body expands past the limit.
    CompressionBomb,
    /// A body has a trailer, which is in no header field.
    Trailer,
    /// A body goes on past the depth that is inspected.
    PastDepth,
    /// A message was ended to make room for another. If it goes on, that is a malformed frame.
    TooManyStreams,
    /// A body goes on past the depth that rules read, and keyword lists read on.
    PastRuleDepth,
    /// A response is a range of an encoded object, so only a part that starts it can be decoded.
    EncodedRange,
    /// A [lenient](Reading::Lenient) client cannot read a response, and delivers no more.
    RefusedResponse,
    /// A part of an upload is not in its text.
    Unopened(Unopened),
    /// A file is in no field, or has no name there, as its message or its connection has too many.
    TooManyFiles,
}

impl Notice {
    /// Whether the notice is about one message's body.
    pub fn is_about_body(self) -> bool {
        matches!(self, Self::UnknownEncoding | Self::CorruptEncoding | Self::CompressionBomb)
            || self == Self::TooManyFiles
            || (self.is_by_design() && self != Self::RefusedResponse)
    }

    /// Whether the notice names a stated bound on what is inspected, rather than a fault of the stream.
    pub fn is_by_design(self) -> bool {
        matches!(
            self,
            Self::Trailer
                | Self::PastDepth
                | Self::PastRuleDepth
                | Self::TooManyStreams
                | Self::EncodedRange
                | Self::RefusedResponse
                | Self::Unopened(_)
        )
    }

    /// Whether no message is decoded after this notice.
    pub fn is_final(self) -> bool {
        !self.is_about_body() && !matches!(self, Self::Http2 | Self::WebSocket)
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotHttp => "not_http",
            Self::Upgraded => "upgraded",
            Self::Http2 => "http2",
            Self::WebSocket => "websocket",
            Self::MalformedFrame => "malformed_frame",
            Self::MalformedHead => "malformed_head",
            Self::HeadTooLarge => "head_too_large",
            Self::AmbiguousFraming => "ambiguous_framing",
            Self::MalformedChunk => "malformed_chunk",
            Self::UnknownEncoding => "unknown_encoding",
            Self::CorruptEncoding => "corrupt_encoding",
            Self::CompressionBomb => "compression_bomb",
            Self::Trailer => "trailer",
            Self::PastDepth | Self::PastRuleDepth => "past_depth",
            Self::TooManyStreams => "too_many_streams",
            Self::EncodedRange => "encoded_range",
            Self::RefusedResponse => "refused_response",
            Self::TooManyFiles => "too_many_files",
            Self::Unopened(cause) => return cause.fmt(f),
        })
    }
}

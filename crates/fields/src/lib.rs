//! Cuts a plaintext stream into the named fields that rules match: the raw stream, and HTTP/1
//! with chunked and gzip bodies.
//!
//! Fields are a function of the bytes alone, never of how they were split, so the receiver of a
//! stream can recompute what its sender tagged. Whatever cannot be decoded without a guess is a
//! [`Notice`](bb_manifest::Notice).

mod decoded;
mod http1;
pub mod limits;

use bb_manifest::{Buffer, Direction, PerDirection, Piece};

pub use decoded::Decoded;

/// Responses can no longer be matched to their requests, so the connection must end.
///
/// Unlike a notice, this depends on how the two directions interleave, which the two endpoints may
/// see differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    /// See [`limits::MAX_UNANSWERED`].
    #[error("too many requests are unanswered")]
    TooManyRequests,
    /// A response was framed before the `HEAD` or `CONNECT` request that it answers.
    #[error("a response came before its request")]
    EarlyResponse,
}

/// Decodes both directions of one connection, as a response's length depends on its request.
pub struct Decoder {
    http: PerDirection<http1::Stream>,
    raw_len: PerDirection<u64>,
    requests: http1::Requests,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            http: PerDirection::new(http1::Stream::new),
            raw_len: PerDirection::default(),
            requests: http1::Requests::default(),
        }
    }
}

impl Decoder {
    /// Appends to `out` the fields of a direction's next bytes, and returns how many it took.
    ///
    /// It stops early once `out` holds [`limits::FULL`] bytes. Given only the bytes that it took,
    /// a decoder in the same state takes them all, with the same result.
    pub fn decode(
        &mut self,
        direction: Direction,
        input: &[u8],
        out: &mut Decoded,
    ) -> Result<usize, FramingError> {
        let mut rest = input;
        while !rest.is_empty() && !out.is_full() {
            // Raw bytes precede the fields of their message and never run past its end. A rule on
            // both thus sees the same thing however the stream was split.
            let place = out.step_count();
            let taken = self.http[direction].read_message(rest, &mut self.requests, out)?;
            let raw;
            (raw, rest) = rest.split_at(taken);
            if taken > 0 {
                out.insert(place, self.raw_piece(direction, taken, false), raw);
            }
        }
        Ok(input.len() - rest.len())
    }

    /// Appends to `out` what the clean end of a direction completes.
    pub fn finish(&mut self, direction: Direction, out: &mut Decoded) {
        out.insert(out.step_count(), self.raw_piece(direction, 0, true), &[]);
        self.http[direction].finish(out);
    }

    fn raw_piece(&mut self, direction: Direction, len: usize, closes: bool) -> Piece {
        let offset = self.raw_len[direction];
        self.raw_len[direction] += len as u64;
        Piece { message: None, buffer: Buffer::Raw, offset, len: len as u32, closes }
    }
}

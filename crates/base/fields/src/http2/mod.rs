//! HTTP/2 frames (RFC 9113). Each direction is read without the other.

pub mod frame;
mod hpack;

use bb_manifest::{Depth, Direction, Notice};

use crate::head::Head;
use crate::limits;
use crate::multiplexed::{Lines, Messages};
use crate::output::Output;
use frame::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, FRAME_HEADER_LEN, Frame, HEADERS, PADDED,
    PUSH_PROMISE, RST_STREAM, SETTINGS,
};
pub use hpack::Hpack;

/// What follows the preface's first line.
const REST_OF_PREFACE: &[u8] = b"\r\nSM\r\n\r\n";

/// How much of a frame's payload rules can test. That is 64 settings.
const CONTROL_LEN: u64 = 64 * 6;

pub struct Stream {
    direction: Direction,
    depth: Depth,
    /// Until the first frame: the notice to give if that frame is not `SETTINGS`.
    refusal: Option<Notice>,
    expects: Part,
    /// The bytes so far of the expected part, if that is read whole.
    held: Vec<u8>,
    block: Option<OpenBlock>,
    hpack: Hpack,
    messages: Messages,
    last_request: u32,
    /// The stream of the last frame that had part of a message.
    last_stream: u32,
}

#[derive(Clone, Copy)]
enum Part {
    Preface,
    FrameHeader,
    Fragment(Frame),
    /// The start of a frame that has no part of a message.
    Control(Frame),
    PaddingLen(Frame),
    Data {
        frame: Frame,
        left: u64,
        padding: u64,
    },
    /// Bytes that are only in the raw stream.
    Other(u64),
}

/// A header block that waits for `CONTINUATION` frames.
struct OpenBlock {
    first: Frame,
    bytes: Vec<u8>,
    /// The block's length with its frames' headers, so that empty frames aren't free.
    sent_len: usize,
}

impl Stream {
    /// Starts a direction. A client's stream starts after the first line of its preface.
    pub fn new(direction: Direction, depth: Depth, refusal: Notice) -> Self {
        Self {
            direction,
            depth,
            refusal: Some(refusal),
            expects: if direction == Direction::ToServer {
                Part::Preface
            } else {
                Part::FrameHeader
            },
            held: Vec::new(),
            block: None,
            hpack: Hpack::default(),
            messages: Messages::default(),
            last_request: 0,
            last_stream: 0,
        }
    }

    pub fn memory(&self) -> usize {
        self.messages.memory()
    }

    pub fn has_backlog(&self) -> bool {
        matches!(self.expects, Part::Data { frame, .. } if self.messages.has_backlog(frame.stream))
    }

    /// Reads one part of a frame, or some of it.
    pub fn read(&mut self, input: &mut &[u8], out: &mut Output<'_>) -> Result<(), Notice> {
        let len = match self.expects {
            Part::Preface => REST_OF_PREFACE.len(),
            Part::FrameHeader => FRAME_HEADER_LEN,
            Part::Fragment(frame) => frame.len as usize,
            Part::Control(frame) => frame.len.min(CONTROL_LEN) as usize,
            Part::PaddingLen(_) => 1,
            Part::Data { .. } | Part::Other(_) => 0,
        };
        if !out.fill(input, &mut self.held, len) {
            return Ok(());
        }
        let held = std::mem::take(&mut self.held);
        self.expects = match (self.expects, &held[..]) {
            (Part::Preface, REST_OF_PREFACE) => Part::FrameHeader,
            (Part::FrameHeader, mut header) => {
                let header = bb_bytes::array(&mut header).ok_or(Notice::MalformedFrame)?;
                self.start_frame(Frame::parse(header), out)?
            }
            (Part::Fragment(frame), payload) => self.handle_fragment(frame, payload, out)?,
            (Part::Control(frame), start) => {
                frame.summaries(start).for_each(|summary| out.frame(summary));
                skip(frame.len - start.len() as u64)
            }
            (Part::PaddingLen(frame), &[padding]) => {
                let len = frame.len.checked_sub(1 + u64::from(padding));
                self.start_data(frame, len.ok_or(Notice::MalformedFrame)?, padding.into(), out)?
            }
            (Part::Data { frame, mut left, padding }, _) => {
                self.messages.body(frame.stream)?.read(&mut left, input, out);
                self.after_data(frame, left, padding, out)
            }
            (Part::Other(left), _) => skip(left - out.consume(input, left).len() as u64),
            _ => return Err(Notice::MalformedFrame),
        };
        Ok(())
    }

    pub fn finish(&mut self, out: &mut Output<'_>) {
        self.messages.end_all(out);
        if let Some(notice) = self.refusal.or(self.block.as_ref().map(|_| Notice::MalformedHead)) {
            out.notice(notice);
        }
    }

    fn start_frame(&mut self, frame: Frame, out: &mut Output<'_>) -> Result<Part, Notice> {
        if let Some(refusal) = self.refusal.take() {
            if (frame.kind, frame.flags, frame.stream) != (SETTINGS, 0, 0)
                || !frame.len.is_multiple_of(6)
            {
                return Err(refusal);
            }
            out.notice(Notice::Http2);
        }
        if matches!(frame.kind, HEADERS | DATA | RST_STREAM)
            && std::mem::replace(&mut self.last_stream, frame.stream) != frame.stream
        {
            out.switch_message();
        }
        let continues = self.block.as_ref().map(|block| block.first.stream);
        let is_in_turn = match frame.kind {
            CONTINUATION => continues == Some(frame.stream),
            PUSH_PROMISE if self.direction == Direction::ToServer => false,
            HEADERS | PUSH_PROMISE if frame.stream == 0 => false,
            _ => continues.is_none(),
        };
        let is_block = matches!(frame.kind, HEADERS | PUSH_PROMISE | CONTINUATION);
        if frame.kind == DATA || (frame.len == 0 && !is_block) {
            frame.summaries(&[]).for_each(|summary| out.frame(summary));
        }
        let control = if frame.len == 0 { Part::FrameHeader } else { Part::Control(frame) };
        match frame.kind {
            _ if !is_in_turn => Err(Notice::MalformedFrame),
            _ if is_block => {
                let block = self.block.get_or_insert(OpenBlock {
                    first: frame,
                    bytes: Vec::new(),
                    sent_len: 0,
                });
                block.sent_len += FRAME_HEADER_LEN + frame.len as usize;
                match frame.len {
                    _ if block.sent_len > limits::MAX_HEAD_LEN => Err(Notice::HeadTooLarge),
                    0 => self.handle_fragment(frame, &[], out),
                    _ => Ok(Part::Fragment(frame)),
                }
            }
            DATA if frame.has(PADDED) => Ok(Part::PaddingLen(frame)),
            DATA => self.start_data(frame, frame.len, 0, out),
            RST_STREAM => {
                self.messages.reset(frame.stream, out);
                Ok(control)
            }
            _ => Ok(control),
        }
    }

    fn start_data(
        &mut self,
        frame: Frame,
        len: u64,
        padding: u64,
        out: &mut Output<'_>,
    ) -> Result<Part, Notice> {
        self.messages.expect(frame.stream, len, frame.has(END_STREAM), out)?;
        Ok(self.after_data(frame, len, padding, out))
    }

    fn after_data(&mut self, frame: Frame, left: u64, padding: u64, out: &mut Output<'_>) -> Part {
        if left > 0 || self.messages.has_backlog(frame.stream) {
            return Part::Data { frame, left, padding };
        }
        if frame.has(END_STREAM) {
            self.messages.end(frame.stream, out);
        }
        skip(padding)
    }

    fn handle_fragment(
        &mut self,
        frame: Frame,
        payload: &[u8],
        out: &mut Output<'_>,
    ) -> Result<Part, Notice> {
        frame.summaries(payload).for_each(|summary| out.frame(summary));
        let mut open = self.block.take().ok_or(Notice::MalformedFrame)?;
        open.bytes.extend_from_slice(frame.fragment(payload).ok_or(Notice::MalformedFrame)?);
        if !frame.has(END_HEADERS) {
            self.block = Some(open);
            return Ok(Part::FrameHeader);
        }
        let mut lines = Lines::default();
        self.hpack
            .decode(&open.bytes, |name, value| lines.push(name, value))
            .ok_or(Notice::MalformedFrame)?;
        let block = lines.finish(open.bytes.len() + FRAME_HEADER_LEN, out)?;
        let ends = open.first.has(END_STREAM);
        if open.first.kind == PUSH_PROMISE {
            block.show(out);
        } else if self.messages.is_open(frame.stream) {
            block.show(out);
            ends.then_some(()).ok_or(Notice::MalformedFrame)?;
            self.messages.expect(frame.stream, 0, true, out)?;
            out.notice(Notice::Trailer);
            self.messages.end(frame.stream, out);
        } else {
            block.parse((self.direction, Head::HTTP2), out, |head, out| {
                let is_new = |last| !frame.stream.is_multiple_of(2) && frame.stream > last;
                if head.is_request()
                    && !is_new(std::mem::replace(&mut self.last_request, frame.stream))
                {
                    return Err(Notice::MalformedFrame);
                }
                self.messages.begin(frame.stream, head, ends, self.depth, out)
            })??;
        }
        Ok(Part::FrameHeader)
    }
}

fn skip(len: u64) -> Part {
    if len == 0 { Part::FrameHeader } else { Part::Other(len) }
}

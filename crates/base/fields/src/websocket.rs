//! WebSocket frames (RFC 6455), and their compression (RFC 7692).

use bb_manifest::{Buffer, Depth, Direction, MessageKind, Notice, Reading};

use crate::body::{Body, Coder, Coding, Stack};
use crate::output::{Output, split_off};
use crate::{FramePart, FrameSummary, limits};

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const MASKED: u8 = 0x80;

/// What a sender leaves off each compressed message.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

pub struct Stream {
    direction: Direction,
    number: u64,
    header: Vec<u8>,
    frame: Option<Frame>,
    message: Option<Message>,
    /// The inflater, kept between compressed messages because they may refer to earlier ones.
    inflater: Option<Stack>,
}

struct Frame {
    left: u64,
    /// The masking key, rotated so that its first byte is for the payload's next.
    mask: [u8; 4],
    is_control: bool,
    is_final: bool,
}

struct Message {
    body: Body,
    is_compressed: bool,
    /// How much of [`DEFLATE_TAIL`] is still to be added.
    tail: &'static [u8],
}

impl Stream {
    /// Starts a direction whose first message has this `number`.
    pub fn new(direction: Direction, number: u64) -> Self {
        Self { direction, number, header: Vec::new(), frame: None, message: None, inflater: None }
    }

    pub fn memory(&self) -> usize {
        self.inflater.as_ref().map_or(0, |_| crate::body::CODER_MEMORY)
            + self.message.as_ref().map_or(0, |message| message.body.memory_used())
    }

    pub fn has_backlog(&self) -> bool {
        self.message.as_ref().is_some_and(|message| message.body.has_backlog())
    }

    /// Reads a frame's header, or some of its payload.
    pub fn read(&mut self, input: &mut &[u8], out: &mut Output<'_>) -> Result<(), Notice> {
        let frame = match self.frame.take() {
            Some(mut frame) => {
                self.read_payload(&mut frame, input, out);
                frame
            }
            None if out.fill(input, &mut self.header, 2) && {
                let len = header_len(self.header[1]);
                out.fill(input, &mut self.header, len)
            } =>
            {
                self.start_frame(out)?
            }
            None => return Ok(()),
        };
        if frame.left == 0 && frame.is_final && !frame.is_control {
            self.end_message(out);
        }
        self.frame = (frame.left > 0 || self.has_backlog()).then_some(frame);
        Ok(())
    }

    pub fn finish(&mut self, out: &mut Output<'_>) {
        if let Some(mut message) = self.message.take() {
            let stack = message.body.close(out);
            if message.is_compressed {
                self.inflater = stack;
            }
            out.end(self.number);
            self.number += 1;
        }
    }

    fn start_frame(&mut self, out: &mut Output<'_>) -> Result<Frame, Notice> {
        let header = std::mem::take(&mut self.header);
        let (first, is_masked) = (header[0], header[1] & MASKED != 0);
        let (long_len, mask) = header[2..].split_at(header.len() - if is_masked { 6 } else { 2 });
        let left = match long_len {
            [] => (header[1] & !MASKED).into(),
            bytes => bytes.iter().fold(0, |len, &byte| len << 8 | u64::from(byte)),
        };
        let (is_final, is_compressed) = (first & FINAL != 0, first & COMPRESSED != 0);
        // The other two reserved bits are for extensions that are not decoded.
        let opcode = first & !(FINAL | COMPRESSED);
        match (opcode, &self.message) {
            _ if is_masked != (self.direction == Direction::ToServer) => {
                return Err(Notice::MalformedFrame);
            }
            (0, Some(_)) if !is_compressed => {}
            (1 | 2, None) => self.begin_message(is_compressed, out),
            (8..=10, _) if is_final && !is_compressed && left <= 125 => {}
            _ => return Err(Notice::MalformedFrame),
        }
        let mask = <[u8; 4]>::try_from(mask).ok();
        out.frame(FrameSummary {
            message: matches!(opcode, 1 | 2).then_some(self.number),
            parts: [
                Some((FramePart::FirstByte, first.into())),
                mask.map(|key| (FramePart::Mask, u32::from_be_bytes(key))),
            ],
        });
        Ok(Frame { left, mask: mask.unwrap_or_default(), is_control: opcode >= 8, is_final })
    }

    fn begin_message(&mut self, is_compressed: bool, out: &mut Output<'_>) {
        out.begin(self.number, MessageKind::WebSocket, &[]);
        let fresh = || Stack::new(vec![Coder::new(Coding::BareDeflate, Reading::Strict)]);
        let stack = is_compressed.then(|| self.inflater.take().unwrap_or_else(fresh));
        let body = Body::new(self.number, Buffer::WebSocket, Depth::ALL, stack);
        self.message = Some(Message {
            body,
            is_compressed,
            tail: if is_compressed { &DEFLATE_TAIL } else { &[] },
        });
    }

    fn read_payload(&mut self, frame: &mut Frame, input: &mut &[u8], out: &mut Output<'_>) {
        let body =
            self.message.as_mut().filter(|_| !frame.is_control).map(|message| &mut message.body);
        let step = body
            .as_ref()
            .map_or(u64::MAX, |body| if body.has_backlog() { 0 } else { body.step_left() });
        let masked = split_off(input, frame.left.min(step).min(limits::FULL as u64));
        let bytes: Vec<u8> =
            masked.iter().zip(frame.mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
        frame.mask.rotate_left(bytes.len() % 4);
        frame.left -= bytes.len() as u64;
        out.add_raw(&bytes);
        if let Some(body) = body {
            body.add(&bytes, out);
        }
    }

    /// Ends the message, unless it has a backlog.
    fn end_message(&mut self, out: &mut Output<'_>) {
        let Some(Message { body, tail, .. }) = &mut self.message else { return };
        while !body.has_backlog() && !tail.is_empty() {
            body.add(split_off(tail, body.step_left()), out);
        }
        if !body.has_backlog() {
            self.finish(out);
        }
    }
}

fn header_len(second_byte: u8) -> usize {
    let long_len = match second_byte & !MASKED {
        126 => 2,
        127 => 8,
        _ => 0,
    };
    2 + long_len + if second_byte & MASKED != 0 { 4 } else { 0 }
}

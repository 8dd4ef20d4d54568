//! Turns a body's bytes, without their framing, into its field.

mod aws_chunked;
mod coder;
mod coding;
mod gzip;
mod member;
mod progress;
mod rest;
mod snappy;
mod stack;

use bb_manifest::{Buffer, Notice};

pub use coder::Coder;
pub use coding::{Coding, Listed};
pub use progress::Progress;
pub use stack::Stack;

use crate::limits;
use crate::output::{Output, split_off};
use rest::Rest;

/// About the bytes that a decoder takes before it has produced any.
pub const CODER_MEMORY: usize = 64 * 1024;

pub struct Body {
    message: u64,
    buffer: Buffer,
    len: u64,
    depth: u64,
    /// `None` unless keyword lists may read on past `depth`.
    rest: Option<Box<Rest>>,
    /// Once the body is past its depth, how many more bytes the raw stream gets, to end the decoding step.
    raw_left: Option<u64>,
    state: State,
    has_backlog: bool,
    /// Whether the bytes may start and end anywhere in their encoding.
    is_range: bool,
}

enum State {
    Identity,
    Encoded(Stack),
    /// The rest cannot be decoded.
    Failed,
    Closed,
}

impl Body {
    pub fn new(message: u64, buffer: Buffer, depth: u64, stack: Option<Stack>) -> Self {
        let state = stack.map_or(State::Identity, State::Encoded);
        Self {
            message,
            buffer,
            len: 0,
            depth,
            rest: None,
            raw_left: None,
            state,
            has_backlog: false,
            is_range: false,
        }
    }

    /// A body of which only the framing is followed.
    pub fn unread() -> Self {
        Self { raw_left: Some(0), state: State::Closed, ..Self::new(0, Buffer::Body, 0, None) }
    }

    /// If the body `is_range`, makes it go on as it is from where it cannot be decoded.
    pub fn with_range(self, is_range: bool) -> Self {
        Self { is_range, ..self }
    }

    /// If the body starts as text, makes it go on to `depth` in [`Buffer::BodyRest`].
    pub fn with_rest(self, depth: u64) -> Self {
        Self { rest: (depth > self.depth).then(|| Rest::new(self.depth, depth).into()), ..self }
    }

    /// Whether the bytes consumed so far may decode to more than there was room for.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    /// About how many bytes the body's decoders have filled.
    pub fn memory_used(&self) -> usize {
        match self.memory() {
            0 => 0,
            windows => CODER_MEMORY + windows.min(self.len) as usize,
        }
    }

    /// The most bytes that [`add`](Self::add) accepts next.
    pub fn step_left(&self) -> u64 {
        let own = match &self.state {
            State::Identity => (self.depth - self.len).max(1),
            State::Encoded(stack) => stack.step_left(),
            State::Failed | State::Closed => u64::MAX,
        };
        self.raw_left.filter(|&left| left > 0).map_or(own, |left| own.min(left))
    }

    /// Works on the backlog, or else consumes some of `input`, no more than `left`, and shortens both.
    pub fn read(&mut self, left: &mut u64, input: &mut &[u8], out: &mut Output<'_>) {
        let most = if self.has_backlog { 0 } else { self.step_left().min(*left) };
        let bytes = match (self.raw_left, &self.state) {
            (Some(0), State::Closed) => split_off(input, most),
            (Some(0), _) => split_off(input, most.min(limits::FULL as u64)),
            _ => out.consume(input, most),
        };
        *left -= bytes.len() as u64;
        self.raw_left = self.raw_left.map(|left| left.saturating_sub(bytes.len() as u64));
        self.add(bytes, out);
    }

    /// Decodes the backlog and `bytes`, as far as there is room.
    pub fn add(&mut self, bytes: &[u8], out: &mut Output<'_>) {
        match &mut self.state {
            State::Identity
                if self.raw_left.is_none() && bytes.len() as u64 <= self.depth - self.len =>
            {
                out.copy(self.message, self.buffer, self.len, bytes);
                self.advance(bytes);
            }
            State::Identity => self.emit(bytes, 0, out),
            State::Encoded(stack) => stack.push(bytes, &mut out.output_state.expansion),
            State::Failed | State::Closed => {}
        }
        self.has_backlog = false;
        while let State::Encoded(stack) = &mut self.state {
            if out.is_full() {
                self.has_backlog = true;
                return;
            }
            let mut text = [0; stack::PORTION];
            let step_left = stack.step_left() % limits::DECODE_STEP;
            let pulled = stack.pull(&mut text, &mut out.output_state.expansion);
            if stack.take_mislabelled() {
                out.notice(Notice::CorruptEncoding);
            }
            match pulled {
                Ok(0) => return,
                Ok(len) => self.emit(&text[..len], step_left, out),
                Err(Notice::CorruptEncoding) if self.is_range => self.state = State::Failed,
                Err(notice) => self.fail(notice, out),
            }
        }
    }

    pub fn fail(&mut self, notice: Notice, out: &mut Output<'_>) {
        out.notice(notice);
        self.state = State::Failed;
    }

    /// Drops the decoders of a body that its receiver will not treat as complete.
    pub fn abandon(&mut self) {
        if matches!(self.state, State::Encoded(_)) {
            self.state = State::Failed;
        }
    }

    /// About how much memory the body's decoders hold.
    pub fn memory(&self) -> u64 {
        if let State::Encoded(stack) = &self.state { stack.memory() } else { 0 }
    }

    /// Closes the field. Returns its decoders, if they could go on.
    pub fn close(&mut self, out: &mut Output<'_>) -> Option<Stack> {
        let stack = match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed => return None,
            State::Encoded(stack) => Some(stack),
            State::Identity | State::Failed => None,
        };
        if stack.as_ref().is_some_and(Stack::holds_input) && !self.is_range {
            out.notice(Notice::CorruptEncoding);
        }
        out.extend(self.message, self.buffer, self.len, &[], true);
        stack
    }

    fn emit(&mut self, mut text: &[u8], step_left: u64, out: &mut Output<'_>) {
        let within = split_off(&mut text, self.depth - self.len);
        out.extend(self.message, self.buffer, self.len, within, !text.is_empty());
        self.advance(within);
        if text.is_empty() {
            return;
        }
        self.raw_left.get_or_insert(step_left);
        let Some((overlap, depth)) = self.rest.take().and_then(|rest| rest.begin()) else {
            out.notice(Notice::PastDepth);
            self.state = State::Closed;
            return;
        };
        out.notice(Notice::PastRuleDepth);
        (self.buffer, self.len, self.depth) = (Buffer::BodyRest, 0, depth);
        self.emit(&[&overlap, text].concat(), step_left, out);
    }

    /// Moves past `text`, which the field has been given.
    fn advance(&mut self, text: &[u8]) {
        if let Some(rest) = &mut self.rest {
            rest.follow(self.len, text);
        }
        self.len += text.len() as u64;
    }
}

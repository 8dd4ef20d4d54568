//! The messages that one direction has open, by the numbers of their streams in HTTP/2.

use std::collections::BTreeMap;

use bb_manifest::{Depth, Notice};

use super::block;
use crate::body::Body;
use crate::head::{Head, Length, Start};
use crate::limits;
use crate::output::Output;

/// Pushed responses are numbered from here, past every request.
const FIRST_PUSHED: u64 = 1 << 30;

#[derive(Default)]
pub struct Messages {
    open: BTreeMap<u32, Message>,
    /// Counts heads and data frames, to tell which message has been quiet longest.
    clock: u64,
}

struct Message {
    body: Body,
    /// What a request's `Content-Length` still promises.
    promised: Option<u64>,
    is_long_lived: bool,
    last_active: u64,
}

impl Messages {
    pub fn is_open(&self, stream: u32) -> bool {
        self.open.contains_key(&stream)
    }

    pub fn body(&mut self, stream: u32) -> Result<&mut Body, Notice> {
        Ok(&mut self.open.get_mut(&stream).ok_or(Notice::MalformedFrame)?.body)
    }

    pub fn has_backlog(&self, stream: u32) -> bool {
        self.open.get(&stream).is_some_and(|message| message.body.has_backlog())
    }

    pub fn begin(
        &mut self,
        stream: u32,
        head: &Head<'_>,
        ends: bool,
        depth: Depth,
        out: &mut Output<'_>,
    ) -> Result<(), Notice> {
        self.make_room(out);
        head.emit(number(stream), out);
        let promised = match head.length() {
            Length::Stated(len) if head.is_request() => Some(len),
            _ => None,
        };
        if block::is_ambiguous(head) || (ends && promised > Some(0)) {
            return Err(Notice::AmbiguousFraming);
        }
        if ends || matches!(head.start, Start::Response { code: 100..=199, .. }) {
            out.end(number(stream));
        } else {
            self.clock += 1;
            let body = head.body(number(stream), depth, out);
            let is_long_lived = head.is_long_lived();
            let message = Message { body, promised, is_long_lived, last_active: self.clock };
            self.open.insert(stream, message);
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        self.open.values().map(|message| size_of::<Message>() + message.body.memory_used()).sum()
    }

    /// Notes that `len` more bytes of a body follow, and whether they are its last.
    pub fn expect(
        &mut self,
        stream: u32,
        len: u64,
        ends: bool,
        out: &mut Output<'_>,
    ) -> Result<(), Notice> {
        let memory: u64 = self.open.values().map(|message| message.body.memory()).sum();
        let message = self.open.get_mut(&stream).ok_or(Notice::MalformedFrame)?;
        self.clock += 1;
        message.last_active = self.clock;
        if memory > limits::MAX_WINDOW_MEMORY && message.body.memory() > 0 {
            message.body.fail(Notice::CompressionBomb, out);
        }
        if let Some(promised) = &mut message.promised {
            let left = promised.checked_sub(len).filter(|&left| !ends || left == 0);
            *promised = left.ok_or(Notice::AmbiguousFraming)?;
        }
        Ok(())
    }

    pub fn end(&mut self, stream: u32, out: &mut Output<'_>) {
        if let Some(mut message) = self.open.remove(&stream) {
            message.body.close(out);
            out.end(number(stream));
        }
    }

    pub fn reset(&mut self, stream: u32, out: &mut Output<'_>) {
        if let Ok(body) = self.body(stream) {
            body.abandon();
        }
        self.end(stream, out);
    }

    pub fn end_all(&mut self, out: &mut Output<'_>) {
        while let Some(&stream) = self.open.keys().next() {
            self.reset(stream, out);
        }
    }

    /// At the limit, ends the message that has been quiet longest. A stream that the other side has
    /// reset never ends in this direction.
    fn make_room(&mut self, out: &mut Output<'_>) {
        let activity = |(_, message): &(_, &Message)| (message.is_long_lived, message.last_active);
        if self.open.len() == limits::MAX_OPEN_MESSAGES
            && let Some((&quietest, _)) = self.open.iter().min_by_key(activity)
        {
            out.notice(Notice::TooManyStreams);
            self.reset(quietest, out);
        }
    }
}

fn number(stream: u32) -> u64 {
    u64::from(stream / 2) + if stream.is_multiple_of(2) { FIRST_PUSHED } else { 0 }
}

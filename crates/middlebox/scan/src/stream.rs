//! Gives one captured stream to the inspector's rules, and in a blind scan to a replay too.

use bb_engine::{FlowLogContext, StreamPart};
use bb_inspector::{Error, Rules, StreamInspector};
use bb_manifest::{Direction, PerDirection};

use crate::context::Context;
use crate::replay::Replay;

pub struct Stream<'a> {
    context: &'a Context<'a>,
    pub eve: FlowLogContext,
    pub rules: Rules,
    replay: Option<Replay>,
    has_ended: PerDirection<bool>,
    is_ciphertext: bool,
    /// Whether the stream can no longer be followed. That is in the log already.
    pub is_lost: bool,
}

impl<'a> Stream<'a> {
    pub fn new(context: &'a Context<'a>, eve: FlowLogContext, mut rules: Rules) -> Self {
        let replayer = context.scanner.replayer.as_ref();
        let replay = replayer.map(|replayer| replayer.connect(&context.logs, &eve));
        if replay.is_some() {
            rules.ignore_undecoded();
        }
        let has_ended = PerDirection::default();
        Self { context, eve, rules, replay, has_ended, is_ciphertext: false, is_lost: false }
    }

    /// Marks the stream as one that is being decrypted, so that its plaintext is inspected in its place.
    pub fn mark_ciphertext(&mut self) {
        self.is_ciphertext = true;
        self.rules.ignore_undecoded();
    }

    pub fn note(&self, direction: Direction, name: &str) {
        _ = self.context.logs.note(&self.eve, direction, name, false);
    }

    pub fn rest(&mut self) {
        self.rules.rest();
        if let Some(replay) = &mut self.replay {
            replay.rest();
        }
    }

    /// About how many bytes the stream holds, besides its own size.
    pub fn memory(&self) -> usize {
        self.rules.memory() + self.replay.as_ref().map_or(0, Replay::memory)
    }

    /// Inspects a direction's next bytes, or with `None` its clean end.
    pub fn feed(&mut self, direction: Direction, bytes: Option<&[u8]>) {
        if self.is_lost || self.has_ended[direction] {
            return;
        }
        self.has_ended[direction] = bytes.is_none();
        let verdict = match bytes {
            Some(bytes) => self.rules.handle_bytes(direction, bytes, false),
            None => self.rules.finish(direction),
        };
        let replay =
            self.replay.as_mut().filter(|_| !self.rules.has_passed() && !self.is_ciphertext);
        self.is_lost = matches!(verdict, Err(Error::Unframed))
            || replay.is_some_and(|replay| !replay.feed(direction, bytes));
        if self.is_lost {
            self.note(direction, "undecided.connection_lost");
        }
    }
}

impl StreamInspector for Stream<'_> {
    fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        // `Streams` gives an end on its own, with no bytes.
        self.feed(direction, (!ends).then_some(bytes));
        Ok(())
    }

    fn handle_http3(
        &mut self,
        direction: Direction,
        stream: u64,
        part: StreamPart<'_>,
    ) -> Result<(), Error> {
        self.rules.handle_http3(direction, stream, part)
    }
}

/// What a capture or a reset cuts short is judged as it stands.
impl Drop for Stream<'_> {
    fn drop(&mut self) {
        Direction::BOTH.into_iter().for_each(|direction| self.feed(direction, None));
        if let Some(replay) = &self.replay {
            replay.add_to(&mut self.context.stats.borrow_mut());
        }
    }
}

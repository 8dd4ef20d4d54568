//! HTTP/3 (RFC 9114), from QUIC's streams.

mod qpack;
mod static_table;
mod stream;

use std::collections::{BTreeMap, BTreeSet};

use bb_manifest::{Depth, Direction, Notice};

use crate::limits;
use crate::multiplexed::Messages;
use crate::output::Output;
use stream::Stream;

/// What comes next on a stream.
#[derive(Clone, Copy, Debug)]
pub enum StreamPart<'a> {
    /// The stream's next bytes.
    Data(&'a [u8]),
    /// The stream's clean end.
    End,
    /// The sender has reset the stream.
    Cut,
}

/// One direction's streams.
pub struct Streams {
    shared: Shared,
    open: BTreeMap<u64, Stream>,
    /// The streams that may have something to read.
    ready: BTreeSet<u64>,
    /// The streams whose head waits for QPACK's table.
    blocked: BTreeSet<u64>,
    unread: usize,
    has_begun: bool,
    /// Whether decoding has failed, so that nothing more is decoded.
    has_failed: bool,
}

/// What the streams of a direction share.
struct Shared {
    direction: Direction,
    depth: Depth,
    messages: Messages,
    table: qpack::Table,
    has_encoder: bool,
    /// The QPACK table capacity offered to the other direction. `allowed` is its offer to this one.
    offered: Option<u64>,
    allowed: Option<u64>,
}

impl Streams {
    pub fn new(direction: Direction, depth: Depth) -> Self {
        let (messages, table) = Default::default();
        let shared = Shared {
            direction,
            depth,
            messages,
            table,
            has_encoder: false,
            offered: None,
            allowed: None,
        };
        let (open, ready, blocked) = Default::default();
        Self { shared, open, ready, blocked, unread: 0, has_begun: false, has_failed: false }
    }

    pub fn offered_capacity(&self) -> Option<u64> {
        self.shared.offered
    }

    /// Queues a part of a stream. `allowed` is the other direction's
    /// [`offered_capacity`](Self::offered_capacity).
    pub fn push(&mut self, id: u64, part: StreamPart<'_>, allowed: Option<u64>) {
        self.shared.allowed = allowed;
        self.open.entry(id).or_insert_with(|| Stream::new(id)).push(part);
        self.unread += if let StreamPart::Data(bytes) = part { bytes.len() } else { 0 };
        self.ready.insert(id);
    }

    pub fn memory(&self) -> usize {
        self.unread + self.open.len() * size_of::<Stream>() + self.shared.messages.memory()
    }

    pub fn has_backlog(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Reads one part of a frame, or some of it.
    pub fn read(&mut self, out: &mut Output<'_>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            out.notice(Notice::Http2);
        }
        let next = self.ready.first().and_then(|&id| Some((id, self.open.get_mut(&id)?)));
        let Some((id, stream)) = next else {
            return self.ready.clear();
        };
        let before = stream.unread();
        let inserted = self.shared.table.inserted;
        let outcome = if self.has_failed {
            Ok(stream.skip_to_raw(out))
        } else {
            stream.read(&mut self.shared, out)
        };
        self.unread -= before - stream.unread();
        match outcome {
            Ok(stream::ReadStatus::More) => {}
            Ok(stream::ReadStatus::Idle) => _ = self.ready.remove(&id),
            Ok(stream::ReadStatus::Blocked) if self.unread <= limits::MAX_BLOCKED_LEN => {
                self.blocked.extend(self.ready.take(&id))
            }
            Ok(stream::ReadStatus::Blocked) => self.fail(Notice::HeadTooLarge, out),
            Ok(stream::ReadStatus::Done) => {
                drop((self.ready.remove(&id), self.blocked.remove(&id), self.open.remove(&id)))
            }
            Err(notice) => self.fail(notice, out),
        }
        if self.shared.table.inserted != inserted {
            self.ready.append(&mut self.blocked);
        }
    }

    pub fn finish(&mut self, out: &mut Output<'_>) {
        self.shared.messages.end_all(out);
    }

    fn fail(&mut self, notice: Notice, out: &mut Output<'_>) {
        out.notice(notice);
        self.has_failed = true;
        self.ready.extend(self.open.keys());
    }
}

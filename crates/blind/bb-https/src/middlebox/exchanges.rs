use std::collections::BTreeSet;

use bb_manifest::{Direction, MessageKind, Notice, Step};

use crate::limits::MAX_FOLLOWED_REQUESTS;

/// Follows a connection's messages, to tell when closing it would lose nothing.
#[derive(Default)]
pub struct Exchanges {
    awaited: BTreeSet<u64>,
    /// Requests that have not ended.
    unfinished: BTreeSet<u64>,
    open_responses: usize,
    /// Whether the connection has left HTTP, or lost count.
    is_unknown: bool,
    /// Whether the client speaks HTTP/2.
    pub is_multiplexed: bool,
}

impl Exchanges {
    pub fn follow(&mut self, direction: Direction, step: Step) {
        match step {
            Step::Begin(_, MessageKind::WebSocket) => self.is_unknown = true,
            Step::Notice(Notice::Http2) if direction == Direction::ToServer => {
                self.is_multiplexed = true;
            }
            Step::Notice(notice) if notice.is_final() => self.is_unknown = true,
            Step::Begin(..) if self.awaited.len() == MAX_FOLLOWED_REQUESTS => {
                self.is_unknown = true
            }
            Step::Begin(message, _) if direction == Direction::ToServer => {
                self.awaited.insert(message);
                self.unfinished.insert(message);
            }
            Step::End(message) if direction == Direction::ToServer => {
                self.unfinished.remove(&message);
            }
            Step::Begin(message, _) => {
                self.open_responses += 1;
                // A response that comes during its request may be a mere `100 Continue`.
                if !self.unfinished.contains(&message) {
                    self.awaited.remove(&message);
                }
            }
            Step::End(_) => self.open_responses = self.open_responses.saturating_sub(1),
            _ => {}
        }
    }

    pub fn are_done(&self) -> bool {
        !self.is_unknown && self.open_responses == 0 && self.awaited.is_empty()
    }
}

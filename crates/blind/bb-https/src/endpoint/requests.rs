//! How far each of a client's requests has come. After a block, that decides which may be sent again.

use std::collections::{BTreeSet, VecDeque};

use bb_manifest::{Buffer, Direction, PerDirection, Piece, Step};

use crate::wire::Stop;
use crate::{Error, limits};

/// What became of a client's requests when the middlebox stopped forwarding them.
///
/// Requests are numbered from 0, in the order in which they begin. In HTTP/2, that is half the number
/// of the stream.
#[derive(Clone, Debug)]
pub struct Interruption {
    stop: Stop,
    /// `None` on a connection with no TLS, whose requests the client does not follow.
    forwarded: Option<Forwarded>,
}

/// How much of a request the middlebox has passed on to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Not even the request's whole head, so the server has not acted on it.
    None,
    /// The request's head and not all of its body, or an unknown part.
    Part,
    /// The whole request. Its response may still come.
    Whole,
}

#[derive(Clone, Debug, Default)]
struct Forwarded {
    /// The head of every request with a number below this has been forwarded.
    heads: u64,
    /// The requests below `heads` whose end has not been forwarded.
    unfinished: BTreeSet<u64>,
    /// Whether bytes that could not be decoded have been forwarded, in which any later request may lie.
    has_undecoded: bool,
}

/// Follows the messages of both directions, as of the batches that have passed.
#[derive(Default)]
pub struct Requests {
    /// The begins, ends and final notices in the batches that have no verdict, each with its batch's number.
    waiting: PerDirection<VecDeque<(u64, Step)>>,
    tagged: PerDirection<u64>,
    passed: PerDirection<u64>,
    forwarded: Forwarded,
    /// The forwarded requests whose response has not ended.
    unanswered: BTreeSet<u64>,
    /// Whether the last head was that of an interim response, whose end is not the exchange's.
    is_interim: bool,
}

impl Interruption {
    pub(super) fn new(stop: Stop, requests: Option<&Requests>) -> Self {
        Self { stop, forwarded: requests.map(|requests| requests.forwarded.clone()) }
    }

    /// Why forwarding stopped: a block, or a change of rules.
    pub fn cause(&self) -> Error {
        self.stop.error()
    }

    /// Whether the block is for this request or its response. `None` if the middlebox cannot tell.
    pub fn involves(&self, request: u64) -> Option<bool> {
        let is_known = self.stop.block.is_none() || !self.stop.messages.is_empty();
        is_known.then(|| self.stop.messages.contains(&request))
    }

    /// How much of the request has reached the server.
    pub fn delivery(&self, request: u64) -> Delivery {
        match &self.forwarded {
            Some(forwarded) if request >= forwarded.heads => {
                if forwarded.has_undecoded {
                    Delivery::Part
                } else {
                    Delivery::None
                }
            }
            Some(forwarded) if !forwarded.unfinished.contains(&request) => Delivery::Whole,
            None if self.stop.forwarded == 0 => Delivery::None,
            _ => Delivery::Part,
        }
    }

    /// Whether the rules allow the request to be sent again on another connection. They do not if the
    /// block may be for it, or if it would escape a bit that this connection has set.
    pub fn allows_repeat(&self, request: u64) -> bool {
        self.involves(request) == Some(false) && !self.stop.has_bits
    }
}

impl Requests {
    /// Records the steps of a direction's next batch.
    pub fn add<'a>(&mut self, direction: Direction, steps: impl Iterator<Item = (Step, &'a [u8])>) {
        let batch = self.tagged[direction];
        self.tagged[direction] += 1;
        for (step, text) in steps {
            match step {
                Step::Piece(Piece { buffer: Buffer::StatusCode, .. }) => {
                    self.is_interim = text.starts_with(b"1");
                }
                Step::End(_) if std::mem::take(&mut self.is_interim) => {}
                Step::Notice(notice) if notice.is_final() => {
                    self.waiting[direction].push_back((batch, step))
                }
                Step::Begin(..) | Step::End(_) => self.waiting[direction].push_back((batch, step)),
                _ => {}
            }
        }
    }

    /// Applies the steps of a direction's oldest batch, which has passed.
    pub fn pass(&mut self, direction: Direction) {
        self.passed[direction] += 1;
        let passed = self.passed[direction];
        while let Some((_, step)) =
            self.waiting[direction].pop_front_if(|(batch, _)| *batch < passed)
        {
            match (direction, step) {
                (Direction::ToServer, Step::Begin(request, _)) => {
                    self.forwarded.heads = request + 1;
                    self.forwarded.unfinished.insert(request);
                    self.unanswered.insert(request);
                }
                (Direction::ToServer, Step::End(request)) => {
                    _ = self.forwarded.unfinished.remove(&request)
                }
                (Direction::ToServer, Step::Notice(_)) => self.forwarded.has_undecoded = true,
                (Direction::ToClient, Step::End(request)) => _ = self.unanswered.remove(&request),
                _ => {}
            }
        }
        // A request that its client has cancelled is never answered.
        while self.unanswered.len() > limits::MAX_FOLLOWED_REQUESTS {
            self.unanswered.pop_first();
        }
    }

    /// Whether a request that the server has whole, and that is not blocked, still waits for its response.
    pub fn await_response(&self, interruption: &Interruption) -> bool {
        self.unanswered.iter().any(|&request| {
            interruption.involves(request) == Some(false)
                && interruption.delivery(request) == Delivery::Whole
        })
    }
}

#[cfg(test)]
mod tests {
    use bb_manifest::{MessageKind, Notice};

    use super::*;

    #[test]
    fn a_request_is_known_not_to_have_arrived_only_while_all_before_it_were_decoded() {
        let mut requests = Requests::default();
        let mut forward = |steps: &[Step]| {
            requests.add(Direction::ToServer, steps.iter().map(|&step| (step, &[][..])));
            requests.pass(Direction::ToServer);
            let stop = Stop { block: None, forwarded: 1, messages: Vec::new(), has_bits: false };
            let interruption = Interruption::new(stop, Some(&requests));
            [0, 1].map(|request| interruption.delivery(request))
        };
        assert_eq!(
            forward(&[Step::Begin(0, MessageKind::Http2)]),
            [Delivery::Part, Delivery::None]
        );
        assert_eq!(forward(&[Step::End(0)]), [Delivery::Whole, Delivery::None]);
        assert_eq!(
            forward(&[Step::Notice(Notice::HeadTooLarge)]),
            [Delivery::Whole, Delivery::Part]
        );
    }
}

use std::collections::VecDeque;

use super::framing::RequestTraits;
use crate::{FramingError, limits};

/// What each direction must know of the other: the requests that change how a response is framed.
#[derive(Default)]
pub struct Requests {
    unanswered: VecDeque<(u64, RequestTraits)>,
    /// How many responses have begun.
    answered: u64,
}

impl Requests {
    pub fn note(&mut self, message: u64, asked: RequestTraits) -> Result<(), FramingError> {
        if message < self.answered && (asked.head || asked.connect) {
            return Err(FramingError::EarlyResponse);
        }
        if asked != RequestTraits::default() {
            if self.unanswered.len() == limits::MAX_UNANSWERED {
                return Err(FramingError::TooManyRequests);
            }
            self.unanswered.push_back((message, asked));
        }
        Ok(())
    }

    /// Forgets the requests, for a reader that sees no response.
    pub fn clear(&mut self) {
        self.unanswered.clear();
    }

    /// Notes that a response to `message` has begun, and returns what its request asked.
    pub fn answer(&mut self, message: u64) -> RequestTraits {
        self.answered = message + 1;
        while self.unanswered.pop_front_if(|(earlier, _)| *earlier < message).is_some() {}
        let next = self.unanswered.front().filter(|(next, _)| *next == message);
        next.map_or_else(RequestTraits::default, |entry| entry.1)
    }
}

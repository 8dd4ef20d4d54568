use std::collections::VecDeque;

use super::Header;
use super::frames::ResetToken;
use crate::cipher::is_same;
use crate::limits;

/// The connection IDs that one direction's packets may be addressed to.
#[derive(Default)]
pub struct Identifiers {
    /// The IDs, the last used first, each with its owner's stateless reset token.
    known: VecDeque<(Vec<u8>, Option<ResetToken>)>,
    pub new: Vec<Vec<u8>>,
}

impl Identifiers {
    pub fn add(&mut self, id: &[u8], token: Option<ResetToken>) {
        match self.known.iter_mut().find(|(known, _)| known == id) {
            Some((_, known)) => *known = known.or(token),
            None => {
                self.known.truncate(limits::MAX_CONNECTION_IDS - 1);
                self.known.insert(self.known.len().min(1), (id.into(), token));
                self.new.push(id.into());
            }
        }
    }

    /// The index and the length of each ID that a packet could be addressed to.
    pub fn fitting<'a>(&'a self, header: &'a Header<'_>) -> impl Iterator<Item = (usize, usize)> {
        let known = self.known.iter().enumerate();
        known.filter(|(_, (id, _))| header.is_for(id)).map(|(nth, (id, _))| (nth, id.len()))
    }

    pub fn note_use(&mut self, nth: usize) {
        self.known.swap(0, nth);
    }

    pub fn token(&self) -> Option<ResetToken> {
        self.known.iter().find_map(|(_, token)| *token)
    }

    pub fn is_reset(&self, datagram: &[u8]) -> bool {
        let mut tokens = self.known.iter().filter_map(|(_, token)| token.as_ref());
        datagram.last_chunk::<16>().is_some_and(|last| tokens.any(|token| is_same(token, last)))
    }
}

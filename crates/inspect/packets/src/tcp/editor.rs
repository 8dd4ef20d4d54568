//! Changes TLS records, for a line that rewrites or replies and a user who allows it.

use std::collections::VecDeque;
use std::sync::Arc;

use bb_classifier::Line;
use bb_classifier::Reply;
use bb_decrypt::tls::{Boundary, TlsDecryptor};
use bb_inspector::Exchanges;
use bb_key_sharing::{Access, Grant};
use bb_manifest::{Direction, PerDirection};
use bb_page::Page;
use memchr::memmem;

use crate::limits;

/// Why something cannot be written.
type Cause = &'static str;

pub struct Editor {
    line: Arc<Line>,
    may_write: Result<(), Cause>,
    is_outside_tunnels: bool,
    /// The last bytes of each direction's plaintext, in which a match may have begun.
    tails: PerDirection<Vec<u8>>,
    edits: PerDirection<Vec<(u64, Vec<u8>)>>,
    has_edited: bool,
    /// The HTTP exchanges as far as they have been sent. `None` unless the line has a `reply`.
    exchanges: Option<Exchanges>,
    /// The server's data that the client has not been sent, each with its start.
    unsent: VecDeque<(Boundary, Vec<u8>)>,
    /// Whether the rules have yet to pass the last item of `unsent`.
    is_last_in_doubt: bool,
    /// The HTTP exchanges as far as they have been decrypted.
    ahead: Option<Exchanges>,
    ticks_unsent: u32,
}

impl Editor {
    pub fn new(line: Arc<Line>, is_outside_tunnels: bool) -> Self {
        Self {
            exchanges: line.sharing.reply.is_some().then(Exchanges::default),
            ahead: line.sharing.reply.is_some().then(Exchanges::default),
            ticks_unsent: 0,
            line,
            may_write: Err("there are no keys yet"),
            is_outside_tunnels,
            tails: PerDirection::default(),
            edits: PerDirection::default(),
            has_edited: false,
            unsent: VecDeque::new(),
            is_last_in_doubt: false,
        }
    }

    pub fn set_access(&mut self, grant: &Grant) {
        self.may_write = match grant.access {
            _ if !self.is_outside_tunnels => Err("nothing is written inside a tunnel"),
            Access::Read => Err("the user allows only reading"),
            _ if grant.keys.is_aead() && !self.line.sharing.reseals_aead => {
                Err("its cipher is an AEAD, and danger_reseal is off")
            }
            Access::ReadWrite => Ok(()),
        };
    }

    pub fn has_edited(&self) -> bool {
        self.has_edited
    }

    pub fn tick(&mut self) {
        self.ticks_unsent += u32::from(!self.unsent.is_empty());
    }

    /// The offset from which bytes must wait: an incomplete record, or a response that may yet be replaced.
    pub fn boundary(&self, session: &TlsDecryptor, direction: Direction) -> Option<u64> {
        let end = self.may_write.ok().and(session.boundary(direction))?.offset;
        let waits = |start: &u64| {
            direction == Direction::ToClient
                && self.ahead.as_ref().is_some_and(Exchanges::has_new_response)
                && end - start < limits::MAX_REPLACEABLE_LEN
                && self.ticks_unsent < limits::REPLACEABLE_TICKS
        };
        Some(self.unsent.front().map(|(start, _)| start.offset).filter(waits).unwrap_or(end))
    }

    /// Handles plaintext that was just decrypted, and returns whether it was rewritten.
    pub fn feed(
        &mut self,
        session: Option<&TlsDecryptor>,
        direction: Direction,
        text: &[u8],
        cleared: u64,
    ) -> Result<bool, Cause> {
        let new = self.rewritten(direction, text);
        if let Some(exchanges) = self.exchanges.as_mut().filter(|_| self.may_write.is_ok()) {
            if let Some(ahead) = &mut self.ahead {
                ahead.feed(direction, text);
            }
            match session.and_then(|session| session.last_boundary(direction)) {
                Some(start) if direction == Direction::ToClient => {
                    self.unsent.push_back((start, new.clone().unwrap_or_else(|| text.into())));
                    self.is_last_in_doubt = true;
                }
                _ => exchanges.feed(direction, text),
            }
        }
        let Some(new) = new else { return Ok(false) };
        self.may_write?;
        let (offset, record) =
            session.and_then(|tls| tls.reseal(direction, &new)).ok_or("only TLS is written")?;
        (offset >= cleared).then_some(()).ok_or("its record has passed with the handshake")?;
        self.edits[direction].push((offset, record));
        self.has_edited = true;
        Ok(true)
    }

    /// Notes that the rules have passed the plaintext that was fed last.
    pub fn approve(&mut self) {
        self.is_last_in_doubt = false;
    }

    /// Notes that all before `cleared` is sent, and gives the records to send in place of the true ones.
    pub fn release(&mut self, direction: Direction, cleared: u64) -> Vec<(u64, Vec<u8>)> {
        let is_sent = |start: &Boundary| direction == Direction::ToClient && start.offset < cleared;
        while let Some((_, text)) = self.unsent.pop_front_if(|(start, _)| is_sent(start)) {
            if let Some(exchanges) = &mut self.exchanges {
                exchanges.feed(direction, &text);
            }
        }
        if self.unsent.is_empty() {
            self.ticks_unsent = 0;
            if let Some(ahead) = &mut self.ahead {
                ahead.forget_responses();
            }
        }
        std::mem::take(&mut self.edits[direction])
    }

    /// If the line has a `reply`: the records to follow what the client has been sent, and their offset.
    pub fn reply(
        &mut self,
        session: Option<&TlsDecryptor>,
        cleared: u64,
        page: &Page,
    ) -> Option<Result<(u64, Vec<u8>), Cause>> {
        const BEGUN: Cause = "the client has a part of the response already, or awaits none";
        let reply = self.line.sharing.reply.clone()?;
        let location =
            if let Reply::Redirect(address) = &reply { Some(&address[..]) } else { None };
        let mut attempt = || {
            self.may_write?;
            let session = session.ok_or("only TLS is written")?;
            if self.is_last_in_doubt
                && self.unsent.back().is_some_and(|(start, _)| start.offset < cleared)
            {
                return Err(BEGUN);
            }
            self.release(Direction::ToClient, cleared);
            let unsent = self.unsent.front().map(|(start, _)| *start);
            let from = unsent.or(session.boundary(Direction::ToClient));
            let from = from.filter(|from| from.offset >= cleared).ok_or(BEGUN)?;
            let text =
                self.exchanges.as_ref().ok_or(BEGUN)?.answer(page, location, None).ok_or(BEGUN)?;
            Ok((from.offset, session.forge(Direction::ToClient, from, &text).ok_or(BEGUN)?))
        };
        Some(attempt())
    }

    /// `text` with the line's rewrites, if any match. A match's part in an earlier record cannot be replaced.
    fn rewritten(&mut self, direction: Direction, text: &[u8]) -> Option<Vec<u8>> {
        let (pairs, tail) = (&self.line.sharing.rewrites, &mut self.tails[direction]);
        let longest = pairs.iter().map(|[old, _]| old.len()).max()?;
        let (whole, before) = ([tail, text].concat(), tail.len());
        *tail = whole[whole.len().saturating_sub(longest - 1)..].into();
        let mut changed: Option<Vec<u8>> = None;
        for [old, new] in pairs {
            for at in memmem::find_iter(&whole, old).filter(|at| at + old.len() > before) {
                changed.get_or_insert_with(|| whole.clone())[at..][..new.len()]
                    .copy_from_slice(new.as_bytes());
            }
        }
        changed.map(|mut changed| changed.split_off(before))
    }
}

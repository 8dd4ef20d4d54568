//! Classifies, decrypts and inspects a TCP connection's two streams, and works out how far each may pass.

use std::sync::Arc;
use std::time::Instant;

use bb_classifier::{Line, Protocol, Treatment};
use bb_decrypt::{Clear, DecryptError, Decryptor, Evidence, ssh, tls};
use bb_inspector::{Classified, Error, FirstBytes, Forwarded, SILENCE, Sniffed, Sniffer};
use bb_key_sharing::Grant;
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;

use super::editor::Editor;
use crate::action::Outbox;
use crate::flow::Unkeyed;
use crate::limits;

pub struct Streams {
    pub judge: Forwarded,
    /// The first bytes, until the connection is classified.
    start: Option<Start>,
    is_proving: bool,
    /// The TLS or SSH session, while the connection is decrypted.
    session: Option<Decryptor>,
    editor: Option<Editor>,
    /// The client's first bytes, while they could still show that the connection should have had a session.
    client_start: Option<Vec<u8>>,
    /// Since when the session has needed keys without enough of its handshake to ask for them.
    stalled: Option<Instant>,
    taken: PerDirection<u64>,
    cleared: PerDirection<u64>,
    has_fin: PerDirection<bool>,
}

#[derive(Default)]
struct Start {
    sniffer: Sniffer,
    bytes: PerDirection<Vec<u8>>,
    since: Option<Instant>,
    is_doubtful: bool,
}

/// How far a direction has come.
pub struct Progress {
    /// Bytes before this offset may pass.
    pub cleared: u64,
    /// Records to send in place of those at these offsets.
    pub edits: Vec<(u64, Vec<u8>)>,
    /// Whether a segment beyond a hole may pass, as nothing before it will ever be held for long.
    pub lets_ahead: bool,
    /// Whether the rest waits for more bytes, which its sender may keep until these are acknowledged.
    pub wants_more: bool,
}

impl Streams {
    pub fn new(judge: Forwarded) -> Self {
        let (taken, cleared, has_fin) = Default::default();
        Self {
            judge,
            start: Some(Start::default()),
            is_proving: false,
            session: None,
            editor: None,
            client_start: None,
            stalled: None,
            taken,
            cleared,
            has_fin,
        }
    }

    /// Starts on a connection whose start was missed.
    pub fn join_running(&mut self, out: &mut Outbox) -> Result<(), Error> {
        let classified = self.judge.classify_as(Protocol::Running)?;
        if !classified.line.sharing.takes_running || out.is_tunnelled {
            self.start = None;
            return self.judge.miss_start(&classified);
        }
        self.judge.note("undecided.missed_start", Some("it is judged from here on"))?;
        self.begin(classified, Some(Decryptor::Tls(tls::TlsDecryptor::running().into())), out)
    }

    pub fn feed(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        out: &mut Outbox,
    ) -> Result<(), Error> {
        self.taken[direction] += bytes.len() as u64;
        let Some(start) = &mut self.start else { return self.inspect(direction, bytes) };
        start.bytes[direction].extend(bytes);
        start.since.get_or_insert(out.now);
        if start.bytes[ToServer].is_empty()
            && !tls::Handshake::starts_with(start.bytes[ToClient][0])
        {
            let is_ssh = start.bytes[ToClient].starts_with(ssh::GREETING);
            let classified =
                self.judge.classify_as(if is_ssh { Protocol::Ssh } else { Protocol::Silent })?;
            return self.begin(classified, is_ssh.then(|| Decryptor::Ssh(Box::default())), out);
        }
        match start.sniffer.look(&start.bytes[ToServer])? {
            Sniffed::Known(first_bytes) => self.open(first_bytes, out),
            sniffed => {
                start.is_doubtful = matches!(sniffed, Sniffed::Doubtful);
                Ok(())
            }
        }
    }

    pub fn end(&mut self, direction: Direction, out: &mut Outbox) -> Result<(), Error> {
        match &self.start {
            Some(start) if start.is_doubtful => self.open(FirstBytes::Other, out)?,
            Some(start) if start.since.is_some() && direction == ToServer => {
                return Err(Error::PeerLost);
            }
            _ => {}
        }
        self.has_fin[direction] = true;
        self.judge.handle_bytes(direction, &[], true)?;
        self.decrypt()
    }

    pub fn tick(&mut self, out: &mut Outbox) -> Result<(), Error> {
        if let Some(editor) = &mut self.editor {
            editor.tick();
        }
        let session = self.session.as_ref();
        let is_stalled =
            session.is_some_and(|session| session.is_waiting() && session.evidence().is_none());
        self.stalled = is_stalled.then(|| self.stalled.unwrap_or(out.now));
        if self.stalled.is_some_and(|since| out.now - since >= limits::START_TIMEOUT) {
            return self.give_up(&Unkeyed::Failed(DecryptError::Incomplete));
        }
        let waited = |start: &Start| Some((out.now - start.since?, start.is_doubtful));
        match self.start.as_ref().and_then(waited) {
            Some((time, true)) if time >= SILENCE => self.open(FirstBytes::Other, out),
            Some((time, _)) if time >= limits::START_TIMEOUT => Err(Error::TimedOut),
            _ => Ok(()),
        }
    }

    pub fn prove(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        self.is_proving = false;
        result
    }

    pub fn evidence(&self) -> Option<Evidence> {
        self.session.as_ref()?.evidence()
    }

    pub fn handle_keys(&mut self, answer: Result<Grant, Unkeyed>) -> Result<(), Error> {
        let Some(session) = &mut self.session else { return Ok(()) };
        let unlocked = answer.and_then(|grant| {
            if let Some(editor) = &mut self.editor {
                editor.set_access(&grant);
            }
            session.unlock(grant.keys).map_err(Unkeyed::Failed)
        });
        match unlocked {
            Ok(()) => self.decrypt(),
            Err(unkeyed) => self.give_up(&unkeyed),
        }
    }

    pub fn progress(&mut self, direction: Direction) -> Progress {
        let (taken, is_ready) = (self.taken[direction], self.start.is_none() && !self.is_proving);
        let barrier = self.session.as_ref().and_then(|session| session.barrier(direction));
        let editing = self.editor.as_ref().zip(self.tls());
        let boundary = editing.and_then(|(editor, tls)| editor.boundary(tls, direction));
        // A record that is cut short for good can never be used.
        let limit = barrier.or(boundary.filter(|_| !self.has_fin[direction])).unwrap_or(taken);
        let cleared = self.cleared[direction].max(if is_ready { limit } else { 0 });
        self.cleared[direction] = cleared;
        let has_boundary = self.tls().is_some_and(|tls| tls.boundary(direction).is_some());
        let is_steady =
            |session: &Decryptor| self.editor.is_none() && has_boundary && session.has_opened();
        let lets_ahead = is_ready && self.session.as_ref().is_none_or(is_steady);
        let wants_more = if self.start.is_some() {
            direction == ToServer
        } else {
            is_ready && barrier.is_none()
        };
        let edits = self.editor.as_mut().map(|editor| editor.release(direction, cleared));
        Progress { cleared, edits: edits.unwrap_or_default(), lets_ahead, wants_more }
    }

    /// Whether the connection's packets must still come to the gateway.
    pub fn is_looking(&self) -> bool {
        self.start.is_some() || self.is_proving || self.session.is_some() || self.judge.is_looking()
    }

    /// The records to send the client for `error`, and their offset, if its line has a reply and can send it.
    pub fn reply(&mut self, error: &Error) -> Option<(u64, Vec<u8>)> {
        let (Error::Blocked(block), Some(mut editor)) = (error, self.editor.take()) else {
            return None;
        };
        let reply =
            editor.reply(self.tls(), self.cleared[ToClient], &self.judge.block_page(*block))?;
        reply.inspect_err(|cause| _ = self.judge.note("reply_not_sent", Some(cause))).ok()
    }

    pub fn cost(&self) -> usize {
        let len = |start: &Start| start.bytes[ToServer].len() + start.bytes[ToClient].len();
        let start = self.start.as_ref().map_or(0, len);
        start + self.session.as_ref().map_or(0, Decryptor::cost)
    }

    fn tls(&self) -> Option<&tls::TlsDecryptor> {
        self.session.as_ref().and_then(Decryptor::as_tls)
    }

    fn open(&mut self, first_bytes: FirstBytes, out: &mut Outbox) -> Result<(), Error> {
        let session =
            self.start.as_ref().and_then(|start| Decryptor::starting_with(&start.bytes[ToServer]));
        let classified = self.judge.classify(first_bytes)?;
        self.begin(classified, session, out)
    }

    fn begin(
        &mut self,
        classified: Classified,
        session: Option<Decryptor>,
        out: &mut Outbox,
    ) -> Result<(), Error> {
        let (Classified { line, proof, .. }, start) =
            (classified, self.start.take().unwrap_or_default());
        (self.is_proving, out.proof) = (proof.is_some(), proof);
        self.session = session.filter(|_| line.treatment == Treatment::SharedKeys);
        self.client_start =
            (self.session.is_none() && line.treatment == Treatment::SharedKeys).then(Vec::new);
        let edits =
            |line: &Arc<Line>| line.sharing.reply.is_some() || !line.sharing.rewrites.is_empty();
        self.editor =
            (self.session.is_some() && edits(&line)).then(|| Editor::new(line, !out.is_tunnelled));
        let mut started =
            Direction::BOTH.into_iter().filter(|&direction| !start.bytes[direction].is_empty());
        started.try_for_each(|direction| self.inspect(direction, &start.bytes[direction]))
    }

    fn inspect(&mut self, direction: Direction, bytes: &[u8]) -> Result<(), Error> {
        self.judge.handle_bytes(direction, bytes, false)?;
        if let Some(mut first) = self.client_start.take_if(|_| direction == ToServer) {
            first.extend(bytes.iter().take(ssh::GREETING.len()));
            if Decryptor::starting_with(&first).is_some() {
                let cause = DecryptError::unsupported("a server that speaks before the handshake");
                return self.give_up(&Unkeyed::Failed(cause));
            }
            self.client_start = Some(first).filter(|first| first.len() < ssh::GREETING.len());
        }
        if let Some(session) = &mut self.session {
            session.push(direction, bytes);
        }
        self.decrypt()
    }

    fn decrypt(&mut self) -> Result<(), Error> {
        let Some(session) = &mut self.session else { return Ok(()) };
        loop {
            let (direction, clear) = match session.poll() {
                Ok(Some(next)) => next,
                Ok(None) => break,
                Err(cause) => return self.give_up(&Unkeyed::Failed(cause)),
            };
            let mut edited = Ok(false);
            if let (Some(editor), Clear::Data(_, text)) = (&mut self.editor, &clear) {
                edited = editor.feed(session.as_tls(), direction, text, self.cleared[direction]);
            }
            self.judge.inspect(direction, clear, false)?;
            if let Some(editor) = &mut self.editor {
                editor.approve();
            }
            if edited.map_err(|cause| self.judge.refuse("rewrite_failed", cause))? {
                self.judge.note("rewritten", None)?;
            }
        }
        if session.has_opened() {
            self.judge.note_keys();
        }
        for direction in Direction::BOTH {
            if session.barrier(direction).is_none() && self.has_fin[direction] {
                self.judge.end_streams(direction)?;
            }
        }
        Ok(())
    }

    fn give_up(&mut self, unkeyed: &Unkeyed) -> Result<(), Error> {
        let has_edited = self.editor.take().is_some_and(|editor| editor.has_edited());
        self.session = None;
        unkeyed.report(&mut self.judge)?;
        // A retransmission would show what was replaced.
        if has_edited {
            return Err(self.judge.refuse("rewrite_failed", "it can no longer be decrypted"));
        }
        Ok(())
    }
}

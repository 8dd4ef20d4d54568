//! An endpoint's connection once its set-up is done. It tags and sends what the application writes,
//! answers asks, and releases what it receives only after the middlebox has passed it.

use std::sync::Arc;
use std::task::Waker;

use bb_manifest::{Direction, Previewing};
use bytes::BufMut;

use super::established::Established;
use super::previews::Job;
use super::tagging::Tagged;
use super::tls::Carrier;
use super::{Details, Interruption, pairing, reporting};
use crate::wire::{self, Ask, Batch, Frame, Report, Stop, Timing};
use crate::{Error, Mode, Port, Reason, limits};

/// An endpoint's state machine once data may flow: a byte stream in each direction.
///
/// No call blocks. [`advance`](Self::advance) must be called whenever the port changes, whether or
/// not the application is reading.
pub struct EndpointConnection {
    port: Port,
    state: Established,
    /// Credit used, and not yet returned.
    used: usize,
    /// Batches sent, and how many of them have passed.
    sent: u64,
    passed: u64,
    /// The port's count of sent frames, just after the last batch.
    last_frame: u64,
    /// The last batch and its reports, while the uploads that it ends are previewed.
    unsent: Option<(Batch, Vec<Report>)>,
    finished: bool,
    /// Whether a solo server has stopped taking data.
    undeliverable: bool,
    /// Set once the middlebox forwards no more of a client's batches.
    interruption: Option<Arc<Interruption>>,
    is_outdated: bool,
    error: Option<Error>,
    /// Whether the public rules have yet to see a client's handshake.
    awaits_chain: bool,
    /// Whether the middlebox still waits for this endpoint to say that it has judged everything.
    owes_reports: bool,
}

impl EndpointConnection {
    pub(super) fn new(port: Port, mut state: Established) -> Self {
        let has_reports = state.tagging.reporting().is_some();
        Self {
            awaits_chain: has_reports
                && state.sends == Direction::ToServer
                && state.tls.state().is_some(),
            owes_reports: has_reports,
            port,
            state,
            used: 0,
            sent: 0,
            passed: 0,
            last_frame: 0,
            unsent: None,
            finished: false,
            undeliverable: false,
            interruption: None,
            is_outdated: false,
            error: None,
        }
    }

    /// What the set-up established.
    pub fn details(&self) -> Details {
        let Established { mode, prepared, rules_version, tls, .. } = &self.state;
        let alpn =
            tls.state().and_then(|state| state.alpn_protocol()).and_then(|name| match mode {
                Mode::Paired => pairing::application_protocol(name),
                _ => Some(name),
            });
        Details {
            mode: *mode,
            prepared: *prepared,
            rules_version: *rules_version,
            alpn: alpn.map(<[u8]>::to_vec),
            peer_certificates: tls
                .state()
                .and_then(|state| state.peer_certificates())
                .unwrap_or_default()
                .to_vec(),
        }
    }

    /// Why the connection has ended, if it has. Data from before that may still be readable.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// What became of a client's requests, once the middlebox forwards no more of them.
    pub fn interruption(&self) -> Option<&Arc<Interruption>> {
        self.interruption.as_ref()
    }

    /// Whether the middlebox has said that new requests belong on a new connection.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Frees the memory that only speeds up a busy connection.
    pub fn rest(&mut self) {
        self.state.tagging.rest();
        self.port.rest();
    }

    /// About how many bytes the connection holds for its counters and its open messages.
    pub fn memory(&self) -> usize {
        self.state.tagging.memory()
    }

    /// Whether the application's own calls may [leave their runtime's thread](super::work::offloading).
    pub(crate) fn offloads_writes(&self) -> bool {
        self.state.offloads_writes
    }

    /// How the text of uploads is judged.
    pub fn previewing(&self) -> Previewing {
        self.state.previews.previewing
    }

    /// Previews the uploads that the application has left unfinished.
    pub(crate) fn cut_uploads(&mut self) {
        self.state.tagging.cut_uploads();
    }

    /// Queues a preview. Its reply is dropped if the connection ends first.
    pub(crate) fn add_preview(&mut self, job: Job) {
        self.state.previews.jobs.push_back(job);
    }

    /// How many batches have been sent.
    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    /// How many sent batches have passed.
    pub(crate) fn passed(&self) -> u64 {
        self.passed
    }

    /// Whether all that was sent has its verdict, or never will.
    pub(crate) fn is_judged(&self) -> bool {
        (self.passed == self.sent && !self.is_previewing())
            || self.error.is_some()
            || self.interruption.is_some()
    }

    /// Whether a preview needs the link. A server may close an idle connection while that runs.
    pub(crate) fn is_previewing(&self) -> bool {
        (self.state.previews.is_busy()
            || self.state.previews.passed < self.state.tagging.upload_count())
            && self.error.is_none()
            && self.interruption.is_none()
    }

    /// Handles the frames that have come, and does at most one batch's work. Returns whether it
    /// should be called again at once; if not, `waker` is woken when it should. It should also be
    /// called after a read.
    pub fn advance(&mut self, waker: &Waker) -> bool {
        self.port.watch(waker);
        if self.error.is_none() {
            match self.handle_frames() {
                Ok(true) => return true,
                Ok(false) => {}
                // What the middlebox had passed before the end is still delivered.
                Err(error @ (Error::Blocked(_) | Error::Ended(_) | Error::Cut)) => {
                    self.error = Some(error)
                }
                Err(error) => _ = self.abort(error),
            }
        }
        if self.error.is_some() {
            self.handle_late_frames();
            if !self.state.inbound.has_unchecked() {
                self.send_last_reports();
                return false;
            }
        }
        let Established { tls, tagging, inbound, .. } = &mut self.state;
        let is_ending = self.error.is_some() || inbound.has_end();
        let worked = inbound.step(&self.port, tls, tagging, self.owes_reports && is_ending);
        let worked = worked.and_then(|worked| Ok(self.advance_previews()? || worked));
        let outcome = self.send_owed().and_then(|sent| Ok(worked? || sent));
        match outcome.and_then(|worked| self.check_open().map(|()| worked)) {
            Ok(worked) => {
                self.send_due_reports();
                worked
            }
            Err(error) => {
                self.abort(error);
                false
            }
        }
    }

    /// Copies plaintext that has passed to `buffer`, which must not be empty. `Some(0)` is the
    /// peer's clean end, and `None` is nothing yet.
    pub fn read(&mut self, mut buffer: &mut [u8]) -> Result<Option<usize>, Error> {
        self.read_into(&mut buffer)
    }

    pub(crate) fn read_into(&mut self, buffer: &mut impl BufMut) -> Result<Option<usize>, Error> {
        match (self.state.inbound.read(buffer), &self.error) {
            (None, Some(error)) if !self.state.inbound.has_more() => Err(error.clone()),
            (read, _) => Ok(read),
        }
    }

    /// Sends one batch from the start of `text`, and returns its length: 0 if there is no room.
    pub fn write(&mut self, text: &[u8]) -> Result<usize, Error> {
        if self.finished {
            return Err(Error::Cut);
        }
        if !self.has_room()? || text.is_empty() {
            return Ok(0);
        }
        let taken = self.send_batch(text, false).and_then(|taken| self.send_owed().map(|_| taken));
        taken.map_err(|error| self.abort(error))
    }

    /// Whether all that was written has left for the middlebox.
    pub fn is_flushed(&self) -> Result<bool, Error> {
        if self.passed == self.sent {
            return Ok(true);
        }
        self.check_writable().map(|()| {
            self.port.progress().1 >= self.last_frame
                && !self.has_backlog()
                && self.unsent.is_none()
        })
    }

    /// Ends this endpoint's direction, and says whether its last verdict has come.
    pub fn finish(&mut self) -> Result<bool, Error> {
        if self.state.sends == Direction::ToServer {
            self.cut_uploads();
        }
        if self.is_previewing() {
            return Ok(false);
        }
        let all_passed = self.passed == self.sent;
        let peer_left_cleanly = self.state.inbound.has_end()
            && matches!(self.error, Some(Error::Cut | Error::Ended(Reason::PeerLost)));
        // If the peer has closed and gone, only the end itself can be unjudged.
        let data_passed = self.passed + u64::from(self.finished) >= self.sent;
        if (self.finished && all_passed) || (peer_left_cleanly && data_passed) {
            return Ok(true);
        }
        if self.has_room()? && !self.finished {
            self.finished = true;
            self.send_batch(&[], true).map_err(|error| self.abort(error))?;
            self.send_due_reports();
        }
        Ok(false)
    }

    /// Whether [`advance`](Self::advance) is waiting for the application to read.
    pub(crate) fn is_full(&self) -> bool {
        self.state.inbound.is_full()
    }

    /// Whether a client's handshake, or the verdict on its reports about that, is still to come.
    pub(super) fn is_starting(&self) -> bool {
        self.state.tls.state().is_some_and(|state| state.is_handshaking())
            || self.awaits_chain
            || self.state.inbound.awaits_clearance()
    }

    /// Runs the public rules on the `records` with a program's own hello, if there are any.
    pub(super) fn inspect_hello(&mut self, records: &[u8]) {
        let is_due = self.owes_reports && !records.is_empty();
        if let Some(rules) = self.state.tagging.reporting().filter(|_| is_due) {
            self.state.inbound.report(&self.port, None, &rules.inspect_hello(records));
        }
    }

    /// Reports on the server's certificates once they are known, and says when both directions are judged.
    fn send_due_reports(&mut self) {
        let Established { tls, tagging, inbound, .. } = &mut self.state;
        if let Some((rules, tls)) = tagging.reporting().zip(tls.state())
            && !tls.is_handshaking()
            && std::mem::take(&mut self.awaits_chain)
        {
            inbound.report(&self.port, None, &rules.inspect_chain(tls));
        }
        if self.finished && inbound.has_inspected_end && self.unsent.is_none() {
            self.send_last_reports();
        }
    }

    /// Judges any unfinished messages, and tells the middlebox that no report will follow.
    fn send_last_reports(&mut self) {
        let is_owed = std::mem::take(&mut self.owes_reports);
        let Some(rules) = self.state.tagging.reporting().filter(|_| is_owed) else { return };
        // What was blocked has not been delivered. But a paired receiver has released what came before, and
        // the block may rest on its sender's false report.
        let is_blocked = |error: Option<Error>| matches!(error, Some(Error::Blocked(_)));
        let has_ended_by_block = is_blocked(self.error.clone());
        let is_stopped_by_block = is_blocked(self.interruption.as_ref().map(|stop| stop.cause()));
        let sends = self.state.sends;
        let sent = (!has_ended_by_block && !is_stopped_by_block).then_some(sends);
        let received =
            (!has_ended_by_block || !self.state.inbound.is_solo()).then_some(sends.reverse());
        for direction in sent.into_iter().chain(received) {
            reporting::send(&self.port, Timing::AfterCut, &rules.cut(direction));
        }
        self.port.send(Frame::Judged);
    }

    /// Handles the verdicts that a paired receiver still gets after the connection has ended.
    fn handle_late_frames(&mut self) {
        let inbound = &mut self.state.inbound;
        while inbound.awaits_clearance() && inbound.has_more() {
            match self.port.try_recv() {
                Ok(None) => return,
                Ok(Some(Frame::Block(block))) => {
                    self.error = Some(Error::Blocked(block));
                    inbound.discard();
                }
                Ok(Some(frame @ Frame::Cleared(_))) => {
                    inbound.handle(frame).unwrap_or_else(|_| inbound.discard())
                }
                Ok(Some(_)) => {}
                Err(_) => inbound.discard(),
            }
        }
    }

    /// Fails once nothing more can come that the application may read.
    fn check_open(&mut self) -> Result<(), Error> {
        let Established { tls, tagging, inbound, .. } = &self.state;
        let is_cut = inbound.is_cut(tls);
        // A cut waits for the verdicts on what was sent. Otherwise it could hide a block, and the
        // application would send the blocked request again.
        self.undeliverable |= is_cut;
        match &self.interruption {
            _ if self.error.is_some() => Ok(()),
            Some(interruption) => {
                let awaits_response = inbound.has_unchecked()
                    || inbound.awaits_clearance()
                    || tagging.has_backlog(Direction::ToClient)
                    || tagging
                        .requests()
                        .is_some_and(|requests| requests.await_response(interruption));
                if awaits_response && !is_cut { Ok(()) } else { Err(interruption.cause()) }
            }
            None if is_cut && self.is_judged() => Err(Error::Cut),
            None => Ok(()),
        }
    }

    fn check_writable(&self) -> Result<(), Error> {
        match (&self.error, &self.interruption) {
            (Some(error), _) => Err(error.clone()),
            (_, Some(interruption)) => Err(interruption.cause()),
            _ if self.undeliverable => Err(Error::Cut),
            _ => Ok(()),
        }
    }

    fn has_room(&self) -> Result<bool, Error> {
        self.check_writable()?;
        Ok(self.used < limits::WINDOW
            && self.port.backlog() < limits::OUTBOX_LEN
            && !self.has_backlog()
            && self.unsent.is_none()
            && !self.state.tagging.is_congested(self.state.sends))
    }

    fn has_backlog(&self) -> bool {
        self.state.tagging.has_backlog(self.state.sends)
    }

    fn send_batch(&mut self, text: &[u8], end: bool) -> Result<usize, Error> {
        let Established { sends, tls, tagging, macs, .. } = &mut self.state;
        let Tagged { taken, tags, mut payload, reports } = tagging.tag(*sends, text, end)?;
        payload.tls = tls.send(&text[..taken], end)?;
        payload.mac = macs.as_mut().map(|macs| macs.next(&payload));
        self.used += wire::cost(&payload.tls);
        self.sent += 1;
        self.unsent = Some((Batch { direction: *sends, payload, tags }, reports));
        self.send_unless_previewed();
        Ok(taken)
    }

    /// Sends the last batch, unless it ends an upload whose preview has not passed.
    fn send_unless_previewed(&mut self) {
        let Established { sends, tagging, previews, .. } = &self.state;
        let is_free = *sends == Direction::ToClient || previews.passed == tagging.upload_count();
        if let Some((batch, reports)) = self.unsent.take_if(|_| is_free) {
            reporting::send(&self.port, Timing::WithBatch, &reports);
            self.port.send(Frame::Batch(batch));
            self.last_frame = self.port.progress().0;
        }
    }

    /// Whether a write has left work for [`advance`](Self::advance).
    pub(crate) fn awaits_preview(&self) -> bool {
        self.state.previews.is_due(&self.state.tagging) && self.is_previewing()
    }

    fn advance_previews(&mut self) -> Result<bool, Error> {
        let Established { tagging, previews, inbound, .. } = &mut self.state;
        let worked = self.error.is_none() && previews.step(&self.port, tagging)?;
        inbound.pass_previews(previews.passed);
        self.send_unless_previewed();
        Ok(worked)
    }

    /// Sends what is due without a write: a solo client's sealed keys, and a batch with no text for
    /// TLS's own messages or for the rest of a batch that continues. Returns whether it sent a batch.
    fn send_owed(&mut self) -> Result<bool, Error> {
        if let Carrier::Tls(tls) = &mut self.state.tls
            && let Some(key) = self.state.escrow.take_if(|_| !tls.state().is_handshaking())
        {
            self.port.send(Frame::Escrow(key.seal(&tls.take_keys()?)));
        }
        let has_credit = self.used < limits::WINDOW && self.check_writable().is_ok();
        let is_owed = self.state.tls.state().is_some_and(|state| state.wants_write())
            || (self.has_backlog() && self.port.backlog() < limits::OUTBOX_LEN);
        let sends = is_owed && has_credit && !self.finished && self.unsent.is_none();
        if sends {
            self.send_batch(&[], false)?;
        }
        Ok(sends)
    }

    /// Handles waiting frames. Returns true if it stopped at a long answer, which is a batch's
    /// work.
    fn handle_frames(&mut self) -> Result<bool, Error> {
        let sends = self.state.sends;
        while let Some(frame) = self.port.try_recv()? {
            match frame {
                Frame::Block(block) => return Err(Error::Blocked(block)),
                Frame::Stop(mut stop @ Stop { forwarded, .. })
                    if sends == Direction::ToServer && forwarded == self.passed =>
                {
                    stop.has_bits |=
                        self.state.tagging.reporting().is_some_and(|rules| rules.has_bits());
                    let requests = self.state.tagging.requests();
                    self.interruption = Some(Interruption::new(stop, requests).into());
                }
                Frame::Outdated => self.is_outdated = true,
                Frame::Verdict(direction, number) if direction == sends => {
                    if number != self.passed || number >= self.sent {
                        return Err(wire::UNEXPECTED);
                    }
                    self.passed += 1;
                    self.state.tagging.pass(sends);
                }
                Frame::Verdict(direction, _) => {
                    self.state.inbound.handle(frame)?;
                    if self.state.tagging.needs_verdicts() {
                        self.state.tagging.pass(direction);
                    }
                }
                Frame::Credit(amount) => {
                    self.used = self.used.checked_sub(amount as usize).ok_or(wire::UNEXPECTED)?;
                }
                Frame::Cut(direction) if direction == sends => self.undeliverable = true,
                Frame::Ask(ask) => {
                    self.answer(&ask)?;
                    if ask.answer_len() > limits::MAX_BATCH_TEXT as u64 {
                        return Ok(true);
                    }
                }
                Frame::PreviewAsk(_) | Frame::PreviewVerdict(_) => {
                    self.state.previews.handle(&self.port, frame)?;
                    return Ok(true);
                }
                frame => self.state.inbound.handle(frame)?,
            }
        }
        Ok(false)
    }

    fn answer(&mut self, ask: &Ask) -> Result<(), Error> {
        if ask.direction != self.state.sends && !self.state.inbound.is_solo() {
            return Err(wire::UNEXPECTED);
        }
        if self.port.backlog() > 2 * limits::MAX_FRAME_LEN {
            return Err(Reason::Limit.into());
        }
        self.port.send(Frame::Answer(ask.direction, self.state.tagging.answer(ask)?));
        Ok(())
    }

    fn abort(&mut self, error: Error) -> Error {
        self.error = Some(error.clone());
        self.state.inbound.discard();
        self.send_last_reports();
        self.port.send(Frame::Close(error.reason()));
        error
    }
}

impl Drop for EndpointConnection {
    fn drop(&mut self) {
        self.send_last_reports();
    }
}

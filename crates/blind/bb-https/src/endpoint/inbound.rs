//! What an endpoint has received, from its arrival to its release to the application.

use std::collections::VecDeque;

use bb_manifest::Direction;
use bytes::{BufMut, Bytes};

use super::reporting;
use super::tagging::{Tagged, Tagging};
use super::tls::Carrier;
use crate::digest::{self, PayloadMacs, RunningDigest};
use crate::wire::{self, Ask, Batch, BatchPayload, Forward, Frame, Report, Timing};
use crate::{Error, Port, Reason, limits};

/// Plaintext that the middlebox has passed. Only [`Inbound::release`] makes one.
struct Cleared {
    text: Bytes,
    end: bool,
}

/// Plaintext that has been inspected, and may not be released yet.
struct Held {
    text: Bytes,
    end: bool,
    /// Whether the text decompresses to more, which is not inspected yet.
    continues: bool,
    /// What the middlebox must have answered first.
    awaits: Answers,
}

/// Counts of what this endpoint has sent about its receiving, or of the middlebox's answers to that.
#[derive(Clone, Copy, Default)]
struct Answers {
    /// A solo client's batches.
    batches: u64,
    /// Frames of reports that are judged alone.
    reports: u64,
    /// A paired server's previews.
    previews: u64,
}

pub struct Inbound {
    direction: Direction,
    check: Check,
    /// Credit that the sender has used and not got back. `owed` is the part that is due back.
    used: usize,
    owed: usize,
    /// The weight of the asks that wait to be checked, and of those checked since the last credit.
    unchecked_weight: usize,
    checked_weight: usize,
    held: VecDeque<Held>,
    held_cost: usize,
    sent: Answers,
    answered: Answers,
    /// Whether the peer's clean end has been inspected.
    pub has_inspected_end: bool,
    cleared: VecDeque<Cleared>,
    /// Bytes of the first cleared text that the application has read.
    read: usize,
    /// The cost of the plaintext that is cleared.
    buffered: usize,
}

enum Check {
    /// The middlebox has passed what arrives, and the digest shows that it saw the true tags.
    Paired { arrived: VecDeque<Forward>, verifier: Box<Verifier>, has_end: bool },
    /// The client tags what arrives, if there are secret rules, and holds it until the verdict.
    Solo(Solo),
}

/// Checks a paired direction's batches, in order.
pub struct Verifier {
    /// `None` if the connection has no tags.
    digest: Option<RunningDigest>,
    macs: Option<PayloadMacs>,
    /// How many batches have been checked.
    count: u64,
}

#[derive(Default)]
struct Solo {
    arrived: VecDeque<Vec<u8>>,
    /// Whether the server's TCP stream ends after `arrived`.
    is_cut: bool,
    /// Whether that end of the TCP stream is a clean one.
    has_fin: bool,
    untagged: Bytes,
}

impl Inbound {
    /// Starts the receiving side. `verifier` is given if the connection is paired.
    pub fn new(direction: Direction, verifier: Option<Verifier>) -> Self {
        let check = match verifier {
            Some(verifier) => Check::Paired {
                arrived: VecDeque::new(),
                verifier: verifier.into(),
                has_end: false,
            },
            None => Check::Solo(Solo::default()),
        };
        Self {
            direction,
            check,
            used: 0,
            owed: 0,
            unchecked_weight: 0,
            checked_weight: 0,
            held: VecDeque::new(),
            held_cost: 0,
            sent: Answers::default(),
            answered: Answers::default(),
            has_inspected_end: false,
            cleared: VecDeque::new(),
            read: 0,
            buffered: 0,
        }
    }

    pub fn handle(&mut self, frame: Frame) -> Result<(), Error> {
        let mut spend = |tls: &[u8]| {
            let has_credit = self.used < limits::WINDOW;
            self.used += wire::cost(tls);
            has_credit.then_some(()).ok_or(Error::Protocol("data came without credit"))
        };
        match (&mut self.check, frame) {
            (Check::Paired { arrived, has_end: has_end @ false, .. }, Frame::Forward(forward)) => {
                spend(&forward.payload.tls)?;
                self.unchecked_weight += forward.ask_weight();
                if self.unchecked_weight > limits::MAX_FORWARDED_WEIGHT {
                    return Err(Error::Protocol("asks came without credit"));
                }
                *has_end = forward.payload.end;
                arrived.push_back(forward);
            }
            (Check::Solo(solo), Frame::Tls(tls)) if !solo.is_cut => {
                spend(&tls)?;
                solo.arrived.push_back(tls);
            }
            (Check::Solo(solo), Frame::Fin) => solo.has_fin = true,
            (Check::Solo(solo), Frame::Cut(_)) => solo.is_cut = true,
            (Check::Solo(_), Frame::Verdict(_, number))
                if number == self.answered.batches && number < self.sent.batches =>
            {
                self.answered.batches += 1
            }
            (_, Frame::Cleared(number))
                if number == self.answered.reports && number < self.sent.reports =>
            {
                self.answered.reports += 1
            }
            _ => return Err(wire::UNEXPECTED),
        }
        self.release();
        Ok(())
    }

    /// Sends reports that are judged alone. No later text is released until they are cleared.
    pub fn report(&mut self, port: &Port, batch: Option<u64>, reports: &[Report]) {
        self.sent.reports += reporting::send(port, Timing::Alone(batch), reports);
    }

    /// Releases the text that waited for the stream's first `count` previews.
    pub fn pass_previews(&mut self, count: u64) {
        if std::mem::replace(&mut self.answered.previews, count) < count {
            self.release();
        }
    }

    /// Whether the middlebox has yet to clear some report.
    pub fn awaits_clearance(&self) -> bool {
        self.answered.reports < self.sent.reports
    }

    /// Whether this endpoint tags what it receives.
    pub fn is_solo(&self) -> bool {
        matches!(self.check, Check::Solo(_))
    }

    /// Whether the peer's clean end has arrived, read or not.
    pub fn has_end(&self) -> bool {
        match self.check {
            Check::Paired { has_end, .. } => has_end,
            Check::Solo(_) => self.has_inspected_end,
        }
    }

    /// Whether a solo server's stream has ended uncleanly, and all that came before has passed.
    pub fn is_cut(&self, tls: &Carrier) -> bool {
        matches!(&self.check, Check::Solo(solo) if solo.is_cut
            && !(self.has_inspected_end || solo.has_fin || tls.peer_has_closed())
            && solo.arrived.is_empty()
            && solo.untagged.is_empty()
            && self.held.is_empty())
    }

    /// Whether data that the middlebox passed is still to be checked.
    pub fn has_unchecked(&self) -> bool {
        matches!(&self.check, Check::Paired { arrived, .. } if !arrived.is_empty())
    }

    /// Whether more may yet be released, even after the connection has ended.
    pub fn has_more(&self) -> bool {
        self.has_unchecked()
            || (!self.is_solo() && self.awaits_clearance() && !self.held.is_empty())
    }

    pub fn is_full(&self) -> bool {
        self.buffered >= limits::READ_AHEAD
    }

    /// Drops all that is not yet cleared.
    pub fn discard(&mut self) {
        self.held.clear();
        self.held_cost = 0;
        self.has_inspected_end = false;
        match &mut self.check {
            Check::Paired { arrived, has_end, .. } => {
                (*arrived, *has_end) = (VecDeque::new(), false)
            }
            Check::Solo(solo) => *solo = Solo::default(),
        }
    }

    /// Holds inspected text, until all that has been sent about it is answered.
    fn hold(&mut self, text: Bytes, payload: &BatchPayload, awaits: Answers) {
        self.has_inspected_end = payload.end;
        self.held_cost += wire::cost(&text);
        self.held.push_back(Held { text, end: payload.end, continues: payload.continues, awaits });
        self.release();
    }

    /// Clears the held text whose answers have come, up to the last that doesn't continue.
    fn release(&mut self) {
        let answered = self.held.partition_point(|Held { awaits, .. }| {
            awaits.batches <= self.answered.batches
                && awaits.reports <= self.answered.reports
                && awaits.previews <= self.answered.previews
        });
        let last = self.held.range(..answered).rposition(|held| !held.continues);
        for Held { text, end, .. } in self.held.drain(..last.map_or(0, |last| last + 1)) {
            self.held_cost -= wire::cost(&text);
            self.buffered += wire::cost(&text);
            self.cleared.push_back(Cleared { text, end });
        }
    }

    /// Does one batch's work, if there is room for it, and says whether it did. If the middlebox `awaits_all`
    /// of this endpoint's reports, there always is: at most a window of data is left.
    pub fn step(
        &mut self,
        port: &Port,
        tls: &mut Carrier,
        tagging: &mut Tagging,
        awaits_all: bool,
    ) -> Result<bool, Error> {
        // A backlog is still inspected, as the held text waits for it.
        let has_backlog = tagging.has_backlog(self.direction);
        let holds_enough = self.held_cost >= limits::MAX_HELD && !has_backlog;
        if (self.is_full() || holds_enough) && !awaits_all {
            return Ok(false);
        }
        let direction = self.direction;
        match &mut self.check {
            Check::Paired { arrived, verifier, .. } => {
                let Some(forward) = arrived.pop_front() else { return Ok(false) };
                let (text, reports) = verifier.verify(&forward, direction, tls, tagging)?;
                self.owed += wire::cost(&forward.payload.tls);
                self.unchecked_weight -= forward.ask_weight();
                self.checked_weight += forward.ask_weight();
                let batch = verifier.count - 1;
                self.report(port, Some(batch), &reports);
                let previews =
                    if direction == Direction::ToServer { tagging.upload_count() } else { 0 };
                self.hold(text, &forward.payload, Answers { previews, ..self.sent });
            }
            Check::Solo(solo)
                if !solo.untagged.is_empty()
                    || has_backlog
                    || (tls.peer_has_closed() && !self.has_inspected_end) =>
            {
                if port.backlog() >= limits::OUTBOX_LEN || tagging.is_congested(direction) {
                    return Ok(false);
                }
                let Tagged { taken, tags, payload, reports } =
                    tagging.tag(direction, &solo.untagged, tls.peer_has_closed())?;
                let text = solo.untagged.split_to(taken);
                let needs_verdict = tagging.needs_verdicts();
                if needs_verdict {
                    reporting::send(port, Timing::WithBatch, &reports);
                } else {
                    self.report(port, None, &reports);
                    tagging.pass(direction);
                }
                // With no tags, the middlebox needs to know only of the end.
                let sends_batch = needs_verdict || payload.end;
                self.sent.batches += u64::from(sends_batch);
                let batches = if needs_verdict { self.sent.batches } else { 0 };
                self.hold(text, &payload, Answers { batches, ..self.sent });
                if sends_batch {
                    port.send(Frame::Batch(Batch { direction, payload, tags }));
                }
            }
            Check::Solo(solo) => match solo.arrived.pop_front() {
                Some(bytes) => {
                    let mut text = Vec::with_capacity(bytes.len());
                    tls.receive(&bytes, &mut text)?;
                    // A server can pad its records, and only their text counts toward the budgets.
                    solo.untagged = bb_net::shrink(text).into();
                    self.owed += wire::cost(&bytes);
                }
                None if std::mem::take(&mut solo.has_fin) => {
                    tls.receive_fin(tagging.response_ends_at_close())
                }
                None => return Ok(false),
            },
        }
        if self.owed >= limits::WINDOW / 4
            || self.checked_weight >= limits::MAX_FORWARDED_WEIGHT / 4
        {
            self.checked_weight = 0;
            port.send(Frame::Credit(self.owed as u32));
            self.used -= std::mem::take(&mut self.owed);
        }
        Ok(true)
    }

    /// Copies cleared plaintext to `buffer`. `Some(0)` is the clean end, and `None` is nothing yet.
    pub fn read(&mut self, buffer: &mut impl BufMut) -> Option<usize> {
        let mut copied = 0;
        while let Some(Cleared { text, end }) = self.cleared.front() {
            let len = (text.len() - self.read).min(buffer.remaining_mut());
            buffer.put_slice(&text[self.read..][..len]);
            (self.read, copied) = (self.read + len, copied + len);
            if self.read < text.len() || *end {
                return Some(copied);
            }
            self.buffered -= wire::cost(text);
            self.read = 0;
            self.cleared.pop_front();
        }
        (copied > 0).then_some(copied)
    }
}

impl Verifier {
    pub fn new(digest: Option<RunningDigest>, macs: Option<PayloadMacs>) -> Self {
        Self { digest, macs, count: 0 }
    }

    /// Recomputes from the plaintext all that the middlebox's verdict used. Returns the plaintext, and this
    /// endpoint's own reports on it.
    fn verify(
        &mut self,
        forward: &Forward,
        direction: Direction,
        tls: &mut Carrier,
        tagging: &mut Tagging,
    ) -> Result<(Bytes, Vec<Report>), Error> {
        let Forward { payload, asks, digest } = forward;
        if let Some(ours) = self.macs.as_mut().map(|macs| macs.next(payload))
            && !payload.mac.is_some_and(|theirs| digest::equal(&ours, &theirs))
        {
            return Err(Reason::Forged.into());
        }
        let mut text = Vec::new();
        tls.receive(&payload.tls, &mut text)?;
        let Tagged { taken, tags, payload: BatchPayload { end, continues, .. }, reports } =
            tagging.tag(direction, &text, tls.peer_has_closed())?;
        let answer = |ask: &Ask| match ask.direction == direction {
            true => Ok(digest::answer(&tagging.answer(ask)?)),
            false => Err(wire::UNEXPECTED),
        };
        let answers = asks.iter().map(answer).collect::<Result<Vec<_>, Error>>()?;
        tagging.pass(direction);
        let running = self.digest.as_mut();
        let ours = running.map(|ours| ours.add(&digest::batch(&tags, payload), asks, &answers));
        if (taken, end, end, continues)
            != (text.len(), tls.peer_has_closed(), payload.end, payload.continues)
            || ours.is_some_and(|ours| !digest::equal(&ours, digest))
        {
            return Err(Reason::TagsMismatch.into());
        }
        self.count += 1;
        Ok((text.into(), reports))
    }
}

//! What an endpoint has received, from its arrival to its release to the application.

use std::collections::VecDeque;

use bb_manifest::Direction;
use bytes::{BufMut, Bytes};

use super::tagging::{Tagged, Tagging};
use super::tls::Carrier;
use crate::digest::{self, PayloadMacs, RunningDigest};
use crate::wire::{self, Ask, Batch, BatchPayload, Forward, Frame};
use crate::{Error, Port, Reason, limits};

/// Plaintext that the middlebox has passed. Only a verdict or a matching digest makes one.
struct Cleared {
    text: Bytes,
    end: bool,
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
    cleared: VecDeque<Cleared>,
    /// Bytes of the first cleared text that the application has read.
    read: usize,
    /// The cost of the plaintext that is cleared.
    buffered: usize,
}

enum Check {
    /// The middlebox has passed what arrives, and the digest shows that it saw the true tags.
    Paired { arrived: VecDeque<Forward>, verifier: Box<Verifier>, has_end: bool },
    /// The client tags what arrives, and holds it until the verdict.
    Solo(Solo),
}

/// Checks a paired direction's batches, in order.
pub struct Verifier {
    digest: RunningDigest,
    macs: Option<PayloadMacs>,
    /// The text of batches that continue, withheld until the last of them is checked.
    withheld: Vec<u8>,
}

#[derive(Default)]
struct Solo {
    arrived: VecDeque<Vec<u8>>,
    /// Whether the server's TCP stream ends after `arrived`.
    is_cut: bool,
    /// Whether that end of the TCP stream is a clean one.
    has_fin: bool,
    untagged: Bytes,
    has_end: bool,
    held: VecDeque<(Bytes, bool)>,
    held_cost: usize,
    passed: u64,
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
            (Check::Solo(solo), Frame::Verdict(_, number)) if number == solo.passed => {
                let (text, end) = solo.held.pop_front().ok_or(wire::UNEXPECTED)?;
                solo.passed += 1;
                solo.held_cost -= wire::cost(&text);
                self.buffered += wire::cost(&text);
                self.cleared.push_back(Cleared { text, end });
            }
            _ => return Err(wire::UNEXPECTED),
        }
        Ok(())
    }

    /// Whether this endpoint tags what it receives.
    pub fn is_solo(&self) -> bool {
        matches!(self.check, Check::Solo(_))
    }

    /// Whether the peer's clean end has arrived, read or not.
    pub fn has_end(&self) -> bool {
        matches!(
            self.check,
            Check::Paired { has_end: true, .. } | Check::Solo(Solo { has_end: true, .. })
        )
    }

    /// Whether a solo server's stream has ended uncleanly, and all that came before has passed.
    pub fn is_cut(&self, tls: &Carrier) -> bool {
        matches!(&self.check, Check::Solo(solo) if solo.is_cut
            && !(solo.has_end || solo.has_fin || tls.peer_has_closed())
            && solo.arrived.is_empty()
            && solo.untagged.is_empty()
            && solo.held.is_empty())
    }

    /// Whether data that the middlebox passed is still to be checked.
    pub fn has_unchecked(&self) -> bool {
        matches!(&self.check, Check::Paired { arrived, .. } if !arrived.is_empty())
    }

    pub fn is_full(&self) -> bool {
        self.buffered >= limits::READ_AHEAD
    }

    /// Drops all that is not yet cleared.
    pub fn discard(&mut self) {
        match &mut self.check {
            Check::Paired { arrived, has_end, .. } => {
                (*arrived, *has_end) = (VecDeque::new(), false)
            }
            Check::Solo(solo) => *solo = Solo::default(),
        }
    }

    /// Does one batch's work, if the application has room for it, and says whether it did.
    pub fn step(
        &mut self,
        port: &Port,
        tls: &mut Carrier,
        tagging: &mut Tagging,
    ) -> Result<bool, Error> {
        if self.is_full() {
            return Ok(false);
        }
        let direction = self.direction;
        match &mut self.check {
            Check::Paired { arrived, verifier, .. } => {
                let Some(forward) = arrived.pop_front() else { return Ok(false) };
                let cleared = verifier.verify(&forward, direction, tls, tagging)?;
                self.owed += wire::cost(&forward.payload.tls);
                self.unchecked_weight -= forward.ask_weight();
                self.checked_weight += forward.ask_weight();
                self.buffered += wire::cost(&cleared.text);
                self.cleared.push_back(cleared);
            }
            Check::Solo(solo)
                if !solo.untagged.is_empty()
                    || tagging.has_backlog(direction)
                    || (tls.peer_has_closed() && !solo.has_end) =>
            {
                // A backlog is still tagged, as the held batches' verdicts wait for it.
                let holds_enough =
                    solo.held_cost >= limits::MAX_HELD && !tagging.has_backlog(direction);
                if holds_enough
                    || port.backlog() >= limits::OUTBOX_LEN
                    || tagging.is_congested(direction)
                {
                    return Ok(false);
                }
                let Tagged { taken, tags, payload } =
                    tagging.tag(direction, &solo.untagged, tls.peer_has_closed())?;
                let text = solo.untagged.split_to(taken);
                solo.has_end = payload.end;
                solo.held_cost += wire::cost(&text);
                solo.held.push_back((text, solo.has_end));
                port.send(Frame::Batch(Batch { direction, payload, tags }));
            }
            Check::Solo(solo) => match solo.arrived.pop_front() {
                Some(bytes) => {
                    let mut text = Vec::with_capacity(bytes.len());
                    tls.receive(&bytes, &mut text)?;
                    // A server can pad its records, and only their text counts toward the budgets.
                    solo.untagged = bb_net::shrink(text).into();
                    self.owed += wire::cost(&bytes);
                }
                None if std::mem::take(&mut solo.has_fin) => tls.receive_fin(),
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
    pub fn new(digest: RunningDigest, macs: Option<PayloadMacs>) -> Self {
        Self { digest, macs, withheld: Vec::new() }
    }

    /// Recomputes from the plaintext all that the middlebox's verdict used.
    fn verify(
        &mut self,
        forward: &Forward,
        direction: Direction,
        tls: &mut Carrier,
        tagging: &mut Tagging,
    ) -> Result<Cleared, Error> {
        let Forward { payload, asks, digest } = forward;
        if let Some(ours) = self.macs.as_mut().map(|macs| macs.next(payload))
            && !payload.mac.is_some_and(|theirs| digest::equal(&ours, &theirs))
        {
            return Err(Reason::Forged.into());
        }
        let mut text = Vec::new();
        tls.receive(&payload.tls, &mut text)?;
        let Tagged { taken, tags, payload: BatchPayload { end, continues, .. } } =
            tagging.tag(direction, &text, tls.peer_has_closed())?;
        let answer = |ask: &Ask| match ask.direction == direction {
            true => Ok(digest::answer(&tagging.answer(ask)?)),
            false => Err(wire::UNEXPECTED),
        };
        let answers = asks.iter().map(answer).collect::<Result<Vec<_>, Error>>()?;
        tagging.pass(direction);
        let ours = self.digest.add(&digest::batch(&tags, payload), asks, &answers);
        if (taken, end, end, continues)
            != (text.len(), tls.peer_has_closed(), payload.end, payload.continues)
            || !digest::equal(&ours, digest)
        {
            return Err(Reason::TagsMismatch.into());
        }
        if continues || !self.withheld.is_empty() {
            self.withheld.append(&mut text);
        }
        if !continues && text.is_empty() {
            text = std::mem::take(&mut self.withheld);
        }
        Ok(Cleared { text: text.into(), end })
    }
}

//! One TCP connection.

mod editor;
mod gate;
mod reading;
mod reply;

use std::time::Instant;

use bb_decrypt::{Event, Evidence, Packet, Segment, Subject};
use bb_https::{Error, Reason};
use bb_inspector::Forwarded;
use bb_key_sharing::Grant;
use bb_key_sharing::in_band::Carrier;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::action::Outbox;
use crate::flow::{Flow, Standing, Unkeyed};
use crate::{Ticket, Verdict, limits};
use gate::Gate;
use reading::Reading;

pub struct TcpFlow {
    gate: Gate,
    state: State,
    is_running: bool,
    /// No kernel can take it over.
    stays: bool,
}

enum State {
    Reading(Box<Reading>),
    /// Nothing more is looked at.
    Passing,
    /// The client is sent these bytes from this offset, and again at this time until it has them.
    Replying(u64, Vec<u8>, Instant),
    /// It is blocked, and its packets are answered with resets.
    Blocked,
    /// One of its ends has reset it.
    Reset,
}

impl TcpFlow {
    /// One that `has_start`, or else is taken up in mid-course.
    pub fn new(ends: bb_engine::Flow, judge: Forwarded, has_start: bool, out: &mut Outbox) -> Self {
        let state = State::Reading(Reading::new(judge).into());
        let mut flow = Self {
            gate: Gate::new(ends),
            state,
            is_running: !has_start,
            stays: out.is_tunnelled || out.is_local,
        };
        if flow.is_running {
            flow.read(out, |reading, out| reading.join_running(out));
        }
        flow
    }

    /// Lets the reading do something, and then the gate.
    fn read(
        &mut self,
        out: &mut Outbox,
        work: impl FnOnce(&mut Reading, &mut Outbox) -> Result<(), Error>,
    ) {
        let State::Reading(reading) = &mut self.state else { return };
        if let Err(error) = work(reading, out) {
            return self.block(error, out);
        }
        for direction in Direction::BOTH {
            self.gate.clear(direction, reading.progress(direction), out);
        }
        let is_settled = self.gate.is_settled() && !reading.is_looking();
        if is_settled
            && let State::Reading(reading) = std::mem::replace(&mut self.state, State::Passing)
        {
            reading.judge.offload();
            self.gate.forget();
        }
    }

    fn block(&mut self, error: Error, out: &mut Outbox) {
        let State::Reading(mut reading) = std::mem::replace(&mut self.state, State::Blocked) else {
            return;
        };
        let reply = reading.reply(&error).filter(|_| !out.is_tunnelled);
        reading.judge.fail(error);
        self.gate.drop_held(out);
        self.gate.reset(ToServer, out);
        match reply {
            Some((offset, forged)) => {
                let (offset, bytes) = self.gate.ending_with(offset, &forged);
                self.gate.send_last(offset, &bytes, out);
                self.state = State::Replying(offset, bytes, out.now + limits::RETRANSMISSION);
            }
            None => {
                self.gate.reset(ToClient, out);
                self.gate.forget();
            }
        }
    }

    fn handle_segment(
        &mut self,
        direction: Direction,
        segment: &Segment<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    ) {
        if let Some(verdict) = self.gate.screen(direction, segment, self.is_running, out) {
            return out.judge(ticket, verdict);
        }
        if segment.has(Segment::RST) {
            if self.gate.takes_reset(direction, segment) {
                self.gate.drop_held(out);
                self.gate.forget();
                self.state = State::Reset;
            }
            return out.judge(ticket, Verdict::Accept);
        }
        if self.gate.acknowledges_unseen(direction, segment) {
            out.judge(ticket, Verdict::Drop);
            if self.is_running {
                self.read(out, |reading, _| {
                    Err(reading.judge.refuse("undecided.missing_packets", "data has passed unseen"))
                });
            }
            return;
        }
        let events = self.gate.push(direction, segment, ticket, out);
        self.read(out, |reading, out| {
            let refuse = |reading: &Reading, name, cause| Err(reading.judge.refuse(name, cause));
            if segment.has(Segment::URG) {
                return refuse(
                    reading,
                    "undecided.urgent_data",
                    "hosts differ on which bytes urgent data leaves",
                );
            }
            events.into_iter().try_for_each(|event| match event {
                Event::Data(direction, bytes) => reading.feed(direction, &bytes, out),
                Event::End(direction) => reading.end(direction, out),
                Event::Contradiction(_) => refuse(
                    reading,
                    "undecided.overlapping_segments",
                    "a retransmission has other bytes",
                ),
                Event::Hole(..) => {
                    refuse(reading, "undecided.missing_packets", "too much has come out of order")
                }
                _ => Ok(()),
            })
        });
    }
}

impl Flow for TcpFlow {
    fn handle_packet(
        &mut self,
        direction: Direction,
        packet: &Packet<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    ) {
        let Packet::Tcp(segment) = packet else { return out.judge(ticket, Verdict::Drop) };
        let verdict = match &mut self.state {
            State::Reading(_) => return self.handle_segment(direction, segment, ticket, out),
            State::Passing => {
                self.gate.note_end(direction, segment);
                Verdict::Offload
            }
            // Its first reset may have been lost.
            State::Reset if segment.payload.is_empty() => Verdict::Accept,
            State::Replying(offset, bytes, _) if direction == ToServer => {
                self.gate.hear_out(segment, offset, bytes, out);
                Verdict::Drop
            }
            _ => {
                gate::refuse(direction, segment, out);
                Verdict::Drop
            }
        };
        out.judge(ticket, verdict);
    }

    fn wanted(&self) -> Vec<Evidence> {
        match &self.state {
            State::Reading(reading) => Vec::from_iter(reading.evidence()),
            _ => Vec::new(),
        }
    }

    fn unlock(&mut self, _: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox) {
        self.read(out, |reading, _| reading.unlock(answer));
    }

    fn prove(&mut self, result: Result<(), Reason>, out: &mut Outbox) {
        self.read(out, |reading, _| reading.prove(result));
    }

    fn carrier(&self) -> Option<Carrier> {
        self.gate.carrier()
    }

    fn is_ignored(&self, direction: Direction, packet: &Packet<'_>) -> bool {
        matches!((&self.state, packet), (State::Reading(_), Packet::Tcp(segment)) if self.gate.is_stale(direction, segment))
    }

    fn is_uninspected(&self) -> bool {
        matches!(self.state, State::Passing)
    }

    fn is_replaced_by(&self, packet: &Packet<'_>) -> bool {
        matches!(packet, Packet::Tcp(segment) if self.gate.is_replaced_by(segment))
    }

    fn standing(&self) -> Standing {
        match &self.state {
            State::Reading(_) if self.gate.is_closed() => Standing::Over,
            State::Reading(_) if !self.gate.is_established() => Standing::Opening,
            State::Reading(_) => Standing::Established,
            State::Passing if !self.gate.is_closed() && self.stays => Standing::Established,
            _ => Standing::Over,
        }
    }

    fn is_busy(&self) -> bool {
        match &self.state {
            State::Reading(_) => !self.gate.is_settled(),
            State::Replying(_, bytes, _) => !bytes.is_empty(),
            _ => false,
        }
    }

    fn tick(&mut self, out: &mut Outbox) {
        match &mut self.state {
            State::Reading(_) => {
                self.gate.tick(out);
                self.read(out, Reading::tick);
            }
            State::Replying(offset, bytes, next) if *next <= out.now => {
                *next = out.now + 2 * limits::RETRANSMISSION;
                self.gate.send_last(*offset, bytes, out);
            }
            _ => {}
        }
    }

    fn cost(&self) -> usize {
        self.gate.cost()
            + if let State::Reading(reading) = &self.state { reading.cost() } else { 0 }
    }

    fn abandon(&mut self, out: &mut Outbox) {
        self.gate.drop_held(out);
    }
}

//! Inspects one TCP connection: `streams` works out how far each direction may pass, and `gate` holds the rest.

mod editor;
mod gate;
mod streams;

use std::time::Instant;

use bb_decrypt::{Event, Evidence, Packet, Segment, Subject};
use bb_inspector::{Error, Forwarded};
use bb_key_sharing::Grant;
use bb_key_sharing::in_band::Carrier;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::action::Outbox;
use crate::flow::{Flow, Phase, Unkeyed};
use crate::{Ticket, Verdict, limits};
use gate::Gate;
use streams::Streams;

pub struct TcpFlow {
    gate: Gate,
    state: State,
    is_running: bool,
    cannot_offload: bool,
}

enum State {
    Inspected(Box<Streams>),
    /// Nothing more is inspected.
    Passing,
    /// The client is sent these bytes from this offset, and again at this time until it has them.
    Replying(u64, Vec<u8>, Instant),
    /// The flow is blocked, and its packets are answered with resets.
    Blocked,
    /// The client or the server has reset the connection.
    Reset,
}

impl TcpFlow {
    /// A flow that `has_start`, or else is joined in the middle of its connection.
    pub fn new(ends: bb_engine::Flow, judge: Forwarded, has_start: bool, out: &mut Outbox) -> Self {
        let state = State::Inspected(Streams::new(judge).into());
        let cannot_offload = out.is_tunnelled || out.is_local;
        let mut flow =
            Self { gate: Gate::new(ends), state, is_running: !has_start, cannot_offload };
        if flow.is_running {
            flow.read(out, |streams, out| streams.join_running(out));
        }
        flow
    }

    /// Runs `work` on the streams, and then has the gate release what they have cleared.
    fn read(
        &mut self,
        out: &mut Outbox,
        work: impl FnOnce(&mut Streams, &mut Outbox) -> Result<(), Error>,
    ) {
        let State::Inspected(streams) = &mut self.state else { return };
        if let Err(error) = work(streams, out) {
            return self.block(error, out);
        }
        for direction in Direction::BOTH {
            self.gate.clear(direction, streams.progress(direction), out);
        }
        let is_settled = self.gate.is_settled() && !streams.is_looking();
        if is_settled
            && let State::Inspected(streams) = std::mem::replace(&mut self.state, State::Passing)
        {
            streams.judge.offload();
            self.gate.forget();
        }
    }

    fn block(&mut self, error: Error, out: &mut Outbox) {
        let State::Inspected(mut streams) = std::mem::replace(&mut self.state, State::Blocked)
        else {
            return;
        };
        let reply = streams.reply(&error).filter(|_| !out.is_tunnelled);
        streams.judge.fail(error);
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
                self.read(out, |streams, _| {
                    Err(streams.judge.refuse("undecided.missing_packets", "data has passed unseen"))
                });
            }
            return;
        }
        let events = self.gate.push(direction, segment, ticket, out);
        self.read(out, |streams, out| {
            let refuse = |streams: &Streams, name, cause| Err(streams.judge.refuse(name, cause));
            if segment.has(Segment::URG) {
                let cause = "hosts differ on which bytes urgent data leaves";
                return refuse(streams, "undecided.urgent_data", cause);
            }
            events.into_iter().try_for_each(|event| match event {
                Event::Data(direction, bytes) => streams.feed(direction, &bytes, out),
                Event::End(direction) => streams.end(direction, out),
                Event::Contradiction(_) => {
                    let cause = "a retransmission has other bytes";
                    refuse(streams, "undecided.overlapping_segments", cause)
                }
                Event::Hole(..) => {
                    refuse(streams, "undecided.missing_packets", "too much has come out of order")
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
            State::Inspected(_) => return self.handle_segment(direction, segment, ticket, out),
            State::Passing => {
                self.gate.note_end(direction, segment);
                Verdict::Offload
            }
            // Its first reset may have been lost.
            State::Reset if segment.payload.is_empty() => Verdict::Accept,
            State::Replying(offset, bytes, _) if direction == ToServer => {
                self.gate.handle_while_replying(segment, offset, bytes, out);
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
            State::Inspected(streams) => Vec::from_iter(streams.evidence()),
            _ => Vec::new(),
        }
    }

    fn handle_keys(&mut self, _: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox) {
        self.read(out, |streams, _| streams.handle_keys(answer));
    }

    fn prove(&mut self, result: Result<(), Error>, out: &mut Outbox) {
        self.read(out, |streams, _| streams.prove(result));
    }

    fn carrier(&self) -> Option<Carrier> {
        self.gate.carrier()
    }

    fn is_ignored(&self, direction: Direction, packet: &Packet<'_>) -> bool {
        matches!((&self.state, packet), (State::Inspected(_), Packet::Tcp(segment)) if self.gate.is_stale(direction, segment))
    }

    fn is_uninspected(&self) -> bool {
        matches!(self.state, State::Passing)
    }

    fn is_replaced_by(&self, packet: &Packet<'_>) -> bool {
        matches!(packet, Packet::Tcp(segment) if self.gate.is_replaced_by(segment))
    }

    fn phase(&self) -> Phase {
        match &self.state {
            State::Inspected(_) if self.gate.is_closed() => Phase::Over,
            State::Inspected(_) if !self.gate.is_established() => Phase::Starting,
            State::Inspected(_) => Phase::Established,
            State::Passing if !self.gate.is_closed() && self.cannot_offload => Phase::Established,
            _ => Phase::Over,
        }
    }

    fn is_busy(&self) -> bool {
        match &self.state {
            State::Inspected(_) => !self.gate.is_settled(),
            State::Replying(_, bytes, _) => !bytes.is_empty(),
            _ => false,
        }
    }

    fn tick(&mut self, out: &mut Outbox) {
        match &mut self.state {
            State::Inspected(_) => {
                self.gate.tick(out);
                self.read(out, Streams::tick);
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
            + if let State::Inspected(streams) = &self.state { streams.cost() } else { 0 }
    }

    fn abandon(&mut self, out: &mut Outbox) {
        self.gate.drop_held(out);
    }
}

//! Holds, splits and passes the datagrams of one QUIC connection.

use std::time::{Duration, Instant};

use bb_classifier::{Protocol, Treatment};
use bb_decrypt::quic::{self, Connection, Header, Kind, PacketOutcome};
use bb_decrypt::tls::Message;
use bb_decrypt::{Clear, Datagram, DecryptError, Evidence, Packet, Subject};
use bb_inspector::{Error, Forwarded};
use bb_key_sharing::Grant;
use bb_key_sharing::in_band::Carrier;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::action::Outbox;
use crate::flow::{Flow, Phase, Unkeyed};
use crate::{Ticket, Verdict, limits};

pub struct QuicFlow {
    /// The addresses of the last packet that was accepted as this flow's.
    ends: bb_engine::Flow,
    state: State,
    /// The held packets, in the order in which they came.
    held: Vec<Held>,
    cannot_offload: bool,
}

enum State {
    Inspected(Box<Inspection>),
    Passing,
    /// Holds the packets that close the connection for each receiver, and whether it had been confirmed.
    Blocked([Option<Vec<u8>>; 2], bool),
}

struct Inspection {
    judge: Forwarded,
    connection: Connection,
    /// Whether the connection is decrypted. `None` until it is classified.
    needs_keys: Option<bool>,
    is_proving: bool,
    has_passed_one: bool,
}

struct Held {
    direction: Direction,
    /// `None` if the rest of the datagram has passed, so that these bytes are sent by themselves.
    ticket: Option<Ticket>,
    bytes: Vec<u8>,
    /// Whether the bytes have been inspected, and wait only for the name lookup.
    is_read: bool,
    since: Instant,
}

/// A datagram's packets, split into the ones that pass and the ones that wait.
#[derive(Default)]
struct Partition {
    /// The packets that pass, or `None` if all do.
    passing: Option<Vec<u8>>,
    waiting: Vec<u8>,
}

impl QuicFlow {
    /// A flow for a new `connection`, or else for traffic whose first datagram seen is `first`.
    pub fn new(
        ends: bb_engine::Flow,
        mut judge: Forwarded,
        connection: Option<Connection>,
        first: &[u8],
        out: &mut Outbox,
    ) -> Self {
        let state = match connection {
            Some(connection) => State::Inspected(Box::new(Inspection {
                judge,
                connection,
                needs_keys: None,
                is_proving: false,
                has_passed_one: false,
            })),
            None => match admit_unread(&mut judge, first) {
                Ok(()) => {
                    judge.offload();
                    State::Passing
                }
                Err(error) => {
                    judge.fail(error);
                    State::Blocked([None, quic::version_negotiation(first)], false)
                }
            },
        };
        Self { ends, state, held: Vec::new(), cannot_offload: out.is_tunnelled || out.is_local }
    }

    /// The connection, while it is inspected.
    fn connection(&self) -> Option<&Connection> {
        if let State::Inspected(inspection) = &self.state {
            Some(&inspection.connection)
        } else {
            None
        }
    }

    fn judge(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ticket: Option<Ticket>,
        (is_read, ends): (bool, bb_engine::Flow),
        out: &mut Outbox,
    ) {
        let packet = |direction, payload: &[u8]| ip_packet(ends, direction, payload);
        let partition = match &mut self.state {
            State::Inspected(inspection) if !is_read => inspection.partition(direction, bytes, out),
            _ => Ok(Partition::default()),
        };
        let Partition { passing, mut waiting } = partition.unwrap_or_else(|error| {
            self.block(error, out);
            Partition::default()
        });
        let inspection = match &mut self.state {
            State::Inspected(inspection) => inspection,
            State::Passing => {
                let whole = || packet(direction, bytes);
                return self.pass(direction, ticket, Verdict::Offload, whole, out);
            }
            State::Blocked(endings, _) => {
                // Each reply is smaller than what it answers, so two such parties cannot keep each other going.
                let back = direction.reverse();
                let ending = endings[back as usize].as_ref();
                let ending = ending.filter(|ending| ending.len() < bytes.len());
                out.send(back, ending.and_then(|ending| packet(back, ending)));
                return out.drop_all(ticket);
            }
        };
        if out.is_authentic {
            self.ends = ends;
        }
        // Two packets that are queued before their flow's first has left can get two ports from a NAT.
        let is_racing =
            !inspection.connection.is_answered() && inspection.has_passed_one && !out.is_tunnelled;
        let (is_proving, payload) = (inspection.is_proving, passing.as_deref().unwrap_or(bytes));
        inspection.has_passed_one |= !is_proving && !payload.is_empty();
        let mut ticket = ticket;
        if is_proving && !payload.is_empty() {
            let own = if passing.is_none() { ticket.take() } else { None };
            self.hold(direction, own, payload.into(), true, out);
        } else if out.is_tunnelled && passing.is_some() {
            // Nothing in a tunnel can be cut in two, and a client has no keys to give without all of its server's handshake.
            match (direction == ToClient || waiting.is_empty()) && !payload.is_empty() {
                true => self.pass(direction, ticket.take(), Verdict::Accept, || None, out),
                false if !waiting.is_empty() => waiting = bytes.into(),
                false => {}
            }
        } else if is_racing && !payload.is_empty() {
            out.send(direction, packet(direction, payload));
        } else if !payload.is_empty() {
            let verdict = match passing {
                Some(_) => packet(direction, payload).map_or(Verdict::Drop, Verdict::Replace),
                None => Verdict::Accept,
            };
            self.pass(direction, ticket.take(), verdict, || packet(direction, payload), out);
        }
        let own = ticket.take_if(|_| waiting.len() == bytes.len());
        out.drop_all(ticket);
        if !waiting.is_empty() {
            self.hold(direction, own, waiting, false, out);
        }
    }

    fn pass(
        &self,
        direction: Direction,
        ticket: Option<Ticket>,
        verdict: Verdict,
        packet: impl FnOnce() -> Option<Vec<u8>>,
        out: &mut Outbox,
    ) {
        match ticket {
            Some(ticket) => out.judge(ticket, verdict),
            None => out.send(direction, packet()),
        }
    }

    fn hold(
        &mut self,
        direction: Direction,
        ticket: Option<Ticket>,
        bytes: Vec<u8>,
        is_read: bool,
        out: &mut Outbox,
    ) {
        let is_confirmed = self.connection().is_some_and(Connection::is_confirmed);
        let has_room = out.has_room(self.held.len())
            && (is_confirmed || self.held.len() < limits::MAX_EARLY_PACKETS);
        match has_room && !out.is_short_of_memory {
            true => self.held.push(Held { direction, ticket, bytes, is_read, since: out.now }),
            false => out.drop_all(ticket),
        }
    }

    /// Runs `work` on the inspected connection, and then retries all held packets.
    fn resume(
        &mut self,
        out: &mut Outbox,
        work: impl FnOnce(&mut Inspection) -> Result<(), Error>,
    ) {
        let State::Inspected(inspection) = &mut self.state else { return };
        match work(inspection) {
            Ok(()) => std::mem::take(&mut self.held).into_iter().for_each(|held| {
                self.judge(held.direction, &held.bytes, held.ticket, (held.is_read, self.ends), out)
            }),
            Err(error) => self.block(error, out),
        }
        self.settle();
    }

    /// Offloads the flow to the kernel, once there is nothing more to inspect.
    fn settle(&mut self) {
        let is_done = |inspection: &Inspection| {
            inspection.needs_keys == Some(false)
                && !inspection.is_proving
                && (!inspection.judge.is_looking() || inspection.connection.is_confirmed())
        };
        if matches!(&self.state, State::Inspected(inspection) if self.held.is_empty() && is_done(inspection))
            && let State::Inspected(inspection) = std::mem::replace(&mut self.state, State::Passing)
        {
            inspection.judge.offload();
        }
    }

    fn block(&mut self, error: Error, out: &mut Outbox) {
        let State::Inspected(inspection) = std::mem::replace(&mut self.state, State::Passing)
        else {
            return;
        };
        let endings = Direction::BOTH.map(|direction| inspection.connection.ending(direction));
        for (direction, ending) in Direction::BOTH.into_iter().zip(&endings) {
            let packet = ending.as_ref().and_then(|ending| ip_packet(self.ends, direction, ending));
            out.send(direction, packet);
        }
        self.state = State::Blocked(endings, inspection.connection.is_confirmed());
        inspection.judge.fail(error);
        self.abandon(out);
    }
}

fn ip_packet(ends: bb_engine::Flow, direction: Direction, payload: &[u8]) -> Option<Vec<u8>> {
    let (source, destination) = ends.parties(direction);
    Packet::Udp(Datagram { source, destination, payload }).to_ip()
}

/// Classifies a datagram that starts no readable connection, and fails unless it may pass.
fn admit_unread(judge: &mut Forwarded, first: &[u8]) -> Result<(), Error> {
    if Header::parse(first).is_some_and(|header| header.kind == Kind::OneRtt) {
        let classified = judge.classify_as(Protocol::Running)?;
        return judge.miss_start(&classified);
    }
    // A hello in another version would get round the lines and the rules that read one.
    let classified = judge.classify_as(Protocol::Other)?;
    if classified.line.treatment == Treatment::Pass && !classified.may_share_keys {
        return Ok(());
    }
    Err(judge.refuse("undecided.unsupported", "it does not start as QUIC of version 1 or 2"))
}

impl Inspection {
    fn partition(
        &mut self,
        direction: Direction,
        datagram: &[u8],
        out: &mut Outbox,
    ) -> Result<Partition, Error> {
        let (mut partition, mut at, mut has_initial) = (Partition::default(), 0, false);
        for packet in quic::packets(datagram) {
            let outcome = self.feed(direction, packet, out)?;
            if outcome != PacketOutcome::Passes {
                partition.passing.get_or_insert_with(|| datagram[..at].into());
            }
            match (outcome, &mut partition.passing) {
                (PacketOutcome::Passes, Some(passing)) => passing.extend(packet),
                (PacketOutcome::Waits, _) => partition.waiting.extend(packet),
                _ => {}
            }
            has_initial |= outcome == PacketOutcome::Passes
                && Header::parse(packet).is_some_and(|header| header.kind == Kind::Initial);
            at += packet.len();
        }
        // A datagram with an Initial packet must keep its size. Zeros after a short header would be a part of its packet.
        let ends_short = |passing: &Vec<u8>| {
            let last = quic::packets(passing).last().and_then(Header::parse);
            last.is_some_and(|last| last.kind == Kind::OneRtt)
        };
        let passing = partition.passing.as_mut();
        if let Some(passing) = passing.filter(|passing| has_initial && !ends_short(passing)) {
            passing.resize(datagram.len(), 0);
        }
        partition.passing.take_if(|passing| passing == datagram);
        for each in Direction::BOTH {
            out.ids.extend(self.connection.new_ids(each).into_iter().map(|id| (each, id)));
        }
        Ok(partition)
    }

    fn feed(
        &mut self,
        direction: Direction,
        packet: &[u8],
        out: &mut Outbox,
    ) -> Result<PacketOutcome, Error> {
        let mut clear = Vec::new();
        let outcome = match self.connection.handle_packet(direction, packet, &mut clear) {
            Ok(outcome) => outcome,
            // Anyone can read an Initial packet, and no line lets two versions of a stream pass.
            Err(cause) if self.needs_keys != Some(true) || cause == DecryptError::Contradiction => {
                let event = format!("undecided.{}", cause.name());
                return Err(self.judge.refuse(&event, &cause.to_string()));
            }
            Err(cause) => self.give_up(&Unkeyed::Failed(cause)).map(|()| PacketOutcome::Passes)?,
        };
        out.is_authentic |= outcome == PacketOutcome::Passes;
        if let (None, Some(Clear::Message(Message::Hello(hello)))) =
            (self.needs_keys, clear.first())
        {
            let classified = self.judge.classify_quic(hello)?;
            self.needs_keys = Some(classified.line.treatment == Treatment::SharedKeys);
            self.is_proving = classified.proof.is_some();
            out.proof = classified.proof;
        }
        self.inspect(direction, clear)?;
        let outcome = if self.needs_keys == Some(false) { PacketOutcome::Passes } else { outcome };
        if outcome == PacketOutcome::Passes && self.needs_keys.is_some() {
            self.judge.handle_bytes(direction, packet, false)?;
        }
        Ok(outcome)
    }

    fn inspect(&mut self, direction: Direction, clear: Vec<Clear>) -> Result<(), Error> {
        if self.connection.has_opened() {
            self.judge.note_keys();
        }
        let is_http3 = self.connection.is_http3();
        clear.into_iter().try_for_each(|clear| self.judge.inspect(direction, clear, is_http3))
    }

    fn give_up(&mut self, unkeyed: &Unkeyed) -> Result<(), Error> {
        self.needs_keys = Some(false);
        unkeyed.report(&mut self.judge)
    }
}

impl Flow for QuicFlow {
    fn handle_packet(
        &mut self,
        direction: Direction,
        packet: &Packet<'_>,
        ticket: Ticket,
        out: &mut Outbox,
    ) {
        let Packet::Udp(Datagram { source, destination, payload }) = *packet else {
            return out.judge(ticket, Verdict::Drop);
        };
        let (client, server) =
            if direction == ToServer { (source, destination) } else { (destination, source) };
        let was_unclassified =
            matches!(&self.state, State::Inspected(inspection) if inspection.needs_keys.is_none());
        let ends = bb_engine::Flow::new(client, server);
        self.judge(direction, payload, Some(ticket), (false, ends), out);
        match was_unclassified && !self.held.is_empty() {
            true => self.resume(out, |_| Ok(())),
            false => self.settle(),
        }
    }

    fn wanted(&self) -> Vec<Evidence> {
        match &self.state {
            State::Inspected(inspection) if inspection.needs_keys == Some(true) => {
                Vec::from_iter(inspection.connection.evidence())
            }
            _ => Vec::new(),
        }
    }

    fn handle_keys(&mut self, _: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox) {
        self.resume(out, |inspection| {
            let mut clear = Vec::new();
            match answer.and_then(|grant| {
                inspection.connection.unlock(grant.keys, &mut clear).map_err(Unkeyed::Failed)
            }) {
                Ok(()) => inspection.inspect(ToClient, clear),
                Err(unkeyed) => inspection.give_up(&unkeyed),
            }
        });
    }

    fn prove(&mut self, result: Result<(), Error>, out: &mut Outbox) {
        self.resume(out, |inspection| {
            inspection.is_proving = false;
            result
        });
    }

    fn carrier(&self) -> Option<Carrier> {
        Some(Carrier::Udp)
    }

    fn is_uninspected(&self) -> bool {
        match &self.state {
            State::Inspected(inspection) => inspection.needs_keys == Some(false),
            state => matches!(state, State::Passing),
        }
    }

    fn owns(&self, direction: Direction, header: &Header<'_>) -> bool {
        match &self.state {
            State::Inspected(inspection) => inspection.connection.owns(direction, header),
            state => matches!(state, State::Passing),
        }
    }

    fn phase(&self) -> Phase {
        match &self.state {
            State::Inspected(inspection) if !inspection.connection.is_confirmed() => {
                Phase::Starting
            }
            State::Inspected(inspection) if !inspection.connection.is_closed() => {
                Phase::Established
            }
            State::Passing if self.cannot_offload => Phase::Established,
            // So a flood of hellos that are refused counts against its sender.
            State::Blocked(_, false) => Phase::Starting,
            _ => Phase::Over,
        }
    }

    fn idle_timeout(&self) -> Duration {
        limits::QUIC_IDLE_TIMEOUT
    }

    fn is_busy(&self) -> bool {
        !self.held.is_empty()
    }

    fn tick(&mut self, out: &mut Outbox) {
        let now = out.now;
        let late = self.held.extract_if(.., |held| now - held.since > limits::MAX_HOLD);
        out.drop_all(late.filter_map(|held| held.ticket));
    }

    fn cost(&self) -> usize {
        let own = self.connection().map_or(0, Connection::cost);
        own + self.held.iter().map(|held| held.bytes.len()).sum::<usize>()
    }

    fn abandon(&mut self, out: &mut Outbox) {
        out.drop_all(self.held.drain(..).filter_map(|held| held.ticket));
    }
}

//! One QUIC connection.

use std::time::{Duration, Instant};

use bb_classifier::{Protocol, Treatment};
use bb_decrypt::quic::{self, Connection, Header, Kind, PacketOutcome};
use bb_decrypt::tls::Message;
use bb_decrypt::{Clear, Datagram, DecryptError, Evidence, Packet, Subject};
use bb_https::{Error, Reason};
use bb_inspector::Forwarded;
use bb_key_sharing::Grant;
use bb_key_sharing::in_band::Carrier;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::action::Outbox;
use crate::flow::{Flow, Standing, Unkeyed};
use crate::{Ticket, Verdict, limits};

pub struct QuicFlow {
    /// Those of its last packet that was read.
    ends: bb_engine::Flow,
    state: State,
    /// In the order in which they came.
    held: Vec<Held>,
    /// No kernel can take it over.
    stays: bool,
}

enum State {
    Reading(Box<Reading>),
    Passing,
    /// With the packets that end it for each direction's receiver, and whether it had been confirmed.
    Blocked([Option<Vec<u8>>; 2], bool),
}

struct Reading {
    judge: Forwarded,
    connection: Connection,
    /// Once it is classified: whether it is decrypted.
    needs_keys: Option<bool>,
    is_proving: bool,
    has_passed_one: bool,
}

struct Held {
    direction: Direction,
    /// With none, the rest of its datagram has passed, and these bytes are sent by themselves.
    ticket: Option<Ticket>,
    bytes: Vec<u8>,
    /// It has been read, and waits only for its name's proof.
    is_read: bool,
    since: Instant,
}

/// What is to become of a datagram's packets.
#[derive(Default)]
struct Sorted {
    /// Those that pass, unless that is all of them.
    passing: Option<Vec<u8>>,
    waiting: Vec<u8>,
}

impl QuicFlow {
    /// One that starts with `connection`, or else whose first datagram to be seen is `first`.
    pub fn new(
        ends: bb_engine::Flow,
        mut judge: Forwarded,
        connection: Option<Connection>,
        first: &[u8],
        out: &mut Outbox,
    ) -> Self {
        let state = match connection {
            Some(connection) => State::Reading(
                Reading {
                    judge,
                    connection,
                    needs_keys: None,
                    is_proving: false,
                    has_passed_one: false,
                }
                .into(),
            ),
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
        Self { ends, state, held: Vec::new(), stays: out.is_tunnelled || out.is_local }
    }

    fn judge(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ticket: Option<Ticket>,
        (is_read, ends): (bool, bb_engine::Flow),
        out: &mut Outbox,
    ) {
        let packet = |direction, payload: &[u8]| {
            let (source, destination) = ends.parties(direction);
            Packet::Udp(Datagram { source, destination, payload }).to_ip()
        };
        let sorted = match &mut self.state {
            State::Reading(reading) if !is_read => reading.sort(direction, bytes, out),
            _ => Ok(Sorted::default()),
        };
        let Sorted { passing, mut waiting } = sorted.unwrap_or_else(|error| {
            self.block(error, out);
            Sorted::default()
        });
        let reading = match &mut self.state {
            State::Reading(reading) => reading,
            State::Passing => {
                return self.pass(
                    direction,
                    ticket,
                    Verdict::Offload,
                    || packet(direction, bytes),
                    out,
                );
            }
            State::Blocked(endings, _) => {
                // Each is smaller than what it answers, so two such parties cannot keep each other going.
                let ending = endings[direction.reverse() as usize]
                    .as_ref()
                    .filter(|ending| ending.len() < bytes.len());
                out.send(
                    direction.reverse(),
                    ending.and_then(|ending| packet(direction.reverse(), ending)),
                );
                return ticket.into_iter().for_each(|ticket| out.judge(ticket, Verdict::Drop));
            }
        };
        if out.is_authentic {
            self.ends = ends;
        }
        // Two packets that are queued before their flow's first has left can get two ports from a NAT.
        let is_racing =
            !reading.connection.is_answered() && reading.has_passed_one && !out.is_tunnelled;
        let (is_proving, payload) = (reading.is_proving, passing.as_deref().unwrap_or(bytes));
        reading.has_passed_one |= !is_proving && !payload.is_empty();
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
            let verdict = if passing.is_some() {
                packet(direction, payload).map_or(Verdict::Drop, Verdict::Replace)
            } else {
                Verdict::Accept
            };
            self.pass(direction, ticket.take(), verdict, || packet(direction, payload), out);
        }
        let own = ticket.take_if(|_| waiting.len() == bytes.len());
        ticket.into_iter().for_each(|ticket| out.judge(ticket, Verdict::Drop));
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
        let is_confirmed =
            matches!(&self.state, State::Reading(reading) if reading.connection.is_confirmed());
        let has_room = out.has_room(self.held.len())
            && (is_confirmed || self.held.len() < limits::MAX_EARLY_PACKETS);
        match has_room && !out.is_short_of_memory {
            true => self.held.push(Held { direction, ticket, bytes, is_read, since: out.now }),
            false => ticket.into_iter().for_each(|ticket| out.judge(ticket, Verdict::Drop)),
        }
    }

    /// Lets the reading do something, and then tries all that is held.
    fn resume(&mut self, out: &mut Outbox, work: impl FnOnce(&mut Reading) -> Result<(), Error>) {
        let State::Reading(reading) = &mut self.state else { return };
        match work(reading) {
            Ok(()) => std::mem::take(&mut self.held).into_iter().for_each(|held| {
                self.judge(held.direction, &held.bytes, held.ticket, (held.is_read, self.ends), out)
            }),
            Err(error) => self.block(error, out),
        }
        self.settle();
    }

    /// Hands it to the kernel, once there is nothing more to see.
    fn settle(&mut self) {
        let is_done = |reading: &Reading| {
            reading.needs_keys == Some(false)
                && !reading.is_proving
                && (!reading.judge.is_looking() || reading.connection.is_confirmed())
        };
        if matches!(&self.state, State::Reading(reading) if self.held.is_empty() && is_done(reading))
            && let State::Reading(reading) = std::mem::replace(&mut self.state, State::Passing)
        {
            reading.judge.offload();
        }
    }

    fn block(&mut self, error: Error, out: &mut Outbox) {
        let State::Reading(reading) = std::mem::replace(&mut self.state, State::Passing) else {
            return;
        };
        let endings = Direction::BOTH.map(|direction| reading.connection.ending(direction));
        for (direction, ending) in Direction::BOTH.into_iter().zip(&endings) {
            let (source, destination) = self.ends.parties(direction);
            out.send(
                direction,
                ending.as_ref().and_then(|payload| {
                    Packet::Udp(Datagram { source, destination, payload }).to_ip()
                }),
            );
        }
        self.state = State::Blocked(endings, reading.connection.is_confirmed());
        reading.judge.fail(error);
        self.abandon(out);
    }
}

/// Classifies what is not the start of a connection that can be followed, and fails unless it may pass.
fn admit_unread(judge: &mut Forwarded, first: &[u8]) -> Result<(), Error> {
    if Header::parse(first).is_some_and(|header| header.kind == Kind::OneRtt) {
        return judge
            .classify_as(Protocol::Running)
            .and_then(|classified| judge.miss_start(&classified));
    }
    // A hello in another version would get round the lines and the rules that read one.
    let classified = judge.classify_as(Protocol::Other)?;
    match classified.line.treatment == Treatment::Pass && !classified.may_share_keys {
        true => Ok(()),
        false => {
            Err(judge
                .refuse("undecided.unsupported", "it does not start as QUIC of version 1 or 2"))
        }
    }
}

impl Reading {
    fn sort(
        &mut self,
        direction: Direction,
        datagram: &[u8],
        out: &mut Outbox,
    ) -> Result<Sorted, Error> {
        let (mut sorted, mut at, mut has_initial) = (Sorted::default(), 0, false);
        for packet in quic::packets(datagram) {
            let fate = self.feed(direction, packet, out)?;
            if fate != PacketOutcome::Passes {
                sorted.passing.get_or_insert_with(|| datagram[..at].into());
            }
            match (fate, &mut sorted.passing) {
                (PacketOutcome::Passes, Some(passing)) => passing.extend(packet),
                (PacketOutcome::Waits, _) => sorted.waiting.extend(packet),
                _ => {}
            }
            has_initial |= fate == PacketOutcome::Passes
                && Header::parse(packet).is_some_and(|header| header.kind == Kind::Initial);
            at += packet.len();
        }
        // A datagram with an Initial packet must keep its size. Zeros after a short header would be a part of its packet.
        let ends_short = |passing: &Vec<u8>| {
            quic::packets(passing)
                .last()
                .and_then(Header::parse)
                .is_some_and(|last| last.kind == Kind::OneRtt)
        };
        if let Some(passing) =
            sorted.passing.as_mut().filter(|passing| has_initial && !ends_short(passing))
        {
            passing.resize(datagram.len(), 0);
        }
        sorted.passing.take_if(|passing| passing == datagram);
        out.ids.extend(
            Direction::BOTH.into_iter().flat_map(|each| {
                self.connection.new_ids(each).into_iter().map(move |id| (each, id))
            }),
        );
        Ok(sorted)
    }

    fn feed(
        &mut self,
        direction: Direction,
        packet: &[u8],
        out: &mut Outbox,
    ) -> Result<PacketOutcome, Error> {
        let mut clear = Vec::new();
        let fate = match self.connection.handle_packet(direction, packet, &mut clear) {
            Ok(fate) => fate,
            // Anyone can read an Initial packet, and no line lets two versions of a stream pass.
            Err(cause) if self.needs_keys != Some(true) || cause == DecryptError::Contradiction => {
                return Err(self
                    .judge
                    .refuse(&format!("undecided.{}", cause.name()), &cause.to_string()));
            }
            Err(cause) => self.give_up(&Unkeyed::Failed(cause)).map(|()| PacketOutcome::Passes)?,
        };
        out.is_authentic |= fate == PacketOutcome::Passes;
        if let (None, Some(Clear::Message(Message::Hello(hello)))) =
            (self.needs_keys, clear.first())
        {
            let classified = self.judge.classify_quic(hello)?;
            (self.needs_keys, self.is_proving) = (
                Some(classified.line.treatment == Treatment::SharedKeys),
                classified.proof.is_some(),
            );
            out.proof = classified.proof;
        }
        self.inspect(direction, clear)?;
        let fate = if self.needs_keys == Some(false) { PacketOutcome::Passes } else { fate };
        if fate == PacketOutcome::Passes && self.needs_keys.is_some() {
            self.judge.carry(direction, packet, false)?;
        }
        Ok(fate)
    }

    fn inspect(&mut self, direction: Direction, clear: Vec<Clear>) -> Result<(), Error> {
        if self.connection.has_opened() {
            self.judge.note_keys();
        }
        let inspect =
            if self.connection.is_http3() { Forwarded::inspect_http3 } else { Forwarded::inspect };
        clear.into_iter().try_for_each(|clear| inspect(&mut self.judge, direction, clear))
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
            matches!(&self.state, State::Reading(reading) if reading.needs_keys.is_none());
        self.judge(
            direction,
            payload,
            Some(ticket),
            (false, bb_engine::Flow::new(client, server)),
            out,
        );
        match was_unclassified && !self.held.is_empty() {
            true => self.resume(out, |_| Ok(())),
            false => self.settle(),
        }
    }

    fn wanted(&self) -> Vec<Evidence> {
        match &self.state {
            State::Reading(reading) if reading.needs_keys == Some(true) => {
                Vec::from_iter(reading.connection.evidence())
            }
            _ => Vec::new(),
        }
    }

    fn unlock(&mut self, _: Subject, answer: Result<Grant, Unkeyed>, out: &mut Outbox) {
        self.resume(out, |reading| {
            let mut clear = Vec::new();
            match answer.and_then(|grant| {
                reading.connection.unlock(grant.keys, &mut clear).map_err(Unkeyed::Failed)
            }) {
                Ok(()) => reading.inspect(ToClient, clear),
                Err(unkeyed) => reading.give_up(&unkeyed),
            }
        });
    }

    fn prove(&mut self, result: Result<(), Reason>, out: &mut Outbox) {
        self.resume(out, |reading| {
            reading.is_proving = false;
            Ok(result?)
        });
    }

    fn carrier(&self) -> Option<Carrier> {
        Some(Carrier::Udp)
    }

    fn is_uninspected(&self) -> bool {
        match &self.state {
            State::Reading(reading) => reading.needs_keys == Some(false),
            state => matches!(state, State::Passing),
        }
    }

    fn owns(&self, direction: Direction, header: &Header<'_>) -> bool {
        match &self.state {
            State::Reading(reading) => reading.connection.owns(direction, header),
            state => matches!(state, State::Passing),
        }
    }

    fn standing(&self) -> Standing {
        match &self.state {
            State::Reading(reading) if !reading.connection.is_confirmed() => Standing::Opening,
            State::Reading(reading) if !reading.connection.is_closed() => Standing::Established,
            State::Passing if self.stays => Standing::Established,
            // So a flood of hellos that are refused counts against its sender.
            State::Blocked(_, false) => Standing::Opening,
            _ => Standing::Over,
        }
    }

    fn patience(&self) -> Duration {
        limits::QUIC_IDLE_TIMEOUT
    }

    fn is_busy(&self) -> bool {
        !self.held.is_empty()
    }

    fn tick(&mut self, out: &mut Outbox) {
        let now = out.now;
        let late = self.held.extract_if(.., |held| now - held.since > limits::MAX_HOLD);
        late.filter_map(|held| held.ticket).for_each(|ticket| out.judge(ticket, Verdict::Drop));
    }

    fn cost(&self) -> usize {
        let own =
            if let State::Reading(reading) = &self.state { reading.connection.cost() } else { 0 };
        own + self.held.iter().map(|held| held.bytes.len()).sum::<usize>()
    }

    fn abandon(&mut self, out: &mut Outbox) {
        self.held
            .drain(..)
            .filter_map(|held| held.ticket)
            .for_each(|ticket| out.judge(ticket, Verdict::Drop));
    }
}

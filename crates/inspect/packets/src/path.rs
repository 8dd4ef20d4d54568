//! Gives each packet to its flow, and gets the flows their keys.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bb_address::network_of;
use bb_decrypt::quic::{self, Header, Kind};
use bb_decrypt::{Evidence, Keys, Packet, Segment, Subject, esp};
use bb_inspector::{Error, Forwarded, LiveSettings, Settings};
use bb_key_sharing::in_band::{self, Collector, Way};
use bb_key_sharing::{Access, Answer, Grant, Message};
use bb_manifest::{Direction, Timestamp};

use crate::action::Outbox;
use crate::flow::{Flow, Phase, Unkeyed};
use crate::quic::QuicFlow;
use crate::table::{Entry, Origin, Table};
use crate::tcp::TcpFlow;
use crate::tunnel::Tunnel;
use crate::{Action, Key, Ticket, Verdict, limits};

const SWEEP_PERIOD: Duration = Duration::from_secs(2);

/// Judges the packets of one queue.
pub struct Path {
    live: LiveSettings,
    settings: Arc<Settings>,
    table: Table,
    collector: Collector,
    out: Outbox,
    last_sweep: Instant,
    serial: u64,
}

/// A packet that the kernel is forwarding.
pub struct Arrival<'a> {
    /// The ticket to give the packet's verdict for.
    pub ticket: Ticket,
    /// The IP packet.
    pub bytes: &'a [u8],
    /// The packet's input and output interfaces, each only if it is one of the clients' interfaces.
    pub interfaces: [Option<Arc<str>>; 2],
}

/// Where a packet is seen.
struct Place {
    interfaces: [Origin; 2],
    /// The tunnel that the packet is in, the outermost tunnel, and the number of tunnels around the packet.
    tunnel: Option<(Key, Key, usize)>,
}

impl Path {
    /// A path with no flows.
    pub fn new(live: LiveSettings, now: Instant) -> Self {
        let (settings, (table, collector)) = (live.latest(), Default::default());
        Self { live, settings, table, collector, out: Outbox::new(now), last_sweep: now, serial: 0 }
    }

    /// A path on the client's own machine. It asks for keys only by [`Action::Tell`], and is given them by
    /// [`grant`](Self::grant).
    pub fn local(live: LiveSettings, now: Instant) -> Self {
        let mut path = Self::new(live, now);
        path.out.is_local = true;
        path
    }

    /// Gives the flows that wait for a session its keys, for reading only.
    pub fn grant(&mut self, subject: Subject, keys: &Keys, now: Instant) {
        self.set_time(now);
        for key in self.table.waiting_for(subject) {
            let grant = Grant { keys: keys.clone(), access: Access::Read };
            self.step(key, |flow, out| flow.handle_keys(subject, Ok(grant), out));
        }
    }

    /// Handles a packet. Its verdict comes from [`actions`](Self::actions), at once or later.
    pub fn handle_packet(&mut self, arrival: Arrival<'_>, now: Instant) {
        let Arrival { ticket, bytes, interfaces } = arrival;
        self.set_time(now);
        self.out.receive(&ticket);
        self.dispatch(Packet::parse(bytes), ticket, Place { interfaces, tunnel: None });
    }

    /// Whether the packet is mid-connection QUIC with no flow here. If its client moved, another queue has the flow.
    pub fn is_stray(&self, arrival: &Arrival<'_>) -> bool {
        let is_stray = |packet: Packet<'_>| {
            let header = Header::parse(self.quic(&packet, &arrival.interfaces)?)?;
            let key = Key::of(&packet, None).filter(|_| header.kind == Kind::OneRtt)?;
            Some(self.find(&packet, key, &arrival.interfaces).is_none())
        };
        Packet::parse(arrival.bytes).and_then(is_stray).unwrap_or(false)
    }

    /// Handles a message from the channel of the agent at `sender`.
    pub fn handle_message(&mut self, message: &Message, sender: IpAddr, now: Instant) {
        self.set_time(now);
        self.deliver(message, sender, None);
    }

    /// The asks for a session, for an agent that has just claimed it.
    pub fn asks(&mut self, subject: Subject) -> Vec<Vec<u8>> {
        let keys = self.table.waiting_for(subject);
        keys.iter()
            .filter_map(|key| Some(self.table.get(key)?.asks.message(subject)?.into()))
            .collect()
    }

    /// Handles the result of an [`Action::Prove`].
    pub fn prove(&mut self, key: Key, result: Result<(), Error>, now: Instant) {
        self.set_time(now);
        self.step(key, |flow, out| flow.prove(result, out));
    }

    /// Runs timers and picks up new settings. Call it every [`TICK`](limits::TICK).
    pub fn tick(&mut self, now: Instant) {
        self.set_time(now);
        self.settings = self.live.latest();
        let timeout = self.settings.policy.key_timeout;
        for key in self.table.busy() {
            let late = self.table.get(&key).and_then(|entry| entry.asks.late(now, timeout));
            self.step(key, |flow, out| {
                if let Some(subject) = late {
                    flow.handle_keys(subject, Err(Unkeyed::Late(timeout)), out);
                }
                flow.tick(out);
            });
        }
        if now - self.last_sweep >= SWEEP_PERIOD {
            self.last_sweep = now;
            self.table.sweep(&self.settings.policy, &mut self.out);
        }
    }

    /// Forgets every flow.
    pub fn clear(&mut self) {
        self.table.keys().iter().for_each(|key| self.table.remove(key, &mut self.out));
    }

    /// Drains the actions to carry out.
    pub fn actions(&mut self) -> impl Iterator<Item = Action> {
        self.out.actions.drain(..)
    }

    /// Keeps time monotonic. Several threads call the path, so their times may be out of order.
    fn set_time(&mut self, now: Instant) {
        self.out.now = self.out.now.max(now);
    }

    fn dispatch(&mut self, packet: Option<Packet<'_>>, ticket: Ticket, place: Place) {
        self.out.is_tunnelled = place.tunnel.is_some();
        let within = place.tunnel.map(|(tunnel, ..)| [tunnel.client.ip(), tunnel.server.ip()]);
        let key = packet.and_then(|packet| Key::of(&packet, within));
        let Some((packet, key)) = packet.zip(key) else {
            // A fragment could hide what the rules are for.
            let is_other = matches!(packet, Some(Packet::Other(_)));
            return self.out.judge(ticket, if is_other { Verdict::Accept } else { Verdict::Drop });
        };
        let (ends, mut found) = (key, self.find(&packet, key, &place.interfaces));
        if let Some(Ok((known, Direction::ToServer))) = found
            && self.table.get(&known).is_some_and(|entry| entry.flow.is_replaced_by(&packet))
        {
            self.table.remove(&known, &mut self.out);
            found = None;
        }
        let found = found.map(|found| found.map_err(|()| Verdict::Drop));
        let (key, direction) = match found.unwrap_or_else(|| self.admit(&packet, key, &place)) {
            Ok(found) => found,
            Err(verdict) => return self.out.judge(ticket, verdict),
        };
        if in_band::fragment(&packet).is_some() {
            return self.handle_signal(key, direction, &packet, ticket);
        }
        // A blocked connection is remembered for as long as its sender tries.
        let entry = self.table.get(&key);
        if let Some(entry) = entry.filter(|entry| key.is_tcp || entry.flow.phase() != Phase::Over) {
            entry.last = self.out.now;
        }
        self.step(key, |flow, out| flow.handle_packet(direction, &packet, ticket, out));
        if key.serial != 0 && self.out.is_authentic {
            let ends = if direction == Direction::ToServer { ends } else { ends.reverse() };
            self.table.routes.add_ends(key, ends);
        }
    }

    /// The payload of a packet to a port for QUIC, or of one from outside that comes from such a port.
    fn quic<'a>(&self, packet: &Packet<'a>, [from, to]: &[Origin; 2]) -> Option<&'a [u8]> {
        let (Packet::Udp(datagram), ports) = (packet, &self.settings.policy.quic_ports) else {
            return None;
        };
        let is_quic = (from.is_some() && ports.contains(&datagram.destination.port()))
            || (to.is_some() && ports.contains(&datagram.source.port()));
        is_quic.then_some(datagram.payload)
    }

    fn find(
        &self,
        packet: &Packet<'_>,
        key: Key,
        interfaces: &[Origin; 2],
    ) -> Option<Result<(Key, Direction), ()>> {
        let Some(payload) = self.quic(packet, interfaces) else {
            return self.table.find(key, &interfaces[0]);
        };
        let header = Header::parse(payload).filter(|_| in_band::fragment(packet).is_none());
        self.table.find_quic(key, header, &interfaces[0])
    }

    /// Creates a packet's flow, or returns the verdict for a packet that needs no flow or can have none.
    fn admit(
        &mut self,
        packet: &Packet<'_>,
        key: Key,
        place: &Place,
    ) -> Result<(Key, Direction), Verdict> {
        let tunnels = place.tunnel.map_or(0, |(.., tunnels)| tunnels);
        let quic = self.quic(packet, &place.interfaces);
        let connection = quic.and_then(quic::Connection::new);
        let kind = quic.and_then(Header::parse).map(|header| header.kind);
        let is_opaque = matches!(kind, None | Some(Kind::OneRtt | Kind::Unknown));
        let is_first = match packet {
            _ if in_band::fragment(packet).is_some() => return Err(Verdict::Drop),
            Packet::Tcp(segment) if segment.has(Segment::SYN) && segment.has(Segment::ACK) => {
                return Err(Verdict::Drop);
            }
            Packet::Tcp(segment) if segment.has(Segment::SYN) => true,
            Packet::Tcp(segment) if segment.payload.is_empty() => return Err(Verdict::Accept),
            Packet::Tcp(_) => false,
            // Only a client starts a QUIC flow. Early data that has overtaken its hello is sent again.
            _ if quic.is_some() && place.interfaces[0].is_none() => return Err(Verdict::Drop),
            _ if quic.is_some() && (connection.is_some() || is_opaque) => true,
            _ if quic.is_some() => return Err(Verdict::Drop),
            _ if esp::carrier(packet).is_none() => return Err(Verdict::Accept),
            _ if tunnels >= bb_decrypt::limits::MAX_TUNNELS => return Err(Verdict::Drop),
            _ => false,
        };
        let (key, direction, origin) = match &place.interfaces {
            [None, origin] if !is_first => (key.reverse(), Direction::ToClient, origin),
            [origin, _] => (key, Direction::ToServer, origin),
        };
        self.serial += 1;
        let key = Key { serial: if quic.is_some() { self.serial } else { 0 }, ..key };
        let root = place.tunnel.map_or(key, |(_, root, _)| root);
        if !self.table.make_room(root, &self.settings.policy, &mut self.out) {
            self.live.refuse_excess(root.client);
            return Err(Verdict::Drop);
        }
        let interface = place.interfaces.iter().flatten().next().ok_or(Verdict::Drop)?;
        let ends = bb_engine::Flow::new(key.client, key.server);
        let judge = Forwarded::new(&self.live, ends, interface, tunnels > 0, quic.is_some())
            .ok_or(Verdict::Drop)?;
        let flow: Box<dyn Flow> = match (packet, quic) {
            (Packet::Tcp(_), _) => Box::new(TcpFlow::new(ends, judge, is_first, &mut self.out)),
            (_, Some(first)) => {
                self.table.routes.add_ends(key, key.ends());
                if let Some(header) = Header::parse(first).filter(|_| connection.is_some()) {
                    self.table.routes.add_id(key, direction, header.destination.into());
                }
                Box::new(QuicFlow::new(ends, judge, connection, first, &mut self.out))
            }
            _ => Box::new(Tunnel::new(ends, judge)),
        };
        self.table.insert(key, Entry::new(flow, origin.clone(), root, tunnels, self.out.now));
        Ok((key, direction))
    }

    /// Runs `work` on a flow, then sends the flow's due asks and dispatches any packets that it decrypted.
    fn step(&mut self, key: Key, work: impl FnOnce(&mut dyn Flow, &mut Outbox)) {
        let (out, grantee, mut stepped) = (&mut self.out, self.settings.grantee.as_ref(), None);
        (out.is_tunnelled, out.is_short_of_memory) =
            (key.within.is_some(), self.table.is_short_of_memory());
        out.is_authentic = false;
        let is_local = out.is_local;
        let compose = |evidence: Evidence| match is_local {
            true => Some(Message::LocalAsk(evidence.into()).encode()),
            false => grantee.map(|grantee| grantee.ask(evidence)),
        };
        self.table.update(key, out.now, |entry| {
            work(&mut *entry.flow, out);
            let was_asking = !entry.asks.is_empty();
            entry.asks.update(entry.flow.wanted(), compose, out.now);
            let inside = (!out.opened.is_empty()).then(|| (entry.origin.clone(), entry.tunnels));
            stepped = Some((entry.root, was_asking, entry.asks.due(out.now), inside));
        });
        out.ids.drain(..).for_each(|(direction, id)| self.table.routes.add_id(key, direction, id));
        let Some((root, was_asking, asks, inside)) = stepped else { return };
        out.actions.extend(out.proof.take().map(|proof| Action::Prove(key, proof)));
        for (subject, message) in asks {
            if let Some(entry) = self.table.get(&root).filter(|_| !was_asking) {
                entry.signal_allowance = limits::SIGNAL_ALLOWANCE;
            }
            let quote = self.settings.grantee.as_ref().and_then(|grantee| grantee.quote(subject));
            for message in quote.into_iter().chain([message]) {
                self.signal(root, &message);
                self.out.actions.push(Action::Tell(subject, message));
            }
        }
        let Some((origin, tunnels)) = inside else { return };
        for (ticket, direction, inner) in std::mem::take(&mut self.out.opened) {
            let mut hosts = [key.client.ip(), key.server.ip()];
            let mut interfaces = [origin.clone(), None];
            if direction == Direction::ToClient {
                hosts.reverse();
                interfaces.reverse();
            }
            let place = Place { interfaces, tunnel: Some((key, root, tunnels + 1)) };
            self.dispatch(inner.packet(hosts), ticket, place);
        }
    }

    /// Sends a message to a flow's client, in band.
    fn signal(&mut self, root: Key, message: &[u8]) {
        let carrier = self.table.get(&root).and_then(|entry| entry.flow.carrier());
        let Some(carrier) = carrier.filter(|_| !self.out.is_local) else {
            return;
        };
        let packets = Way { ends: [root.server, root.client], carrier }.packets(message);
        let send = |packet| Action::Send(Direction::ToClient, packet);
        self.out.actions.extend(packets.into_iter().map(send));
    }

    fn handle_signal(
        &mut self,
        key: Key,
        direction: Direction,
        packet: &Packet<'_>,
        ticket: Ticket,
    ) {
        let may_pass = |entry: &mut Entry| {
            let left = entry.signal_allowance.checked_sub(ticket.len);
            entry.signal_allowance = left.unwrap_or(0);
            entry.flow.is_uninspected()
                || (left.is_some() && entry.flow.is_ignored(direction, packet))
        };
        let passes =
            self.settings.policy.relays_signals && self.table.get(&key).is_some_and(may_pass);
        self.out.judge(ticket, if passes { Verdict::Accept } else { Verdict::Drop });
        if direction == Direction::ToServer
            && let Some(message) = self.collector.push(packet)
        {
            self.deliver(&message, key.client.ip(), Some(key));
        }
    }

    /// Gives an agent's answer to the flows that wait for it. One that came in band `on` a flow is for that flow alone.
    fn deliver(&mut self, message: &Message, sender: IpAddr, on: Option<Key>) {
        let Some(subject) = message.answers() else { return };
        let mut keys = self.table.waiting_for(subject);
        // Anyone who sees a handshake can claim it, and a refusal takes no secret to make.
        let may_answer = |root: Key| match on {
            Some(on) => root.ends() == on.ends(),
            None => {
                !matches!(message, Message::Refusal(..))
                    || network_of(root.client.ip()) == network_of(sender)
            }
        };
        keys.retain(|key| self.table.get(key).is_some_and(|entry| may_answer(entry.root)));
        let grantee = self.settings.grantee.as_ref().filter(|_| !keys.is_empty());
        let Some(grantee) = grantee else { return };
        let Some(answer) = grantee.handle_message(message, sender, Timestamp::now()) else {
            return;
        };
        for key in keys {
            let answer = match &answer {
                Answer::Granted(grant, _) => Ok((**grant).clone()),
                Answer::Refused(refusal) => Err(Unkeyed::Refused(*refusal)),
            };
            self.step(key, |flow, out| flow.handle_keys(subject, answer, out));
        }
        match (answer, on) {
            (Answer::Granted(_, receipt), Some(root)) => self.signal(root, &receipt),
            (Answer::Granted(_, receipt), None) => {
                self.out.actions.push(Action::Tell(subject, receipt))
            }
            (Answer::Refused(_), _) => {}
        }
    }
}

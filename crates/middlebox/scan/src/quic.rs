//! A capture's QUIC connections.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use bb_decrypt::quic::{self, Connection, Header, Kind, PacketOutcome};
use bb_decrypt::{Clear, Datagram, DecryptError, Evidence, limits};
use bb_engine::{Flow, FlowLogContext, StreamPart};
use bb_inspector::Logs;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::decryption::Keyring;
use crate::inspection::Inspection;
use crate::{Scanner, Stats};

/// Connections that are followed at once. Past it, the oldest is taken as closed.
const MAX_CONNECTIONS: usize = 1 << 14;

/// The first flow ID of a QUIC connection, far from the IDs of TCP connections.
const FIRST_ID: u64 = 1 << 40;

pub struct Quic<'a> {
    scanner: &'a Scanner,
    keyring: &'a Keyring,
    logs: &'a Logs,
    open: BTreeMap<u64, QuicFlow<'a>>,
    /// The flow ID and direction for a packet's source and destination.
    by_ends: HashMap<[SocketAddr; 2], (u64, Direction)>,
    by_id: HashMap<Vec<u8>, (u64, Direction)>,
    count: u64,
}

struct QuicFlow<'a> {
    /// `None` once decryption has failed.
    connection: Option<Connection>,
    waiting: Vec<(Direction, Vec<u8>)>,
    /// The evidence that keys were last looked up with, so that it is not tried again.
    tried: Option<Evidence>,
    handshake: Inspection<'a>,
    /// An inspection for each stream. HTTP/3 has one for all its streams, under `None`.
    streams: BTreeMap<Option<u64>, Inspection<'a>>,
}

impl<'a> Quic<'a> {
    pub fn new(scanner: &'a Scanner, keyring: &'a Keyring, logs: &'a Logs) -> Self {
        let (open, by_ends, by_id) = Default::default();
        Self { scanner, keyring, logs, open, by_ends, by_id, count: FIRST_ID }
    }

    pub fn handle_datagram(&mut self, datagram: Datagram<'_>, stats: &mut Stats) {
        let Some((id, direction)) = self.find(&datagram).or_else(|| self.start(&datagram, stats))
        else {
            return;
        };
        let Some(mut flow) = self.open.remove(&id) else { return };
        if let Some(mut connection) = flow.connection.take() {
            match self.read(&mut flow, &mut connection, direction, datagram.payload) {
                Ok(()) => {
                    for each in Direction::BOTH {
                        self.by_id.extend(
                            connection.new_ids(each).into_iter().map(|new| (new, (id, each))),
                        );
                    }
                    flow.connection = Some(connection);
                }
                Err(cause) => {
                    _ = self.logs.note_sealed(&flow.handshake.eve, cause.name(), &cause, false)
                }
            }
        }
        self.open.insert(id, flow);
        self.by_ends.insert([datagram.source, datagram.destination], (id, direction));
        self.by_ends.insert([datagram.destination, datagram.source], (id, direction.reverse()));
    }

    pub fn finish(mut self, stats: &mut Stats) {
        while self.close_oldest(stats) {}
    }

    fn find(&self, datagram: &Datagram<'_>) -> Option<(u64, Direction)> {
        let header = Header::parse(datagram.payload)?;
        let by_ends = self.by_ends.get(&[datagram.source, datagram.destination]);
        let owns = |(id, direction): &&(u64, Direction)| {
            self.open.get(id).is_some_and(|open| {
                open.connection
                    .as_ref()
                    .map_or(header.kind != Kind::Initial, |own| own.owns(*direction, &header))
            })
        };
        let by_id = || {
            (4..=header.destination.len())
                .find_map(|len| self.by_id.get(&header.destination[..len]).filter(owns))
        };
        by_ends
            .filter(owns)
            .or_else(by_id)
            .or(by_ends.filter(|(_, direction)| *direction == ToClient))
            .copied()
    }

    fn start(&mut self, datagram: &Datagram<'_>, stats: &mut Stats) -> Option<(u64, Direction)> {
        let connection = Some(Connection::new(datagram.payload)?);
        if self.open.len() >= MAX_CONNECTIONS {
            self.close_oldest(stats);
        }
        self.count += 1;
        let eve = FlowLogContext {
            carrier: Some("quic"),
            ..FlowLogContext::new(self.count, Flow::new(datagram.source, datagram.destination))
        };
        let handshake = Inspection::new(self.scanner, self.logs, eve);
        self.open.insert(
            self.count,
            QuicFlow {
                connection,
                waiting: Vec::new(),
                tried: None,
                handshake,
                streams: BTreeMap::new(),
            },
        );
        Some((self.count, ToServer))
    }

    fn close_oldest(&mut self, stats: &mut Stats) -> bool {
        let Some((_, flow)) = self.open.pop_first() else { return false };
        if flow.connection.is_some() && !flow.waiting.is_empty() {
            let cause = DecryptError::Incomplete;
            _ = self.logs.note_sealed(&flow.handshake.eve, cause.name(), &cause, false);
        }
        flow.streams.into_values().for_each(|stream| stream.finish(stats));
        true
    }

    fn read(
        &self,
        flow: &mut QuicFlow<'a>,
        connection: &mut Connection,
        direction: Direction,
        datagram: &[u8],
    ) -> Result<(), DecryptError> {
        quic::packets(datagram)
            .try_for_each(|packet| self.read_packet(flow, connection, direction, packet))?;
        let Some(evidence) =
            connection.evidence().filter(|evidence| Some(evidence) != flow.tried.as_ref())
        else {
            return (flow.waiting.len() * 1200 < limits::MAX_OUT_OF_ORDER)
                .then_some(())
                .ok_or(DecryptError::Incomplete);
        };
        let mut clear = Vec::new();
        match self.keyring.keys(flow.tried.insert(evidence)) {
            // More of the handshake may follow.
            Err(DecryptError::Incomplete) => return Ok(()),
            keys => connection.unlock(keys?, &mut clear)?,
        }
        clear.into_iter().for_each(|clear| self.inspect(flow, false, ToClient, clear));
        let waiting = std::mem::take(&mut flow.waiting);
        waiting.into_iter().try_for_each(|(direction, packet)| {
            self.read_packet(flow, connection, direction, &packet)
        })
    }

    fn read_packet(
        &self,
        flow: &mut QuicFlow<'a>,
        connection: &mut Connection,
        direction: Direction,
        packet: &[u8],
    ) -> Result<(), DecryptError> {
        let mut clear = Vec::new();
        if connection.handle_packet(direction, packet, &mut clear)? == PacketOutcome::Waits {
            flow.waiting.push((direction, packet.into()));
        }
        clear
            .into_iter()
            .for_each(|clear| self.inspect(flow, connection.is_http3(), direction, clear));
        Ok(())
    }

    fn inspect(&self, flow: &mut QuicFlow<'a>, is_http3: bool, direction: Direction, clear: Clear) {
        let (stream, part) = match &clear {
            Clear::Data(stream, bytes) => (*stream, StreamPart::Data(bytes)),
            Clear::End(stream) => (*stream, StreamPart::End),
            Clear::Cut(stream) => (*stream, StreamPart::Cut),
            Clear::Message(message) => {
                return flow.handshake.message(direction, message.clone());
            }
        };
        let eve = &flow.handshake.eve;
        let bytes = if let StreamPart::Data(bytes) = part { Some(bytes) } else { None };
        if let Some(bytes) = bytes {
            self.keyring.show(eve, direction, stream, bytes);
        }
        let own = Some(stream).filter(|&stream| !is_http3 || stream == Connection::DATAGRAMS);
        flow.streams.retain(|&each, inspection| each == own || !inspection.has_ended());
        let inspection = flow.streams.entry(own).or_insert_with(|| {
            let new = Inspection::new(self.scanner, self.logs, eve.clone()).decrypted();
            if own.is_none() { new.for_http3() } else { new }
        });
        match own {
            None => inspection.feed_stream(direction, stream, part),
            Some(_) => _ = inspection.feed(direction, bytes),
        }
    }
}

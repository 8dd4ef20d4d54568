//! A capture's QUIC connections.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use bb_decrypt::quic::{self, Connection, Header, Kind, PacketOutcome};
use bb_decrypt::{Datagram, DecryptError, limits};
use bb_engine::{Flow, FlowLogContext};
use bb_inspector::Rules;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::context::Context;
use crate::decryption::Decryption;

/// Connections that are followed at once. Past it, the oldest is taken as closed.
const MAX_CONNECTIONS: usize = 1 << 14;

/// The first flow ID of a QUIC connection, far from the IDs of TCP connections.
const FIRST_ID: u64 = 1 << 40;

#[derive(Default)]
pub struct Quic<'a> {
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
    handshake: Rules,
    decryption: Decryption<'a>,
}

impl<'a> Quic<'a> {
    pub fn handle_datagram(&mut self, context: &'a Context<'a>, datagram: Datagram<'_>) {
        let found = self.find(&datagram).or_else(|| self.start(context, &datagram));
        let Some((id, direction)) = found else { return };
        let Some(flow) = self.open.get_mut(&id) else { return };
        if let Some(mut connection) = flow.connection.take() {
            match flow.read(&mut connection, direction, datagram.payload) {
                Ok(()) => {
                    for each in Direction::BOTH {
                        let ids = connection.new_ids(each);
                        self.by_id.extend(ids.into_iter().map(|new| (new, (id, each))));
                    }
                    flow.connection = Some(connection);
                }
                Err(cause) => flow.decryption.fail(&cause),
            }
        }
        self.by_ends.insert([datagram.source, datagram.destination], (id, direction));
        self.by_ends.insert([datagram.destination, datagram.source], (id, direction.reverse()));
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

    fn start(
        &mut self,
        context: &'a Context<'a>,
        datagram: &Datagram<'_>,
    ) -> Option<(u64, Direction)> {
        let connection = Some(Connection::new(datagram.payload)?);
        if self.open.len() >= MAX_CONNECTIONS {
            self.open.pop_first();
        }
        self.count += 1;
        let id = FIRST_ID + self.count;
        let flow = Flow::new(datagram.source, datagram.destination);
        let eve = FlowLogContext { carrier: Some("quic"), ..FlowLogContext::new(id, flow) };
        let handshake = context.rules(&eve, true);
        let decryption = Decryption::new(context, eve);
        self.open.insert(id, QuicFlow { connection, waiting: Vec::new(), handshake, decryption });
        Some((id, ToServer))
    }
}

impl QuicFlow<'_> {
    fn read(
        &mut self,
        connection: &mut Connection,
        direction: Direction,
        datagram: &[u8],
    ) -> Result<(), DecryptError> {
        for packet in quic::packets(datagram) {
            self.read_packet(connection, direction, packet)?;
        }
        let Some(keys) = self.decryption.new_keys(connection.evidence())? else {
            let has_room = self.waiting.len() * 1200 < limits::MAX_OUT_OF_ORDER;
            return has_room.then_some(()).ok_or(DecryptError::Incomplete);
        };
        let mut clear = Vec::new();
        connection.unlock(keys, &mut clear)?;
        for clear in clear {
            self.decryption.inspect(ToClient, clear, false, &mut self.handshake);
        }
        for (direction, packet) in std::mem::take(&mut self.waiting) {
            self.read_packet(connection, direction, &packet)?;
        }
        Ok(())
    }

    fn read_packet(
        &mut self,
        connection: &mut Connection,
        direction: Direction,
        packet: &[u8],
    ) -> Result<(), DecryptError> {
        let mut clear = Vec::new();
        if connection.handle_packet(direction, packet, &mut clear)? == PacketOutcome::Waits {
            self.waiting.push((direction, packet.into()));
        }
        for clear in clear {
            self.decryption.inspect(direction, clear, connection.is_http3(), &mut self.handshake);
        }
        Ok(())
    }
}

impl Drop for QuicFlow<'_> {
    fn drop(&mut self) {
        if self.connection.is_some() && !self.waiting.is_empty() {
            self.decryption.fail(&DecryptError::Incomplete);
        }
    }
}

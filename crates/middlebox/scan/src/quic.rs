//! A capture's QUIC connections.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;

use bb_decrypt::quic::{self, Connection, Header, Kind, PacketOutcome};
use bb_decrypt::{Datagram, DecryptError, limits};
use bb_engine::{Flow, FlowLogContext};
use bb_inspector::Rules;
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::context::Context;
use crate::decryption::Decryption;
use crate::limits::MAX_QUIC_ROUTES;

/// The first flow ID of a QUIC connection, far from the IDs of TCP connections.
const FIRST_ID: u64 = 1 << 40;

/// About the length of a packet that waits for keys.
const DATAGRAM_LEN: usize = 1200;

#[derive(Default)]
pub struct Quic<'a> {
    open: BTreeMap<u64, Box<QuicFlow<'a>>>,
    /// The flow ID and direction of the packets that take each route.
    routes: HashMap<Route, (u64, Direction)>,
    count: u64,
}

/// What a packet's connection is known by.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Route {
    /// A source and a destination.
    Ends([SocketAddr; 2]),
    ConnectionId(Vec<u8>),
}

struct QuicFlow<'a> {
    /// `None` once decryption has failed.
    connection: Option<Connection>,
    waiting: Vec<(Direction, Vec<u8>)>,
    handshake: Rules,
    decryption: Decryption<'a>,
    /// The routes that have led to this connection, oldest first.
    routes: VecDeque<Route>,
}

impl<'a> Quic<'a> {
    /// Handles a datagram, and returns the flow ID of its connection, if it has one.
    pub fn handle_datagram(
        &mut self,
        context: &'a Context<'a>,
        datagram: Datagram<'_>,
    ) -> Option<u64> {
        let (id, direction) = self.find(&datagram).or_else(|| self.start(context, &datagram))?;
        let flow = self.open.get_mut(&id)?;
        let mut routes = vec![
            (Route::Ends([datagram.source, datagram.destination]), direction),
            (Route::Ends([datagram.destination, datagram.source]), direction.reverse()),
        ];
        if let Some(mut connection) = flow.connection.take() {
            match flow.read(&mut connection, direction, datagram.payload) {
                Ok(()) => {
                    for each in Direction::BOTH {
                        let ids = connection.new_ids(each).into_iter();
                        routes.extend(ids.map(|new| (Route::ConnectionId(new), each)));
                    }
                    flow.connection = Some(connection);
                }
                Err(cause) => flow.decryption.fail(&cause),
            }
        }
        for (route, direction) in routes {
            if self.routes.insert(route.clone(), (id, direction)).is_none_or(|(old, _)| old != id) {
                flow.routes.push_back(route);
            }
        }
        let excess = flow.routes.len().saturating_sub(MAX_QUIC_ROUTES);
        forget(&mut self.routes, id, flow.routes.drain(..excess));
        Some(id)
    }

    pub fn rest(&mut self, id: u64) {
        if let Some(flow) = self.open.get_mut(&id) {
            flow.handshake.rest();
            flow.decryption.rest();
        }
    }

    /// About how many bytes a connection holds.
    pub fn memory(&self, id: u64) -> usize {
        self.open.get(&id).map_or(0, |flow| {
            size_of::<QuicFlow>()
                + flow.connection.as_ref().map_or(0, Connection::cost)
                + flow.waiting.len() * DATAGRAM_LEN
                + flow.routes.len() * 3 * size_of::<Route>()
                + flow.handshake.memory()
                + flow.decryption.memory()
        })
    }

    /// Closes a connection to make room, and logs that.
    pub fn evict(&mut self, context: &Context<'_>, id: u64) {
        if let Some(mut flow) = self.open.remove(&id) {
            context.log_eviction(&flow.decryption.eve);
            forget(&mut self.routes, id, flow.routes.drain(..));
        }
    }

    fn find(&self, datagram: &Datagram<'_>) -> Option<(u64, Direction)> {
        let header = Header::parse(datagram.payload)?;
        let by_ends = self.routes.get(&Route::Ends([datagram.source, datagram.destination]));
        let owns = |(id, direction): &&(u64, Direction)| {
            self.open.get(id).is_some_and(|open| {
                open.connection
                    .as_ref()
                    .map_or(header.kind != Kind::Initial, |own| own.owns(*direction, &header))
            })
        };
        let by_id = || {
            (4..=header.destination.len()).find_map(|len| {
                self.routes.get(&Route::ConnectionId(header.destination[..len].into())).filter(owns)
            })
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
        self.count += 1;
        let id = FIRST_ID + self.count;
        let flow = Flow::new(datagram.source, datagram.destination);
        let eve = FlowLogContext { carrier: Some("quic"), ..FlowLogContext::new(id, flow) };
        let handshake =
            context.rules(&eve, true).for_quic(*datagram.payload.get(1..)?.first_chunk()?);
        let decryption = Decryption::new(context, eve);
        let (waiting, routes) = Default::default();
        self.open
            .insert(id, QuicFlow { connection, waiting, handshake, decryption, routes }.into());
        Some((id, ToServer))
    }
}

/// Forgets those of `old` that still lead to the connection `id`.
fn forget(
    routes: &mut HashMap<Route, (u64, Direction)>,
    id: u64,
    old: impl Iterator<Item = Route>,
) {
    for route in old {
        if routes.get(&route).is_some_and(|&(owner, _)| owner == id) {
            routes.remove(&route);
        }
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
            let has_room = self.waiting.len() * DATAGRAM_LEN < limits::MAX_OUT_OF_ORDER;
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

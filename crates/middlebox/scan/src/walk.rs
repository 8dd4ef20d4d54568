//! Sorts a capture's packets into connections, through any tunnels, and keeps those within their memory.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use bb_capture::{Counts, Skipped};
use bb_decrypt::esp::{self, Association};
use bb_decrypt::{Datagram, Event, Evidence, Packet, Reassembler, Segment, limits};
use bb_engine::{Flow, FlowLogContext};
use bb_manifest::Direction;

use crate::context::Context;
use crate::datagrams::Datagrams;
use crate::limits::MAX_ASSOCIATIONS;
use crate::quic::Quic;
use crate::recency::Recency;
use crate::tcp::TcpFlow;

/// About the bytes that a flow takes in the maps, and in small allocations that are not counted.
const FLOW_OVERHEAD: usize = 1024;

pub struct Scan<'a> {
    context: &'a Context<'a>,
    reassembler: Reassembler,
    tcp: TcpFlows<'a>,
    quic: Quic<'a>,
    datagrams: Datagrams,
    counts: Counts,
    recency: Recency,
    /// For each SPI: the keys that worked last, and whether a failure has been logged.
    associations: HashMap<u32, (Option<Association>, bool)>,
}

struct TcpFlows<'a> {
    open: HashMap<u64, Box<Reassembled<'a>>>,
    /// The header of the segment being reassembled.
    header: bb_rule::Packet,
    /// The connections that have closed since the scan last looked.
    closed: Vec<u64>,
}

/// A connection that the reassembler follows.
struct Reassembled<'a> {
    ends: [SocketAddr; 2],
    /// The bytes that the reassembler holds for it.
    held: usize,
    /// `None` once its inspection is over.
    flow: Option<TcpFlow<'a>>,
}

impl<'a> Scan<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let tcp =
            TcpFlows { open: HashMap::new(), header: bb_rule::Packet::DATA, closed: Vec::new() };
        let recency = Recency::new(context.scanner.flow_memory);
        let (reassembler, quic, datagrams, counts, associations) = Default::default();
        Self { context, reassembler, tcp, quic, datagrams, counts, recency, associations }
    }

    /// Handles a packet that was found inside so many `tunnels`.
    pub fn handle_packet(&mut self, packet: Packet<'_>, time: Duration, tunnels: usize) {
        let context = self.context;
        if let Packet::Tcp(segment) = packet {
            let Segment { flags, sequence, acknowledgement, window, .. } = segment;
            self.tcp.header = bb_rule::Packet { flags, sequence, acknowledgement, window };
            let open = self.reassembler.push(segment, time, &mut |id, event| {
                if let (Event::Contradiction(direction), Some(rules)) =
                    (&event, &context.scanner.on_segments)
                    && let Some([client, server]) = self.tcp.open.get(&id).map(|own| own.ends)
                {
                    let eve = FlowLogContext::new(id, Flow::new(client, server));
                    context.inspect_alone(rules, eve, *direction, segment.payload);
                }
                self.tcp.handle(context, id, event)
            });
            self.tcp.closed.drain(..).for_each(|id| self.recency.remove(id));
            if let Some((id, held)) = open
                && let Some(connection) = self.tcp.open.get_mut(&id)
            {
                connection.held = held;
                self.note_packet(id);
            }
        } else if let Some(outer) = esp::carrier(&packet).filter(|_| context.decrypts())
            && tunnels < limits::MAX_TUNNELS
            && let Some(inner) = self.open_esp(outer)
            && let Some(packet) = inner.packet([outer.source.ip(), outer.destination.ip()])
        {
            self.handle_packet(packet, time, tunnels + 1);
        } else {
            let reason = match packet {
                Packet::Udp(datagram) if self.handle_datagram(datagram) => return,
                Packet::Udp(_) => Skipped::IpProtocol(17),
                Packet::Esp(_) => Skipped::IpProtocol(50),
                Packet::Other(protocol) => Skipped::IpProtocol(protocol),
                Packet::Tcp(_) | Packet::Fragment => Skipped::Fragment,
            };
            self.counts.skip(reason);
        }
    }

    /// Ends the connections that are still open: TCP's, and then QUIC's as they are dropped. Returns the
    /// counts of the packets that nothing has read.
    pub fn finish(mut self) -> Counts {
        self.reassembler.finish(&mut |id, event| self.tcp.handle(self.context, id, event));
        self.counts
    }

    /// Returns whether anything has read the datagram.
    fn handle_datagram(&mut self, datagram: Datagram<'_>) -> bool {
        let (context, scanner) = (self.context, self.context.scanner);
        // Blind mode has no QUIC, so only a plain scan reads it.
        let reads_quic = scanner.replayer.is_none() && (scanner.reads_quic || context.decrypts());
        let id = reads_quic.then(|| self.quic.handle_datagram(context, datagram)).flatten();
        id.into_iter().for_each(|id| self.note_packet(id));
        self.datagrams.handle(context, datagram) || id.is_some()
    }

    /// Makes a flow the latest. Another may have to rest for it, and others be closed.
    fn note_packet(&mut self, id: u64) {
        if let Some(quiet) = self.recency.touch(id, self.memory(id)) {
            match self.tcp.open.get_mut(&quiet) {
                Some(connection) => connection.flow.iter_mut().for_each(TcpFlow::rest),
                None => self.quic.rest(quiet),
            }
            self.recency.resize(quiet, self.memory(quiet));
        }
        while let Some(oldest) = self.recency.evict() {
            let Some(connection) = self.tcp.open.get(&oldest) else {
                self.quic.evict(self.context, oldest);
                continue;
            };
            if let Some(flow) = &connection.flow {
                flow.log_eviction();
            }
            let ends = connection.ends;
            self.reassembler.evict(ends, &mut |id, event| self.tcp.handle(self.context, id, event));
        }
    }

    fn memory(&self, id: u64) -> usize {
        let of_tcp = |Reassembled { held, flow, .. }: &Reassembled| {
            size_of::<Reassembled>() + held + flow.as_ref().map_or(0, TcpFlow::memory)
        };
        FLOW_OVERHEAD
            + self.tcp.open.get(&id).map_or_else(|| self.quic.memory(id), |tcp| of_tcp(tcp))
    }

    fn open_esp(&mut self, outer: Datagram<'_>) -> Option<esp::Inner> {
        if self.associations.len() >= MAX_ASSOCIATIONS {
            self.associations.clear();
        }
        let index = esp::index(outer.payload)?;
        let (association, has_failed) = self.associations.entry(index).or_default();
        let flow = Flow::new(outer.source, outer.destination);
        let eve =
            FlowLogContext { carrier: Some("esp"), ..FlowLogContext::new(index.into(), flow) };
        let known = association.as_ref().and_then(|known| known.open(outer.payload));
        let opened = known.map(Ok).unwrap_or_else(|| {
            let keys = self.context.keys(&Evidence::Esp(outer.payload.into()))?;
            let (new, inner) = keys.open_esp(outer.payload)?;
            *association = Some(new);
            Ok(inner)
        });
        match &opened {
            Ok(inner) => self.context.log_plaintext(&eve, Direction::ToServer, 0, &inner.bytes),
            Err(cause) if !std::mem::replace(has_failed, true) => {
                self.context.log_undecrypted(&eve, cause)
            }
            Err(_) => {}
        }
        opened.ok()
    }
}

impl<'a> TcpFlows<'a> {
    fn handle(&mut self, context: &'a Context<'a>, id: u64, event: Event) {
        if context.log_failure().is_some() {
            return;
        }
        if let Event::Open(client, server) = event {
            let eve = FlowLogContext::new(id, Flow::new(client, server));
            let flow = Some(TcpFlow::new(context, eve));
            self.open.insert(id, Reassembled { ends: [client, server], held: 0, flow }.into());
        } else if event == Event::Close {
            self.open.remove(&id);
            self.closed.push(id);
        } else if let Some(connection) = self.open.get_mut(&id) {
            connection.flow.take_if(|flow| !flow.handle_event(event, self.header));
        }
    }
}

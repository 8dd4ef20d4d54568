//! Sorts a capture's packets into connections, through any tunnels.

use std::collections::HashMap;
use std::time::Duration;

use bb_decrypt::esp::{self, Association};
use bb_decrypt::{Datagram, Event, Evidence, Packet, Reassembler, Segment, limits};
use bb_engine::{Flow, FlowLogContext};
use bb_manifest::Direction;

use crate::context::Context;
use crate::quic::Quic;
use crate::tcp::TcpFlow;

/// Past this, what is known of ESP associations is forgotten and found again.
const MAX_ASSOCIATIONS: usize = 1 << 16;

pub struct Scan<'a> {
    context: &'a Context<'a>,
    reassembler: Reassembler,
    tcp: TcpFlows<'a>,
    quic: Quic<'a>,
    /// For each SPI: the keys that worked last, and whether a failure has been logged.
    associations: HashMap<u32, (Option<Association>, bool)>,
}

struct TcpFlows<'a> {
    open: HashMap<u64, TcpFlow<'a>>,
    /// The header of the segment being reassembled.
    header: bb_rule::Packet,
}

impl<'a> Scan<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let tcp = TcpFlows { open: HashMap::new(), header: bb_rule::Packet::DATA };
        let (reassembler, quic, associations) = Default::default();
        Self { context, reassembler, tcp, quic, associations }
    }

    /// Handles a packet that was found inside so many `tunnels`.
    pub fn handle_packet(&mut self, packet: Packet<'_>, time: Duration, tunnels: usize) {
        let context = self.context;
        if let Packet::Tcp(segment) = packet {
            let Segment { flags, sequence, acknowledgement, window, .. } = segment;
            self.tcp.header = bb_rule::Packet { flags, sequence, acknowledgement, window };
            self.reassembler
                .push(segment, time, &mut |id, event| self.tcp.handle(context, id, event));
        } else if context.scanner.secrets.is_none() {
            // Anything else is read only to be decrypted.
        } else if let Some(outer) = esp::carrier(&packet)
            && tunnels < limits::MAX_TUNNELS
            && let Some(inner) = self.open_esp(outer)
            && let Some(packet) = inner.packet([outer.source.ip(), outer.destination.ip()])
        {
            self.handle_packet(packet, time, tunnels + 1);
        } else if let (Packet::Udp(datagram), None) = (packet, &context.scanner.replayer) {
            // Blind mode has no QUIC, so only a plain scan reads it.
            self.quic.handle_datagram(context, datagram);
        }
    }

    /// Ends the connections that are still open: TCP's, and then QUIC's as they are dropped.
    pub fn finish(mut self) {
        self.reassembler.finish(&mut |id, event| self.tcp.handle(self.context, id, event));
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
        } else if let Event::Open(client, server) = event {
            let eve = FlowLogContext::new(id, Flow::new(client, server));
            self.open.insert(id, TcpFlow::new(context, eve));
        }
        if self.open.get_mut(&id).is_some_and(|flow| !flow.handle_event(event, self.header)) {
            self.open.remove(&id);
        }
    }
}

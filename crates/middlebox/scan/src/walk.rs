//! Sorts a capture's packets into connections, through any tunnels.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use bb_decrypt::esp::{self, Association};
use bb_decrypt::{
    Datagram, DecryptError, Event, Evidence, Keys, Packet, Reassembler, Segment, limits,
};
use bb_engine::{Flow, FlowLogContext};
use bb_inspector::Logs;
use bb_manifest::Direction;

use crate::decryption::Keyring;
use crate::quic::Quic;
use crate::tcp::TcpFlow;
use crate::{Scanner, Stats};

/// Past this, what is known of ESP associations is forgotten and found again.
const MAX_ASSOCIATIONS: usize = 1 << 16;

pub struct Scan<'a> {
    reassembler: Reassembler,
    connections: Connections<'a>,
    /// Blind mode has no QUIC, so only a plain scan with keys reads it.
    quic: Option<Quic<'a>>,
    /// For each SPI: the keys that worked last, and whether a failure has been logged.
    associations: HashMap<u32, (Option<Association>, bool)>,
}

struct Connections<'a> {
    scanner: &'a Scanner,
    logs: &'a Logs,
    open: HashMap<u64, TcpFlow<'a>>,
    /// The header of the segment being reassembled.
    header: bb_rule::Packet,
    stats: Stats,
}

impl<'a> Scan<'a> {
    pub fn new(scanner: &'a Scanner, logs: &'a Logs) -> Self {
        let (open, stats) = Default::default();
        let connections = Connections { scanner, logs, open, header: bb_rule::Packet::DATA, stats };
        let quic = scanner
            .keyring
            .as_ref()
            .filter(|_| scanner.replayer.is_none())
            .map(|keyring| Quic::new(scanner, keyring, logs));
        Self {
            reassembler: Reassembler::default(),
            connections,
            quic,
            associations: HashMap::new(),
        }
    }

    pub fn handle_packet(&mut self, packet: Packet<'_>, time: Duration) {
        self.handle_tunnelled_packet(packet, time, 0);
    }

    pub fn finish(mut self) -> Result<Stats, ErrorKind> {
        self.reassembler.finish(&mut |id, event| self.connections.handle(id, event));
        if let Some(quic) = self.quic {
            quic.finish(&mut self.connections.stats);
        }
        self.connections.failure().map_or(Ok(self.connections.stats), Err)
    }

    fn handle_tunnelled_packet(&mut self, packet: Packet<'_>, time: Duration, tunnels: usize) {
        if let Packet::Tcp(segment) = packet {
            let Segment { flags, sequence, acknowledgement, window, .. } = segment;
            self.connections.header = bb_rule::Packet { flags, sequence, acknowledgement, window };
            self.reassembler
                .push(segment, time, &mut |id, event| self.connections.handle(id, event));
        } else if let Some((keyring, outer)) =
            self.connections.scanner.keyring.as_ref().zip(esp::carrier(&packet))
            && tunnels < limits::MAX_TUNNELS
            && let Some(inner) = self.open_esp(keyring, outer)
            && let Some(packet) = inner.packet([outer.source.ip(), outer.destination.ip()])
        {
            self.handle_tunnelled_packet(packet, time, tunnels + 1);
        } else if let (Packet::Udp(datagram), Some(quic)) = (packet, &mut self.quic) {
            quic.handle_datagram(datagram, &mut self.connections.stats);
        }
    }

    fn open_esp(&mut self, keyring: &Keyring, outer: Datagram<'_>) -> Option<esp::Inner> {
        if self.associations.len() >= MAX_ASSOCIATIONS {
            self.associations.clear();
        }
        let index = esp::index(outer.payload)?;
        let (association, has_failed) = self.associations.entry(index).or_default();
        let flow = Flow::new(outer.source, outer.destination);
        let eve =
            FlowLogContext { carrier: Some("esp"), ..FlowLogContext::new(index.into(), flow) };
        let known = association.as_ref().and_then(|known| known.open(outer.payload));
        let opened = known.map_or_else(
            || match keyring.keys(&Evidence::Esp(outer.payload.into()))? {
                Keys::Esp(keys) => association
                    .insert(Association::new(&keys)?)
                    .open(outer.payload)
                    .ok_or(DecryptError::WrongKeys),
                _ => Err(DecryptError::WrongKeys),
            },
            Ok,
        );
        match &opened {
            Ok(inner) => keyring.show(&eve, Direction::ToServer, 0, &inner.bytes),
            Err(cause) if !std::mem::replace(has_failed, true) => {
                _ = self.connections.logs.note_sealed(&eve, cause.name(), cause, false);
            }
            Err(_) => {}
        }
        opened.ok()
    }
}

impl Connections<'_> {
    fn failure(&self) -> Option<ErrorKind> {
        let plaintext =
            self.scanner.keyring.as_ref().and_then(|keyring| keyring.plaintext.as_ref());
        [&self.logs.eve]
            .into_iter()
            .chain(&self.logs.fast)
            .chain(plaintext)
            .find_map(|log| log.failure())
    }

    fn handle(&mut self, id: u64, event: Event) {
        if self.failure().is_some() {
            return;
        } else if let Event::Open(client, server) = event {
            let eve = FlowLogContext::new(id, Flow::new(client, server));
            self.open.insert(id, TcpFlow::new(self.scanner, self.logs, eve));
        }
        if let Some(flow) = self.open.get_mut(&id)
            && flow.handle_event(event, self.header).is_break()
            && let Some(flow) = self.open.remove(&id)
        {
            flow.finish(&mut self.stats);
        }
    }
}

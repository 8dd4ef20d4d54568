//! Runs `ip` rules on a capture's UDP.

use std::collections::HashMap;
use std::net::SocketAddr;

use bb_decrypt::Datagram;
use bb_engine::{Flow, FlowLogContext};
use bb_manifest::Direction::{self, ToClient, ToServer};

use crate::context::Context;
use crate::limits::MAX_UDP_FLOWS;

/// The first flow ID, far from those of TCP and QUIC.
const FIRST_ID: u64 = 1 << 41;

#[derive(Default)]
pub struct Datagrams {
    /// The flow ID and the direction of each source and destination that has been seen.
    seen: HashMap<[SocketAddr; 2], (u64, Direction)>,
    count: u64,
}

impl Datagrams {
    /// Returns whether any rule reads datagrams. One on addresses alone matches once in each direction.
    pub fn handle(&mut self, context: &Context<'_>, datagram: Datagram<'_>) -> bool {
        let Datagram { source, destination, payload } = datagram;
        let (on_addresses, on_datagrams) =
            (&context.scanner.on_addresses, &context.scanner.on_datagrams);
        if on_addresses.is_none() && on_datagrams.is_none() {
            return false;
        }
        let known = self.seen.get(&[source, destination]).copied();
        let (id, direction) = known.unwrap_or_else(|| self.start([source, destination]));
        let flow = match direction {
            ToServer => Flow::new(source, destination),
            ToClient => Flow::new(destination, source),
        };
        for rules in on_addresses.iter().filter(|_| known.is_none()).chain(on_datagrams) {
            let eve = FlowLogContext { carrier: Some("udp"), ..FlowLogContext::new(id, flow) };
            context.inspect_alone(rules, eve, direction, payload);
        }
        true
    }

    fn start(&mut self, [source, destination]: [SocketAddr; 2]) -> (u64, Direction) {
        if self.seen.len() >= MAX_UDP_FLOWS {
            self.seen.clear();
        }
        self.count += 1;
        let answered = self.seen.get(&[destination, source]);
        let new = answered.map_or((FIRST_ID + self.count, ToServer), |&(id, _)| (id, ToClient));
        self.seen.insert([source, destination], new);
        new
    }
}

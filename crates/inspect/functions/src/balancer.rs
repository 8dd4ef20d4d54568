//! `balance SERVICE SERVER...`: each flow to the service's address goes to the next of its servers.

use std::any::Any;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bb_decrypt::Packet;
use foldhash::HashMap;

use crate::{Direction, Function, Output, Surroundings};

/// Past this many flows, the ones idle for a minute are evicted. If there are none, a new flow is dropped.
const MAX_FLOWS: usize = 1 << 16;
const IDLE_TIMEOUT: Duration = Duration::from_secs(2 * 60 * 60);
const SWEEP_PERIOD: Duration = Duration::from_secs(5);

struct Balancer {
    service: SocketAddr,
    servers: Vec<SocketAddr>,
    turn: usize,
    /// By local address and whether it is TCP: the service asked for, the server, and the last packet's time.
    flows: HashMap<(SocketAddr, bool), ([SocketAddr; 2], Instant)>,
    last_sweep: Option<Instant>,
}

pub fn build(words: &[String], _: &Surroundings) -> Result<Box<dyn Function>, String> {
    match words.iter().map(|word| word.parse()).collect::<Result<Vec<SocketAddr>, _>>().as_deref() {
        Ok([service, servers @ ..]) if !servers.is_empty() && servers.iter().all(|each| each.is_ipv4() == service.is_ipv4()) => {
            let turn = bb_manifest::random::<1>()[0].into();
            Ok(Box::new(Balancer { service: *service, servers: servers.into(), turn, flows: HashMap::default(), last_sweep: None }))
        }
        _ => Err("write a service and its servers, of one IP version, like 192.0.2.1:80 10.0.0.1:80 10.0.0.2:80".into()),
    }
}

impl Balancer {
    /// The remote address that the packet should have, or `None` to drop the packet.
    fn translate(
        &mut self,
        direction: Direction,
        own: (SocketAddr, bool),
        far: SocketAddr,
        now: Instant,
    ) -> Option<SocketAddr> {
        let from = direction as usize;
        if let Some((ends, last)) = self.flows.get_mut(&own).filter(|(ends, _)| ends[from] == far) {
            *last = now;
            return Some(ends[1 - from]);
        } else if direction == Direction::ToClient || far != self.service {
            return Some(far);
        }
        self.turn = (self.turn + 1) % self.servers.len();
        (self.flows.len() < MAX_FLOWS)
            .then(|| self.flows.insert(own, ([far, self.servers[self.turn]], now)))?;
        Some(self.servers[self.turn])
    }
}

impl Function for Balancer {
    fn take(&mut self, direction: Direction, bytes: Vec<u8>, out: &mut Output) {
        let mut packet = Packet::parse(&bytes);
        let (source, destination, is_tcp) = match &mut packet {
            Some(Packet::Tcp(segment)) => (&mut segment.source, &mut segment.destination, true),
            Some(Packet::Udp(datagram)) => (&mut datagram.source, &mut datagram.destination, false),
            _ => return out.emit(0, direction, bytes),
        };
        let (own, far) = match direction {
            Direction::ToServer => (source, destination),
            Direction::ToClient => (destination, source),
        };
        let Some(new) = self.translate(direction, (*own, is_tcp), *far, out.now) else { return };
        if std::mem::replace(far, new) == new {
            out.emit(0, direction, bytes);
        } else if let Some(bytes) = packet.and_then(|packet| packet.to_ip()) {
            out.emit(0, direction, bytes);
        }
    }

    fn tick(&mut self, out: &mut Output) {
        if self.last_sweep.is_none_or(|last| out.now - last >= SWEEP_PERIOD) {
            let timeout =
                if self.flows.len() < MAX_FLOWS { IDLE_TIMEOUT } else { Duration::from_secs(60) };
            self.flows.retain(|_, (_, last)| out.now - *last < timeout);
            self.last_sweep = Some(out.now);
        }
    }

    fn inherit(&mut self, earlier: Box<dyn Any>) {
        if let Ok(earlier) = earlier.downcast::<Self>() {
            self.flows = earlier.flows;
        }
    }
}

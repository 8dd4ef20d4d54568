use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bb_manifest::{Direction, PerDirection};

use crate::limits;
use crate::stream::{Part, Stream};

/// A TCP segment. Checksums are not checked, as offloading leaves many captures with wrong ones.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field is TCP's")]
pub struct Segment<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub window: u16,
    pub flags: u8,
    pub payload: &'a [u8],
}

#[allow(missing_docs, reason = "each is TCP's flag")]
impl Segment<'_> {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// What happens on a connection.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// It begins, between this client and this server.
    Open(SocketAddr, SocketAddr),
    /// The segment just pushed is one of its, in this direction. The segment's other events follow.
    Segment(Direction),
    /// A direction's next bytes.
    Data(Direction, Vec<u8>),
    /// So many of a direction's next bytes were never seen.
    Hole(Direction, u64),
    /// Two segments gave different bytes for one place, and the receiver may have taken either.
    Contradiction(Direction),
    /// A direction ends with a FIN.
    End(Direction),
    /// It is over. This is its last event.
    Close,
}

/// Sorts segments into connections, and puts each direction in order.
#[derive(Default)]
pub struct Reassembler {
    /// By their two ends, the lower first.
    connections: BTreeMap<[SocketAddr; 2], Connection>,
    count: u64,
    latest: Duration,
    last_sweep: Duration,
}

struct Connection {
    id: u64,
    client: SocketAddr,
    streams: PerDirection<Stream>,
    last_seen: Duration,
    /// It is kept for a while, so that late segments don't look like a new connection.
    is_closed: bool,
}

impl Reassembler {
    /// Takes a segment seen at `now`, and reports events with their connection's number.
    pub fn push(
        &mut self,
        segment: Segment<'_>,
        now: Duration,
        report: &mut impl FnMut(u64, Event),
    ) {
        // Time in a merged capture can run backwards.
        self.latest = self.latest.max(now);
        let now = self.latest;
        if now.abs_diff(self.last_sweep) > limits::IDLE_TIMEOUT {
            self.last_sweep = now;
            let is_idle = |_: &_, connection: &mut Connection| {
                now.abs_diff(connection.last_seen) > limits::IDLE_TIMEOUT
            };
            self.connections.extract_if(.., is_idle).for_each(|(_, mut idle)| idle.close(report));
        }
        let Segment { source, destination, sequence, payload, .. } = segment;
        let [syn, ack, fin, rst] =
            [Segment::SYN, Segment::ACK, Segment::FIN, Segment::RST].map(|flag| segment.has(flag));
        let key = [source.min(destination), source.max(destination)];
        if let Some(old) = self.connections.get_mut(&key)
            && (syn && !ack)
            && (old.is_closed || old.streams[old.direction(source)].has_other_origin(sequence))
        {
            old.close(report);
            self.connections.remove(&key);
        }
        if !syn && payload.is_empty() && !self.connections.contains_key(&key) {
            return;
        }
        if self.connections.len() >= limits::MAX_CONNECTIONS && !self.connections.contains_key(&key)
        {
            self.connections
                .pop_first()
                .into_iter()
                .for_each(|(_, mut evicted)| evicted.close(report));
        }
        let connection = self.connections.entry(key).or_insert_with(|| {
            let (client, server) = if is_from_client(&segment) {
                (source, destination)
            } else {
                (destination, source)
            };
            self.count += 1;
            report(self.count, Event::Open(client, server));
            Connection {
                id: self.count,
                client,
                streams: PerDirection::default(),
                last_seen: now,
                is_closed: false,
            }
        });
        connection.last_seen = now;
        if connection.is_closed {
            return;
        }
        let direction = connection.direction(source);
        report(connection.id, Event::Segment(direction));
        // A bare ACK may be a keep-alive, whose number is one too low to start a stream from.
        if !rst && (syn || fin || !payload.is_empty()) {
            if connection.streams[direction].insert(sequence.wrapping_add(syn.into()), payload, fin)
            {
                report(connection.id, Event::Contradiction(direction));
            }
            connection.deliver(direction, false, report);
        }
        if (rst && connection.streams[direction].takes_reset(sequence))
            || Direction::BOTH.iter().all(|&direction| connection.streams[direction].has_ended())
        {
            connection.close(report);
        }
    }

    /// Closes every connection, as no more segments will come.
    pub fn finish(self, report: &mut impl FnMut(u64, Event)) {
        self.connections.into_values().for_each(|mut connection| connection.close(report));
    }
}

/// With no handshake to go by, a client is taken to be whoever isn't answering from a low port.
fn is_from_client(segment: &Segment<'_>) -> bool {
    let first_line = segment.payload.split(|&byte| byte == b'\r').next().unwrap_or_default();
    match first_line {
        _ if segment.has(Segment::SYN) => !segment.has(Segment::ACK),
        [b'H', b'T', b'T', b'P', b'/', ..] => false,
        [.., b'H', b'T', b'T', b'P', b'/', _, _, _] => true,
        _ => segment.source.port() > segment.destination.port(),
    }
}

impl Connection {
    fn direction(&self, source: SocketAddr) -> Direction {
        if source == self.client { Direction::ToServer } else { Direction::ToClient }
    }

    fn deliver(
        &mut self,
        direction: Direction,
        is_over: bool,
        report: &mut impl FnMut(u64, Event),
    ) {
        while let Some(part) = self.streams[direction].next(is_over) {
            let event = match part {
                Part::Data(bytes) => Event::Data(direction, bytes),
                Part::Hole(len) => Event::Hole(direction, len),
                Part::End => Event::End(direction),
            };
            report(self.id, event);
        }
    }

    fn close(&mut self, report: &mut impl FnMut(u64, Event)) {
        if !std::mem::replace(&mut self.is_closed, true) {
            Direction::BOTH.into_iter().for_each(|direction| self.deliver(direction, true, report));
            report(self.id, Event::Close);
        }
    }
}

#[cfg(test)]
mod tests {
    use Direction::{ToClient, ToServer};

    use super::*;

    const LOW: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 80);
    const HIGH: SocketAddr = SocketAddr::new(LOW.ip(), 5000);

    /// Each segment is its source, sequence number, flags and payload.
    fn run(segments: &[(SocketAddr, u32, &str, &str)]) -> Vec<(u64, Event)> {
        let (mut reassembler, mut events) = (Reassembler::default(), Vec::new());
        let mut report =
            |id, event| events.extend((!matches!(event, Event::Segment(_))).then_some((id, event)));
        for &(source, sequence, flags, payload) in segments {
            let flags = flags.chars().map(|flag| 1 << "FSRPA".find(flag).unwrap()).sum();
            let destination = if source == LOW { HIGH } else { LOW };
            let segment = Segment {
                source,
                destination,
                sequence,
                acknowledgement: 0,
                window: 0,
                flags,
                payload: payload.as_bytes(),
            };
            reassembler.push(segment, Duration::ZERO, &mut report);
        }
        reassembler.finish(&mut report);
        events
    }

    #[test]
    fn ports_can_be_reused_and_a_late_segment_is_no_new_connection() {
        let events = run(&[
            (LOW, 10, "S", "early"),
            (HIGH, 70, "RA", ""),
            (LOW, 11, "A", "early"),
            (HIGH, 99, "S", ""),
            (HIGH, 100, "FA", ""),
        ]);
        let first = [Event::Open(LOW, HIGH), Event::Data(ToServer, "early".into()), Event::Close];
        let second = [Event::Open(HIGH, LOW), Event::End(ToServer), Event::Close];
        assert_eq!(
            events,
            [first.map(|event| (1, event)), second.map(|event| (2, event))]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
        );
    }

    #[test]
    fn a_reset_that_a_host_would_ignore_hides_nothing() {
        let events = run(&[(HIGH, 5, "A", "a"), (HIGH, 9000, "R", ""), (HIGH, 6, "A", "b")]);
        assert_eq!(events[2], (1, Event::Data(ToServer, "b".into())));
    }

    #[test]
    fn a_capture_may_start_in_mid_stream() {
        let events = run(&[(HIGH, 5, "A", ""), (HIGH, 6, "A", "HTTP/1.1 200")]);
        assert_eq!(
            events[..2],
            [(1, Event::Open(LOW, HIGH)), (1, Event::Data(ToClient, "HTTP/1.1 200".into()))]
        );
        assert_eq!(run(&[(LOW, 6, "A", "other")])[0].1, Event::Open(HIGH, LOW));
    }
}

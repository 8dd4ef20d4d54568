use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bb_manifest::Direction;

use crate::{Connection, Event, Segment, limits};

/// Sorts segments into connections, and puts each direction in order.
#[derive(Default)]
pub struct Reassembler {
    /// The connections, by their two addresses, the lower first.
    connections: BTreeMap<[SocketAddr; 2], TrackedConnection>,
    count: u64,
    latest: Duration,
    last_sweep: Duration,
}

/// A connection, kept for a while once closed so that late segments don't look like a new one.
struct TrackedConnection {
    id: u64,
    client: SocketAddr,
    connection: Connection,
    last_seen: Duration,
}

impl Reassembler {
    /// Handles a segment seen at `now`, and reports events with their connection's number. If the
    /// segment's connection is open, it returns that number, and how many bytes are held for it.
    pub fn push(
        &mut self,
        segment: Segment<'_>,
        now: Duration,
        report: &mut impl FnMut(u64, Event),
    ) -> Option<(u64, usize)> {
        // Time in a merged capture can run backwards.
        self.latest = self.latest.max(now);
        let now = self.latest;
        if now.abs_diff(self.last_sweep) > limits::IDLE_TIMEOUT {
            self.last_sweep = now;
            let is_idle = |_: &_, connection: &mut TrackedConnection| {
                now.abs_diff(connection.last_seen) > limits::IDLE_TIMEOUT
            };
            self.connections.extract_if(.., is_idle).for_each(|(_, mut idle)| idle.close(report));
        }
        let Segment { source, destination, payload, .. } = segment;
        let key = key([source, destination]);
        if let Some(old) = self.connections.get_mut(&key)
            // A reset may have been forged, and the server's answer come all the same.
            && (old.connection.is_replaced_by(old.direction(source), &segment)
                || (old.connection.is_closed() && segment.has(Segment::SYN)))
        {
            old.close(report);
            self.connections.remove(&key);
        }
        if !segment.has(Segment::SYN) && payload.is_empty() && !self.connections.contains_key(&key)
        {
            return None;
        }
        if self.connections.len() >= limits::MAX_CONNECTIONS && !self.connections.contains_key(&key)
        {
            self.make_room(report);
        }
        let known = self.connections.entry(key).or_insert_with(|| {
            let is_client = is_from_client(&segment);
            let (client, server) =
                if is_client { (source, destination) } else { (destination, source) };
            self.count += 1;
            report(self.count, Event::Open(client, server));
            TrackedConnection {
                id: self.count,
                client,
                connection: Connection::default(),
                last_seen: now,
            }
        });
        let (id, direction) = (known.id, known.direction(source));
        known.last_seen = now;
        if !known.connection.is_closed() {
            known.connection.push(direction, &segment, &mut |event| report(id, event));
        }
        if known.connection.is_closed() {
            known.connection.forget();
            return None;
        }
        let held: usize = Direction::BOTH.into_iter().map(|each| known.connection.cost(each)).sum();
        Some((id, size_of_val(&key) + size_of_val(known) + held))
    }

    /// Closes the connection between these `ends` and forgets it. Its next segment starts a new one.
    pub fn evict(&mut self, ends: [SocketAddr; 2], report: &mut impl FnMut(u64, Event)) {
        if let Some(mut evicted) = self.connections.remove(&key(ends)) {
            evicted.close(report);
        }
    }

    /// Forgets the closed connections. Open ones go too only if they fill over three quarters of the limit.
    fn make_room(&mut self, report: &mut impl FnMut(u64, Event)) {
        self.connections.retain(|_, known| !known.connection.is_closed());
        while self.connections.len() > limits::MAX_CONNECTIONS / 4 * 3
            && let Some((_, mut evicted)) = self.connections.pop_first()
        {
            evicted.close(report);
        }
    }

    /// Closes every connection, as no more segments will come.
    pub fn finish(self, report: &mut impl FnMut(u64, Event)) {
        self.connections.into_values().for_each(|mut connection| connection.close(report));
    }
}

fn key([one, other]: [SocketAddr; 2]) -> [SocketAddr; 2] {
    [one.min(other), one.max(other)]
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

impl TrackedConnection {
    fn direction(&self, source: SocketAddr) -> Direction {
        if source == self.client { Direction::ToServer } else { Direction::ToClient }
    }

    fn close(&mut self, report: &mut impl FnMut(u64, Event)) {
        self.connection.close(&mut |event| report(self.id, event));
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
            let bare = Segment::bare(source, destination, flags);
            let segment = Segment { sequence, payload: payload.as_bytes(), ..bare };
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
        let expected = [first.map(|event| (1, event)), second.map(|event| (2, event))];
        assert_eq!(events, expected.as_flattened());
    }

    #[test]
    fn a_reset_that_a_host_would_ignore_hides_nothing() {
        let events = run(&[(HIGH, 5, "A", "a"), (HIGH, 9000, "R", ""), (HIGH, 6, "A", "b")]);
        assert_eq!(events[2], (1, Event::Data(ToServer, "b".into())));
    }

    #[test]
    fn a_capture_may_start_in_mid_stream() {
        let events = run(&[(HIGH, 5, "A", ""), (HIGH, 6, "A", "HTTP/1.1 200")]);
        let data = Event::Data(ToClient, "HTTP/1.1 200".into());
        assert_eq!(events[..2], [(1, Event::Open(LOW, HIGH)), (1, data)]);
        assert_eq!(run(&[(LOW, 6, "A", "other")])[0].1, Event::Open(HIGH, LOW));
    }
}

//! A client, a middlebox's packet path and a server in memory, with the client's agent.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bb_classifier::Classifier;
use bb_decrypt::{Packet, Segment};
use bb_driver::Site;
use bb_gateway::{Gateway, Steering};
use bb_key_sharing::in_band::{self, Collector, Way};
use bb_key_sharing::{AuthorityKey, Effect, Entry, Grantee, Granter, Permission};
use bb_manifest::{Direction, PerDirection, SecretKey, Timestamp};
use bb_packets::{Action, Arrival, Path, Ticket, Verdict};
use parking_lot::Mutex;
use rustls::{ClientConnection, Connection, ServerConnection};

use crate::{FLOW, Lab};

/// The authority of every [`Wire`].
pub static AUTHORITY: LazyLock<AuthorityKey> =
    LazyLock::new(|| AuthorityKey(SecretKey::generate()));

/// One TCP connection through a [`Path`]. Nothing is sent again unless a test does that.
pub struct Wire {
    /// The middlebox's packet path.
    pub path: Path,
    /// The client's agent.
    pub agent: Granter<Way>,
    /// The packets that have reached the far end of each direction, except key-sharing signals.
    pub passed: PerDirection<Vec<Vec<u8>>>,
    /// The sequence number of each direction's next byte.
    pub next: PerDirection<u32>,
    /// What each direction's receiver acknowledges.
    pub acknowledged: PerDirection<u32>,
    /// The virtual time.
    pub now: Instant,
    packets: Vec<Option<(Direction, Vec<u8>)>>,
    collector: Collector,
}

/// A key log for rustls, as lines.
#[derive(Debug, Default)]
pub struct KeyLines(pub Mutex<Vec<String>>);

impl rustls::KeyLog for KeyLines {
    fn log(&self, label: &str, random: &[u8], secret: &[u8]) {
        self.0.lock().push(format!("{label} {} {}", hex::encode(random), hex::encode(secret)));
    }
}

/// A client's key log for a handshake with `localhost`, and each side's turns in it.
pub fn handshake(site: &Site) -> (Vec<String>, Vec<Vec<u8>>) {
    let (mut ends, keys) = tls_ends(site);
    let turn = |direction: Direction| {
        let mut bytes = Vec::new();
        while ends[direction].write_tls(&mut bytes).unwrap() > 0 {}
        ends[direction.reverse()].read_tls(&mut &bytes[..]).unwrap();
        ends[direction.reverse()].process_new_packets().unwrap();
        bytes
    };
    let turns = Direction::BOTH.repeat(2).into_iter().map(turn).collect();
    (keys.0.lock().clone(), turns)
}

/// Creates a TLS client and server, by the direction that each sends in, and the client's key log.
pub fn tls_ends(site: &Site) -> (PerDirection<Connection>, Arc<KeyLines>) {
    let (mut client, keys) = (site.client.clone(), Arc::new(KeyLines::default()));
    client.key_log = keys.clone();
    let client = ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap();
    let server = ServerConnection::new(site.server.clone().into()).unwrap();
    ([client.into(), server.into()].into(), keys)
}

/// A middlebox with these attributes, whose credential lasts from the first time to the second.
pub fn grantee(authority: &AuthorityKey, attributes: &[&str], times: [Timestamp; 2]) -> Grantee {
    let key = SecretKey::generate();
    let attributes = Vec::from_iter(attributes.iter().map(|&each| each.into()));
    let credential = authority.issue(key.public(), "lab", &attributes, times).unwrap();
    Grantee::new(key, credential).unwrap()
}

/// An IP packet with one segment of [`FLOW`].
pub fn tcp_packet(
    direction: Direction,
    sequence: u32,
    acknowledgement: u32,
    flags: u8,
    payload: &[u8],
) -> Vec<u8> {
    let (source, destination) = FLOW.parties(direction);
    let bare = Segment::bare(source, destination, flags);
    Packet::Tcp(Segment { sequence, acknowledgement, window: 999, payload, ..bare })
        .to_ip()
        .unwrap()
}

/// A site that speaks TLS 1.3, and one that speaks only TLS 1.2.
pub fn sites() -> [Site; 2] {
    [Site::default(), tls12_site()]
}

/// A site that speaks only TLS 1.2.
pub fn tls12_site() -> Site {
    Site::with_versions(&[&rustls::version::TLS12])
}

impl Wire {
    /// Creates an unopened connection under `classifier`. Its agent grants read-write access.
    pub fn new(lab: &Lab, classifier: &str) -> Self {
        static GRANTEE: LazyLock<Arc<Grantee>> = LazyLock::new(|| {
            let times = [Timestamp::now(), Timestamp::now() + Duration::from_secs(99_999)];
            grantee(&AUTHORITY, &[], times).into()
        });
        static PUBLIC: LazyLock<bb_key_sharing::Authority> = LazyLock::new(|| AUTHORITY.public());
        let mut steering = Steering::default();
        let files = |path: &std::path::Path, _| {
            Ok(if path == "policy" { classifier.into() } else { "secret ******".into() })
        };
        steering.classifier = Classifier::read("policy".as_ref(), &files).unwrap();
        let deployment = lab.deployment().with_steering(steering);
        let gateway = Gateway::new(deployment.with_grantee(Some(GRANTEE.clone())));
        let (now, mut agent) = (Instant::now(), Granter::new(Some(PUBLIC.clone())));
        let permission = "allow to=middlebox:lab access=read-write until=9999-01-01";
        agent.permissions.extend(Permission::read(permission).unwrap());
        let (passed, packets, collector) = Default::default();
        // The client's numbers soon wrap.
        let (next, acknowledged) = ([u32::MAX - 99, 7000].into(), [u32::MAX - 99, 7000].into());
        let path = Path::new(gateway.live_settings().clone(), now);
        Self { path, agent, passed, next, acknowledged, now, packets, collector }
    }

    /// Completes the TCP handshake.
    pub fn opened(mut self) -> Self {
        let flags = [Segment::SYN, Segment::SYN | Segment::ACK];
        for (direction, flags) in Direction::BOTH.into_iter().zip(flags) {
            self.segment(direction, self.next[direction].wrapping_sub(1), flags, &[]);
        }
        self.send(Direction::ToServer, &[]);
        self.passed = PerDirection::default();
        self
    }

    /// Sends a direction's next bytes.
    pub fn send(&mut self, direction: Direction, bytes: &[u8]) {
        let sequence = self.next[direction];
        self.next[direction] = sequence.wrapping_add(bytes.len() as u32);
        self.segment(direction, sequence, Segment::ACK, bytes);
    }

    /// Sends any segment.
    pub fn segment(&mut self, direction: Direction, sequence: u32, flags: u8, payload: &[u8]) {
        let acknowledged = self.acknowledged[direction.reverse()];
        self.packet(direction, tcp_packet(direction, sequence, acknowledged, flags, payload));
    }

    /// Sends any bytes as an IP packet, from the side that sends in `direction`.
    pub fn packet(&mut self, direction: Direction, bytes: Vec<u8>) {
        let ticket = Ticket { queue: 0, id: self.packets.len() as u32, len: bytes.len() };
        let interfaces = Direction::BOTH.map(|each| (each == direction).then(|| "lan".into()));
        self.path.handle_packet(Arrival { ticket, bytes: &bytes, interfaces }, self.now);
        self.packets.push(Some((direction, bytes)));
        self.settle();
    }

    /// Gives the agent the lines that `keys` has gained.
    pub fn give_keys(&mut self, keys: &KeyLines) {
        for entry in keys.0.lock().drain(..).filter_map(|line| Entry::read(&line).unwrap()) {
            self.agent.add(entry, (self.now, Timestamp::now()));
            self.settle();
        }
    }

    /// Lets time pass.
    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.path.tick(self.now);
        self.settle();
    }

    /// The bytes that a direction's receiver can read, which it then acknowledges.
    pub fn receive(&mut self, direction: Direction) -> Vec<u8> {
        let (mut bytes, expected) = (Vec::new(), &mut self.acknowledged[direction]);
        // Several passes put segments that came out of order in their place.
        let passed = &self.passed[direction];
        for packet in std::iter::repeat_n(passed, passed.len().min(4)).flatten() {
            if let Some(Packet::Tcp(segment)) = Packet::parse(packet) {
                let known = expected.wrapping_sub(segment.sequence) as usize;
                let new = segment.payload.get(known..).unwrap_or_default();
                *expected = expected.wrapping_add(new.len() as u32);
                bytes.extend(new);
            }
        }
        bytes
    }

    /// How many packets have no verdict yet.
    pub fn held(&self) -> usize {
        self.packets.iter().flatten().count()
    }

    /// Carries out the middlebox's actions and the agent's effects, until neither has more.
    pub fn settle(&mut self) {
        for action in Vec::from_iter(self.path.actions()) {
            let (direction, packet) = match action {
                Action::Judge(ticket, verdict) => {
                    match (self.packets[ticket.id as usize].take().expect("one verdict"), verdict) {
                        (_, Verdict::Drop) => continue,
                        ((direction, _), Verdict::Replace(packet)) | ((direction, packet), _) => {
                            (direction, packet)
                        }
                    }
                }
                Action::Send(direction, packet) => (direction, packet),
                _ => continue,
            };
            match Packet::parse(&packet).filter(|packet| {
                direction == Direction::ToClient && in_band::fragment(packet).is_some()
            }) {
                Some(signal) => {
                    if let Some(message) = self.collector.push(&signal) {
                        let now = (self.now, Timestamp::now());
                        self.agent.handle_message(Way::back(&signal).unwrap(), message, now);
                    }
                }
                None => self.passed[direction].push(packet),
            }
        }
        while let Some(effect) = self.agent.poll() {
            if let Effect::Send(way, message) = effect {
                for packet in way.packets(&message) {
                    self.packet(Direction::ToServer, packet);
                }
            }
        }
    }
}

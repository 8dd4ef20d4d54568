//! Follows one QUIC connection passively. Initial packets are opened with keys that anyone can
//! derive. Later data waits for the connection's keys, and is then sorted into streams.

use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;

use super::Proof;
use super::frames::{self, Frame};
use super::handshake::Handshake;
use super::header::{self, Header, Kind, MIN_FIRST_LEN, Version};
use super::identifiers::Identifiers;
use super::protection::{Opened, Protection};
use super::ranges::Ranges;
use super::streams::Streams;
use crate::DecryptError::{self, Malformed, WrongKeys};
use crate::cipher::TAG_LEN;
use crate::tls::TrafficKeys;
use crate::{Clear, Evidence, Keys, limits};

/// A direction's keys are wrong once this many packets have failed, and none has opened.
const MAX_FIRST_FAILURES: u32 = 3;

/// Follows one connection, a packet at a time.
pub struct Connection {
    /// Where Initial keys come from: the client's first choice, and then the Retry packets'.
    seeds: Vec<Vec<u8>>,
    /// The client's last Initial packet: its destination and source IDs, version and seed's index.
    client_initial: ([Vec<u8>; 2], Version, usize),
    /// The ID that the server has chosen, and its version.
    server_choice: Option<(Vec<u8>, Version)>,
    handshake: Handshake,
    /// The server's Handshake packets, until the keys come.
    flight: Vec<Vec<u8>>,
    keys: Option<TrafficKeys>,
    early: Option<Protection>,
    sides: PerDirection<Side>,
    is_confirmed: bool,
    is_waiting: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Side {
    ids: Identifiers,
    handshake: Option<Protection>,
    data: Option<Protection>,
    /// The next packet number of each of the three spaces.
    expected: [u64; 3],
    seen: Ranges,
    streams: Streams,
    /// The bytes of the packets that have passed as a handshake.
    handshake_len: usize,
    failures: u32,
}

/// What the caller should do with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketOutcome {
    /// The packet has been read, or is a part of a handshake within its bounds.
    Passes,
    /// The packet must be given again once there are keys.
    Waits,
    /// The packet cannot be read, or its receiver can do without it.
    Discarded,
}

impl Connection {
    /// The stream ID under which the contents of DATAGRAM frames are reported.
    pub const DATAGRAMS: u64 = u64::MAX;

    /// The connection that a client's datagram starts, if that has an Initial packet which opens.
    pub fn new(datagram: &[u8]) -> Option<Self> {
        let packet =
            header::packets(datagram).next().filter(|_| datagram.len() >= MIN_FIRST_LEN)?;
        let header = Header::parse(packet).filter(|header| header.kind == Kind::Initial)?;
        let mut protection = Protection::initial(header.version, header.destination, "client in")?;
        protection.open(packet, header.number_at, &mut 0)?;
        Some(Self {
            seeds: vec![header.destination.into()],
            client_initial: (Default::default(), header.version, 0),
            server_choice: None,
            handshake: Handshake::default(),
            flight: Vec::new(),
            keys: None,
            early: None,
            sides: PerDirection::default(),
            is_confirmed: false,
            is_waiting: false,
            is_closed: false,
        })
    }

    /// Handles one of a datagram's [`packets`](header::packets), and appends its output to `clear`.
    pub fn handle_packet(
        &mut self,
        direction: Direction,
        packet: &[u8],
        clear: &mut Vec<Clear>,
    ) -> Result<PacketOutcome, DecryptError> {
        let Some(header) = Header::parse(packet) else { return Ok(PacketOutcome::Discarded) };
        let is_unanswered = direction == ToClient && self.server_choice.is_none();
        let passes = match header.kind {
            Kind::ZeroRtt | Kind::OneRtt => {
                return self.handle_data(direction, &header, packet, clear);
            }
            Kind::Initial => self.handle_initial(direction, &header, packet, clear)?,
            Kind::Handshake => self.handle_handshake(direction, &header, packet, clear)?,
            Kind::Retry if is_unanswered && self.seeds.len() < limits::MAX_RETRIES => {
                self.seeds.push(header.source.into());
                self.sides[ToServer].ids.add(header.source, None);
                true
            }
            Kind::VersionNegotiation => is_unanswered,
            Kind::Retry | Kind::Unknown => false,
        };
        let spent = &mut self.sides[direction].handshake_len;
        let passes = passes && *spent + packet.len() <= limits::MAX_QUIC_HANDSHAKE_LEN;
        *spent += if passes { packet.len() } else { 0 };
        Ok(if passes { PacketOutcome::Passes } else { PacketOutcome::Discarded })
    }

    /// The evidence with which to request the connection's keys, once enough has been seen.
    pub fn evidence(&self) -> Option<Evidence> {
        // Nothing shows where a longer flight ends but the client's first data.
        let shown =
            &self.flight[..self.flight.len().min(if self.is_waiting { usize::MAX } else { 2 })];
        let proof = || Proof { messages: self.handshake.transcript.clone(), packets: shown.into() };
        (!shown.is_empty() && self.handshake.suite.is_some()).then(|| Evidence::Quic(proof()))
    }

    /// Installs keys, which must open the server's flight, and appends its messages to `clear`.
    pub fn unlock(&mut self, keys: Keys, clear: &mut Vec<Clear>) -> Result<(), DecryptError> {
        let (Keys::Tls(keys), Some((_, version)), Some(suite)) =
            (keys, &self.server_choice, self.handshake.suite)
        else {
            return Err(WrongKeys);
        };
        for direction in Direction::BOTH {
            let (side, nth) = (&mut self.sides[direction], direction as usize);
            let secrets = keys.handshake.as_ref();
            side.handshake =
                secrets.and_then(|secrets| Protection::new(*version, suite, &secrets[nth]));
            side.data = keys.traffic[nth]
                .as_ref()
                .and_then(|traffic| Protection::new(*version, suite, &traffic.secret));
        }
        self.keys = Some(keys);
        for packet in std::mem::take(&mut self.flight) {
            Header::parse(&packet).map_or(Ok(false), |header| {
                self.handle_handshake(ToClient, &header, &packet, clear)
            })?;
        }
        let agreed = self.handshake.agreed.as_ref().ok_or(WrongKeys)?;
        if let Some((id, _)) = &self.server_choice {
            self.sides[ToServer].ids.add(id, agreed.reset_token);
        }
        Ok(())
    }

    /// Whether the server has agreed to HTTP/3. That is known before any stream's data.
    pub fn is_http3(&self) -> bool {
        self.handshake.agreed.as_ref().is_some_and(|agreed| agreed.is_http3)
    }

    /// Whether data has opened under the connection's keys.
    pub fn has_opened(&self) -> bool {
        Direction::BOTH.iter().any(|&direction| self.sides[direction].expected[2] > 0)
    }

    /// Whether a client's data has had to wait, and the keys have still not come.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting && self.keys.is_none()
    }

    /// Whether the server has sent an Initial packet.
    pub fn is_answered(&self) -> bool {
        self.server_choice.is_some()
    }

    /// Whether the client has answered the server's hello with a Handshake packet.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether either side has closed the connection.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether a packet is addressed to one of this connection's IDs.
    pub fn owns(&self, direction: Direction, header: &Header<'_>) -> bool {
        self.sides[direction].ids.fitting(header).next().is_some()
    }

    /// The connection IDs of a direction that have been learnt since the last call.
    pub fn new_ids(&mut self, direction: Direction) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.sides[direction].ids.new)
    }

    /// A packet that ends the connection for the receiver of `direction`, and uses no secret key: a
    /// refusal under the Initial keys, or a stateless reset.
    pub fn ending(&self, direction: Direction) -> Option<Vec<u8>> {
        if let Some(token) = self.sides[direction.reverse()].ids.token() {
            let first = 0x40 | bb_manifest::random::<1>()[0] & 0x3f;
            return Some([&[first][..], &bb_manifest::random::<26>(), &token].concat());
        }
        // CONNECTION_CLOSE, with CONNECTION_REFUSED.
        let (([destination, source], version, seed), payload) =
            (&self.client_initial, [0x1c, 2, 0, 0]);
        let own = self.server_choice.as_ref().map_or(destination, |(id, _)| id);
        let start = [
            &[version.first_byte(Kind::Initial) | 3][..],
            &(*version as u32).to_be_bytes(),
            &header::ids(source, own),
        ];
        let header = [&start.concat()[..], &[0, (4 + payload.len() + TAG_LEN) as u8]].concat();
        let protection = Protection::initial(*version, &self.seeds[*seed], "server in")
            .filter(|_| direction == ToClient)?;
        protection.seal(&header, self.sides[ToClient].expected[0] as u32 + 8, &payload)
    }

    /// How many bytes the connection holds in memory.
    pub fn cost(&self) -> usize {
        let streams = Direction::BOTH.map(|direction| self.sides[direction].streams.cost());
        self.handshake.cost() + self.flight.iter().map(Vec::len).chain(streams).sum::<usize>()
    }

    fn handle_initial(
        &mut self,
        direction: Direction,
        header: &Header<'_>,
        packet: &[u8],
        clear: &mut Vec<Clear>,
    ) -> Result<bool, DecryptError> {
        let label = if direction == ToServer { "client in" } else { "server in" };
        let expected = &mut self.sides[direction].expected[0];
        let open = |(nth, seed): (usize, &Vec<u8>)| {
            let mut protection = Protection::initial(header.version, seed, label)?;
            Some((nth, protection.open(packet, header.number_at, expected)?))
        };
        let Some((seed, opened)) = self.seeds.iter().enumerate().rev().find_map(open) else {
            return Ok(false);
        };
        if direction == ToServer {
            self.client_initial =
                ([header.destination.into(), header.source.into()], header.version, seed);
            self.sides[ToServer].ids.add(header.destination, None);
        } else if self.handshake.suite.is_none() {
            self.server_choice = Some((header.source.into(), header.version));
        }
        self.sides[direction.reverse()].ids.add(header.source, None);
        self.read_handshake(&opened, |handshake, offset, bytes| {
            handshake.feed_clear(direction, offset, bytes, clear)
        })
    }

    fn handle_handshake(
        &mut self,
        direction: Direction,
        header: &Header<'_>,
        packet: &[u8],
        clear: &mut Vec<Clear>,
    ) -> Result<bool, DecryptError> {
        if self.server_choice.is_none() || !self.owns(direction, header) {
            return Ok(false);
        }
        self.is_confirmed |= direction == ToServer;
        let side = &mut self.sides[direction];
        let Some(protection) = &mut side.handshake else {
            let is_kept = self.keys.is_none()
                && side.handshake_len + packet.len() <= limits::MAX_QUIC_HANDSHAKE_LEN;
            self.flight.extend((is_kept && direction == ToClient).then(|| packet.into()));
            return Ok(is_kept);
        };
        let Some(opened) = protection.open(packet, header.number_at, &mut side.expected[1]) else {
            return Ok(false);
        };
        self.read_handshake(&opened, |handshake, offset, bytes| match direction {
            ToClient => handshake.feed_sealed(offset, bytes, clear),
            ToServer => Ok(()),
        })
    }

    fn read_handshake(
        &mut self,
        opened: &Opened,
        mut feed: impl FnMut(&mut Handshake, u64, &[u8]) -> Result<(), DecryptError>,
    ) -> Result<bool, DecryptError> {
        let mut rest = &opened.payload[..];
        while !rest.is_empty() {
            match frames::next(&mut rest)? {
                Frame::Crypto { offset, bytes } => feed(&mut self.handshake, offset, bytes)?,
                Frame::Close => self.is_closed = true,
                Frame::Ack(_) | Frame::Filler => {}
                _ => return Err(Malformed),
            }
        }
        Ok(true)
    }

    fn handle_data(
        &mut self,
        direction: Direction,
        header: &Header<'_>,
        packet: &[u8],
        clear: &mut Vec<Clear>,
    ) -> Result<PacketOutcome, DecryptError> {
        // Some pad a datagram with zeros after its packets.
        let is_padding = packet.iter().all(|&byte| byte == 0);
        if is_padding || (header.kind == Kind::ZeroRtt && direction == ToClient) {
            return Ok(PacketOutcome::Discarded);
        } else if self.keys.is_none() {
            let is_own = self.owns(direction, header);
            self.is_waiting |= is_own && direction == ToServer && header.kind == Kind::OneRtt;
            return Ok(if is_own { PacketOutcome::Waits } else { PacketOutcome::Discarded });
        }
        let opened = if header.kind == Kind::ZeroRtt {
            self.open_early(header, packet)
        } else {
            self.sides[direction].open(header, packet)?
        };
        let Some(Opened { number, payload }) = opened else {
            let is_reset = !self.is_closed && self.sides[direction.reverse()].ids.is_reset(packet);
            self.is_closed |= is_reset;
            return Ok(if is_reset { PacketOutcome::Passes } else { PacketOutcome::Discarded });
        };
        // Of two packets with one number, its receiver could take either, and would acknowledge both.
        let seen = &mut self.sides[direction].seen;
        if seen.contains(number) {
            return Ok(PacketOutcome::Discarded);
        }
        seen.insert(number..number + 1);
        if seen.runs() > limits::MAX_QUIC_GAPS {
            seen.fill_first_gap();
        }
        let (mut rest, mut passes) = (&payload[..], true);
        while !rest.is_empty() {
            let streams = &mut self.sides[direction].streams;
            match frames::next(&mut rest)? {
                Frame::Stream { id, offset, bytes, ends } => {
                    passes &= streams.feed((number, id), (offset, bytes, ends), clear)?
                }
                Frame::Reset(id, reliable) => streams.reset((number, id), reliable, clear)?,
                Frame::Ack(ranges) => ranges
                    .into_iter()
                    .for_each(|range| self.sides[direction.reverse()].streams.acknowledge(range)),
                Frame::Datagram(bytes) => clear.push(Clear::Data(Self::DATAGRAMS, bytes.into())),
                Frame::NewId(id, token) => self.sides[direction.reverse()].ids.add(id, Some(token)),
                Frame::Close => self.is_closed = true,
                Frame::Crypto { .. } | Frame::Filler | Frame::Other => {}
            }
        }
        let is_bounded = self.sides[direction].streams.cost() <= limits::MAX_QUIC_KEPT;
        is_bounded
            .then_some(if passes { PacketOutcome::Passes } else { PacketOutcome::Discarded })
            .ok_or(Malformed)
    }

    /// Decrypts early data only if it was accepted, as refused data is sent again and may differ.
    fn open_early(&mut self, header: &Header<'_>, packet: &[u8]) -> Option<Opened> {
        self.handshake.agreed.as_ref().filter(|agreed| agreed.accepts_early_data)?;
        if self.early.is_none() {
            let suite = self.handshake.suite?;
            self.early =
                Protection::new(header.version, suite, self.keys.as_ref()?.early.as_ref()?);
        }
        self.early.as_mut()?.open(packet, header.number_at, &mut self.sides[ToServer].expected[2])
    }
}

impl Side {
    fn open(&mut self, header: &Header<'_>, packet: &[u8]) -> Result<Option<Opened>, DecryptError> {
        let protection = self.data.as_mut().ok_or(WrongKeys)?;
        let found = self.ids.fitting(header).find_map(|(nth, len)| {
            Some((nth, protection.open(packet, 1 + len, &mut self.expected[2])?))
        });
        let Some((nth, opened)) = found else {
            self.failures += u32::from(
                self.failures < MAX_FIRST_FAILURES && self.ids.fitting(header).next().is_some(),
            );
            return if self.failures == MAX_FIRST_FAILURES { Err(WrongKeys) } else { Ok(None) };
        };
        self.failures = MAX_FIRST_FAILURES + 1;
        self.ids.note_use(nth);
        Ok(Some(opened))
    }
}

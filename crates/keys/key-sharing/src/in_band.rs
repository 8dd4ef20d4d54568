//! Carries messages in signals: packets on a flow's own addresses and ports that its ends ignore.
//!
//! In TCP such a packet has an experimental option, and bytes that its receiver has acknowledged long
//! ago. In UDP and ESP it starts with a reserved index.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bb_decrypt::{Datagram, Packet, Segment};

use crate::message::{self, Digest};
use crate::{Message, limits};

/// A signal's only TCP option: kind 253 (RFC 4727), its length, and an identifier.
pub const TCP_OPTION: [u8; 4] = [253, 4, 0xbb, 0x01];

/// The first bytes of a signal in UDP or ESP.
pub const DATAGRAM_MARK: [u8; 4] = [0, 0, 0, 0xbb];

/// The message's digest, the fragment's number, and their count.
const HEADER_LEN: usize = size_of::<Digest>() + 2;

/// A signal's TCP window is small, so that it cannot widen the connection's real one.
const WINDOW: u16 = 1;

/// The route of signals from one end of a flow to the other.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    /// The packets' source and destination addresses.
    pub ends: [SocketAddr; 2],
    /// The packets' protocol.
    pub carrier: Carrier,
}

/// The protocol that carries a signal.
#[derive(Clone, Copy, Debug)]
pub enum Carrier {
    /// A TCP segment.
    Tcp {
        /// The sequence number that the receiver has acknowledged.
        sequence: u32,
        /// The sequence number that the apparent sender has acknowledged.
        acknowledgement: u32,
    },
    /// A UDP datagram.
    Udp,
    /// An ESP packet (IP protocol 50).
    Esp,
}

/// Routes with the same ends are equal, as they pass the same middleboxes.
impl PartialEq for Way {
    fn eq(&self, other: &Self) -> bool {
        self.ends == other.ends
    }
}

/// The part of a message that a packet holds, if it is a signal.
pub fn fragment<'a>(packet: &Packet<'a>) -> Option<&'a [u8]> {
    match packet {
        Packet::Tcp(segment) => (segment.options == TCP_OPTION).then_some(segment.payload),
        Packet::Udp(datagram) | Packet::Esp(datagram) => {
            datagram.payload.strip_prefix(&DATAGRAM_MARK)
        }
        _ => None,
    }
}

impl Way {
    /// The route back to the sender of `packet`.
    pub fn back(packet: &Packet<'_>) -> Option<Self> {
        let [source, destination] = packet.ends()?;
        let carrier = match packet {
            Packet::Tcp(segment) => Carrier::Tcp {
                sequence: segment.acknowledgement,
                acknowledgement: segment.sequence.wrapping_add(segment.payload.len() as u32 + 1),
            },
            Packet::Udp(_) => Carrier::Udp,
            _ => Carrier::Esp,
        };
        Some(Self { ends: [destination, source], carrier })
    }

    /// Splits `message` into IP packets. Returns none if it is too long.
    pub fn packets(&self, message: &[u8]) -> Vec<Vec<u8>> {
        let digest = message::digest(message);
        let parts = message.chunks(limits::FRAGMENT_LEN);
        let count = if message.len() <= limits::MAX_MESSAGE_LEN { parts.len() as u8 } else { 0 };
        let fragments =
            (0..count).zip(parts).map(|(nth, part)| [&digest[..], &[nth, count], part].concat());
        fragments.filter_map(|fragment| self.packet(&fragment)).collect()
    }

    fn packet(&self, fragment: &[u8]) -> Option<Vec<u8>> {
        let ([source, destination], marked) = (self.ends, [&DATAGRAM_MARK, fragment].concat());
        let datagram = Datagram { source, destination, payload: &marked };
        let packet = match self.carrier {
            Carrier::Tcp { sequence, acknowledgement } => Packet::Tcp(Segment {
                source,
                destination,
                // It ends a byte early, so that a host takes nothing from its header either.
                sequence: sequence.wrapping_sub(fragment.len() as u32 + 1),
                acknowledgement,
                window: WINDOW,
                flags: Segment::ACK | Segment::PSH,
                options: &TCP_OPTION,
                payload: fragment,
            }),
            Carrier::Udp => Packet::Udp(datagram),
            Carrier::Esp => Packet::Esp(datagram),
        };
        packet.to_ip()
    }
}

/// Reassembles messages from their signals.
#[derive(Default)]
pub struct Collector {
    partial: VecDeque<Partial>,
}

struct Partial {
    ends: [SocketAddr; 2],
    digest: Digest,
    parts: Vec<Option<Vec<u8>>>,
}

impl Collector {
    /// Adds a packet, and returns the message that it completes, if any.
    pub fn push(&mut self, packet: &Packet<'_>) -> Option<Message> {
        let (&[digest @ .., nth, count], part) =
            fragment(packet)?.split_first_chunk::<HEADER_LEN>()?;
        let (ends, nth, count) = (packet.ends()?, usize::from(nth), usize::from(count));
        let max_count = limits::MAX_MESSAGE_LEN.div_ceil(limits::FRAGMENT_LEN);
        (nth < count && part.len() <= limits::FRAGMENT_LEN && count <= max_count).then_some(())?;
        let mut partial = self.partial.iter();
        let place = partial
            .position(|each| (each.ends, each.digest, each.parts.len()) == (ends, digest, count));
        let known = place.and_then(|place| self.partial.remove(place));
        let mut partial =
            known.unwrap_or_else(|| Partial { ends, digest, parts: vec![None; count] });
        partial.parts[nth] = Some(part.into());
        if partial.parts.contains(&None) {
            self.partial.truncate(limits::MAX_PARTIAL_MESSAGES - 1);
            self.partial.push_front(partial);
            return None;
        }
        let bytes = Vec::from_iter(partial.parts.into_iter().flatten()).concat();
        Message::decode(Some(&bytes).filter(|bytes| message::digest(bytes) == digest)?)
    }
}

//! The messages of the admission, those in the tunnel, and those between a client's two halves.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bb_decrypt::{Datagram, Packet};
use bb_key_sharing::attestation::{Challenge, Identity, Quote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The ALPN name of the admission protocol.
pub const ALPN: &[u8] = b"bb-attest/1";

pub(crate) const VERSION: u8 = 1;

/// The source and destination of a control message. No routed packet has this address.
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// A WireGuard public key.
pub type TunnelKey = [u8; 32];

/// A message on the channel by which a client is admitted, and checked again.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the client and the gateway send the variants in turn")]
pub enum Admission {
    Hello(Identity, TunnelKey),
    Challenge(Challenge),
    Quote(Quote),
    /// The gateway's key, and the client's addresses.
    Admitted(TunnelKey, Vec<IpAddr>),
    Refused(String),
}

/// A message between the trusted half and the gateway, inside the tunnel.
#[derive(Serialize, Deserialize)]
pub enum Control {
    /// Reports the configuration version that the client runs, or 0 for none.
    Ping(u64),
    /// The number of the oldest unacknowledged event, this event's number, and its log line.
    Event(u64, u64, String),
    /// The answer to a ping.
    Pong(Notice),
    /// The gateway has logged all events with a lower number.
    Logged(u64),
}

/// Tells an admitted client how to get the current configuration.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// The current configuration's version.
    pub version: u64,
    /// Where the configuration is published.
    pub url: String,
    /// The key that decrypts the configuration.
    pub key: zeroize::Zeroizing<[u8; 32]>,
}

/// A message between a client's two halves.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// An IP packet from or to this machine's programs.
    Packet(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A WireGuard datagram.
    Datagram(#[serde(with = "serde_bytes")] Vec<u8>),
    /// An admission message from or to the gateway.
    Admission(Admission),
    /// The trusted half wants the configuration at this address.
    Fetch(String),
    /// The published file that a `Fetch` asked for.
    Fetched(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// Encodes a message, after a version byte.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(message, vec![VERSION]).expect("a Vec takes any length")
}

/// Decodes a message. Returns `None` if it is malformed, or of another version.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
}

/// The data that a quote must carry to bind a WireGuard key to the attested program.
pub fn binding(key: &TunnelKey) -> Vec<u8> {
    [&b"tunnel"[..], key].concat()
}

impl Control {
    /// Wraps the message in an IP packet.
    pub fn to_packet(&self) -> Vec<u8> {
        Packet::Udp(Datagram { source: NOWHERE, destination: NOWHERE, payload: &encode(self) })
            .to_ip()
            .unwrap_or_default()
    }

    /// Whether an IP packet is, or could pass for, a control message.
    pub fn is_in(packet: &[u8]) -> bool {
        matches!(packet, [0x40..=0x4f, ..]) && packet.get(16..20) == Some(&[0; 4])
    }

    /// Decodes the control message in an IP packet.
    pub fn from_packet(packet: &[u8]) -> Option<Self> {
        let Packet::Udp(datagram) = Packet::parse(packet)? else { return None };
        decode(datagram.payload)
    }
}

//! The messages of the admission, those in the tunnel, and those between a client's two halves.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bb_decrypt::{Datagram, Packet};
use bb_key_sharing::attestation::{Challenge, Identity, Quote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The name of the admission's protocol.
pub const ALPN: &[u8] = b"bb-attest/1";

pub(crate) const VERSION: u8 = 1;

/// Both ends of a message in the tunnel, which no routed packet has.
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// A WireGuard public key.
pub type TunnelKey = [u8; 32];

/// A message on the channel by which a client is admitted, and checked again.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "they come in this order, from the client and the gateway in turn")]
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
    /// The version that the client runs, or 0.
    Ping(u64),
    /// The number of the oldest event that is not acknowledged; and an event for the log, after its own.
    Event(u64, u64, String),
    /// The answer to a ping.
    Pong(Notice),
    /// The gateway has logged all events before this one.
    Logged(u64),
}

/// What the gateway tells those whom it has admitted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// The current configuration's version.
    pub version: u64,
    /// Where that is published.
    pub url: String,
    /// What decrypts it.
    pub key: zeroize::Zeroizing<[u8; 32]>,
}

/// A message between a client's two halves.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// An IP packet of this machine's programs, or for them.
    Packet(#[serde(with = "serde_bytes")] Vec<u8>),
    /// One of WireGuard's datagrams.
    Datagram(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A message of the gateway's, or for it.
    Admission(Admission),
    /// The trusted half wants the configuration at this address.
    Fetch(String),
    /// Its bytes.
    Fetched(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// The bytes of a message.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(message, vec![VERSION]).expect("a Vec takes any length")
}

/// `None` if it is malformed, or of another version.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
}

/// What a quote binds a tunnel's key by.
pub fn binding(key: &TunnelKey) -> Vec<u8> {
    [&b"tunnel"[..], key].concat()
}

impl Control {
    /// As an IP packet.
    pub fn to_packet(&self) -> Vec<u8> {
        Packet::Udp(Datagram { source: NOWHERE, destination: NOWHERE, payload: &encode(self) })
            .to_ip()
            .unwrap_or_default()
    }

    /// Whether an IP packet is, or could pass for, one of these.
    pub fn is_in(packet: &[u8]) -> bool {
        matches!(packet, [0x40..=0x4f, ..]) && packet.get(16..20) == Some(&[0; 4])
    }

    /// Reads such a packet.
    pub fn from_packet(packet: &[u8]) -> Option<Self> {
        if let Packet::Udp(datagram) = Packet::parse(packet)? {
            decode(datagram.payload)
        } else {
            None
        }
    }
}

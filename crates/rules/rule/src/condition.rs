//! Tests on a connection's state, rather than on its text.

use bb_fields::FramePart;
use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use crate::{Bounds, Dataset, Header, Networks};

/// Suricata's events for a handshake that cannot be read, and for a certificate that cannot.
pub const TLS_ODDITIES: [[&str; 2]; 2] = [
    ["tls.invalid_handshake_message", "tls.invalid_ssl_record"],
    ["tls.invalid_handshake_message", "tls.invalid_certificate"],
];

/// The header of a TCP segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each field is TCP's")]
pub struct Packet {
    pub flags: u8,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub window: u16,
}

impl Packet {
    /// What a client's first packet is taken to be, where packets are not seen.
    pub const SYN: Self = Self { flags: 0x02, sequence: 1, acknowledgement: 0, window: u16::MAX };
    /// The server's assumed answer, where packets are not seen.
    pub const SYN_ACK: Self = Self { flags: 0x12, ..Self::SYN };
    /// The assumed header of a packet with data, where packets are not seen: `PSH` and `ACK`.
    pub const DATA: Self = Self { flags: 0x18, ..Self::SYN };
}

/// What must hold of a connection when a rule matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// A test on the last packet's header.
    Packet(PacketTest),
    /// `stream_size`: on the raw stream's length so far, plus one for the `SYN`.
    StreamSize(Sender, Bounds),
    /// `tls.version` or `ssl_version`: one of these, each as on the wire and perhaps negated.
    TlsVersion(Vec<(u16, bool)>),
    /// `ssl_state`: the type of the sender's last handshake message is one of these.
    TlsState(Vec<(u8, bool)>),
    /// The server's address is in one of these networks.
    Server(Networks),
    /// `dataset` after `ip.src` or `ip.dst`.
    Address(Party, Dataset),
    /// `app-layer-protocol`: the protocol is known, and is this one, or if negated another.
    Application(Application, Phase, bool),
    /// A frame of HTTP/2 or WebSocket has this part, and its bits under a mask are within bounds.
    Frame(FramePart, u32, Bounds),
    /// The rule's [parts](crate::Variant::part) must all match, in one exchange or handshake. A rule with `=>`
    /// has its header here, which names the client first.
    AllParts(Option<Header>),
    /// `flow.age`: on the seconds since the connection's first packet.
    Age(Bounds),
}

/// One end of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is what its name says")]
pub enum Party {
    Source,
    Destination,
}

/// The protocols that are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the protocol of that name")]
pub enum Application {
    /// HTTP/1 or HTTP/2. Only a rule names it.
    Http,
    Http1,
    Http2,
    WebSocket,
    Tls,
    Quic,
    Ssh,
    /// None of the others.
    Other,
}

impl Application {
    /// Whether the protocol hides another.
    pub fn is_encrypted(self) -> bool {
        matches!(self, Self::Tls | Self::Quic | Self::Ssh)
    }
}

/// Which of a connection's protocols `app-layer-protocol` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The one that the matching direction carries.
    Own,
    /// The one that this direction carries.
    Of(Direction),
    /// The one that the connection started with.
    Original,
    /// The one that the connection carries.
    Final,
    /// The one that either direction carries.
    Either,
}

/// Whose bytes `stream_size` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the keyword's argument of that name")]
pub enum Sender {
    Client,
    Server,
    Both,
    Either,
}

/// A test on a TCP header: `flags`, `seq`, `ack` or `window`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PacketTest {
    /// `flags`: the flags under `mask` equal `wanted`, or differ from it if `equal` is false.
    #[allow(missing_docs, reason = "the variant says it")]
    Flags { mask: u8, wanted: u8, equal: bool },
    /// `seq`: bounds on the sequence number.
    Sequence(Bounds),
    /// `ack`: bounds on the acknowledgement number.
    Acknowledgement(Bounds),
    /// `window`: bounds on the window size.
    Window(Bounds),
}

impl PacketTest {
    /// Whether the test holds for `packet`.
    pub fn holds(&self, packet: &Packet) -> bool {
        match *self {
            Self::Flags { mask, wanted, equal } => (packet.flags & mask == wanted) == equal,
            Self::Sequence(bounds) => bounds.contains(packet.sequence.into()),
            Self::Acknowledgement(bounds) => bounds.contains(packet.acknowledgement.into()),
            Self::Window(bounds) => bounds.contains(packet.window.into()),
        }
    }
}

use std::net::{IpAddr, SocketAddr};

use bb_decrypt::Packet;

/// Identifies a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub(crate) client: SocketAddr,
    pub(crate) server: SocketAddr,
    pub(crate) is_tcp: bool,
    /// The hosts of the tunnel that the flow is in.
    pub(crate) within: Option<[IpAddr; 2]>,
    /// Tells apart the QUIC connections that began on the same addresses.
    pub(crate) serial: u64,
}

impl Key {
    /// The key of a packet's flow, assuming that the sender is the client.
    pub(crate) fn of(packet: &Packet<'_>, within: Option<[IpAddr; 2]>) -> Option<Self> {
        let [client, server] = packet.ends()?;
        Some(Self { client, server, is_tcp: matches!(packet, Packet::Tcp(_)), within, serial: 0 })
    }

    /// The key without its serial number.
    pub(crate) fn ends(self) -> Self {
        Self { serial: 0, ..self }
    }

    pub(crate) fn reverse(self) -> Self {
        Self { client: self.server, server: self.client, ..self }
    }
}

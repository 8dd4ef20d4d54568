use std::io;
use std::net::SocketAddr;

use bb_decrypt::Packet;
use socket2::{Domain, Protocol, Socket, Type};

/// With this protocol, a raw socket sends whole IP packets and receives nothing.
const WHOLE_PACKETS: i32 = 255;

/// Sends IP packets as they are. Opening it takes `CAP_NET_RAW`.
pub struct Injector {
    v4: Socket,
    v6: Option<Socket>,
}

impl Injector {
    /// Opens the raw sockets. Their packets get the firewall mark `mark`, if one is given.
    pub fn open(mark: Option<u32>) -> io::Result<Self> {
        let open = |domain| {
            let socket = Socket::new(domain, Type::RAW, Some(Protocol::from(WHOLE_PACKETS)))?;
            socket.set_nonblocking(true)?;
            mark.map_or(Ok(()), |mark| socket.set_mark(mark)).map(|()| socket)
        };
        Ok(Self { v4: open(Domain::IPV4)?, v6: open(Domain::IPV6).ok() })
    }

    /// Sends an IP packet. Errors are ignored, as the protocol copes with loss.
    pub fn send(&self, packet: &[u8]) {
        let Some([_, destination]) = Packet::parse(packet).and_then(|packet| packet.ends()) else {
            return;
        };
        let socket = if destination.is_ipv4() { Some(&self.v4) } else { self.v6.as_ref() };
        _ = socket
            .map(|socket| socket.send_to(packet, &SocketAddr::new(destination.ip(), 0).into()));
    }
}

//! IP packets, as far as their transport headers.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpHeaders, IpNumber, IpSlice, PacketBuilder, PacketBuilderStep, TcpHeader, TcpOptionElement,
    TcpOptions, TcpOptionsIterator, TcpSlice, UdpSlice,
};

const TCP_FLAGS_AT: usize = 13;
const TIME_TO_LIVE: u8 = 64;

/// What an IP packet carries. Checksums are not checked, as offloading leaves many wrong.
#[derive(Clone, Copy, Debug)]
pub enum Packet<'a> {
    /// TCP.
    Tcp(Segment<'a>),
    /// UDP.
    Udp(Datagram<'a>),
    /// ESP (protocol 50). The datagram's ports are 0.
    Esp(Datagram<'a>),
    /// A part of a larger packet.
    Fragment,
    /// The protocol with this number.
    Other(u8),
}

/// A TCP segment.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field is TCP's")]
pub struct Segment<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub window: u16,
    pub flags: u8,
    pub options: &'a [u8],
    pub payload: &'a [u8],
}

/// A UDP datagram or an ESP packet.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field is UDP's")]
pub struct Datagram<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads an IPv4 or IPv6 packet. `None` if it is malformed or cut short.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ip = IpSlice::from_slice(bytes).ok()?;
        let inner = ip.payload();
        if inner.fragmented {
            return Some(Self::Fragment);
        }
        Self::carried([ip.source_addr(), ip.destination_addr()], inner.ip_number.0, inner.payload)
    }

    /// The source and the destination of any IP packet.
    pub fn hosts(bytes: &[u8]) -> Option<[IpAddr; 2]> {
        IpSlice::from_slice(bytes).ok().map(|ip| [ip.source_addr(), ip.destination_addr()])
    }

    /// Reads what follows the IP header of a packet from the first host to the second.
    pub fn carried([from, to]: [IpAddr; 2], protocol: u8, bytes: &'a [u8]) -> Option<Self> {
        let datagram = |[source, destination]: [u16; 2], payload| Datagram {
            source: (from, source).into(),
            destination: (to, destination).into(),
            payload,
        };
        Some(match IpNumber(protocol) {
            IpNumber::TCP => {
                let tcp = TcpSlice::from_slice(bytes).ok()?;
                let (header, payload) = bytes.split_at(tcp.header_len());
                Self::Tcp(Segment {
                    source: (from, tcp.source_port()).into(),
                    destination: (to, tcp.destination_port()).into(),
                    sequence: tcp.sequence_number(),
                    acknowledgement: tcp.acknowledgment_number(),
                    window: tcp.window_size(),
                    flags: header[TCP_FLAGS_AT],
                    options: &header[TcpHeader::MIN_LEN..],
                    payload,
                })
            }
            IpNumber::UDP => {
                let udp = UdpSlice::from_slice(bytes).ok()?;
                Self::Udp(datagram([udp.source_port(), udp.destination_port()], udp.payload()))
            }
            IpNumber::ENCAPSULATING_SECURITY_PAYLOAD => Self::Esp(datagram([0; 2], bytes)),
            _ => Self::Other(protocol),
        })
    }

    /// The packet's source and destination, if it is TCP, UDP or ESP.
    pub fn ends(&self) -> Option<[SocketAddr; 2]> {
        match *self {
            Self::Tcp(Segment { source, destination, .. })
            | Self::Udp(Datagram { source, destination, .. })
            | Self::Esp(Datagram { source, destination, .. }) => Some([source, destination]),
            Self::Fragment | Self::Other(_) => None,
        }
    }

    /// An IP packet with these contents, and right checksums. `None` if they do not fit in one.
    pub fn to_ip(&self) -> Option<Vec<u8>> {
        let ([source, destination], mut bytes) = (self.ends()?, Vec::new());
        let ip = ip_header(source.ip(), destination.ip())?;
        match self {
            Self::Tcp(segment) => {
                ip.tcp_header(segment.header()?).write(&mut bytes, segment.payload).ok()
            }
            Self::Udp(datagram) => {
                ip.udp(source.port(), destination.port()).write(&mut bytes, datagram.payload).ok()
            }
            Self::Esp(datagram) => ip
                .write(&mut bytes, IpNumber::ENCAPSULATING_SECURITY_PAYLOAD, datagram.payload)
                .ok(),
            Self::Fragment | Self::Other(_) => None,
        }?;
        Some(bytes)
    }
}

fn ip_header(source: IpAddr, destination: IpAddr) -> Option<PacketBuilderStep<IpHeaders>> {
    match (source, destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            Some(PacketBuilder::ipv4(from.octets(), to.octets(), TIME_TO_LIVE))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            Some(PacketBuilder::ipv6(from.octets(), to.octets(), TIME_TO_LIVE))
        }
        _ => None,
    }
}

#[allow(missing_docs, reason = "each is TCP's flag")]
impl Segment<'_> {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
    pub const URG: u8 = 0x20;
    const ECE: u8 = 0x40;
    const CWR: u8 = 0x80;

    /// A segment with these flags, whose numbers and window are zero, with no options or payload.
    pub fn bare(source: SocketAddr, destination: SocketAddr, flags: u8) -> Self {
        Self {
            source,
            destination,
            sequence: 0,
            acknowledgement: 0,
            window: 0,
            flags,
            options: &[],
            payload: &[],
        }
    }

    /// Whether the segment has any of these flags.
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The segment's timestamps (RFC 7323), encoded as the options of another segment.
    pub fn timestamps(&self) -> Vec<u8> {
        let found = TcpOptionsIterator::from_slice(self.options).find_map(|option| match option {
            Ok(TcpOptionElement::Timestamp(own, echo)) => {
                Some([[1, 1, 8, 10], own.to_be_bytes(), echo.to_be_bytes()].concat())
            }
            _ => None,
        });
        found.unwrap_or_default()
    }

    /// Whether the segment acknowledges bytes beyond a hole (RFC 2018).
    pub fn has_selective_ack(&self) -> bool {
        let mut options = TcpOptionsIterator::from_slice(self.options);
        options.any(|option| matches!(option, Ok(TcpOptionElement::SelectiveAcknowledgement(..))))
    }

    fn header(&self) -> Option<TcpHeader> {
        Some(TcpHeader {
            acknowledgment_number: self.acknowledgement,
            fin: self.has(Self::FIN),
            syn: self.has(Self::SYN),
            rst: self.has(Self::RST),
            psh: self.has(Self::PSH),
            ack: self.has(Self::ACK),
            ece: self.has(Self::ECE),
            cwr: self.has(Self::CWR),
            options: TcpOptions::try_from_slice(self.options).ok()?,
            ..TcpHeader::new(
                self.source.port(),
                self.destination.port(),
                self.sequence,
                self.window,
            )
        })
    }
}

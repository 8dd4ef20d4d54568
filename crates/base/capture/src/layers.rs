//! Takes the headers of links and of unencrypted tunnels off a frame.

use std::fmt;

use pcap_file::DataLink;

/// What some bytes start with.
#[derive(Clone, Copy)]
pub enum Layer {
    Link(DataLink),
    EtherType(u16),
    /// PPP's protocol field, perhaps after HDLC's address and control.
    Ppp,
    Ip,
}

/// Why a packet was passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Skipped {
    /// Its link layer, which has this number, is not decoded.
    LinkType(u32),
    /// It is not IP, and has this EtherType.
    EtherType(u16),
    /// It is not IP, and has this protocol of PPP.
    Ppp(u16),
    /// Nothing reads this protocol inside IP.
    IpProtocol(u8),
    /// It has more headers inside one another than are followed.
    TooDeep,
    /// It is a fragment of a packet that was never whole.
    Fragment,
}

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ETHERNET: u16 = 0x6558;
const ERSPAN_II: u16 = 0x88be;

/// The next layer and its bytes.
type Inner<'a> = (Layer, &'a [u8]);

/// Takes one header off `bytes`, unless they are IP. `None` if they are cut short or malformed.
pub fn unwrap(layer: Layer, bytes: &[u8]) -> Option<Result<Inner<'_>, Skipped>> {
    let typed = |at, len| Some((Layer::EtherType(short(bytes, at)?), bytes.get(len..)?));
    Some(Ok(match layer {
        Layer::Link(DataLink::ETHERNET) | Layer::EtherType(ETHERNET) => typed(12, 14)?,
        Layer::Link(DataLink::LINUX_SLL) => typed(14, 16)?,
        Layer::Link(DataLink::LINUX_SLL2) => typed(0, 20)?,
        Layer::Link(DataLink::NULL | DataLink::LOOP) => (Layer::Ip, bytes.get(4..)?),
        Layer::Link(DataLink::NFLOG) => (Layer::Ip, nflog_payload(bytes)?),
        Layer::Link(DataLink::C_HDLC) => typed(2, 4)?,
        Layer::Link(DataLink::PPP_HDLC) if bytes.first()? & 0x7f == 0x0f => typed(2, 4)?,
        Layer::Link(DataLink::PPP | DataLink::PPP_HDLC) => (Layer::Ppp, bytes),
        Layer::Link(DataLink::PPP_WITH_DIR) => (Layer::Ppp, bytes.get(1..)?),
        Layer::Link(DataLink::RAW | DataLink::IPV4 | DataLink::IPV6)
        | Layer::EtherType(IPV4 | IPV6)
        | Layer::Ip => (Layer::Ip, bytes),
        Layer::Link(other) => return Some(Err(Skipped::LinkType(other.into()))),
        // VLAN tags.
        Layer::EtherType(0x8100 | 0x88a8 | 0x9100) => typed(2, 4)?,
        // PPPoE.
        Layer::EtherType(0x8864) => (Layer::Ppp, bytes.get(6..)?),
        Layer::EtherType(0x880b) => (Layer::Ppp, bytes),
        Layer::EtherType(0x8847 | 0x8848) => mpls(bytes)?,
        Layer::EtherType(ERSPAN_II) => (Layer::EtherType(ETHERNET), bytes.get(8..)?),
        // ERSPAN III, whose last bit announces 8 more bytes.
        Layer::EtherType(0x22eb) => {
            (Layer::EtherType(ETHERNET), bytes.get(12 + 8 * usize::from(bytes.get(11)? & 1)..)?)
        }
        Layer::EtherType(other) => return Some(Err(Skipped::EtherType(other))),
        Layer::Ppp => match bytes.strip_prefix(&[0xff, 0x03]).unwrap_or(bytes) {
            [0, 0x21 | 0x57, ip @ ..] | [0x21 | 0x57, ip @ ..] => (Layer::Ip, ip),
            other => return Some(Err(Skipped::Ppp(short(other, 0)?))),
        },
    }))
}

/// What the payload of an IP packet carries, if that is a tunnel with no encryption.
pub fn tunnelled(protocol: u8, bytes: &[u8]) -> Option<Inner<'_>> {
    match (protocol, short(bytes, 2), bytes.get(8..)) {
        (4 | 41, ..) => Some((Layer::Ip, bytes)),
        (47, ..) => gre(bytes),
        (137, ..) => mpls(bytes),
        // VXLAN, on its own port or on Linux's.
        (17, Some(4789 | 8472), Some([flags, _, _, _, _, _, _, _, frame @ ..]))
            if flags & 0x08 != 0 =>
        {
            Some((Layer::EtherType(ETHERNET), frame))
        }
        // Geneve, version 0.
        (17, Some(6081), Some(header @ &[options @ ..0x40, ..])) => {
            Some((Layer::EtherType(short(header, 2)?), header.get(8 + 4 * usize::from(options)..)?))
        }
        _ => None,
    }
}

fn gre(bytes: &[u8]) -> Option<Inner<'_>> {
    let (flags, kind) = (short(bytes, 0)?, short(bytes, 2)?);
    // A checksum, a key, a sequence number and an acknowledgement take 4 bytes each.
    let inner = bytes.get(4 + 4 * (flags & 0xb080).count_ones() as usize..)?;
    // ERSPAN I has no sequence number, and no header of its own.
    let is_bare = kind == ERSPAN_II && flags & 0x1000 == 0;
    Some((Layer::EtherType(if is_bare { ETHERNET } else { kind }), inner))
}

/// Labels do not say what follows them, so its first four bits must.
fn mpls(bytes: &[u8]) -> Option<Inner<'_>> {
    let last = bytes.as_chunks::<4>().0.iter().position(|label| label[2] & 1 != 0)?;
    let inner = &bytes[4 * (last + 1)..];
    Some(match inner.first()? >> 4 {
        4 | 6 => (Layer::Ip, inner),
        0 => (Layer::EtherType(ETHERNET), inner.get(4..)?),
        _ => (Layer::EtherType(ETHERNET), inner),
    })
}

/// NFLOG's attributes are in the byte order of their machine, which shows in their small types.
fn nflog_payload(bytes: &[u8]) -> Option<&[u8]> {
    const PAYLOAD: u16 = 9;
    let mut rest = bytes.get(4..)?;
    loop {
        let (len, kind) = (short(rest, 0)?, short(rest, 2)?);
        let is_big_endian = kind & 0x3fff < 0x80 && kind != 0;
        let [len, kind] = [len, kind].map(|n| if is_big_endian { n } else { n.swap_bytes() });
        if kind == PAYLOAD {
            return rest.get(4..);
        }
        rest = rest.get(usize::from(len).max(4).next_multiple_of(4)..)?;
    }
}

fn short(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::LinkType(number) => write!(f, "link type {number}"),
            Self::EtherType(0x0806) => f.write_str("ARP"),
            Self::EtherType(..0x0600) => f.write_str("LLC"),
            Self::EtherType(number) => write!(f, "EtherType {number:#06x}"),
            Self::Ppp(number) => write!(f, "PPP protocol {number:#06x}"),
            Self::IpProtocol(1 | 58) => f.write_str("ICMP"),
            Self::IpProtocol(17) => f.write_str("UDP"),
            Self::IpProtocol(50) => f.write_str("ESP"),
            Self::IpProtocol(number) => write!(f, "IP protocol {number}"),
            Self::TooDeep => f.write_str("too deeply nested"),
            Self::Fragment => f.write_str("unmatched fragments"),
        }
    }
}

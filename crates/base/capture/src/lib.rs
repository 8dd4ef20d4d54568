//! Reads packets from pcap and pcapng files. [`Conversation`] writes them.

mod conversation;

use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use bb_decrypt::Packet;
use etherparse::defrag::IpDefragPool;
use etherparse::{EtherType, NetSlice, SlicedPacket};
use flate2::read::MultiGzDecoder;
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

pub use conversation::Conversation;

/// Fragments of a packet that take longer than this are dropped, as hosts drop them.
const FRAGMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a capture could not be read to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureError {
    /// The system could not read the file.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is not a capture.
    #[error("it is not a pcap or pcapng file, gzipped or not")]
    NotCapture,
    /// The capture's packets have a link layer that is not decoded.
    #[error("its link type {0} is not supported; capture on Ethernet, loopback or `any`")]
    LinkType(u32),
    /// The file is damaged or cut short after this many packets.
    #[error("it is damaged or cut short after packet {0}; only those up to there could be read")]
    Damaged(u64),
}

/// What a capture held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// All packets in the capture.
    pub packets: u64,
    /// The packets that were malformed or cut off by the capture's snapshot length.
    pub unreadable: u64,
}

/// Calls `each` with every IP packet and its time. A fragmented packet is given once it is whole.
pub fn read(
    mut input: impl Read,
    counts: &mut Counts,
    each: &mut dyn FnMut(Packet<'_>, Duration),
) -> Result<(), CaptureError> {
    let magic = magic(&mut input)?;
    let input = io::Cursor::new(magic).chain(input);
    match magic {
        [0x1f, 0x8b, ..] => read_unpacked(MultiGzDecoder::new(input), counts, each),
        _ => read_unpacked(input, counts, each),
    }
}

fn magic(input: &mut impl Read) -> Result<[u8; 4], CaptureError> {
    let mut magic = [0; 4];
    match input.read_exact(&mut magic) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(CaptureError::NotCapture),
        other => Ok(other.map(|()| magic)?),
    }
}

fn read_unpacked(
    mut input: impl Read,
    counts: &mut Counts,
    each: &mut dyn FnMut(Packet<'_>, Duration),
) -> Result<(), CaptureError> {
    let magic = magic(&mut input)?;
    let input = io::Cursor::new(magic).chain(input);
    let mut packets = Packets { counts, each, fragments: IpDefragPool::new() };
    if magic == *b"\n\r\r\n" {
        let mut reader = PcapNgReader::new(input).map_err(|_| CaptureError::NotCapture)?;
        while let Some(block) = reader.next_block() {
            let (block, state) = block.map_err(|_| packets.damaged())?;
            let (interface, time, bytes) = match &block {
                Block::EnhancedPacket(packet) => {
                    (packet.interface_id, packet.timestamp, &packet.data)
                }
                Block::SimplePacket(packet) => (0, Duration::ZERO, &packet.data),
                _ => continue,
            };
            let interface =
                state.interfaces().get(interface as usize).ok_or_else(|| packets.damaged())?;
            packets.handle_frame(interface.linktype, time, bytes)?;
        }
    } else {
        let mut reader = PcapReader::new(input).map_err(|_| CaptureError::NotCapture)?;
        let header = reader.header();
        while let Some(packet) = reader.next_raw_packet() {
            // Real files have packets longer than the snapshot length that they state.
            let packet = packet
                .ok()
                .and_then(|raw| raw.try_into_pcap_packet(header.ts_resolution, u32::MAX).ok());
            let packet = packet.ok_or_else(|| packets.damaged())?;
            packets.handle_frame(header.datalink, packet.timestamp(), packet.data())?;
        }
    }
    Ok(())
}

struct Packets<'a> {
    counts: &'a mut Counts,
    each: &'a mut dyn FnMut(Packet<'_>, Duration),
    fragments: IpDefragPool<Duration, ()>,
}

impl Packets<'_> {
    fn damaged(&self) -> CaptureError {
        CaptureError::Damaged(self.counts.packets)
    }

    fn handle_frame(
        &mut self,
        link: DataLink,
        time: Duration,
        bytes: &[u8],
    ) -> Result<(), CaptureError> {
        // Linux's cooked headers name the protocol at one place, and have a fixed length.
        let cooked = |protocol_at: usize, len: usize| {
            let protocol = EtherType(u16::from_be_bytes(*bytes.get(protocol_at..)?.first_chunk()?));
            SlicedPacket::from_ether_type(protocol, bytes.get(len..)?).ok()
        };
        let packet = match link {
            DataLink::ETHERNET => SlicedPacket::from_ethernet(bytes).ok(),
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => SlicedPacket::from_ip(bytes).ok(),
            DataLink::NULL | DataLink::LOOP => {
                bytes.get(4..).and_then(|ip| SlicedPacket::from_ip(ip).ok())
            }
            DataLink::LINUX_SLL => cooked(14, 16),
            DataLink::LINUX_SLL2 => cooked(0, 20),
            other => return Err(CaptureError::LinkType(other.into())),
        };
        self.counts.packets += 1;
        self.counts.unreadable +=
            u64::from(packet.and_then(|packet| self.handle_ip(&packet, time)).is_none());
        Ok(())
    }

    /// Returns `None` if the packet is malformed.
    fn handle_ip(&mut self, packet: &SlicedPacket<'_>, time: Duration) -> Option<()> {
        let (source, destination): (IpAddr, IpAddr) = match &packet.net {
            Some(NetSlice::Ipv4(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            Some(NetSlice::Ipv6(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            _ => return Some(()),
        };
        let (joined, payload) = (&mut None, packet.ip_payload()?);
        let (protocol, bytes) = if payload.fragmented {
            if self.counts.packets.is_multiple_of(1024) {
                self.fragments.retain(|seen| time.abs_diff(*seen) < FRAGMENT_TIMEOUT);
            }
            *joined = self.fragments.process_sliced_packet(packet, time, ()).ok()?;
            let Some(whole) = joined else { return Some(()) };
            (whole.ip_number, &whole.payload[..])
        } else {
            (payload.ip_number, payload.payload)
        };
        (self.each)(Packet::carried([source, destination], protocol.0, bytes)?, time);
        Some(())
    }
}

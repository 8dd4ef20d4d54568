//! Reads packets from pcap and pcapng files. [`Conversation`] writes them.

mod conversation;
mod layers;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use bb_decrypt::Packet;
use etherparse::defrag::IpDefragPool;
use etherparse::{NetSlice, SlicedPacket};
use flate2::read::MultiGzDecoder;
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

pub use conversation::Conversation;
use layers::Layer;
pub use layers::Skipped;

/// The most headers of links and tunnels that are followed in one packet.
const MAX_LAYERS: usize = 24;

/// The type of pcapng's Decryption Secrets Block.
const SECRETS_BLOCK: u32 = 10;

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
    /// All the capture's packets have a link layer that is not decoded.
    #[error("its link type {0} is not supported; capture on Ethernet, loopback or `any`")]
    LinkType(u32),
    /// The file is damaged or cut short after this many packets.
    #[error("it is damaged or cut short after packet {0}; only those up to there could be read")]
    Damaged(u64),
}

/// What a capture held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// All packets in the capture.
    pub packets: u64,
    /// The packets that were malformed or cut off by the capture's snapshot length.
    pub unreadable: u64,
    /// The other packets that were passed over, by the reason.
    pub skipped: BTreeMap<Skipped, u64>,
}

impl Counts {
    /// Counts a packet that is passed over.
    pub fn skip(&mut self, reason: Skipped) {
        *self.skipped.entry(reason).or_default() += 1;
    }
}

/// What a capture holds.
pub enum Item<'a> {
    /// An IP packet and its time, from inside any unencrypted tunnels. A fragmented one comes once it is whole.
    Packet(Packet<'a>, Duration),
    /// The text of a key log.
    Keys(&'a [u8]),
}

/// Calls `each` with every [packet](Item::Packet) and its time.
pub fn read(
    input: impl Read,
    counts: &mut Counts,
    each: &mut dyn FnMut(Packet<'_>, Duration),
) -> Result<(), CaptureError> {
    read_items(input, counts, &mut |item| {
        if let Item::Packet(packet, time) = item {
            each(packet, time);
        }
    })
}

/// Calls `each` with all that a capture holds.
pub fn read_items(
    mut input: impl Read,
    counts: &mut Counts,
    each: &mut dyn FnMut(Item<'_>),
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
    each: &mut dyn FnMut(Item<'_>),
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
                Block::Unknown(block) if block.type_ == SECRETS_BLOCK => {
                    key_log(&block.value)
                        .into_iter()
                        .for_each(|log| (packets.each)(Item::Keys(log)));
                    continue;
                }
                _ => continue,
            };
            let interface =
                state.interfaces().get(interface as usize).ok_or_else(|| packets.damaged())?;
            packets.handle_frame(interface.linktype, time, bytes);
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
            packets.handle_frame(header.datalink, packet.timestamp(), packet.data());
        }
    }
    packets.drop_fragments(|_| true);
    match counts.skipped.first_key_value() {
        Some((&Skipped::LinkType(link), &count)) if count == counts.packets => {
            Err(CaptureError::LinkType(link))
        }
        _ => Ok(()),
    }
}

struct Packets<'a> {
    counts: &'a mut Counts,
    each: &'a mut dyn FnMut(Item<'_>),
    fragments: IpDefragPool<Duration, ()>,
}

impl Packets<'_> {
    fn damaged(&self) -> CaptureError {
        CaptureError::Damaged(self.counts.packets)
    }

    /// Gives up on each unfinished packet that `is_old` by the time of its last fragment.
    fn drop_fragments(&mut self, is_old: impl Fn(Duration) -> bool) {
        let dropped = std::cell::Cell::new(0);
        self.fragments.retain(|&seen| {
            dropped.update(|count| count + usize::from(is_old(seen)));
            !is_old(seen)
        });
        (0..dropped.get()).for_each(|_| self.counts.skip(Skipped::Fragment));
    }

    fn handle_frame(&mut self, link: DataLink, time: Duration, bytes: &[u8]) {
        self.counts.packets += 1;
        match self.handle(Layer::Link(link), bytes, time, MAX_LAYERS) {
            Some(Ok(())) => {}
            Some(Err(reason)) => self.counts.skip(reason),
            None => self.counts.unreadable += 1,
        }
    }

    /// Follows a packet's headers, up to `left` of them. Returns `None` if it is malformed.
    fn handle(&mut self, layer: Layer, bytes: &[u8], time: Duration, left: usize) -> Outcome {
        let Some(left) = left.checked_sub(1) else { return Some(Err(Skipped::TooDeep)) };
        match layers::unwrap(layer, bytes)? {
            Ok((Layer::Ip, ip)) => {
                let ip = with_length(ip);
                self.handle_ip(&SlicedPacket::from_ip(&ip).ok()?, time, left)
            }
            Ok((layer, inner)) => self.handle(layer, inner, time, left),
            Err(reason) => Some(Err(reason)),
        }
    }

    fn handle_ip(&mut self, packet: &SlicedPacket<'_>, time: Duration, left: usize) -> Outcome {
        let (source, destination): (IpAddr, IpAddr) = match &packet.net {
            Some(NetSlice::Ipv4(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            Some(NetSlice::Ipv6(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            _ => return None,
        };
        let (joined, payload) = (&mut None, packet.ip_payload()?);
        let (protocol, bytes) = if payload.fragmented {
            if self.counts.packets.is_multiple_of(1024) {
                self.drop_fragments(|seen| time.abs_diff(seen) >= FRAGMENT_TIMEOUT);
            }
            *joined = self.fragments.process_sliced_packet(packet, time, ()).ok()?;
            let Some(whole) = joined else { return Some(Ok(())) };
            (whole.ip_number, &whole.payload[..])
        } else {
            (payload.ip_number, payload.payload)
        };
        if let Some((layer, inner)) = layers::tunnelled(protocol.0, bytes) {
            return self.handle(layer, inner, time, left);
        }
        (self.each)(Item::Packet(Packet::carried([source, destination], protocol.0, bytes)?, time));
        Some(Ok(()))
    }
}

/// `None` for a packet that is malformed.
type Outcome = Option<Result<(), Skipped>>;

/// An IP packet with its length filled in. A sender leaves that 0 for its network card to split the packet.
fn with_length(ip: &[u8]) -> Cow<'_, [u8]> {
    let mut ip = Cow::from(ip);
    if let [0x40..0x50, _, 0, 0, ..] = ip[..] {
        let len = u16::try_from(ip.len()).unwrap_or(u16::MAX);
        ip.to_mut()[2..4].copy_from_slice(&len.to_be_bytes());
    }
    ip
}

/// The key log in the body of a Decryption Secrets Block, if it is one for TLS or SSH.
fn key_log(body: &[u8]) -> Option<&[u8]> {
    let (kind, rest) = body.split_first_chunk()?;
    let (&len, rest) = rest.split_first_chunk()?;
    let len = match kind {
        b"TLSK" | b"SSHK" => u32::from_be_bytes(len),
        b"KSLT" | b"KHSS" => u32::from_le_bytes(len),
        _ => return None,
    };
    rest.get(..len as usize)
}

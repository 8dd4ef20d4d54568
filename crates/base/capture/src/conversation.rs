use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{PacketBuilder, TcpHeader};
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

/// The most bytes in a segment. Each is acknowledged at once, so it stays within the window.
const SEGMENT_LEN: usize = 32 << 10;
const SNAPSHOT_LEN: u32 = 65_535;

/// Synthesises the packets of a TCP connection from its two streams, as pcapng blocks.
pub struct Conversation {
    /// The server, and then the client.
    parties: [Party; 2],
    has_begun: bool,
}

struct Party {
    address: SocketAddr,
    sequence: u32,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Flag {
    Syn,
    Fin,
    Rst,
    None,
}

impl Conversation {
    /// The pcapng header, which must come before the blocks of any conversation.
    pub fn preamble() -> io::Result<Vec<u8>> {
        writer().map(PcapNgWriter::into_inner)
    }

    /// A conversation whose TCP handshake has not been written yet.
    pub fn new(client: SocketAddr, server: SocketAddr) -> Self {
        // A reader mistakes a connection for a retransmission if its ports and sequence numbers repeat.
        let sequence = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u32;
        let party = |address| Party { address, sequence, has_ended: false };
        Self { parties: [server, client].map(party), has_begun: false }
    }

    /// The blocks for one side's next bytes, and for its end if it `ends`.
    pub fn send(
        &mut self,
        is_clients: bool,
        bytes: &[u8],
        ends: bool,
        now: Duration,
    ) -> io::Result<Vec<u8>> {
        let mut packets = Vec::new();
        if !std::mem::replace(&mut self.has_begun, true) {
            packets.extend([
                (true, Flag::Syn, &[][..]),
                (false, Flag::Syn, &[]),
                (true, Flag::None, &[]),
            ]);
        }
        let data = bytes.chunks(SEGMENT_LEN).map(|data| (Flag::None, data));
        for (flag, data) in data.chain(ends.then_some((Flag::Fin, &[][..]))) {
            packets.extend([(is_clients, flag, data), (!is_clients, Flag::None, &[])]);
        }
        self.blocks(&packets, now)
    }

    /// The blocks that reset the connection, if it is open.
    pub fn cut(&mut self, now: Duration) -> io::Result<Vec<u8>> {
        let is_open = self.has_begun && self.parties.iter().any(|party| !party.has_ended);
        self.blocks(is_open.then_some((true, Flag::Rst, &[][..])).as_slice(), now)
    }

    fn blocks(
        &mut self,
        packets: &[(bool, Flag, &[u8])],
        timestamp: Duration,
    ) -> io::Result<Vec<u8>> {
        let mut writer = writer()?;
        writer.get_mut().clear();
        for &(is_clients, flag, data) in packets {
            let packet = self.packet(is_clients, flag, data)?;
            let (original_len, data) = (packet.len() as u32, packet.into());
            let block = EnhancedPacketBlock {
                interface_id: 0,
                timestamp,
                original_len,
                data,
                options: Vec::new(),
            };
            writer.write_pcapng_block(block).map_err(io::Error::other)?;
        }
        Ok(writer.into_inner())
    }

    fn packet(&mut self, is_clients: bool, flag: Flag, data: &[u8]) -> io::Result<Vec<u8>> {
        let [own, other] = [is_clients, !is_clients].map(usize::from);
        let (from, to) = (&self.parties[own], &self.parties[other]);
        let mut tcp =
            TcpHeader::new(from.address.port(), to.address.port(), from.sequence, u16::MAX);
        (tcp.syn, tcp.fin, tcp.rst) = (flag == Flag::Syn, flag == Flag::Fin, flag == Flag::Rst);
        (tcp.ack, tcp.psh) = (!(tcp.syn && is_clients), !data.is_empty());
        tcp.acknowledgment_number = if tcp.ack { to.sequence } else { 0 };

        let frame =
            PacketBuilder::ethernet2([2, 0, 0, 0, 0, own as u8], [2, 0, 0, 0, 0, other as u8]);
        let wide = |address| match address {
            IpAddr::V4(narrow) => narrow.to_ipv6_mapped().octets(),
            IpAddr::V6(wide) => wide.octets(),
        };
        let datagram = match (from.address.ip(), to.address.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => frame.ipv4(from.octets(), to.octets(), 64),
            (from, to) => frame.ipv6(wide(from), wide(to), 64),
        };
        let from = &mut self.parties[own];
        from.sequence =
            from.sequence.wrapping_add(data.len() as u32 + u32::from(tcp.syn || tcp.fin));
        from.has_ended |= tcp.fin;
        let mut packet = Vec::with_capacity(data.len() + 128);
        datagram.tcp_header(tcp).write(&mut packet, data).map_err(io::Error::other)?;
        Ok(packet)
    }
}

fn writer() -> io::Result<PcapNgWriter<Vec<u8>>> {
    let mut writer = PcapNgWriter::new(Vec::new()).map_err(io::Error::other)?;
    let interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, SNAPSHOT_LEN);
    writer.write_pcapng_block(interface).map_err(io::Error::other)?;
    Ok(writer)
}

//! One exchange, in each kind of capture and by each method.

use std::io::Write;
use std::time::Duration;

use bb_compiler::RuleSet;
use bb_files::EventLog;
use bb_harness::Events;
use bb_inspector::Logs;
use bb_ruleset::Choices;
use bb_scan::{CaptureError, ScanError, Scanner, Via};
use etherparse::{PacketBuilder, VlanId};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

const TIME: Duration = Duration::from_secs(86_400);
const RULE: &str =
    r#"drop http $HOME_NET any -> any 80 (msg:"m"; http.uri; content:"/etc/passwd"; sid:5;)"#;

/// A request in IPv6 on a VLAN, whose keyword is split over segments that are out of order.
fn packets() -> Vec<Vec<u8>> {
    let segments = [(0, "GET /etc"), (12, "swd HTTP/1.1\r\n\r\n"), (6, "tc/pass")];
    let packet = |(offset, text): (u32, &str)| {
        let link =
            PacketBuilder::ethernet2([1; 6], [2; 6]).single_vlan(VlanId::try_new(7).unwrap());
        let mut bytes = Vec::new();
        link.ipv6([0xfd; 16], [0x20; 16], 64)
            .tcp(5000, 80, 100 + offset, 999)
            .write(&mut bytes, text.as_bytes())
            .unwrap();
        bytes
    };
    segments.map(packet).into()
}

fn pcap(datalink: DataLink, packets: &[Vec<u8>]) -> Vec<u8> {
    let mut writer =
        PcapWriter::with_header(Vec::new(), PcapHeader { datalink, ..Default::default() }).unwrap();
    for packet in packets {
        writer
            .write_packet(&PcapPacket::new(TIME, packet.len() as u32, &packet[..]).unwrap())
            .unwrap();
    }
    writer.into_inner()
}

fn pcapng() -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    let interface =
        InterfaceDescriptionBlock { linktype: DataLink::ETHERNET, snaplen: 0, options: vec![] };
    writer.write_pcapng_block(interface).unwrap();
    for packet in packets() {
        let (original_len, data) = (packet.len() as u32, packet.into());
        writer
            .write_pcapng_block(EnhancedPacketBlock {
                timestamp: TIME,
                original_len,
                data,
                ..Default::default()
            })
            .unwrap();
    }
    writer.into_inner()
}

fn scan(via: Via, capture: &[u8]) -> (Result<u64, ScanError>, String, String) {
    scan_with(RULE, via, capture)
}

fn scan_with(text: &str, via: Via, capture: &[u8]) -> (Result<u64, ScanError>, String, String) {
    scan_choosing(&Choices::default(), text, via, capture)
}

fn scan_choosing(
    choices: &Choices,
    text: &str,
    via: Via,
    capture: &[u8],
) -> (Result<u64, ScanError>, String, String) {
    let mut rules = RuleSet::default();
    rules.add_rules("", text);
    let (eve, fast) = (Events::default(), Events::default());
    let mut logs = Logs::new(EventLog::new(eve.clone()));
    logs.fast = Some(EventLog::new(fast.clone()));
    let outcome =
        Scanner::new(rules, via, choices, Default::default()).unwrap().scan(capture, logs);
    (outcome.map(|(counts, _)| counts.packets), eve.take_text(), fast.take_text())
}

#[test]
fn every_format_and_method_gives_the_same_alert() {
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(&pcapng()).unwrap();
    let bare: Vec<_> = packets().iter().map(|packet| packet[18..].to_vec()).collect();
    let cooked: Vec<_> = bare.iter().map(|ip| [&[0x86, 0xdd][..], &[0; 18], ip].concat()).collect();

    let (_, eve, fast) = scan(Via::Plain, &pcap(DataLink::ETHERNET, &packets()));
    let event: serde_json::Value = serde_json::from_str(&eve).unwrap();
    assert!(
        event["alert"]["signature_id"] == 5
            && event["timestamp"] == "1970-01-02T00:00:00.000000+0000",
        "{event}"
    );
    assert!(fast.starts_with("01/02/1970-00:00:00.000000  [wDrop] [**] [1:5:0] m"), "{fast}");
    for capture in [
        pcapng(),
        gzipped.finish().unwrap(),
        pcap(DataLink::RAW, &bare),
        pcap(DataLink::LINUX_SLL2, &cooked),
    ] {
        for (via, choices) in [
            (Via::Plain, Choices::default()),
            (Via::Blind, Choices::classic()),
            (Via::Blind, Choices::default()),
        ] {
            let (outcome, events, _) = scan_choosing(&choices, RULE, via, &capture);
            assert_eq!((outcome.unwrap(), events), (3, eve.clone()));
        }
    }
}

#[test]
fn missing_packets_are_logged() {
    let (_, eve, _) = scan(Via::Plain, &pcap(DataLink::ETHERNET, &packets()[..2]));
    assert!(eve.contains("blindbox.undecided.missing_packets"), "{eve}");
}

#[test]
fn a_damaged_capture_is_scanned_as_far_as_it_goes_and_others_are_named() {
    let cut = [pcap(DataLink::ETHERNET, &packets()), vec![1; 9]].concat();
    let (outcome, eve, _) = scan(Via::Plain, &cut);
    assert!(
        matches!(outcome, Err(ScanError::Capture(CaptureError::Damaged(3))))
            && eve.contains("signature_id")
    );
    for other in [&b""[..], b"alert tcp any any -> any any (sid:1;)"] {
        assert!(matches!(
            scan(Via::Plain, other).0,
            Err(ScanError::Capture(CaptureError::NotCapture))
        ));
    }
    let radio = pcap(DataLink::IEEE802_11, &packets());
    assert!(matches!(
        scan(Via::Plain, &radio).0,
        Err(ScanError::Capture(CaptureError::LinkType(105)))
    ));
}

#[test]
fn rules_on_packets_see_each_one_and_ip_fragments_are_joined() {
    let tcp = || PacketBuilder::ipv4([10, 0, 0, 1], [192, 0, 2, 1], 64).tcp(5000, 80, 99, 999);
    let (mut syn, mut whole) = (Vec::new(), Vec::new());
    tcp().syn().write(&mut syn, &[]).unwrap();
    let data = PacketBuilder::ipv4([10, 0, 0, 1], [192, 0, 2, 1], 64).tcp(5000, 80, 100, 999);
    data.ack(1).psh().write(&mut whole, b"GET /etc/passwd HTTP/1.1\r\n\r\n").unwrap();
    let (header, payload) = etherparse::Ipv4Header::from_slice(&whole).unwrap();
    let fragment = |range: std::ops::Range<usize>| {
        let mut header = header.clone();
        (header.dont_fragment, header.more_fragments) = (false, range.end < payload.len());
        header.fragment_offset = (range.start as u16 / 8).try_into().unwrap();
        header.set_payload_len(range.len()).unwrap();
        [&header.to_bytes()[..], &payload[range]].concat()
    };
    let capture =
        pcap(DataLink::RAW, &[syn.clone(), syn, fragment(32..payload.len()), fragment(0..32)]);
    let rules = r#"alert tcp any any -> any 80 (flags:S,12; window:999; sid:1;)
                   alert tcp any any -> any 80 (flags:SA; sid:2;)
                   alert tcp any any -> any 80 (flags:A+; content:"/etc/passwd"; sid:3;)
                   alert ip 10.0.0.1 any -> any any (sid:4;)"#;
    let fast = scan_with(rules, Via::Plain, &capture).2;
    assert_eq!(
        [1, 2, 3, 4].map(|sid| fast.matches(&format!("[1:{sid}:0]")).count()),
        [2, 0, 1, 1],
        "{fast}"
    );
}

/// An IPv4 packet from the first host to the second, with this protocol.
fn outer(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    PacketBuilder::ipv4([1; 4], [2; 4], 64).write(&mut bytes, protocol.into(), payload).unwrap();
    bytes
}

fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let len = (8 + payload.len() as u16).to_be_bytes();
    outer(17, &[&[9, 9][..], &port.to_be_bytes(), &len, &[0, 0], payload].concat())
}

/// A segment of a connection with no handshake, as an IPv4 packet.
fn segment(is_clients: bool, sequence: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    let mut ends = ["10.0.0.1:5000", "192.0.2.1:80"].map(|end| end.parse().unwrap());
    ends.rotate_left((!is_clients).into());
    let bare = bb_decrypt::Segment::bare(ends[0], ends[1], flags);
    bb_decrypt::Packet::Tcp(bb_decrypt::Segment { sequence, payload, ..bare }).to_ip().unwrap()
}

fn alerts(rules: &str, packets: &[Vec<u8>]) -> usize {
    scan_with(rules, Via::Plain, &pcap(DataLink::RAW, packets)).1.matches("signature_id").count()
}

const REQUEST: &[u8] = b"GET /etc/passwd HTTP/1.1\r\n\r\n";

#[test]
fn links_and_tunnels_hide_nothing() {
    let ip = segment(true, 1, 0x18, REQUEST);
    let after = |head: &[u8], rest: &[u8]| [head, rest].concat();
    let ethernet = |kind: u16, rest: &[u8]| [&[0; 12][..], &kind.to_be_bytes(), rest].concat();
    let frame = ethernet(0x0800, &ip);
    let mut offloaded = ip.clone();
    offloaded[2..4].fill(0);
    let cases = [
        (DataLink::RAW, offloaded),
        (DataLink::RAW, outer(4, &ip)),
        (DataLink::RAW, outer(47, &after(&[0x20, 0, 0x08, 0, 0, 0, 0, 7], &ip))),
        (DataLink::RAW, outer(47, &after(&[0, 0, 0x88, 0xbe], &frame))),
        (DataLink::RAW, outer(47, &[&[0x10, 0, 0x88, 0xbe][..], &[0; 12], &frame].concat())),
        (DataLink::RAW, outer(47, &[&[0, 0, 0x22, 0xeb][..], &[0; 12], &frame].concat())),
        (DataLink::RAW, udp(4789, &after(&[8, 0, 0, 0, 0, 0, 1, 0], &frame))),
        (DataLink::RAW, udp(6081, &after(&[1, 0, 0x65, 0x58, 0, 0, 1, 0, 0, 0, 0, 0], &frame))),
        (DataLink::ETHERNET, ethernet(0x8847, &after(&[0, 0, 0, 9, 0, 0, 1, 9], &ip))),
        (DataLink::ETHERNET, ethernet(0x8864, &after(&[0x11, 0, 0, 1, 0, 0, 0, 0x21], &ip))),
        (DataLink::PPP, after(&[0xff, 3, 0, 0x21], &ip)),
        (DataLink::C_HDLC, after(&[0x0f, 0, 0x08, 0], &ip)),
        (DataLink::NFLOG, after(&[2, 0, 0, 0, 5, 0, 10, 0, 0, 0, 0, 0, 99, 0, 9, 0], &ip)),
    ];
    for (nth, (link, packet)) in cases.into_iter().enumerate() {
        let (_, eve, _) = scan(Via::Plain, &pcap(link, &[packet]));
        assert!(eve.contains("signature_id") && eve.contains("10.0.0.1"), "{nth}: {eve}");
    }
}

#[test]
fn what_is_skipped_is_counted_and_ends_no_scan() {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    let nested = (0..30).fold(udp(53, b"x"), |inner, _| outer(4, &inner));
    let packets = [vec![1], udp(53, b"x"), outer(1, &[0; 8]), nested];
    for (interface_id, packet) in (0..).zip(packets) {
        let linktype = if interface_id == 0 { DataLink::IEEE802_11 } else { DataLink::RAW };
        writer
            .write_pcapng_block(InterfaceDescriptionBlock { linktype, snaplen: 0, options: vec![] })
            .unwrap();
        let (original_len, data) = (packet.len() as u32, packet.into());
        writer
            .write_pcapng_block(EnhancedPacketBlock {
                interface_id,
                original_len,
                data,
                ..Default::default()
            })
            .unwrap();
    }
    let scanner =
        Scanner::new(RuleSet::default(), Via::Plain, &Choices::default(), Default::default());
    let logs = Logs::new(EventLog::new(std::io::sink()));
    let (counts, _) = scanner.unwrap().scan(&writer.into_inner()[..], logs).unwrap();
    let named =
        Vec::from_iter(counts.skipped.iter().map(|(reason, count)| format!("{reason}: {count}")));
    assert_eq!(named, ["link type 105: 1", "ICMP: 1", "UDP: 1", "too deeply nested: 1"]);
}

#[test]
fn a_reset_hides_only_what_no_host_has_taken() {
    let request = segment(true, 1, 0x18, REQUEST);
    assert_eq!(alerts(RULE, &[request.clone(), segment(false, 0, 0x04, b"")]), 0);
    let forged = [
        segment(true, 0, 0x02, b""),
        segment(false, 0, 0x14, b""),
        segment(false, 7, 0x12, b""),
        request,
    ];
    assert_eq!(alerts(RULE, &forged), 1);
}

#[test]
fn rules_on_packets_read_datagrams_and_contradicting_segments() {
    let datagrams = [udp(53, b"one"), udp(53, b"two")];
    for (rule, count) in [("ip", 1), ("tcp", 0)] {
        assert_eq!(
            alerts(&format!("alert {rule} any any -> 2.2.2.2 any (sid:1;)"), &datagrams),
            count
        );
    }
    assert_eq!(
        alerts(r#"alert ip any any -> any any (content:"tw"; depth:2; sid:1;)"#, &datagrams),
        1
    );
    assert_eq!(alerts("alert ip any any -> any any (ip_proto:tcp; sid:1;)", &datagrams), 0);
    let overlap = [
        segment(true, 0, 0x02, b""),
        segment(true, 1, 0x18, b"good"),
        segment(true, 1, 0x18, b"evil"),
    ];
    for (rule, count) in [("tcp-pkt", 1), ("tcp-stream", 0)] {
        assert_eq!(
            alerts(
                &format!(r#"alert {rule} any any -> any any (content:"evil"; sid:1;)"#),
                &overlap
            ),
            count
        );
    }
    assert_eq!(["192.0.2.0/24", "10.0.0.0/8"].map(|list| alerts(list, &overlap)), [1, 0]);
}

#[test]
fn a_hello_is_found_inside_connect() {
    let fixed = [&[3, 1][..], &[7; 32], &[0, 0, 2, 0, 0x2f, 1, 0]].concat();
    let hello = [&[22, 3, 1, 0, 45, 1, 0, 0, 41][..], &fixed].concat();
    let connect = b"CONNECT a.example:443 HTTP/1.1\r\n\r\n";
    let packets = [
        segment(true, 1, 0x18, connect),
        segment(false, 1, 0x18, b"HTTP/1.1 200 OK\r\n\r\n"),
        segment(true, 1 + connect.len() as u32, 0x18, &hello),
    ];
    let rule = r#"alert tls any any -> any any (tls.random_time; content:"|07 07 07 07|"; ssl_version:!tls1.3,tls1.2; sid:1;)"#;
    assert_eq!(alerts(rule, &packets), 1);
}

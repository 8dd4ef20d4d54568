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

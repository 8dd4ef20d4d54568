//! Captures whose flows are all open at once.

use std::time::Duration;

use bb_compiler::RuleSet;
use bb_files::EventLog;
use bb_harness::Events;
use bb_inspector::Logs;
use bb_ruleset::Choices;
use bb_scan::limits::{BUSY_FLOWS, FLOW_MEMORY};
use bb_scan::{Scanner, Via};
use etherparse::PacketBuilder;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

const RULE: &str = r#"alert http any any -> any any (http.uri; content:"/upload"; http.request_body; content:"secret-marker"; content:"second-marker"; distance:0; sid:1;)"#;
const EVICTED: &str = "blindbox.undecided.flow_evicted";

/// A request that matches, cut inside each of its markers.
const PARTS: [&str; 3] = [
    "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 41\r\n\r\nsecret-marker secret-m",
    "arker second-",
    "marker",
];

/// Each packet is a client's port, and which of the [`PARTS`] it has.
fn capture(packets: impl Iterator<Item = (u16, usize)>) -> Vec<u8> {
    let header = PcapHeader { datalink: DataLink::RAW, ..Default::default() };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for (port, part) in packets {
        let (mut bytes, offset) = (Vec::new(), PARTS[..part].concat().len() as u32);
        let ip = PacketBuilder::ipv4([10, 0, 0, 1], [192, 0, 2, 1], 64);
        let tcp = if part == 0 {
            ip.tcp(port, 80, 0, 999).syn()
        } else {
            ip.tcp(port, 80, 1 + offset, 999)
        };
        tcp.write(&mut bytes, PARTS[part].as_bytes()).unwrap();
        let packet = PcapPacket::new(Duration::ZERO, bytes.len() as u32, &bytes[..]).unwrap();
        writer.write_packet(&packet).unwrap();
    }
    writer.into_inner()
}

/// The client ports of the alerts, and of the evictions.
fn scan(via: Via, flow_memory: usize, capture: &[u8]) -> [Vec<u16>; 2] {
    let (mut rules, events) = (RuleSet::default(), Events::default());
    rules.add_rules("", RULE);
    let scanner = Scanner::new(rules, via, &Choices::default(), Default::default()).unwrap();
    let logs = Logs::new(EventLog::new(events.clone()));
    scanner.with_flow_memory(flow_memory).scan(capture, logs).unwrap();
    let events = events.take();
    let ports = |is_wanted: fn(&serde_json::Value) -> bool| {
        let wanted = events.iter().filter(|event| is_wanted(event));
        wanted.map(|event| event["src_port"].as_u64().unwrap() as u16).collect()
    };
    [
        ports(|event| event["event_type"] == "alert"),
        ports(|event| event["anomaly"]["event"] == EVICTED),
    ]
}

#[test]
fn flows_that_rest_between_their_packets_all_match() {
    let ports = Vec::from_iter((5000..).take(BUSY_FLOWS + 6));
    let packets = (0..PARTS.len()).flat_map(|part| ports.iter().map(move |&port| (port, part)));
    let capture = capture(packets);
    for via in [Via::Plain, Via::Blind] {
        assert_eq!(scan(via, FLOW_MEMORY, &capture), [ports.clone(), vec![]]);
    }
}

#[test]
fn past_the_total_the_quietest_flows_are_closed_and_logged_and_the_others_still_match() {
    let first = (5000..5040).map(|port| (port, 0));
    let capture = capture(first.chain([(5038, 1), (5038, 2)]));
    for (via, total) in [(Via::Plain, 100_000), (Via::Blind, 1_000_000)] {
        let [alerts, evicted] = scan(via, total, &capture);
        assert_eq!(alerts, [5038]);
        assert!((20..38).contains(&evicted.len()), "{evicted:?}");
        assert_eq!(evicted, Vec::from_iter((5000..).take(evicted.len())));
    }
}

#[test]
fn an_evicted_flows_later_packets_are_inspected_as_a_new_flow() {
    let packets = [(5000, 0), (5001, 0), (5000, 0), (5000, 1), (5000, 2)];
    for via in [Via::Plain, Via::Blind] {
        assert_eq!(scan(via, 1, &capture(packets.into_iter())), [vec![5000], vec![5000, 5001]]);
    }
}

//! The packet path in memory, with senders that do not keep to TCP.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use bb_decrypt::Segment;
use bb_driver::Site;
use bb_harness::sharing::{KeyLines, Wire, sites, tcp_packet, tls_ends};
use bb_harness::{FLOW, Lab};
use bb_key_sharing::in_band::{Carrier, Way};
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;
use rustls::Connection;

const HEAD: &[u8] = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n";

/// A TLS connection on a wire. Each direction has its sender.
struct Tls {
    wire: Wire,
    ends: PerDirection<Connection>,
    keys: Arc<KeyLines>,
    segment_len: usize,
}

impl Tls {
    fn new(lab: &Lab, site: &Site, classifier: &str, segment_len: usize) -> Self {
        let (ends, keys) = tls_ends(site);
        let mut tls = Self { wire: Wire::new(lab, classifier).opened(), ends, keys, segment_len };
        tls.run();
        tls
    }

    fn give_keys(&mut self) {
        self.wire.give_keys(&self.keys);
        self.run();
    }

    fn run(&mut self) {
        for direction in Direction::BOTH.repeat(4) {
            let mut bytes = Vec::new();
            while self.ends[direction].write_tls(&mut bytes).unwrap() > 0 {}
            bytes.chunks(self.segment_len).for_each(|part| self.wire.send(direction, part));
            let arrived = self.wire.receive(direction);
            let receiver = &mut self.ends[direction.reverse()];
            for part in arrived.chunks(999) {
                receiver.read_tls(&mut &*part).unwrap();
                receiver.process_new_packets().unwrap();
            }
        }
    }

    /// Sends `text`, and returns what its receiver has got since the last call.
    fn send(&mut self, direction: Direction, text: &[u8]) -> String {
        self.ends[direction].writer().write_all(text).unwrap();
        self.run();
        let mut got = String::new();
        _ = self.ends[direction.reverse()].reader().read_to_string(&mut got);
        got
    }
}

fn cleartext(lab: &Lab) -> Wire {
    let mut wire = Wire::new(lab, "shared-keys").opened();
    wire.send(ToServer, HEAD);
    assert_eq!(wire.receive(ToServer), HEAD);
    wire
}

#[test]
fn data_waits_for_the_keys_and_a_match_never_arrives_at_any_split() {
    let lab = Lab::default();
    for (site, segment_len) in sites().iter().flat_map(|site| [7, 100, 9999].map(|len| (site, len)))
    {
        let mut tls = Tls::new(&lab, site, "shared-keys", segment_len);
        assert_eq!(tls.send(ToServer, b"early"), "");
        assert!(tls.wire.held() > 0);
        tls.give_keys();
        assert_eq!(tls.send(ToServer, b" forbidden-"), "early forbidden-");
        assert_eq!(tls.send(ToServer, b"word"), "");
        assert!(tls.wire.held() == 0 && lab.events.take_text().contains(r#""action":"blocked""#));
    }
}

#[test]
fn with_no_keys_the_line_blocks_or_logs() {
    let lab = Lab::default();
    for (classifier, arrives) in [("shared-keys", ""), ("shared-keys unkeyed=log", "text")] {
        let mut tls = Tls::new(&lab, &lab.site, classifier, 9999);
        assert_eq!(tls.send(ToServer, b"text"), "");
        tls.wire.wait(Duration::from_secs(4));
        assert_eq!(tls.send(ToServer, b""), arrives);
        assert!(lab.events.take_text().contains("undecided.no_keys"));
    }
}

#[test]
fn a_rewritten_record_is_accepted_at_any_split() {
    let lab = Lab::default();
    for (site, segment_len) in sites().iter().flat_map(|site| [13, 9999].map(|len| (site, len))) {
        let mut tls =
            Tls::new(&lab, site, "shared-keys rewrite=masks danger_reseal=yes", segment_len);
        tls.give_keys();
        assert_eq!(tls.send(ToServer, b"a secret, and a sec"), "a ******, and a sec");
        assert_eq!(tls.send(ToServer, b"ret"), "***");
        assert_eq!(tls.send(ToClient, b"no secret"), "no ******");
    }
}

#[test]
fn a_retransmission_with_other_bytes_is_refused() {
    let lab = Lab::default();
    let mut wire = cleartext(&lab);
    let start = wire.next[ToServer];
    wire.send(ToServer, b"harmless--word");
    // Its receiver never had that one, as with a bad checksum.
    wire.passed[ToServer].clear();
    wire.segment(ToServer, start, Segment::ACK, b"forbidden-word");
    assert_eq!(wire.receive(ToServer), b"");
    assert!(lab.events.take_text().contains("overlapping_segments"));
}

#[test]
fn no_trick_of_tcp_gets_a_match_through() {
    type Trick<'a> = &'a dyn Fn(&mut Wire, u32);
    const BAD: &[u8] = b"forbidden-word";
    let (lab, ack) = (Lab::default(), Segment::ACK);
    let tricks: [Trick<'_>; 7] = [
        &|wire, at| wire.segment(ToServer, at + 5, ack, &BAD[5..]),
        &|wire, at| wire.segment(ToServer, at, Segment::RST, &[]),
        &|wire, at| wire.segment(ToServer, at, ack | Segment::FIN, &[]),
        &|wire, at| wire.segment(ToServer, at + 9999, Segment::SYN, &[]),
        &|wire, at| wire.segment(ToServer, at, 0, BAD),
        &|wire, at| {
            let signal = Way {
                ends: [FLOW.client, FLOW.server],
                carrier: Carrier::Tcp { sequence: at + 33, acknowledgement: 0 },
            };
            signal.packets(BAD).into_iter().for_each(|packet| wire.packet(ToServer, packet));
        },
        // The client speaks for the server, to have its own bytes taken for old ones.
        &|wire, at| {
            wire.send(ToServer, b"harmless--word");
            wire.packet(ToServer, tcp_packet(ToClient, wire.next[ToClient], at + 14, ack, &[]));
            wire.passed[ToServer].clear();
        },
    ];
    for (nth, trick) in tricks.iter().enumerate() {
        let mut wire = cleartext(&lab);
        wire.send(ToServer, &[b'.'; 200]);
        wire.receive(ToServer);
        let at = wire.next[ToServer];
        trick(&mut wire, at);
        [5, BAD.len()].into_iter().for_each(|len| wire.segment(ToServer, at, ack, &BAD[..len]));
        assert!(!wire.receive(ToServer).ends_with(b"word"), "trick {nth}");
    }
}

#[test]
fn data_before_the_servers_answer_does_not_pass() {
    let mut wire = Wire::new(&Lab::default(), "shared-keys");
    let first = wire.next[ToServer];
    wire.segment(ToServer, first - 1, Segment::SYN, b"forbidden-word");
    wire.segment(ToServer, first, Segment::ACK, b"forbidden-word");
    let payloads = wire.passed[ToServer].iter().map(|packet| packet.len() - 40);
    assert_eq!(Vec::from_iter(payloads), [0]);
}

#[test]
fn what_is_held_is_bounded_and_all_of_it_gets_a_verdict() {
    let lab = Lab::default();
    let mut tls = Tls::new(&lab, &lab.site, "shared-keys", 9999);
    (0..2000).for_each(|_| tls.wire.send(ToServer, b"\x17\x03\x03\0\x01x"));
    assert_eq!(tls.wire.held(), bb_packets::limits::MAX_HELD_PACKETS);
    tls.wire.wait(Duration::from_secs(4));
    assert_eq!(tls.wire.held(), 0);
}

#[test]
fn a_server_cannot_have_tls_taken_for_cleartext_by_speaking_first() {
    let lab = Lab::default();
    let mut wire = Wire::new(&lab, "shared-keys").opened();
    wire.send(ToClient, b"hello\r\n");
    wire.send(ToServer, b"\x16\x03\x01");
    assert!(wire.receive(ToServer).is_empty() && lab.events.take_text().contains("speaks before"));
}

#[test]
fn a_forgotten_connection_does_not_fall_to_a_lighter_line() {
    let lab = Lab::default();
    for (classifier, passes) in [("pass", false), ("pass protocol=running\npass", true)] {
        let mut wire = Wire::new(&lab, &format!("shared-keys protocol=http\n{classifier}"));
        wire.send(ToServer, b"forbidden-word");
        assert_eq!(!wire.receive(ToServer).is_empty(), passes);
    }
}

#[test]
fn an_acknowledgement_that_gets_lost_does_not_bring_the_original_back() {
    let lab = Lab::default();
    let mut tls = Tls::new(&lab, &lab.site, "shared-keys rewrite=masks danger_reseal=yes", 9999);
    tls.give_keys();
    let (start, mut original) = (tls.wire.next[ToClient], Vec::new());
    tls.ends[ToClient].writer().write_all(b"secret").unwrap();
    tls.ends[ToClient].write_tls(&mut original).unwrap();
    tls.wire.send(ToClient, &original);
    assert_ne!(tls.wire.receive(ToClient), original);
    tls.wire.send(ToServer, b"");
    tls.wire.segment(ToClient, start, Segment::ACK, &original);
    assert!(!tls.wire.passed[ToClient].iter().any(|packet| packet.ends_with(&original)));
}

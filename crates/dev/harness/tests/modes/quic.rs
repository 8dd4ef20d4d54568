//! QUIC on the packet path in memory, between a client and a server of quinn's.

use std::sync::Arc;
use std::time::Duration;

use bb_decrypt::{Datagram, Packet};
use bb_harness::sharing::{KeyLines, Wire};
use bb_harness::{FLOW, Lab};
use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::PerDirection;
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{ClientConfig, Connection, DatagramEvent, Dir, Endpoint, ServerConfig, StreamId};

/// A QUIC connection on a wire, with one stream from the client. Each direction has its sender.
struct Quic {
    wire: Wire,
    endpoints: PerDirection<Endpoint>,
    connections: PerDirection<Option<Connection>>,
    keys: Arc<KeyLines>,
    stream: Option<StreamId>,
}

impl Quic {
    fn new(lab: &Lab, classifier: &str) -> Self {
        let (mut client, mut server) = (lab.site.client.clone(), lab.site.server.clone());
        let keys = Arc::new(KeyLines::default());
        client.key_log = keys.clone();
        client.alpn_protocols = vec![b"test".into()];
        server.alpn_protocols = vec![b"test".into()];
        let client = ClientConfig::new(Arc::new(QuicClientConfig::try_from(client).unwrap()));
        let server =
            ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server).unwrap()));
        let endpoint = |server| Endpoint::new(Arc::default(), server, false, None);
        let mut endpoints = PerDirection::from([endpoint(None), endpoint(Some(server.into()))]);
        let wire = Wire::new(lab, classifier);
        let (_, connection) =
            endpoints[ToServer].connect(wire.now, client, FLOW.server, "localhost").unwrap();
        let connections = [Some(connection), None].into();
        let mut quic = Self { wire, endpoints, connections, keys, stream: None };
        quic.run();
        quic
    }

    fn give_keys(&mut self) {
        self.wire.give_keys(&self.keys);
        self.run();
    }

    fn run(&mut self) {
        for direction in Direction::BOTH.repeat(4) {
            let (source, destination) = FLOW.parties(direction);
            let (now, mut buffer) = (self.wire.now, Vec::new());
            while let Some(sender) = &mut self.connections[direction]
                && sender.poll_transmit(now, 1, &mut buffer).is_some()
            {
                let datagram = Packet::Udp(Datagram { source, destination, payload: &buffer });
                self.wire.packet(direction, datagram.to_ip().unwrap());
                buffer.clear();
            }
            let endpoint = &mut self.endpoints[direction.reverse()];
            let receiver = &mut self.connections[direction.reverse()];
            for packet in self.wire.passed[direction].drain(..) {
                let Some(Packet::Udp(datagram)) = Packet::parse(&packet) else { continue };
                match endpoint.handle(now, source, None, None, datagram.payload.into(), &mut buffer)
                {
                    Some(DatagramEvent::NewConnection(incoming)) => {
                        *receiver =
                            Some(endpoint.accept(incoming, now, &mut buffer, None).unwrap().1);
                    }
                    Some(DatagramEvent::ConnectionEvent(_, event)) => {
                        receiver.as_mut().unwrap().handle_event(event)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Has the client send `text`, and returns what the server has got since it was last asked.
    fn send(&mut self, text: &[u8]) -> String {
        let client = self.connections[ToServer].as_mut().unwrap();
        let stream = *self.stream.get_or_insert_with(|| client.streams().open(Dir::Uni).unwrap());
        assert_eq!(client.send_stream(stream).write(text), Ok(text.len()));
        self.run();
        let mut received = self.connections[ToClient].as_mut().unwrap().recv_stream(stream);
        let (mut chunks, mut got) = (received.read(true).unwrap(), Vec::new());
        while let Ok(Some(chunk)) = chunks.next(usize::MAX) {
            got.extend(chunk.bytes);
        }
        _ = chunks.finalize();
        String::from_utf8(got).unwrap()
    }
}

#[test]
fn a_stream_waits_for_the_keys_and_a_match_never_arrives() {
    let lab = Lab::default();
    let mut quic = Quic::new(&lab, "shared-keys");
    assert_eq!(quic.send(b"early"), "");
    assert!(quic.wire.held() > 0);
    quic.give_keys();
    assert_eq!(quic.send(b" forbidden-"), "early forbidden-");
    assert_eq!(quic.send(b"word"), "");
    let log = lab.events.take_text();
    assert!(quic.wire.held() == 0 && log.contains(r#""action":"blocked""#), "{log}");
}

#[test]
fn with_no_keys_the_line_blocks_or_logs() {
    let lab = Lab::default();
    for (classifier, arrives) in [("shared-keys", ""), ("shared-keys unkeyed=log", "text")] {
        let mut quic = Quic::new(&lab, classifier);
        assert_eq!(quic.send(b"text"), "");
        quic.wire.wait(Duration::from_secs(4));
        assert_eq!(quic.send(b""), arrives);
        assert!(lab.events.take_text().contains("undecided.no_keys"));
    }
}

#[test]
fn metadata_passes_a_stream_unread_and_blind_refuses_the_handshake() {
    let lab = Lab::default();
    assert_eq!(Quic::new(&lab, "metadata").send(b"forbidden-word"), "forbidden-word");
    let refused = Quic::new(&lab, "blind");
    assert!(refused.connections[ToServer].as_ref().unwrap().is_closed());
    // The first packet of a long hello passes before the hello is whole.
    assert!(refused.connections[ToClient].as_ref().is_none_or(Connection::is_handshaking));
    assert!(lab.events.take_text().contains("quic_refused"));
}

//! Passive TLS against rustls, under each of its cipher suites.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use bb_decrypt::DecryptError;
use bb_decrypt::tls::{Handshake, Message, Opener, Suite, TrafficKeys};
use bb_manifest::Direction::{self, ToClient, ToServer};
use parking_lot::Mutex;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{
    ClientConfig, ClientConnection, Connection, KeyLog, RootCertStore, ServerConfig,
    ServerConnection, SupportedCipherSuite,
};

#[derive(Debug, Default)]
struct Log(Mutex<HashMap<String, Vec<u8>>>);

impl KeyLog for Log {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        self.0.lock().insert(label.into(), secret.into());
    }
}

/// All that each side sends, which says "one" and "two" with a key update between, and the secrets.
fn record(suite: SupportedCipherSuite) -> ([Vec<u8>; 2], HashMap<String, Vec<u8>>) {
    let provider =
        Arc::new(CryptoProvider { cipher_suites: vec![suite], ..aws_lc_rs::default_provider() });
    let site = rcgen::generate_simple_self_signed(["example.test".to_owned()]).unwrap();
    let (mut roots, log) = (RootCertStore::empty(), Arc::new(Log::default()));
    roots.add(site.cert.der().clone()).unwrap();
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[suite.version()]);
    let mut client = client.unwrap().with_root_certificates(roots).with_no_client_auth();
    (client.key_log, client.max_fragment_size) = (log.clone(), Some(100));
    let key = PrivatePkcs8KeyDer::from(site.signing_key.serialize_der());
    let server =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[suite.version()]);
    let server =
        server.unwrap().with_no_client_auth().with_single_cert(vec![site.cert.into()], key.into());
    let mut sides: [Connection; 2] = [
        ClientConnection::new(client.into(), "example.test".try_into().unwrap()).unwrap().into(),
        ServerConnection::new(server.unwrap().into()).unwrap().into(),
    ];
    let mut sent = [Vec::new(), Vec::new()];
    for round in 0..12 {
        let (sender, from) = (&mut sides[round % 2], sent[round % 2].len());
        match round / 2 {
            3 => {
                sender.writer().write_all(b"one").unwrap();
                assert_eq!(sender.refresh_traffic_keys().is_ok(), suite.tls13().is_some());
            }
            4 => sender.writer().write_all(b"two").unwrap(),
            5 => sender.send_close_notify(),
            _ => {}
        }
        while sender.write_tls(&mut sent[round % 2]).unwrap() > 0 {}
        let (mut bytes, receiver) = (&sent[round % 2][from..], &mut sides[1 - round % 2]);
        while !bytes.is_empty() {
            receiver.read_tls(&mut bytes).unwrap();
            receiver.process_new_packets().unwrap();
        }
    }
    (sent, log.0.lock().clone())
}

#[test]
fn handshakes_are_read_and_records_open_at_any_split_under_the_right_keys_alone() {
    let all = aws_lc_rs::ALL_CIPHER_SUITES;
    let ecdsa = rustls::SignatureAlgorithm::ECDSA;
    let suites = all.iter().filter(|suite| suite.usable_for_signature_algorithm(ecdsa));
    assert_eq!(suites.clone().count(), 6);
    assert!(all.iter().all(|suite| Suite::new(suite.suite().into()).is_ok()));
    for &suite in suites {
        let (sent, secrets) = record(suite);
        let (mut handshake, mut messages) = (Handshake::default(), Vec::new());
        for direction in Direction::BOTH {
            sent[direction as usize]
                .chunks(7)
                .for_each(|bytes| handshake.read(direction, bytes, &mut messages).unwrap());
        }
        let hellos = Vec::from_iter(messages.iter().filter_map(|message| match message {
            Message::Hello(hello) => Some(hello),
            _ => None,
        }));
        assert_eq!(hellos[0].server_name.as_deref(), Some(&b"example.test"[..]));
        assert_eq!(handshake.version(), Some(suite.version().version.into()));
        let has_certificates = messages.iter().any(|m| matches!(m, Message::Certificates(_)));
        assert_eq!(has_certificates, suite.tls13().is_none());

        let cipher = Suite::new(hellos[1].suites[0]).unwrap();
        let keys = match suite.tls13() {
            Some(_) => TrafficKeys::tls13(
                cipher,
                [&secrets["CLIENT_TRAFFIC_SECRET_0"], &secrets["SERVER_TRAFFIC_SECRET_0"]],
            ),
            None => {
                let [client, server] = [0, 1].map(|nth| &hellos[nth].random);
                TrafficKeys::tls12(cipher, &secrets["CLIENT_RANDOM"], client, server).unwrap()
            }
        };
        for (direction, split) in [(ToServer, 1), (ToClient, 1), (ToServer, 9999), (ToClient, 9999)]
        {
            let (mut opener, mut text) = (Opener::new(&keys, direction).unwrap(), Vec::new());
            sent[direction as usize]
                .chunks(split)
                .for_each(|bytes| opener.open(bytes, &mut text).unwrap());
            assert!(text == b"onetwo" && opener.has_closed(), "{suite:?} {direction}");
        }

        let after_close = [&sent[0][..], b"\x17"].concat();
        let open = |bytes| Opener::new(&keys, ToServer).unwrap().open(bytes, &mut Vec::new());
        assert_eq!(open(&after_close), Err(DecryptError::Malformed));
        let (mut wrong, mut altered) = (Opener::new(&keys, ToClient).unwrap(), sent[0].clone());
        _ = wrong.open(&sent[0], &mut Vec::new());
        assert!(!wrong.has_opened());
        *altered.last_mut().unwrap() ^= 1;
        assert_eq!(open(&altered), Err(DecryptError::WrongKeys));
    }
}

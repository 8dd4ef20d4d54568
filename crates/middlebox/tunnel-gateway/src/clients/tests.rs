//! Drives [`Clients`] with a WireGuard peer on loopback, and no TUN device.

use aws_lc_rs::agreement::{self, ECDH_P256, PrivateKey, UnparsedPublicKey};
use aws_lc_rs::cipher::{AES_128, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use bb_decrypt::Datagram;
use bb_key_sharing::attestation::{self, Appraisal, Challenge, Identity, Quote};
use bb_tunnel::wire::Notice;

use super::*;

const PROGRAM: [u8; 32] = [7; 32];
const CLIENT: [u8; 4] = [10, 200, 0, 2];
const SITE: [u8; 4] = [192, 0, 2, 1];

/// Enrols a TPM that is simulated here and verifies its quote, as only that makes an [`Attested`].
fn attest() -> (Appraisal, Attested) {
    let sha256 = |parts: &[&[u8]]| attestation::measure(&parts.concat());
    let endorsement_key = PrivateKey::generate(&ECDH_P256).unwrap();
    let endorsement = endorsement_key.compute_public_key().unwrap().as_ref()[1..].to_vec();
    let signer = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let point = &signer.public_key().as_ref()[1..];
    let file = format!(
        "danger_accept simulated\ndevice laptop tpm={} address={}\nmeasurement {}",
        hex::encode(&endorsement),
        Ipv4Addr::from(CLIENT),
        hex::encode(PROGRAM)
    );
    let appraisal = Appraisal::read(&file, "".as_ref()).unwrap();
    let identity = Identity::Tpm { endorsement: endorsement.clone(), attestation: point.into() };
    let (Challenge::Credential(mut credential), pending) = appraisal.challenge(identity).unwrap()
    else {
        panic!("a TPM is challenged with a credential");
    };

    // `TPM2_ActivateCredential`, without its integrity check.
    let (x, y) = (&credential[74..106], &credential[108..]);
    let peer = UnparsedPublicKey::new(&ECDH_P256, [&[4], x, y].concat());
    let derive = |z: &[u8]| Ok(sha256(&[b"\0\0\0\x01", z, b"IDENTITY\0", x, &endorsement[..32]]));
    let seed = agreement::agree(&endorsement_key, peer, (), derive).unwrap();
    let template = b"\0\x23\0\x0b\0\x05\x04\x72\0\0\0\x10\0\x18\0\x0b\0\x03\0\x10";
    let name = sha256(&[template, b"\0\x20", &point[..32], b"\0\x20", &point[32..]]);
    let context = [&b"\0\0\0\x01STORAGE\0\0\x0b"[..], &name, &128_u32.to_be_bytes()].concat();
    let key = hmac::sign(&hmac::Key::new(HMAC_SHA256, &seed), &context);
    let key = DecryptingKey::cfb128(UnboundCipherKey::new(&AES_128, &key.as_ref()[..16]).unwrap());
    let iv = DecryptionContext::Iv128([0; 16].into());
    let nonce = &key.unwrap().decrypt(&mut credential[36..70], iv).unwrap()[2..];

    // `TPM2_Quote` of PCR 0.
    let statement = [
        &b"\xffTCG\x80\x18\0\0\0\x20"[..],
        &attestation::qualifier(nonce, b""),
        &[0; 25],
        b"\0\0\0\x01\0\x0b\x03\x01\0\0\0\x20",
        &sha256(&[&sha256(&[&[0; 32], &PROGRAM])]),
    ]
    .concat();
    let signature = signer.sign(&SystemRandom::new(), &statement).unwrap().as_ref().into();
    let quote = Quote::Tpm { statement, signature, log: vec![PROGRAM] };
    let attested = appraisal.verify(pending, &quote, b"", Timestamp::now()).unwrap();
    (appraisal, attested)
}

fn terms(appraisal: Appraisal) -> Terms {
    let notice = Notice { version: 2, url: String::new(), key: [0; 32].into() };
    Terms { appraisal, notice, deadlines: vec![(2, Timestamp(0))], period: Duration::from_secs(60) }
}

fn packet(source: [u8; 4], destination: [u8; 4]) -> Vec<u8> {
    let (source, destination) = ((source, 9).into(), (destination, 9).into());
    IpPacket::Udp(Datagram { source, destination, payload: b"hello" }).to_ip().unwrap()
}

/// A gateway that has admitted the key `[1; 32]`, and one WireGuard peer.
struct Pair {
    clients: Clients,
    peer: Tunn,
    /// The gateway's socket, and also the peer's address, so that replies come back to it.
    socket: UdpSocket,
}

impl Pair {
    fn new(peer_key: [u8; 32]) -> Self {
        let (appraisal, attested) = attest();
        let log = EventLog::new(std::io::sink());
        let mut clients = Clients::new(&SecretKey::generate(), terms(appraisal), log);
        clients.admit(PublicKey::from(&StaticSecret::from([1; 32])).to_bytes(), attested).unwrap();
        let peer = Tunn::new(peer_key.into(), clients.public, None, None, 1, None);
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        Self { clients, peer, socket }
    }

    /// Returns whether the gateway answers the peer's handshake.
    fn handshake(&mut self) -> bool {
        // With no session, the peer sends a handshake initiation in place of the packet.
        assert!(!self.passes(&packet(CLIENT, SITE)));
        let mut reply = [0; 256];
        let Ok(len) = self.socket.recv(&mut reply) else { return false };
        let result = &mut [0; 256];
        matches!(self.peer.decapsulate(None, &reply[..len], result), TunnResult::WriteToNetwork(_))
    }

    fn ping(&mut self, version: u64) {
        assert!(!self.passes(&Control::Ping(version).to_packet()));
    }

    /// Returns whether a packet from the peer reaches the network.
    fn passes(&mut self, packet: &[u8]) -> bool {
        let mut passed = false;
        if let TunnResult::WriteToNetwork(datagram) = self.peer.encapsulate(packet, &mut [0; 256]) {
            let sender = self.socket.local_addr().unwrap();
            self.clients.receive(datagram, sender, &mut [0; 256], &self.socket, |delivered| {
                assert_eq!(delivered, packet);
                passed = true;
            });
        }
        passed
    }

    /// Returns whether the client can send to the network, and whether it can receive from it.
    fn flows(&mut self) -> [bool; 2] {
        let sends = self.passes(&packet(CLIENT, SITE));
        [sends, self.clients.seal(&packet(SITE, CLIENT), &mut [0; 256]).is_some()]
    }
}

#[test]
fn a_key_that_was_not_admitted_gets_no_tunnel() {
    let mut pair = Pair::new([2; 32]);
    assert!(!pair.handshake());
    pair.ping(2);
    assert_eq!(pair.flows(), [false; 2]);
}

#[test]
fn an_admitted_client_passes_once_it_runs_the_current_version() {
    let mut pair = Pair::new([1; 32]);
    assert!(pair.handshake());
    assert_eq!(pair.flows(), [false; 2]);
    pair.ping(1);
    assert_eq!(pair.flows(), [false; 2]);
    pair.ping(2);
    assert_eq!(pair.flows(), [true; 2]);
}

#[test]
fn a_client_passes_only_from_its_own_address_and_while_it_is_enrolled() {
    let mut pair = Pair::new([1; 32]);
    assert!(pair.handshake());
    pair.ping(2);
    assert!(!pair.passes(&packet([10, 200, 0, 3], SITE)));
    assert_eq!(pair.flows(), [true; 2]);
    pair.clients.replace(terms(Appraisal::default()));
    assert_eq!(pair.flows(), [false; 2]);
}

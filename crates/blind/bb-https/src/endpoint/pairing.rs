//! What paired endpoints establish between themselves, out of the middlebox's reach.

use std::sync::Arc;

use bb_manifest::{Direction, PerDirection, Reading};
use bb_rule_prep::Seed;
use rustls::ProtocolVersion;
use zeroize::Zeroizing;

use super::established::TagKeys;
use super::tls::Tls;
use super::{Record, Setup};
use crate::wire::{self, Digest, Frame, receive};
use crate::{Error, Port, Reason, digest};

// Endpoints state that they are paired in ALPN, which the TLS handshake authenticates. The
// application's own protocols get a prefix, and two more names keep ALPN's rule that a side with
// no list agrees with any.
const PREFIX: &[u8] = b"bb-paired/1:";
const CLIENT_HAS_NO_LIST: &[u8] = b"bb-paired/1";
const SERVER_HAS_NO_LIST: &[u8] = b"bb-paired/1?";

/// The ALPN list of the endpoint that sends in direction `sends`.
pub fn protocols(sends: Direction, own: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let fallbacks: &[&[u8]] = match (sends, own.is_empty()) {
        (Direction::ToServer, true) | (Direction::ToClient, false) => &[CLIENT_HAS_NO_LIST],
        (Direction::ToServer, false) => &[SERVER_HAS_NO_LIST],
        (Direction::ToClient, true) => &[CLIENT_HAS_NO_LIST, SERVER_HAS_NO_LIST],
    };
    let own = own.iter().map(|protocol| [PREFIX, protocol].concat());
    own.chain(fallbacks.iter().map(|name| name.to_vec())).collect()
}

/// The application's protocol within a paired one.
pub fn application_protocol(paired: &[u8]) -> Option<&[u8]> {
    paired.strip_prefix(PREFIX)
}

/// Secrets of one end-to-end connection, bound to its manifest.
pub struct Pairing {
    sends: Direction,
    /// The key of the MACs between the endpoints.
    key: Zeroizing<[u8; 32]>,
    /// What proofs and nonces are bound to.
    binding: [u8; 32],
    fresh_seed: Option<Seed>,
}

impl Pairing {
    /// Runs the end-to-end handshake, and checks that the other endpoint is paired too.
    pub async fn handshake(
        setup: &Setup<'_>,
        tls: &mut Tls,
        sends: Direction,
    ) -> Result<Self, Error> {
        let refusal = Error::from(match sends {
            Direction::ToServer => Reason::CannotPair,
            Direction::ToClient => Reason::NotPaired,
        });
        flush(setup.port, tls)?;
        while tls.state().is_handshaking() {
            let Frame::Tls(bytes) = next_unless_blocked(setup.port).await? else {
                return Err(wire::UNEXPECTED);
            };
            match feed_handshake(setup.port, tls, &bytes) {
                Err(Error::Tls(rustls::Error::NoApplicationProtocol))
                    if !offers_pairing(&bytes) =>
                {
                    return Err(refusal);
                }
                outcome => outcome?,
            }
        }
        if !tls.state().alpn_protocol().is_some_and(|name| name.starts_with(CLIENT_HAS_NO_LIST)) {
            return Err(refusal);
        }
        if tls.state().protocol_version() != Some(ProtocolVersion::TLSv1_3) {
            return Err(Reason::CannotPair.into());
        }
        Ok(Self {
            sends,
            key: Zeroizing::new(tls.export("confirm", &setup.digest)?),
            binding: tls.export("binding", &setup.digest)?,
            fresh_seed: Some(Seed::new(tls.export("seed", &setup.digest)?)),
        })
    }

    /// This connection's seed. It serves one run, so it can be taken once.
    pub fn take_fresh_seed(&mut self) -> Result<Seed, Error> {
        self.fresh_seed.take().ok_or(wire::UNEXPECTED)
    }

    /// States the port that the client dialled, and how it reads. The MAC's key depends on the manifest.
    pub fn state_terms(&self, port: &Port, dialled: u16, reading: Reading) {
        let mac = self.mac(self.sends, "port", &stated(dialled, reading));
        port.send(Frame::Statement(dialled, reading, mac));
    }

    /// Waits for the other endpoint's statement, which session tickets may precede.
    pub async fn stated_terms(&self, port: &Port, tls: &mut Tls) -> Result<(u16, Reading), Error> {
        loop {
            match next_unless_blocked(port).await? {
                Frame::Tls(bytes) => feed_handshake(port, tls, &bytes)?,
                Frame::Statement(dialled, reading, mac) => {
                    self.check("port", &stated(dialled, reading), &mac)?;
                    return Ok((dialled, reading));
                }
                _ => return Err(wire::UNEXPECTED),
            }
        }
    }

    /// Fails unless the other endpoint is at the same `stage` with the same transcript.
    pub async fn confirm(
        &self,
        port: &Port,
        stage: &str,
        transcript: &Digest,
    ) -> Result<(), Error> {
        port.send(Frame::Confirm(self.mac(self.sends, stage, transcript)));
        self.check(stage, transcript, &receive!(port, Frame::Confirm(mac) => mac))
    }

    /// Proves to the other endpoint that this one holds a stored seed.
    pub fn proof(&self, record: &Record) -> Digest {
        self.proof_by(self.sends, record)
    }

    pub fn is_proven(&self, record: &Record, proof: Option<Digest>) -> bool {
        proof.is_some_and(|proof| {
            digest::equal(&self.proof_by(self.sends.reverse(), record), &proof)
        })
    }

    /// The keys of a preparation that may be new. Both endpoints derive each nonce, so neither takes one
    /// from a peer.
    pub fn tag_keys(&self, (record, prepared): (Arc<Record>, bool)) -> TagKeys {
        let nonce = |direction| record.seed.derive(&format!("nonce {direction}"), &self.binding);
        TagKeys { nonces: PerDirection::new(nonce), record, prepared }
    }

    fn proof_by(&self, sender: Direction, record: &Record) -> Digest {
        record.seed.derive(&format!("proof {sender}"), &[&self.binding[..], &record.id].concat())
    }

    fn mac(&self, sender: Direction, stage: &str, value: &[u8]) -> Digest {
        let mut message = Vec::new();
        wire::put(&(sender, stage, value), &mut message);
        blake3::keyed_hash(&self.key, &message).into()
    }

    fn check(&self, stage: &str, value: &[u8], mac: &Digest) -> Result<(), Error> {
        let expected = self.mac(self.sends.reverse(), stage, value);
        if digest::equal(&expected, mac) { Ok(()) } else { Err(Reason::EndpointsDisagree.into()) }
    }
}

fn stated(dialled: u16, reading: Reading) -> [u8; 3] {
    let [high, low] = dialled.to_be_bytes();
    [high, low, reading as u8]
}

/// Waits for the next frame. A block can come this early, as a rule may match the handshake itself.
async fn next_unless_blocked(port: &Port) -> Result<Frame, Error> {
    match port.recv().await? {
        Frame::Block(block) => Err(Error::Blocked(block)),
        frame => Ok(frame),
    }
}

/// Whether a `ClientHello` seems to offer pairing. This only chooses the error of a failed handshake.
fn offers_pairing(client_hello: &[u8]) -> bool {
    client_hello.windows(CLIENT_HAS_NO_LIST.len()).any(|window| window == CLIENT_HAS_NO_LIST)
}

/// Feeds handshake bytes to TLS. They were not inspected, so they must hold no application data.
fn feed_handshake(port: &Port, tls: &mut Tls, bytes: &[u8]) -> Result<(), Error> {
    let mut text = Vec::new();
    let outcome = tls.receive(bytes, &mut text);
    flush(port, tls).and(outcome)?;
    if !text.is_empty() || tls.peer_has_closed() {
        return Err(Error::Protocol("data came outside a batch"));
    }
    Ok(())
}

fn flush(port: &Port, tls: &mut Tls) -> Result<(), Error> {
    for part in tls.send(&[], false)?.chunks(crate::limits::MAX_TLS_LEN) {
        port.send(Frame::Tls(part.to_vec()));
    }
    Ok(())
}

//! Checks a handshake that someone else has seen against the secrets that the client logged.

use bb_manifest::Direction;
use serde::{Deserialize, Serialize};

use super::framing::{self, FINISHED, HANDSHAKE, MESSAGE_HEADER_LEN};
use super::keys::prf;
use super::{Hello, Message, Suite, TrafficKeys};
use crate::DecryptError::{self, Incomplete, Malformed, WrongKeys};
use crate::Secret;
use crate::cipher::{Mac, is_same};

/// The type of the message that replaces a first hello after a retry (RFC 8446, section 4.4.1).
const MESSAGE_HASH: u8 = 254;

/// The offset of a hello's random bytes, after its header and version.
const RANDOM_AT: usize = MESSAGE_HEADER_LEN + 2;

const TLS12_FINISHED_LEN: usize = 12;

/// What a client has logged of one connection. Each pair has the client's first.
#[derive(Clone, Default)]
#[allow(missing_docs, reason = "each field is TLS's secret of that name")]
pub struct Logged {
    pub master: Option<Secret>,
    pub early: Option<Secret>,
    pub handshake: [Option<Secret>; 2],
    pub traffic: [Option<Secret>; 2],
}

/// A handshake, up to its first `Finished`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// Both sides' messages that travelled in the clear, in order.
    pub messages: Vec<u8>,
    /// The direction of `sealed`.
    pub sender: Direction,
    /// The encrypted records that hold the `Finished`.
    pub sealed: Vec<u8>,
}

/// A handshake that the client really took part in.
#[derive(Clone)]
pub struct Verified {
    /// The name that the client asked for.
    pub server_name: Option<Vec<u8>>,
    /// The connection's keys.
    pub keys: TrafficKeys,
}

/// The parsed hellos of a handshake.
pub struct Hellos {
    pub client: Box<Hello>,
    pub server: Box<Hello>,
    pub suite: Suite,
    /// The messages, in the form that the handshake hashes.
    transcript: Vec<u8>,
}

/// The random bytes of the hello that `messages` start with.
pub fn client_random(messages: &[u8]) -> &[u8] {
    messages.get(RANDOM_AT..RANDOM_AT + 32).unwrap_or_default()
}

impl Proof {
    /// Checks the `Finished`, which covers both hellos, and derives the connection's keys.
    pub fn verify(&self, logged: &Logged) -> Result<Verified, DecryptError> {
        let hellos = Hellos::read(&self.messages)?;
        let keys = match hellos.suite.is_tls13() {
            true => self.verify_tls13(&hellos, logged)?,
            false => self.verify_tls12(&hellos, logged)?,
        };
        Ok(Verified { server_name: hellos.client.server_name, keys })
    }

    fn verify_tls13(&self, hellos: &Hellos, logged: &Logged) -> Result<TrafficKeys, DecryptError> {
        let keys = logged.tls13(hellos.suite).ok_or(Incomplete)?;
        let mut protection = keys.for_handshake(Direction::ToClient).ok_or(WrongKeys)?;
        let mut flight = Vec::new();
        // Any data that follows the flight is under other keys.
        for record in framing::records(&self.sealed) {
            match protection.open(record) {
                Some((HANDSHAKE, bytes)) => flight.extend(bytes),
                None if flight.is_empty() => return Err(WrongKeys),
                _ => break,
            }
        }
        hellos.check_flight(&keys, &flight).map(|()| keys)
    }

    fn verify_tls12(&self, hellos: &Hellos, logged: &Logged) -> Result<TrafficKeys, DecryptError> {
        let (master, suite) = (logged.master.as_ref().ok_or(Incomplete)?, hellos.suite);
        let check = || {
            let keys =
                TrafficKeys::tls12(suite, master, &hellos.client.random, &hellos.server.random)?;
            let (_, finished) = keys.for_data(self.sender)?.open(&self.sealed)?;
            let label = match self.sender {
                Direction::ToServer => "client finished",
                Direction::ToClient => "server finished",
            };
            let hash = suite.hash.of(&[&hellos.transcript]);
            let expected = prf(suite, master, label, &hash, TLS12_FINISHED_LEN)?;
            is_same(finished.get(MESSAGE_HEADER_LEN..)?, &expected).then_some(keys)
        };
        check().ok_or(WrongKeys)
    }
}

impl Hellos {
    pub fn read(messages: &[u8]) -> Result<Self, DecryptError> {
        let hello = |message| match Message::parse(message) {
            Some(Message::Hello(hello)) => Some(hello),
            _ => None,
        };
        let first = framing::messages(messages).next().ok_or(Malformed)?;
        let client = hello(first).filter(|hello| !hello.is_servers).ok_or(Malformed)?;
        let mut servers =
            Vec::from_iter(framing::messages(messages).filter_map(hello).filter(|h| h.is_servers));
        let server = servers.pop().ok_or(Malformed)?;
        let suite = Suite::chosen(&server)?;
        let transcript = match servers.is_empty() {
            true => messages.into(),
            false => {
                let hash = suite.hash.of(&[first]);
                [&[MESSAGE_HASH, 0, 0, hash.len() as u8], &hash[..], &messages[first.len()..]]
                    .concat()
            }
        };
        Ok(Self { client, server, suite, transcript })
    }

    /// Checks the `Finished` among a TLS 1.3 server's decrypted messages.
    pub fn check_flight(&self, keys: &TrafficKeys, flight: &[u8]) -> Result<(), DecryptError> {
        let (hash, mut before) = (self.suite.hash, 0);
        let finished = framing::messages(flight).find(|message| {
            before += if message[0] == FINISHED { 0 } else { message.len() };
            message[0] == FINISHED
        });
        let given = &finished.ok_or(Incomplete)?[MESSAGE_HEADER_LEN..];
        let secret = &keys.handshake.as_ref().ok_or(Incomplete)?[Direction::ToClient as usize];
        let key = hash.expand(secret, "finished", hash.len()).ok_or(WrongKeys)?;
        let expected = Mac::new(hash, &key).of(&[&hash.of(&[&self.transcript, &flight[..before]])]);
        is_same(given, expected.as_ref()).then_some(()).ok_or(WrongKeys)
    }
}

impl Logged {
    /// The keys that a TLS 1.3 connection may have, when its handshake is not known.
    pub fn guesses(&self) -> impl Iterator<Item = TrafficKeys> {
        let suites = self.traffic[0].iter().flat_map(|secret| Suite::fitting(secret));
        suites.filter_map(|suite| self.tls13(suite))
    }

    pub(crate) fn tls13(&self, suite: Suite) -> Option<TrafficKeys> {
        let ([Some(client), Some(server)], [Some(first), Some(second)]) =
            (&self.traffic, self.handshake.clone())
        else {
            return None;
        };
        let (handshake, early) = (Some([first, second]), self.early.clone());
        Some(TrafficKeys { handshake, early, ..TrafficKeys::tls13(suite, [client, server]) })
    }
}

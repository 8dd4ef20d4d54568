//! The middlebox's side of key sharing.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use bb_decrypt::{Evidence, Keys, Subject};
use bb_manifest::{Middlebox, SecretKey, Timestamp};
use parking_lot::Mutex;

use crate::abe::{Capsule, SharedKey};
use crate::attestation::Attester;
use crate::attesting::Prover;
use crate::message::{self, Signed};
use crate::{Access, Certificate, Credential, Message, Refusal, encode, limits};

/// Asks agents for session keys on behalf of a middlebox, and decrypts their answers.
pub struct Grantee {
    key: SecretKey<Middlebox>,
    credential: Credential,
    prover: Option<Arc<Prover>>,
    capsules: Mutex<Capsules>,
}

#[derive(Default)]
struct Capsules {
    /// Decapsulated keys, by the capsule's hash. An agent reuses a capsule for many sessions.
    opened: HashMap<blake3::Hash, Option<SharedKey>>,
    second: u64,
    spent: HashMap<IpAddr, usize>,
}

/// A session's keys, and what may be done with them.
#[derive(Clone)]
pub struct Grant {
    /// The keys that decrypt the session.
    pub keys: Keys,
    /// Whether the middlebox may also modify the session.
    pub access: Access,
}

/// What an agent's message means to one middlebox.
pub enum Answer {
    /// The session's keys, and the acknowledgement to send back.
    Granted(Box<Grant>, Vec<u8>),
    /// The agent has refused to share the keys.
    Refused(Refusal),
}

impl Grantee {
    /// Creates a grantee. Returns `None` if `credential` is for another key.
    pub fn new(key: SecretKey<Middlebox>, credential: Credential) -> Option<Self> {
        (credential.certificate.key() == key.public()).then(|| Self {
            key,
            credential,
            prover: None,
            capsules: Mutex::default(),
        })
    }

    /// Uses `attester` to answer agents that require attestation.
    pub fn with_attester(self, attester: Box<dyn Attester>) -> io::Result<Self> {
        Ok(Self { prover: Some(Prover::start(attester, self.key.public())?.into()), ..self })
    }

    /// Takes over the attester of `earlier`, the grantee that this one replaces.
    pub fn with_attester_of(self, earlier: &Self) -> Self {
        Self { prover: earlier.prover.clone(), ..self }
    }

    /// The quote message for the agent of this session, once the quote is ready.
    pub fn quote(&self, subject: Subject) -> Option<Vec<u8>> {
        self.prover.as_ref()?.answer(subject)
    }

    /// The middlebox's certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.credential.certificate
    }

    /// The key that the certificate names.
    pub fn key(&self) -> &SecretKey<Middlebox> {
        &self.key
    }

    /// The message that asks for the keys of a session.
    pub fn ask(&self, evidence: Evidence) -> Vec<u8> {
        let device =
            self.prover.as_ref().map(|prover| (prover.identity.clone(), prover.recipient.1));
        Message::Ask(Signed::new((self.certificate().clone(), evidence, device), &self.key))
            .encode()
    }

    /// Handles a message from `sender`. Returns `None` unless it grants or refuses this middlebox.
    pub fn handle_message(
        &self,
        message: &Message,
        sender: IpAddr,
        now: Timestamp,
    ) -> Option<Answer> {
        match message {
            Message::Refusal(_, key, refusal) if *key == self.key.public() => {
                Some(Answer::Refused(*refusal))
            }
            Message::Challenge(subject, key, challenge) if *key == self.key.public() => {
                self.prover.as_ref()?.handle_challenge(*subject, challenge);
                None
            }
            Message::Keys(subject, envelopes) => envelopes.iter().find_map(|envelope| {
                let key = self.open(&envelope.capsule, sender, now)?;
                let key = envelope.sender.map_or(Some(key.clone()), |sender| {
                    self.prover.as_ref()?.recipient.join(&sender, &key)
                })?;
                let keys = envelope.open(&key, *subject)?;
                let receipt =
                    Signed::new((*subject, message::digest(&message.encode())), &self.key);
                let grant = Grant { keys, access: envelope.access };
                Some(Answer::Granted(grant.into(), Message::Acknowledgement(receipt).encode()))
            }),
            _ => None,
        }
    }

    fn open(&self, capsule: &Capsule, sender: IpAddr, now: Timestamp) -> Option<SharedKey> {
        let hash = blake3::hash(&encode(capsule));
        let lock = || self.capsules.lock();
        {
            let mut capsules = lock();
            if let Some(known) = capsules.opened.get(&hash) {
                return known.clone();
            }
            capsules.spend(bb_address::network_of(sender), capsule.weight(), now)?;
        }
        let key = self.credential.key.decapsulate(capsule);
        lock().opened.insert(hash, key.clone());
        key
    }
}

impl Capsules {
    fn spend(&mut self, sender: IpAddr, weight: usize, now: Timestamp) -> Option<()> {
        if std::mem::replace(&mut self.second, now.0) != now.0 {
            self.spent.clear();
        }
        if self.opened.len() >= limits::MAX_REMEMBERED {
            self.opened.clear();
        }
        let own = self.spent.get(&sender).unwrap_or(&0) + weight;
        let all = self.spent.values().sum::<usize>() + weight;
        (own <= limits::MAX_CAPSULE_WEIGHT_PER_CLIENT && all <= limits::MAX_CAPSULE_WEIGHT)
            .then(|| _ = self.spent.insert(sender, own))
    }
}

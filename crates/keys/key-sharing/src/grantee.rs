//! The middlebox's side.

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
use crate::{Access, Certificate, Credential, Message, Refusal, limits};

/// Asks for keys, and opens the answers.
pub struct Grantee {
    key: SecretKey<Middlebox>,
    credential: Credential,
    prover: Option<Arc<Prover>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// By the capsule's hash. An agent uses one for many sessions.
    opened: HashMap<blake3::Hash, Option<SharedKey>>,
    second: u64,
    spent: HashMap<IpAddr, usize>,
}

/// A session's keys, and what may be done with them.
#[derive(Clone)]
#[allow(missing_docs, reason = "they are just that")]
pub struct Grant {
    pub keys: Keys,
    pub access: Access,
}

/// What an agent's message means to one middlebox.
pub enum Answer {
    /// Keys, and the message that acknowledges them.
    Granted(Box<Grant>, Vec<u8>),
    /// It gets none.
    Refused(Refusal),
}

impl Grantee {
    /// `None` if the credential is for another key.
    pub fn new(key: SecretKey<Middlebox>, credential: Credential) -> Option<Self> {
        (credential.certificate.key() == key.public()).then(|| Self {
            key,
            credential,
            prover: None,
            memory: Mutex::default(),
        })
    }

    /// Has it prove what it is to agents that ask for that.
    pub fn attested_by(self, attester: Box<dyn Attester>) -> io::Result<Self> {
        Ok(Self { prover: Some(Prover::start(attester, self.key.public())?.into()), ..self })
    }

    /// The same with the means of `earlier`, which it replaces.
    pub fn attested_like(self, earlier: &Self) -> Self {
        Self { prover: earlier.prover.clone(), ..self }
    }

    /// The message with its quote, once it has made one for the agent of this session.
    pub fn quote(&self, subject: Subject) -> Option<Vec<u8>> {
        self.prover.as_ref()?.answer(subject)
    }

    /// Its certificate.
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

    /// Reads a message from `sender`. `None` if there is nothing in it for this middlebox.
    pub fn hear(&self, message: &Message, sender: IpAddr, now: Timestamp) -> Option<Answer> {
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
                Some(Answer::Granted(
                    Grant { keys, access: envelope.access }.into(),
                    Message::Acknowledgement(receipt).encode(),
                ))
            }),
            _ => None,
        }
    }

    fn open(&self, capsule: &Capsule, sender: IpAddr, now: Timestamp) -> Option<SharedKey> {
        let (hash, lock) = (blake3::hash(&message::encode(capsule)), || self.memory.lock());
        {
            let mut memory = lock();
            if let Some(known) = memory.opened.get(&hash) {
                return known.clone();
            }
            memory.spend(bb_address::network_of(sender), capsule.weight(), now)?;
        }
        let key = self.credential.key.decapsulate(capsule);
        lock().opened.insert(hash, key.clone());
        key
    }
}

impl Memory {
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

//! Stores the secrets that a client has logged, and finds the keys that fit a middlebox's evidence.

use std::collections::{HashMap, VecDeque};

use bb_address::Target;
use bb_decrypt::esp::{Association, EspKeys};
use bb_decrypt::tls::{Logged, Sample, TrafficKeys, Verified};
use bb_decrypt::{DecryptError, Evidence, Keys, Secret, Subject};
use bb_manifest::Timestamp;

use crate::key_log::{Content, Entry};
use crate::{Protocol, limits};

/// Bytes that the first pass of a search decrypts for each candidate key.
const SHALLOW_SEARCH: usize = 64 << 10;

/// Logged secrets. Only the [`Keys`] derived from them are ever given out.
#[derive(Default)]
pub struct Secrets {
    sessions: HashMap<Subject, SessionSecrets>,
    /// When each session was first logged, the oldest first.
    order: VecDeque<(Timestamp, Subject)>,
}

#[derive(Default)]
struct SessionSecrets {
    hosts: Vec<Target>,
    tls: Logged,
    /// The keys that a handshake has confirmed, for a later ask in mid-connection.
    verified: Option<TrafficKeys>,
    ssh: Option<Secret>,
    esp: VecDeque<(Result<EspKeys, DecryptError>, Vec<Target>)>,
}

/// A session's keys, and the facts that permissions are checked against.
#[non_exhaustive]
pub struct Found {
    /// The keys, including any MAC keys.
    pub keys: Keys,
    /// The session's protocol.
    pub protocol: Protocol,
    /// The server's name from the verified handshake or from the key log, without a port.
    pub hosts: Vec<Target>,
}

impl Found {
    fn new(keys: Keys, protocol: Protocol, hosts: &[Target]) -> Self {
        Self { keys, protocol, hosts: hosts.into() }
    }
}

impl Secrets {
    /// Stores an entry, and returns the session that it belongs to.
    pub fn add(&mut self, entry: Entry, now: Timestamp) -> Subject {
        let Entry { subject, hosts, content } = entry;
        let session = self.sessions.entry(subject).or_insert_with(|| {
            self.order.push_back((now, subject));
            SessionSecrets::default()
        });
        match content {
            Content::Tls(slot, secret) => *slot(&mut session.tls) = Some(secret),
            Content::Ssh(secret) => (session.ssh, session.hosts) = (Some(secret), hosts),
            Content::Esp(keys) => {
                session.esp.truncate(limits::MAX_CANDIDATES - 1);
                session.esp.push_front((keys, hosts));
            }
        }
        subject
    }

    /// The sessions whose secrets are known, the newest first.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.order.iter().rev().map(|&(_, subject)| subject)
    }

    /// Forgets the sessions logged before `time`, and the oldest past [`limits::MAX_SESSIONS`].
    pub fn forget_before(&mut self, time: Timestamp) {
        while let Some(&(since, subject)) = self.order.front()
            && (since < time || self.order.len() > limits::MAX_SESSIONS)
        {
            self.sessions.remove(&subject);
            self.order.pop_front();
        }
    }

    /// Finds the keys of the session that `evidence` comes from.
    pub fn answer(&mut self, evidence: &Evidence) -> Result<Found, DecryptError> {
        let subject = evidence.subject();
        match evidence {
            Evidence::Tls(proof) => self.verify(subject, |logged| proof.verify(logged)),
            Evidence::Quic(proof) => self.verify(subject, |logged| proof.verify(logged)),
            Evidence::RunningTls(sample) => self.search(sample).ok_or(DecryptError::WrongKeys),
            Evidence::Ssh(exchange) => {
                let known = |cookie| {
                    let session = self.sessions.get(&Subject::of_ssh(cookie))?;
                    Some((session.ssh.as_ref()?, &session.hosts))
                };
                let found = exchange.cookies().into_iter().find_map(known);
                let (secret, hosts) = found.ok_or(DecryptError::Incomplete)?;
                Ok(Found::new(Keys::Ssh(exchange.keys(secret)?), Protocol::Ssh, hosts))
            }
            Evidence::Esp(packet) => self.try_esp(subject, packet),
            _ => Err(DecryptError::Malformed),
        }
    }

    fn verify(
        &mut self,
        subject: Subject,
        check: impl Fn(&Logged) -> Result<Verified, DecryptError>,
    ) -> Result<Found, DecryptError> {
        let session = self.sessions.get_mut(&subject).ok_or(DecryptError::Incomplete)?;
        let Verified { server_name, keys } = check(&session.tls)?;
        let name = server_name.and_then(|name| Target::new(str::from_utf8(&name).ok()?, 0).ok());
        (session.hosts, session.verified) = (Vec::from_iter(name), Some(keys.clone()));
        Ok(Found::new(Keys::Tls(keys), Protocol::Tls, &session.hosts))
    }

    fn search(&self, sample: &Sample) -> Option<Found> {
        let mut left = limits::SEARCH_BUDGET;
        for share in [SHALLOW_SEARCH, 16 * SHALLOW_SEARCH, 256 * SHALLOW_SEARCH] {
            for session in self.subjects().filter_map(|subject| self.sessions.get(&subject)) {
                let guesses = session.tls.guesses().filter(|_| session.verified.is_none());
                for keys in session.verified.iter().cloned().chain(guesses) {
                    let mut budget = share;
                    if let Some(keys) = sample.locate(&keys, &mut budget) {
                        return Some(Found::new(Keys::Tls(keys), Protocol::Tls, &session.hosts));
                    }
                    left = left.checked_sub((share - budget).max(SHALLOW_SEARCH))?;
                }
            }
        }
        None
    }

    fn try_esp(&self, subject: Subject, packet: &[u8]) -> Result<Found, DecryptError> {
        let sessions =
            [subject, Subject::of_esp(0)].into_iter().filter_map(|each| self.sessions.get(&each));
        let mut fault = DecryptError::Incomplete;
        for (keys, hosts) in sessions.flat_map(|session| &session.esp) {
            match keys {
                Ok(keys) if Association::new(keys).is_ok_and(|own| own.open(packet).is_some()) => {
                    return Ok(Found::new(Keys::Esp(keys.clone()), Protocol::Esp, hosts));
                }
                Ok(_) if fault == DecryptError::Incomplete => fault = DecryptError::WrongKeys,
                Ok(_) => {}
                Err(unsupported) => fault = unsupported.clone(),
            }
        }
        Err(fault)
    }
}

//! Key sharing with attested middleboxes. The middlebox binds an X25519 key to a quote, and the
//! agent encrypts session keys to that key as well as to the policy.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use bb_decrypt::Subject;
use bb_manifest::{Middlebox, PublicKey, Timestamp};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use crate::abe::SharedKey;
use crate::attestation::{Appraisal, Attester, Challenge, Identity, Pending, Quote, Rejection};
use crate::envelope::Point;
use crate::{Message, encode, limits};

/// A key that never leaves the attested program.
pub struct Recipient(PrivateKey, pub Point);

/// Answers agents' challenges on behalf of a middlebox.
pub struct Prover {
    pub identity: Identity,
    pub recipient: Recipient,
    challenges: SyncSender<(Subject, Challenge)>,
    /// The latest messages with quotes.
    answers: Arc<Mutex<Answers>>,
}

type Answers = Vec<(Subject, Challenge, Vec<u8>)>;

/// Challenges middleboxes on behalf of an agent, and remembers the results.
#[derive(Default)]
pub struct Verifier {
    pub appraisal: Appraisal,
    /// By the encoding of each middlebox's key.
    middleboxes: HashMap<Vec<u8>, (Instant, Status)>,
}

pub enum Status {
    Challenged(Challenge, Pending),
    Settled(Result<Point, Rejection>),
}

impl Recipient {
    pub fn generate() -> Self {
        let key = PrivateKey::generate(&X25519).expect("the system gives random bytes");
        let point = key.compute_public_key().ok().and_then(|point| point.as_ref().try_into().ok());
        Self(key, point.expect("an X25519 key has 32 bytes"))
    }

    /// Mixes `key` with the X25519 secret shared with `other`, so that decrypting needs both.
    pub fn join(&self, other: &Point, key: &SharedKey) -> Option<SharedKey> {
        let join = |shared: &[u8]| {
            let hash = blake3::keyed_hash(key, &[b"blindbox v1 attested", shared].concat());
            Ok(Zeroizing::new(hash.into()))
        };
        agreement::agree(&self.0, UnparsedPublicKey::new(&X25519, other), (), join).ok()
    }
}

fn binding(middlebox: &PublicKey<Middlebox>, point: &Point) -> Vec<u8> {
    encode(&("middlebox", middlebox, point))
}

fn find(answers: &Mutex<Answers>, fits: impl Fn(Subject, &Challenge) -> bool) -> Option<Vec<u8>> {
    let answers = answers.lock();
    answers.iter().find(|each| fits(each.0, &each.1)).map(|(.., answer)| answer.clone())
}

impl Prover {
    /// Starts a thread to make quotes, because they are slow.
    pub fn start(
        mut attester: Box<dyn Attester>,
        middlebox: PublicKey<Middlebox>,
    ) -> io::Result<Self> {
        let (challenges, waiting) = sync_channel(limits::MAX_CHALLENGES);
        let answers = Arc::<Mutex<Answers>>::default();
        let prover = Self {
            identity: attester.identity()?,
            recipient: Recipient::generate(),
            challenges,
            answers: answers.clone(),
        };
        let point = prover.recipient.1;
        std::thread::spawn(move || {
            for (subject, challenge) in waiting {
                let known = find(&answers, |_, old| *old == challenge);
                let make = || {
                    let quote = attester.quote(&challenge, &binding(&middlebox, &point)).ok()?;
                    Some(Message::Quote(middlebox, point, quote.into()).encode())
                };
                if let Some(answer) = known.or_else(make) {
                    let mut answers = answers.lock();
                    answers.insert(0, (subject, challenge, answer));
                    answers.truncate(4 * limits::MAX_CHALLENGES);
                }
            }
        });
        Ok(prover)
    }

    pub fn handle_challenge(&self, subject: Subject, challenge: &Challenge) {
        _ = self.challenges.try_send((subject, challenge.clone()));
    }

    pub fn answer(&self, subject: Subject) -> Option<Vec<u8>> {
        find(&self.answers, |each, _| each == subject)
    }
}

impl Verifier {
    /// The status of a middlebox whose certificate has been checked. An unknown one is challenged.
    pub fn status(
        &mut self,
        middlebox: &PublicKey<Middlebox>,
        identity: &Identity,
        now: Instant,
    ) -> &Status {
        self.middleboxes.retain(|_, (since, status)| match status {
            Status::Settled(Ok(_)) => now - *since < limits::ATTESTATION_LIFETIME,
            _ => now - *since < limits::CHALLENGE_LIFETIME,
        });
        let challenge = || match self.appraisal.challenge(identity.clone()) {
            Ok((challenge, pending)) => (now, Status::Challenged(challenge, pending)),
            Err(rejection) => (now, Status::Settled(Err(rejection))),
        };
        &self.middleboxes.entry(encode(middlebox)).or_insert_with(challenge).1
    }

    pub fn is_settled(&self, middlebox: &PublicKey<Middlebox>) -> bool {
        matches!(self.middleboxes.get(&encode(middlebox)), Some((_, Status::Settled(_))))
    }

    /// Forces a new attestation, as the middlebox may have restarted with another key.
    pub fn forget(&mut self, middlebox: &PublicKey<Middlebox>) {
        self.middleboxes.remove(&encode(middlebox));
    }

    pub fn handle_quote(
        &mut self,
        middlebox: &PublicKey<Middlebox>,
        point: Point,
        quote: &Quote,
        now: (Instant, Timestamp),
    ) {
        let Some((_, status)) = self.middleboxes.get_mut(&encode(middlebox)) else { return };
        if let Status::Challenged(_, pending) = status {
            match self.appraisal.verify(pending.clone(), quote, &binding(middlebox, &point), now.1)
            {
                // The quote may be stale or forged, so it must not count against the middlebox.
                Err(Rejection::Unbound | Rejection::Invalid(_)) => {}
                verdict => *status = Status::Settled(verdict.map(|_| point)),
            }
        }
    }
}

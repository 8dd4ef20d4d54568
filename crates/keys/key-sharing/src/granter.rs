//! The agent's side of key sharing. An ask is answered when its certificate is valid, its evidence
//! matches a logged secret, and a permission covers it. Until the secret, the user's answer or a
//! quote arrives, the ask waits. Key messages are sent again until they are acknowledged.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use bb_address::Target;
use bb_decrypt::{DecryptError, Evidence, Keys, Subject};
use bb_manifest::{Middlebox, PublicKey, Timestamp};

use crate::abe::{Capsule, SharedKey};
use crate::attestation::{Appraisal, Identity, Rejection};
use crate::attesting::{Recipient, Status, Verifier};
use crate::envelope::{Envelope, Point};
use crate::message::{self, Digest, Signed};
use crate::{
    Access, Authority, Certificate, Entry, Found, Message, Permission, Policy, Protocol, Refusal,
    Secrets, authority, encode, limits,
};

/// The time by both clocks: the monotonic one for retries, and the calendar for expiry.
type Now = (Instant, Timestamp);

/// Answers middleboxes' asks under a user's permissions. `R` is the route back to a middlebox.
pub struct Granter<R> {
    /// Without an authority, every certificate is refused.
    authority: Option<Authority>,
    secrets: Secrets,
    /// The user's permissions. A middlebox gets keys only if one of them covers its ask.
    pub permissions: Vec<Permission>,
    /// Whether an ask that no permission covers is put to the user.
    pub prompts: bool,
    authenticated: HashSet<blake3::Hash>,
    capsules: HashMap<Policy, (Instant, (SharedKey, Capsule))>,
    waiting: VecDeque<PendingAsk<R>>,
    sent: HashMap<Subject, Sent<R>>,
    last_failed_search: Option<Instant>,
    verifier: Verifier,
    /// Asks from this machine's own tunnel that wait for their secret.
    local: VecDeque<(R, Evidence)>,
    effects: VecDeque<Effect<R>>,
}

/// An action that the owner of a [`Granter`] must carry out, in the order polled.
pub enum Effect<R> {
    /// Send a message along a route.
    Send(R, Vec<u8>),
    /// Record that keys are being shared. If that fails, call [`Granter::withdraw`].
    Sharing(Sharing),
    /// Tell the user that a middlebox was refused.
    Refused(Box<Certificate>, Refusal),
    /// Tell the user why a middlebox's attestation failed.
    Rejected(Box<Certificate>, Rejection),
    /// Ask the user, and then call [`Granter::reconsider`].
    Prompt(Request),
}

/// What a middlebox asks for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// The certificate of the middlebox that asks.
    pub middlebox: Certificate,
    /// The session's protocol.
    pub protocol: Protocol,
    /// The session's server, if it is known.
    pub hosts: Vec<Target>,
    /// Whether the cipher is an AEAD, whose key for reading can also write.
    pub is_aead: bool,
}

/// Describes keys that are about to be sent, for the user's records.
#[non_exhaustive]
pub struct Sharing {
    /// The request that is being granted.
    pub request: Request,
    /// The policies that can decrypt the keys, each with its access.
    pub audience: Audience,
    /// Whether the keys are also encrypted to the asking middlebox's attested key.
    pub is_attested: bool,
}

impl Sharing {
    /// Whether read-only access is unenforced, because the key that reads can also write.
    pub fn is_promise(&self) -> bool {
        self.request.is_aead && self.audience.iter().any(|(access, _)| *access == Access::Read)
    }
}

type Audience = Vec<(Access, Policy)>;

struct PendingAsk<R> {
    route: R,
    certificate: Certificate,
    evidence: Evidence,
    device: Option<(Identity, Point)>,
    subject: Subject,
    since: Instant,
    /// What the user has been asked.
    question: Option<Request>,
}

struct Sent<R> {
    message: Vec<u8>,
    audience: Audience,
    /// The middleboxes that have asked and not yet acknowledged.
    askers: Vec<(PublicKey<Middlebox>, R)>,
    recorded: Vec<PublicKey<Middlebox>>,
    last: Instant,
    retries: u32,
}

/// Removes and returns the items of `queue` that are due.
fn extract<T>(queue: &mut VecDeque<T>, is_due: impl Fn(&T) -> bool) -> VecDeque<T> {
    let due;
    (due, *queue) = std::mem::take(queue).into_iter().partition(is_due);
    due
}

impl<R: Clone + PartialEq> Granter<R> {
    /// Creates a granter with no secrets and no permissions.
    pub fn new(authority: Option<Authority>) -> Self {
        Self {
            authority,
            secrets: Secrets::default(),
            permissions: Vec::new(),
            prompts: false,
            authenticated: HashSet::new(),
            capsules: HashMap::new(),
            waiting: VecDeque::new(),
            sent: HashMap::new(),
            last_failed_search: None,
            verifier: Verifier::default(),
            local: VecDeque::new(),
            effects: VecDeque::new(),
        }
    }

    /// The sessions whose secrets are known, the newest first.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.secrets.subjects()
    }

    /// Stores a secret, and answers the asks that were waiting for it.
    pub fn add(&mut self, entry: Entry, now: Now) -> Subject {
        let subject = self.secrets.add(entry, now.1);
        self.secrets.forget_before(Timestamp(0));
        let is_due = |ask: &PendingAsk<R>| ask.subject == subject && ask.question.is_none();
        extract(&mut self.waiting, is_due).into_iter().for_each(|ask| self.answer(ask, now));
        let due = extract(&mut self.local, |(_, evidence)| evidence.subject() == subject);
        due.into_iter().for_each(|(route, evidence)| self.handle_local_ask(route, evidence));
        subject
    }

    /// Checks a certificate. Its signature is checked only the first time.
    pub fn authenticate(
        &mut self,
        certificate: &Certificate,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let hash = blake3::hash(&encode(certificate));
        if !self.authenticated.contains(&hash) {
            let signer = self.authority.as_ref().filter(|own| own.has_signed(certificate));
            signer.ok_or(Refusal::Foreign)?;
            self.authenticated.insert(hash);
        }
        (now < certificate.expires()).then_some(()).ok_or(Refusal::Expired)
    }

    /// Handles a middlebox's message that came by `route`.
    pub fn handle_message(&mut self, route: R, message: Message, now: Now) {
        match message {
            Message::Ask(ask) if ask.is_by(&ask.content.0.key()) => {
                let (certificate, evidence, device) = ask.content;
                let subject = evidence.subject();
                let ask = PendingAsk {
                    route,
                    certificate,
                    evidence,
                    device,
                    subject,
                    since: now.0,
                    question: None,
                };
                self.answer(ask, now);
            }
            Message::Quote(key, point, quote) => {
                self.verifier.handle_quote(&key, point, &quote, now);
                let due = extract(&mut self.waiting, |ask| {
                    ask.certificate.key() == key && ask.question.is_none()
                });
                // A quote that settles nothing must not draw the challenge again.
                let (settled, open) =
                    due.into_iter().partition::<Vec<_>, _>(|_| self.verifier.is_settled(&key));
                self.waiting.extend(open);
                settled.into_iter().for_each(|ask| self.answer(ask, now));
            }
            Message::Acknowledgement(receipt) => self.handle_receipt(&receipt),
            _ => {}
        }
    }

    /// Handles an ask from this machine's own tunnel, which may read any session.
    pub fn handle_local_ask(&mut self, route: R, evidence: Evidence) {
        match self.secrets.answer(&evidence) {
            Ok(found) => {
                let message = Message::LocalKeys(evidence.subject(), found.keys.read_only().into());
                self.effects.push_back(Effect::Send(route, message.encode()));
            }
            Err(_) => {
                self.local.truncate(limits::MAX_WAITING_ASKS - 1);
                self.local.push_front((route, evidence));
            }
        }
    }

    /// Sets which devices and programs count as attested, and forgets earlier attestations.
    pub fn set_appraisal(&mut self, appraisal: Appraisal) {
        self.verifier = Verifier::default();
        self.verifier.appraisal = appraisal;
    }

    /// Whether a permission covers `request`.
    pub fn permits(&self, request: &Request, now: Timestamp) -> bool {
        self.audience(request, false, now).is_some()
    }

    /// Answers the asks that waited on `question`. Put the user's choice in `permissions` first.
    pub fn reconsider(&mut self, question: &Request, now: Now) {
        let prompts = std::mem::take(&mut self.prompts);
        let due = extract(&mut self.waiting, |ask| ask.question.as_ref() == Some(question));
        due.into_iter().for_each(|ask| self.answer(ask, now));
        self.prompts = prompts;
    }

    /// Resends unacknowledged keys, and forgets the secrets logged before `oldest`.
    pub fn tick(&mut self, now: Instant, oldest: Timestamp) {
        self.secrets.forget_before(oldest);
        self.waiting.retain(|ask| now - ask.since < limits::ASK_LIFETIME);
        self.capsules.retain(|_, (since, _)| now - *since < limits::CAPSULE_LIFETIME);
        self.sent.retain(|_, sent| now - sent.last < limits::ASK_LIFETIME);
        for sent in self.sent.values_mut().filter(|sent| sent.retries < limits::MAX_RETRIES) {
            if !sent.askers.is_empty()
                && now - sent.last >= limits::FIRST_RETRY * (1 << sent.retries)
            {
                (sent.last, sent.retries) = (now, sent.retries + 1);
                let mut routes = Vec::from_iter(sent.askers.iter().map(|(_, route)| route));
                routes.dedup();
                for route in routes {
                    self.effects.push_back(Effect::Send(route.clone(), sent.message.clone()));
                }
            }
        }
    }

    /// Cancels all key messages, for when the permissions have changed or a record has failed.
    pub fn withdraw(&mut self) {
        self.sent.clear();
        self.effects.retain(|effect| !matches!(effect, Effect::Send(..) | Effect::Sharing(_)));
    }

    /// Returns the next action to carry out.
    pub fn poll(&mut self) -> Option<Effect<R>> {
        self.effects.pop_front()
    }

    fn answer(&mut self, mut ask: PendingAsk<R>, now: Now) {
        if let Err(refusal) = self.authenticate(&ask.certificate, now.1) {
            return self.refuse(ask, refusal);
        }
        let is_search = matches!(ask.evidence, Evidence::RunningTls(_));
        if is_search
            && self.last_failed_search.is_some_and(|then| now.0 - then < limits::SEARCH_PAUSE)
        {
            return;
        }
        let Found { keys, protocol, hosts } = match self.secrets.answer(&ask.evidence) {
            Ok(found) => found,
            Err(DecryptError::Unsupported(_)) => return self.refuse(ask, Refusal::Unsupported),
            // Searching is costly, and anyone who has seen the ask can replay it.
            Err(_) if is_search => return self.last_failed_search = Some(now.0),
            // The secret may still come, and a forged handshake must not get the real one refused.
            Err(_) => return self.wait(ask),
        };
        let request = Request {
            middlebox: ask.certificate.clone(),
            protocol,
            hosts,
            is_aead: keys.is_aead(),
        };
        match [false, true].map(|attested| self.audience(&request, attested, now.1)) {
            [Some(audience), _] => {
                self.share(ask, Sharing { request, audience, is_attested: false }, &keys, now)
            }
            [_, Some(audience)] => {
                let sharing = Sharing { request, audience, is_attested: true };
                self.share_if_attested(ask, sharing, &keys, now)
            }
            _ if self.prompts => {
                if self.waiting.iter().all(|other| other.question.as_ref() != Some(&request)) {
                    self.effects.push_back(Effect::Prompt(request.clone()));
                }
                ask.question = Some(request);
                self.wait(ask);
            }
            _ => self.refuse(ask, Refusal::NotPermitted),
        }
    }

    /// The policies of all permissions that cover the session, if the asker satisfies one.
    fn audience(&self, request: &Request, attested: bool, now: Timestamp) -> Option<Audience> {
        let is_asker = |policy: &Policy| policy.is_met_by(request.middlebox.attributes());
        let covers = |each: &&Permission| {
            each.needs_attestation == attested
                && each.covers(request.protocol, &request.hosts, request.is_aead, now)
        };
        let of_access = |access| {
            let mut policies = Vec::new();
            let covering = self.permissions.iter().filter(covers);
            for permission in covering.filter(|each| each.access == access) {
                policies
                    .extend((!policies.contains(&permission.to)).then(|| permission.to.clone()));
            }
            // If the policies are too large for one message, each asker gets its own.
            if policies.iter().map(|policy| policy.leaves().len()).sum::<usize>()
                >= limits::MAX_POLICY_LEAVES
            {
                policies = Vec::from_iter(policies.into_iter().find(is_asker));
            }
            (!policies.is_empty()).then(|| (access, Policy::gate(1, policies)))
        };
        let audience =
            Vec::from_iter([Access::ReadWrite, Access::Read].into_iter().filter_map(of_access));
        audience.iter().any(|(_, policy)| is_asker(policy)).then_some(audience)
    }

    fn share(&mut self, ask: PendingAsk<R>, sharing: Sharing, keys: &Keys, now: Now) {
        let (PendingAsk { route, subject, .. }, key) = (ask, sharing.request.middlebox.key());
        // A middlebox that asks twice may have had keys that do not fit what it has seen.
        let fits =
            |sent: &Sent<R>| sent.audience == sharing.audience && !sent.recorded.contains(&key);
        let (mut sent, is_new) = match self.sent.remove(&subject) {
            Some(sent) if fits(&sent) => (sent, false),
            earlier => {
                let message = self.seal(subject, None, &sharing.audience, keys, now);
                let earlier = earlier.filter(|sent| sent.audience == sharing.audience);
                let audience = sharing.audience.clone();
                let recorded = earlier.map(|sent| sent.recorded).unwrap_or_default();
                let askers = Vec::new();
                (Sent { message, audience, askers, recorded, last: now.0, retries: 0 }, true)
            }
        };
        if !sent.recorded.contains(&key) {
            sent.recorded.push(key);
            self.effects.push_back(Effect::Sharing(sharing));
        }
        // Middleboxes on one route all see the same message, so it is sent once.
        let is_under_way = now.0 - sent.last < Duration::from_millis(50)
            && sent.askers.iter().any(|(_, other)| *other == route);
        if is_new || !is_under_way {
            sent.last = now.0;
            self.effects.push_back(Effect::Send(route.clone(), sent.message.clone()));
        }
        sent.askers.push((key, route));
        if self.sent.len() >= limits::MAX_SENT {
            self.sent.clear();
        }
        self.sent.insert(subject, sent);
    }

    fn share_if_attested(&mut self, ask: PendingAsk<R>, sharing: Sharing, keys: &Keys, now: Now) {
        let (Some((identity, point)), key) = (&ask.device, ask.certificate.key()) else {
            return self.refuse(ask, Refusal::NotAttested);
        };
        if matches!(self.verifier.status(&key, identity, now.0), Status::Settled(Ok(proved)) if proved != point)
        {
            self.verifier.forget(&key);
        }
        match self.verifier.status(&key, identity, now.0) {
            Status::Challenged(challenge, _) => {
                let message = Message::Challenge(ask.subject, key, challenge.clone());
                self.effects.push_back(Effect::Send(ask.route.clone(), message.encode()));
                self.wait(ask);
            }
            Status::Settled(Ok(_)) => {
                let message = self.seal(ask.subject, Some(*point), &sharing.audience, keys, now);
                self.effects.extend([Effect::Sharing(sharing), Effect::Send(ask.route, message)]);
            }
            Status::Settled(Err(rejection)) => {
                self.effects
                    .push_back(Effect::Rejected(ask.certificate.clone().into(), rejection.clone()));
                self.refuse(ask, Refusal::NotAttested);
            }
        }
    }

    fn seal(
        &mut self,
        subject: Subject,
        recipient: Option<Point>,
        audience: &Audience,
        keys: &Keys,
        now: Now,
    ) -> Vec<u8> {
        let envelope = |(access, policy): &(Access, Policy)| {
            let dated =
                Policy::gate(2, vec![policy.clone(), Policy::attribute(authority::day(now.1))]);
            let authority = self.authority.as_ref()?;
            let entry = self.capsules.entry(dated);
            let (_, capsule) =
                entry.or_insert_with_key(|dated| (now.0, authority.abe.encapsulate(dated)));
            let keys =
                if *access == Access::Read { keys.clone().read_only() } else { keys.clone() };
            let Some(recipient) = recipient else {
                return Some(Envelope::seal(capsule, subject, *access, &keys));
            };
            let own = Recipient::generate();
            let joined = (own.join(&recipient, &capsule.0)?, capsule.1.clone());
            let mut envelope = Envelope::seal(&joined, subject, *access, &keys);
            envelope.sender = Some(own.1);
            Some(envelope)
        };
        Message::Keys(subject, audience.iter().filter_map(envelope).collect()).encode()
    }

    fn handle_receipt(&mut self, receipt: &Signed<(Subject, Digest)>) {
        let (subject, digest) = receipt.content;
        let sent = self.sent.get_mut(&subject);
        if let Some(sent) = sent.filter(|sent| message::digest(&sent.message) == digest) {
            sent.askers.retain(|(key, _)| !receipt.is_by(key));
        }
    }

    fn wait(&mut self, ask: PendingAsk<R>) {
        self.waiting.retain(|other| {
            (&other.evidence, other.certificate.key()) != (&ask.evidence, ask.certificate.key())
                || other.route != ask.route
        });
        self.waiting.truncate(limits::MAX_WAITING_ASKS - 1);
        self.waiting.push_front(ask);
    }

    fn refuse(&mut self, ask: PendingAsk<R>, refusal: Refusal) {
        let message = Message::Refusal(ask.subject, ask.certificate.key(), refusal).encode();
        self.effects.extend([
            Effect::Send(ask.route, message),
            Effect::Refused(ask.certificate.into(), refusal),
        ]);
    }
}

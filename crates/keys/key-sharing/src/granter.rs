//! The agent's side.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use bb_address::Target;
use bb_decrypt::{DecryptError, Evidence, Keys, Subject};
use bb_manifest::{Middlebox, PublicKey, Timestamp};

use crate::abe::{Capsule, SharedKey};
use crate::attestation::{Appraisal, Identity, Rejection};
use crate::attesting::{Point, Recipient, Standing, Verifier};
use crate::envelope::Envelope;
use crate::message::{self, Digest, Signed};
use crate::{
    Access, Authority, Certificate, Entry, Found, Message, Permission, Policy, Protocol, Refusal,
    Secrets, authority, limits,
};

/// Answers middleboxes' asks under a user's permissions. An `R` is the way back to one.
pub struct Granter<R> {
    /// With none, no middlebox is believed.
    authority: Option<Authority>,
    secrets: Secrets,
    /// Nothing is shared but under these.
    pub permissions: Vec<Permission>,
    /// Whether an ask that no permission covers is put to the user.
    pub prompts: bool,
    authenticated: HashSet<blake3::Hash>,
    capsules: HashMap<Policy, (Instant, (SharedKey, Capsule))>,
    waiting: VecDeque<Asked<R>>,
    sent: HashMap<Subject, Sent<R>>,
    failed_search: Option<Instant>,
    verifier: Verifier,
    /// Those of this machine's own tunnel.
    local: VecDeque<(R, Evidence)>,
    effects: VecDeque<Effect<R>>,
}

/// What a [`Granter`] wants done, in order.
pub enum Effect<R> {
    /// Send this message.
    Send(R, Vec<u8>),
    /// Record this, or else call [`Granter::withdraw`].
    Sharing(Sharing),
    /// Tell the user that a middlebox gets nothing.
    Refused(Box<Certificate>, Refusal),
    /// Tell the user why its attestation has failed.
    Rejected(Box<Certificate>, Rejection),
    /// Ask the user, and then call [`Granter::reconsider`].
    Prompt(Request),
}

/// What a middlebox asks for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// Who asks.
    pub middlebox: Certificate,
    /// The session's protocol.
    pub protocol: Protocol,
    /// Its server, if that is known.
    pub hosts: Vec<Target>,
    /// Whether the key that reads it can also write.
    pub is_aead: bool,
}

/// Keys that are about to leave.
#[non_exhaustive]
pub struct Sharing {
    /// What they answer.
    pub request: Request,
    /// All who can open them.
    pub audience: Audience,
    /// Whether they are also encrypted to the attested key of the one that asks.
    pub is_attested: bool,
}

impl Sharing {
    /// Whether some who are only to read could also write.
    pub fn is_promise(&self) -> bool {
        self.request.is_aead && self.audience.iter().any(|(access, _)| *access == Access::Read)
    }
}

type Audience = Vec<(Access, Policy)>;

struct Asked<R> {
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
    /// Those that have asked, and not yet acknowledged.
    askers: Vec<(PublicKey<Middlebox>, R)>,
    recorded: Vec<PublicKey<Middlebox>>,
    last: Instant,
    retries: u32,
}

impl<R: Clone + PartialEq> Granter<R> {
    /// One with no secret and no permission.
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
            failed_search: None,
            verifier: Verifier::default(),
            local: VecDeque::new(),
            effects: VecDeque::new(),
        }
    }

    /// The sessions that it has secrets of, the newest first.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.secrets.subjects()
    }

    /// Keeps a secret, and answers those who wait for it.
    pub fn add(&mut self, entry: Entry, now: (Instant, Timestamp)) -> Subject {
        let subject = self.secrets.add(entry, now.1);
        self.secrets.forget_before(Timestamp(0));
        let is_due = |asked: &Asked<R>| asked.subject == subject && asked.question.is_none();
        self.resume(is_due).into_iter().for_each(|asked| self.answer(asked, now));
        let due: VecDeque<_>;
        (due, self.local) = std::mem::take(&mut self.local)
            .into_iter()
            .partition(|(_, evidence)| evidence.subject() == subject);
        due.into_iter().for_each(|(route, evidence)| self.hear_local(route, evidence));
        subject
    }

    /// Checks a certificate. Its signature is checked only the first time.
    pub fn authenticate(
        &mut self,
        certificate: &Certificate,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let hash = blake3::hash(&message::encode(certificate));
        if !self.authenticated.contains(&hash) {
            self.authority
                .as_ref()
                .filter(|own| own.has_signed(certificate))
                .ok_or(Refusal::Foreign)?;
            self.authenticated.insert(hash);
        }
        (now < certificate.expires()).then_some(()).ok_or(Refusal::Expired)
    }

    /// Takes a message that came by `route`.
    pub fn hear(&mut self, route: R, message: Message, now: (Instant, Timestamp)) {
        match message {
            Message::Ask(ask) if ask.is_by(&ask.content.0.key()) => {
                let (certificate, evidence, device) = ask.content;
                let subject = evidence.subject();
                let asked = Asked {
                    route,
                    certificate,
                    evidence,
                    device,
                    subject,
                    since: now.0,
                    question: None,
                };
                self.answer(asked, now);
            }
            Message::Quote(key, point, quote) => {
                self.verifier.handle_quote(&key, point, &quote, now);
                let due =
                    self.resume(|asked| asked.certificate.key() == key && asked.question.is_none());
                // A quote that settles nothing must not draw the challenge again.
                let (settled, open) =
                    due.into_iter().partition::<Vec<_>, _>(|_| self.verifier.is_settled(&key));
                self.waiting.extend(open);
                settled.into_iter().for_each(|asked| self.answer(asked, now));
            }
            Message::Acknowledgement(receipt) => self.handle_receipt(&receipt),
            _ => {}
        }
    }

    /// Takes an ask of this machine's own tunnel, which may read any session.
    pub fn hear_local(&mut self, route: R, evidence: Evidence) {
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

    /// Says which devices and programs count as attested.
    pub fn appraise_by(&mut self, appraisal: Appraisal) {
        self.verifier = Verifier::default();
        self.verifier.appraisal = appraisal;
    }

    /// Whether a permission covers `request`.
    pub fn permits(&self, request: &Request, now: Timestamp) -> bool {
        self.audience(request, false, now).is_some()
    }

    /// Answers those who wait for the user's word on `question`. The permissions are now as they chose.
    pub fn reconsider(&mut self, question: &Request, now: (Instant, Timestamp)) {
        let prompts = std::mem::take(&mut self.prompts);
        let due = self.resume(|asked| asked.question.as_ref() == Some(question));
        due.into_iter().for_each(|asked| self.answer(asked, now));
        self.prompts = prompts;
    }

    /// Sends again what is not acknowledged, and forgets the secrets that came before `oldest`.
    pub fn tick(&mut self, now: Instant, oldest: Timestamp) {
        self.secrets.forget_before(oldest);
        self.waiting.retain(|asked| now - asked.since < limits::ASK_LIFETIME);
        self.capsules.retain(|_, (since, _)| now - *since < limits::CAPSULE_LIFETIME);
        self.sent.retain(|_, sent| now - sent.last < limits::ASK_LIFETIME);
        for sent in self.sent.values_mut().filter(|sent| sent.retries < limits::MAX_RETRIES) {
            if !sent.askers.is_empty()
                && now - sent.last >= limits::FIRST_RETRY * (1 << sent.retries)
            {
                (sent.last, sent.retries) = (now, sent.retries + 1);
                let mut routes = Vec::from_iter(sent.askers.iter().map(|(_, route)| route));
                routes.dedup();
                self.effects.extend(
                    routes
                        .into_iter()
                        .map(|route| Effect::Send(route.clone(), sent.message.clone())),
                );
            }
        }
    }

    /// Sends none of the messages that it has made, as the permissions have changed or a record has failed.
    pub fn withdraw(&mut self) {
        self.sent.clear();
        self.effects.retain(|effect| !matches!(effect, Effect::Send(..) | Effect::Sharing(_)));
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Effect<R>> {
        self.effects.pop_front()
    }

    fn resume(&mut self, is_due: impl Fn(&Asked<R>) -> bool) -> VecDeque<Asked<R>> {
        let due;
        (due, self.waiting) = std::mem::take(&mut self.waiting).into_iter().partition(is_due);
        due
    }

    fn answer(&mut self, mut asked: Asked<R>, now: (Instant, Timestamp)) {
        if let Err(refusal) = self.authenticate(&asked.certificate, now.1) {
            return self.refuse(asked, refusal);
        }
        let is_search = matches!(asked.evidence, Evidence::RunningTls(_));
        if is_search && self.failed_search.is_some_and(|then| now.0 - then < limits::SEARCH_PAUSE) {
            return;
        }
        let Found { keys, protocol, hosts } = match self.secrets.answer(&asked.evidence) {
            Ok(found) => found,
            Err(DecryptError::Unsupported(_)) => return self.refuse(asked, Refusal::Unsupported),
            // Anyone who has seen such an ask can repeat it.
            Err(_) if is_search => return self.failed_search = Some(now.0),
            // The right secret may still come. Nor may a forged handshake get the true one refused.
            Err(_) => return self.wait(asked),
        };
        let request = Request {
            middlebox: asked.certificate.clone(),
            protocol,
            hosts,
            is_aead: keys.is_aead(),
        };
        match [false, true].map(|attested| self.audience(&request, attested, now.1)) {
            [Some(audience), _] => {
                self.share(asked, Sharing { request, audience, is_attested: false }, &keys, now)
            }
            [_, Some(audience)] => self.share_if_attested(
                asked,
                Sharing { request, audience, is_attested: true },
                &keys,
                now,
            ),
            _ if self.prompts => {
                if self.waiting.iter().all(|other| other.question.as_ref() != Some(&request)) {
                    self.effects.push_back(Effect::Prompt(request.clone()));
                }
                asked.question = Some(request);
                self.wait(asked);
            }
            _ => self.refuse(asked, Refusal::NotPermitted),
        }
    }

    /// All whom the session's permissions name, if the asker is among them.
    fn audience(&self, request: &Request, attested: bool, now: Timestamp) -> Option<Audience> {
        let is_asker = |policy: &Policy| policy.is_met_by(request.middlebox.attributes());
        let covers = |each: &&Permission| {
            each.needs_attestation == attested
                && each.covers(request.protocol, &request.hosts, request.is_aead, now)
        };
        let of_access = |access| {
            let mut policies = Vec::new();
            for permission in
                self.permissions.iter().filter(covers).filter(|each| each.access == access)
            {
                policies
                    .extend((!policies.contains(&permission.to)).then(|| permission.to.clone()));
            }
            // With too many for one message, each gets its own.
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

    fn share(&mut self, asked: Asked<R>, sharing: Sharing, keys: &Keys, now: (Instant, Timestamp)) {
        let (Asked { route, subject, .. }, key) = (asked, sharing.request.middlebox.key());
        // A middlebox that asks twice may have had keys that do not fit what it has seen.
        let fits =
            |sent: &Sent<R>| sent.audience == sharing.audience && !sent.recorded.contains(&key);
        let (mut sent, is_new) = match self.sent.remove(&subject) {
            Some(sent) if fits(&sent) => (sent, false),
            earlier => {
                let message = self.seal((subject, None), &sharing.audience, keys, now);
                let recorded = earlier
                    .filter(|sent| sent.audience == sharing.audience)
                    .map(|sent| sent.recorded);
                let (audience, recorded) = (sharing.audience.clone(), recorded.unwrap_or_default());
                (
                    Sent {
                        message,
                        audience,
                        askers: Vec::new(),
                        recorded,
                        last: now.0,
                        retries: 0,
                    },
                    true,
                )
            }
        };
        if !sent.recorded.contains(&key) {
            sent.recorded.push(key);
            self.effects.push_back(Effect::Sharing(sharing));
        }
        // On one path, one message passes them all.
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

    fn share_if_attested(
        &mut self,
        asked: Asked<R>,
        sharing: Sharing,
        keys: &Keys,
        now: (Instant, Timestamp),
    ) {
        let (Some((identity, point)), key) = (&asked.device, asked.certificate.key()) else {
            return self.refuse(asked, Refusal::NotAttested);
        };
        if matches!(self.verifier.standing(&key, identity, now.0), Standing::Settled(Ok(proved)) if proved != point)
        {
            self.verifier.forget(&key);
        }
        match self.verifier.standing(&key, identity, now.0) {
            Standing::Challenged(challenge, _) => {
                let message = Message::Challenge(asked.subject, key, challenge.clone());
                self.effects.push_back(Effect::Send(asked.route.clone(), message.encode()));
                self.wait(asked);
            }
            Standing::Settled(Ok(_)) => {
                let message =
                    self.seal((asked.subject, Some(*point)), &sharing.audience, keys, now);
                self.effects.extend([Effect::Sharing(sharing), Effect::Send(asked.route, message)]);
            }
            Standing::Settled(Err(rejection)) => {
                self.effects.push_back(Effect::Rejected(
                    asked.certificate.clone().into(),
                    rejection.clone(),
                ));
                self.refuse(asked, Refusal::NotAttested);
            }
        }
    }

    fn seal(
        &mut self,
        (subject, recipient): (Subject, Option<Point>),
        audience: &Audience,
        keys: &Keys,
        now: (Instant, Timestamp),
    ) -> Vec<u8> {
        let envelope = |(access, policy): &(Access, Policy)| {
            let dated =
                Policy::gate(2, vec![policy.clone(), Policy::attribute(authority::day(now.1))]);
            let authority = self.authority.as_ref()?;
            let (_, capsule) = self
                .capsules
                .entry(dated)
                .or_insert_with_key(|dated| (now.0, authority.abe.encapsulate(dated)));
            let keys =
                if *access == Access::Read { keys.clone().read_only() } else { keys.clone() };
            let Some(recipient) = recipient else {
                return Some(Envelope::seal(capsule, subject, *access, &keys));
            };
            let own = Recipient::generate();
            let mut envelope = Envelope::seal(
                &(own.join(&recipient, &capsule.0)?, capsule.1.clone()),
                subject,
                *access,
                &keys,
            );
            envelope.sender = Some(own.1);
            Some(envelope)
        };
        Message::Keys(subject, audience.iter().filter_map(envelope).collect()).encode()
    }

    fn handle_receipt(&mut self, receipt: &Signed<(Subject, Digest)>) {
        let (subject, digest) = receipt.content;
        if let Some(sent) =
            self.sent.get_mut(&subject).filter(|sent| message::digest(&sent.message) == digest)
        {
            sent.askers.retain(|(key, _)| !receipt.is_by(key));
        }
    }

    fn wait(&mut self, asked: Asked<R>) {
        self.waiting.retain(|other| {
            (&other.evidence, other.certificate.key()) != (&asked.evidence, asked.certificate.key())
                || other.route != asked.route
        });
        self.waiting.truncate(limits::MAX_WAITING_ASKS - 1);
        self.waiting.push_front(asked);
    }

    fn refuse(&mut self, asked: Asked<R>, refusal: Refusal) {
        let message = Message::Refusal(asked.subject, asked.certificate.key(), refusal).encode();
        self.effects.extend([
            Effect::Send(asked.route, message),
            Effect::Refused(asked.certificate.into(), refusal),
        ]);
    }
}

//! Inspection of a connection that stays encrypted, unless there is probable cause.

mod cause;

use std::sync::Arc;
use std::time::SystemTime;

use bb_asks::Reply;
use bb_decrypt::tls::TrafficKeys;
use bb_engine::{
    Enforcement, Evaluator, Finding, Flow, Gap, Involvement, Limit, PassPoint, Plaintext,
};
use bb_manifest::{Direction, Hit, PerDirection, Reading, Step};

use crate::hit_matcher::HitMatcher;
use crate::hosts::Hosts;
use crate::retention::Retained;
use crate::screened::AskQueue;
use crate::{Evaluation, Findings, RuleIndex};
use bb_public::{Position, Report};
use bb_rule::Exceptions;
use cause::Decryption;

/// Plaintext that was decrypted after probable cause, in order.
pub type Decrypted = Vec<(Direction, Vec<u8>)>;

/// Inspects one connection from its steps, its hits, its answers and its TLS bytes.
pub struct Blind {
    rules: Arc<RuleIndex>,
    flow: Flow,
    enforcement: Enforcement,
    /// How the client reads responses, and so how they are decoded after probable cause.
    pub reading: Reading,
    now: SystemTime,
    matcher: HitMatcher,
    on_tags: Evaluator,
    /// Under the `screened` profile, the queues that hold steps back until their asks are answered.
    queues: Option<PerDirection<AskQueue>>,
    on_handshake: Plaintext,
    /// `None` if the bundle has no list of domains.
    hosts: Option<Box<Hosts>>,
    /// `None` if no rule needs plaintext.
    cause: Option<Decryption>,
    keys: Option<TrafficKeys>,
    /// The findings of the batch being read.
    pending: Vec<Finding>,
    has_passed: bool,
    /// Plaintext kept for [`Self::take_decrypted`]. `None` until that is first called.
    decrypted: Option<Decrypted>,
}

impl Blind {
    /// Starts inspecting a connection. `dialled_host` is the host that its client asked for.
    pub fn new(
        rules: Arc<RuleIndex>,
        flow: Flow,
        dialled_host: Option<&str>,
        enforcement: Enforcement,
    ) -> Self {
        let on_handshake = rules.on_handshake.connect(flow, enforcement);
        Self {
            flow,
            enforcement,
            reading: Reading::Strict,
            now: SystemTime::UNIX_EPOCH,
            matcher: HitMatcher::new(rules.hits.clone()),
            on_tags: Evaluator::new(rules.on_tags.clone(), flow, enforcement),
            queues: rules.screening.as_ref().map(|screening| {
                PerDirection::new(|direction| AskQueue::new(screening.clone(), direction))
            }),
            on_handshake: on_handshake.expecting_tls().dialled_as(dialled_host),
            hosts: (rules.on_hosts.as_ref())
                .map(|lists| Hosts::new(lists.evaluator(flow, enforcement)).into()),
            cause: rules.on_plaintext.as_ref().map(|_| {
                Decryption::Retaining(Retained::new(rules.retained.clone(), flow.client_id()))
            }),
            keys: None,
            pending: Vec::new(),
            has_passed: false,
            decrypted: None,
            rules,
        }
    }

    /// Applies the operator's changes for this connection.
    pub fn with_exceptions(mut self, exceptions: Option<Arc<Exceptions>>) -> Self {
        if let Some(hosts) = &mut self.hosts {
            hosts.evaluator.exceptions.clone_from(&exceptions);
        }
        self.on_handshake.evaluator.exceptions.clone_from(&exceptions);
        self.on_tags.exceptions = exceptions;
        self
    }

    /// Starts inspecting the preview of one of this connection's uploads.
    pub fn for_preview(&self) -> Self {
        let fresh = Self::new(self.rules.clone(), self.flow, None, self.enforcement);
        Self {
            on_tags: self.on_tags.for_preview(),
            hosts: None,
            cause: None,
            has_passed: self.has_passed,
            ..fresh
        }
    }

    /// Returns the plaintext decrypted since the last call. None is kept before the first call.
    pub fn take_decrypted(&mut self) -> Decrypted {
        self.decrypted.replace(Decrypted::new()).unwrap_or_default()
    }

    /// Sets the current time, for thresholds and for bits that expire.
    pub fn set_time(&mut self, now: SystemTime) {
        self.now = now;
        self.on_tags.set_time(now);
        self.on_handshake.set_time(now);
        if let Some(hosts) = &mut self.hosts {
            hosts.evaluator.set_time(now);
        }
        if let Some(Decryption::Active(opened)) = &mut self.cause {
            opened.plaintext.set_time(now);
        }
    }

    /// Inspects a direction's next TLS bytes, which must arrive before their tags.
    pub fn handle_bytes(&mut self, direction: Direction, bytes: &[u8]) -> Findings {
        if self.has_passed || bytes.is_empty() {
            return Findings::new();
        }
        let found = self.on_handshake.inspect_handshake(direction, bytes);
        let mut findings = Findings::from_iter(found.into_iter().map(|found| (direction, found)));
        match &mut self.cause {
            Some(Decryption::Retaining(retained)) => {
                if !retained.keep(direction, bytes) {
                    self.cause = Some(Decryption::Failed(Gap::NotRetained));
                }
            }
            Some(Decryption::Active(opened)) => {
                if opened.feed(direction, bytes, &mut findings, &mut self.decrypted).is_none() {
                    let gap = opened.plaintext.evaluator.report(direction, Gap::NotDecrypted);
                    findings.extend(gap.map(|gap| (direction, gap)));
                    self.cause = Some(Decryption::Failed(Gap::NotDecrypted));
                }
            }
            Some(Decryption::Failed(_)) | None => {}
        }
        self.conclude(findings)
    }

    /// Stores the keys that a suspicious token unlocked. They are used only once all the long keywords of
    /// some rule have matched.
    pub fn handle_keys(&mut self, keys: TrafficKeys) {
        self.keys = Some(keys);
    }

    /// Handles one step of a batch, with its hits.
    pub fn handle_step(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        if !self.has_passed {
            let occurrences = match &step {
                Step::Piece(piece) => self.matcher.find(direction, piece, hits),
                _ => Vec::new(),
            };
            match &mut self.queues {
                Some(queues) => queues[direction].handle_step(step, hits, occurrences),
                None => self.on_tags.step(direction, step, &occurrences, &[], &mut self.pending),
            }
        }
    }

    /// Evaluates a batch after its last step.
    pub fn settle(&mut self, direction: Direction) -> Evaluation {
        match &mut self.queues {
            Some(queues) => queues[direction].end_batch(),
            None => {
                self.on_tags.settle(direction, &mut self.pending);
                self.on_tags.batches[direction] += 1;
            }
        }
        self.advance(direction)
    }

    /// Handles the reply to a direction's oldest open question.
    pub fn handle_reply(&mut self, direction: Direction, reply: Reply) -> Evaluation {
        let Some(queues) = &mut self.queues else { return Evaluation::default() };
        queues[direction].handle_reply(&mut self.on_tags, reply, &mut self.pending);
        self.advance(direction)
    }

    fn advance(&mut self, direction: Direction) -> Evaluation {
        let evaluation = match &mut self.queues {
            Some(queues) => queues[direction].advance(&mut self.on_tags, &mut self.pending),
            None => Evaluation { passes: 1, ..Evaluation::default() },
        };
        let mut findings = Findings::new();
        for finding in std::mem::take(&mut self.pending) {
            match finding {
                Finding::Alert { rule, blocks, .. } if rule >= self.rules.first_screen => {
                    self.open(direction, rule, blocks, &mut findings)
                }
                other => findings.push((direction, self.with_hosts_at_stake(direction, other))),
            }
        }
        Evaluation { findings: self.conclude(findings), ..evaluation }
    }

    /// Evaluates unfinished messages after the connection has been cut.
    pub fn cut(&mut self) -> Findings {
        let mut findings = Findings::new();
        for direction in Direction::BOTH.into_iter().filter(|_| !self.has_passed) {
            let mut found = match &mut self.queues {
                Some(queues) => queues[direction].cut(&mut self.on_tags),
                None => self.on_tags.cut(direction),
            };
            found.retain(|finding| !matches!(finding, Finding::Alert { rule, .. } if *rule >= self.rules.first_screen));
            if let Some(Decryption::Active(opened)) = &mut self.cause {
                found.extend(opened.plaintext.cut(direction));
            }
            findings.extend(found.into_iter().map(|finding| (direction, finding)));
        }
        findings
    }

    /// Whether a report needs no judging: a `pass` rule has exempted its traffic, or the middlebox has seen
    /// its match in the handshake for itself.
    pub fn makes_needless(&self, report: &Report, position: Position) -> bool {
        let Some(index) = &self.rules.reports else { return false };
        let seen = &self.on_handshake.evaluator.handshake_matches;
        let message = report.message.or(report.involved.iter().copied().min());
        index.number_of(report).is_some_and(|rule| seen.contains(&(rule, report.direction)))
            || self.on_tags.exempts(
                report.direction,
                (position.batch(), message),
                index.concerns_list(report),
            )
    }

    /// Matches the lists of domains against the host in `report`, if it has one.
    pub fn judge_host(&mut self, report: &Report) -> Vec<Finding> {
        match (&mut self.hosts, report.message, &report.host) {
            (Some(hosts), Some(message), Some(host)) => hosts.judge(message, host),
            _ => Vec::new(),
        }
    }

    /// Makes `finding` block, if it is a gap that may hide a request's host from a list of domains.
    pub fn with_hosts_at_stake(&mut self, direction: Direction, finding: Finding) -> Finding {
        self.hosts.as_mut().map_or(finding, |hosts| hosts.put_at_stake(direction, finding))
    }

    /// Frees the room that is kept for a busy connection.
    pub fn rest(&mut self) {
        self.on_tags.rest();
        self.on_handshake.rest();
    }

    /// About how many bytes are held for unjudged batches and open messages. What is kept for probable cause
    /// has its own budget, and is not counted.
    pub fn memory(&self) -> usize {
        let queues =
            self.queues.iter().flat_map(|queues| Direction::BOTH.map(|each| &queues[each]));
        queues.map(AskQueue::memory).sum::<usize>()
            + self.matcher.memory()
            + self.on_tags.memory_used()
            + self.on_handshake.memory()
    }

    /// The messages and bits that the blocking findings involve.
    pub fn involvement(&self) -> Involvement {
        let mut involvement = self.on_tags.involvement();
        if let Some(hosts) = &self.hosts {
            involvement.merge(hosts.evaluator.involvement());
        }
        if let Some(Decryption::Active(opened)) = &self.cause {
            involvement.merge(opened.plaintext.involvement());
        }
        involvement
    }

    /// Decrypts the connection because a screen matched. `blocks` says whether the screen's rule would block.
    fn open(&mut self, direction: Direction, screen: usize, blocks: bool, findings: &mut Findings) {
        if let (Some(Decryption::Retaining(retained)), Some(rules)) =
            (&self.cause, &self.rules.on_plaintext)
        {
            let exceptions = self.on_tags.exceptions.clone();
            let mut plaintext =
                rules.connect(self.flow, self.enforcement).with_exceptions(exceptions);
            plaintext.set_time(self.now);
            plaintext.set_reading(self.reading);
            findings.extend(
                self.keys.is_some().then_some((direction, Finding::Opened { rule: screen })),
            );
            let opened = self.keys.take().ok_or(Gap::NotDecrypted).and_then(|keys| {
                cause::open(retained, &keys, plaintext, direction, findings, &mut self.decrypted)
            });
            self.cause = Some(
                opened.map_or_else(Decryption::Failed, |opened| Decryption::Active(opened.into())),
            );
        }
        if let Some(Decryption::Failed(gap)) = self.cause {
            findings.push((direction, Finding::Gap { gap, rule: Some(screen), blocks }));
        } else {
            // The screen has blocked nothing: its rule is judged on the plaintext.
            self.on_tags.involved.remove(&screen);
        }
    }

    /// Reports deferred rules as undecided after a block, and ends all three stages after a `pass` rule matches.
    fn conclude(&mut self, mut findings: Findings) -> Findings {
        if let Some(queues) =
            self.queues.as_ref().filter(|_| findings.iter().any(|(_, finding)| finding.blocks()))
        {
            let gap = Gap::Unanswered(Limit::ConnectionEnded);
            findings.extend(Direction::BOTH.into_iter().filter_map(|direction| {
                let rule = Some(queues[direction].deferred_rule?);
                Some((direction, Finding::Gap { gap, rule, blocks: false }))
            }));
        }
        let found = || findings.iter().map(|(_, finding)| finding);
        let is_pass = |finding: &Finding| matches!(finding, Finding::Gap { gap: Gap::Passed, .. });
        if self.on_tags.first_pass.is_none() && found().any(is_pass) {
            let on_plaintext = match &self.cause {
                Some(Decryption::Active(opened)) => opened.plaintext.evaluator.first_pass,
                _ => None,
            };
            let message = on_plaintext.and_then(|pass| pass.message);
            self.on_tags.first_pass = Some(PassPoint { batches: self.on_tags.batches, message });
        }
        if found().any(is_pass) {
            (self.has_passed, self.cause, self.keys) = (true, None, None);
            self.on_tags.has_passed = true;
        }
        // Keywords and lists are all that is left, and they need no plaintext.
        if found().any(|finding| matches!(finding, Finding::Gap { gap: Gap::ExchangePassed, .. })) {
            (self.cause, self.keys) = (None, None);
        }
        findings
    }
}

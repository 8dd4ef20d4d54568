//! Inspection of a connection that stays encrypted, unless there is probable cause.

mod cause;
mod hit_matcher;
mod retention;

use std::sync::Arc;
use std::time::SystemTime;

use bb_asks::{Question, Reply};
use bb_decrypt::tls::TrafficKeys;
use bb_engine::{Enforcement, Evaluator, Finding, Flow, Gap, Involvement, Limit, Plaintext};
use bb_manifest::{Direction, Hit, PerDirection, Step};

use crate::RuleIndex;
use crate::screened::Inquiry;
use cause::Cause;
pub use hit_matcher::{HitIndex, HitMatcher};
use retention::Retained;
pub use retention::Retention;

/// Findings, each with its direction.
pub type Findings = Vec<(Direction, Finding)>;

/// Text that probable cause has opened, in order.
pub type Decrypted = Vec<(Direction, Vec<u8>)>;

/// What follows for a direction's batches.
#[derive(Debug, Default)]
pub struct Evaluation {
    /// What to log. If one blocks, nothing else here counts.
    pub findings: Findings,
    /// What to ask.
    pub questions: Vec<Question>,
    /// How many more batches pass, oldest first.
    pub passes: usize,
    /// Whether the connection must end, as [too much](bb_engine::limits::MAX_WAITING) waits for answers.
    pub is_overloaded: bool,
}

/// Inspects one connection from its steps, its hits, its answers and its TLS bytes.
pub struct Blind {
    rules: Arc<RuleIndex>,
    flow: Flow,
    enforcement: Enforcement,
    now: SystemTime,
    matcher: HitMatcher,
    on_tags: Evaluator,
    /// If the profile is `screened`. They hold the steps back until their asks are answered.
    inquiries: Option<PerDirection<Inquiry>>,
    on_handshake: Plaintext,
    /// `None` if no rule needs plaintext.
    cause: Option<Cause>,
    keys: Option<TrafficKeys>,
    /// Those of the batch being read.
    pending: Vec<Finding>,
    has_passed: bool,
    /// If it is wanted.
    decrypted: Option<Decrypted>,
}

impl Blind {
    /// Starts a connection.
    pub fn new(rules: Arc<RuleIndex>, flow: Flow, enforcement: Enforcement) -> Self {
        Self {
            flow,
            enforcement,
            now: SystemTime::UNIX_EPOCH,
            matcher: HitMatcher::new(rules.hits.clone()),
            on_tags: Evaluator::new(rules.on_tags.clone(), flow, enforcement),
            inquiries: rules
                .leads
                .as_ref()
                .map(|leads| PerDirection::new(|direction| Inquiry::new(leads.clone(), direction))),
            on_handshake: rules.on_handshake.connect(flow, enforcement).expecting_tls(),
            cause: rules
                .on_plaintext
                .as_ref()
                .map(|_| Cause::Awaited(Retained::new(rules.retained.clone(), flow.client.ip()))),
            keys: None,
            pending: Vec::new(),
            has_passed: false,
            decrypted: None,
            rules,
        }
    }

    /// What has been decrypted since the last call. Nothing is kept for it before the first.
    pub fn take_decrypted(&mut self) -> Decrypted {
        self.decrypted.replace(Decrypted::new()).unwrap_or_default()
    }

    /// Sets the time of what follows, for thresholds and for bits that expire.
    pub fn set_time(&mut self, now: SystemTime) {
        self.now = now;
        self.on_tags.set_time(now);
        self.on_handshake.set_time(now);
        if let Some(Cause::Given(opened)) = &mut self.cause {
            opened.plaintext.set_time(now);
        }
    }

    /// What a direction's next TLS bytes lead to. They must come before their tags.
    pub fn carry(&mut self, direction: Direction, bytes: &[u8]) -> Findings {
        if self.has_passed || bytes.is_empty() {
            return Findings::new();
        }
        let found = self.on_handshake.inspect_handshake(direction, bytes);
        let mut findings = Findings::from_iter(found.into_iter().map(|found| (direction, found)));
        match &mut self.cause {
            Some(Cause::Awaited(retained)) => {
                if !retained.keep(direction, bytes) {
                    self.cause = Some(Cause::Lost(Gap::NotRetained));
                }
            }
            Some(Cause::Given(opened)) => {
                if opened.feed(direction, bytes, &mut findings, &mut self.decrypted).is_none() {
                    findings.extend(
                        opened
                            .plaintext
                            .evaluator
                            .report(direction, Gap::NotDecrypted)
                            .map(|gap| (direction, gap)),
                    );
                    self.cause = Some(Cause::Lost(Gap::NotDecrypted));
                }
            }
            Some(Cause::Lost(_)) | None => {}
        }
        self.conclude(findings)
    }

    /// Takes the keys that a suspicious token has unlocked. They are used only once all the long
    /// keywords of some rule are there.
    pub fn receive_keys(&mut self, keys: TrafficKeys) {
        self.keys = Some(keys);
    }

    /// Takes a step of a batch.
    pub fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        if !self.has_passed {
            let occurrences = match &step {
                Step::Piece(piece) => self.matcher.find(direction, piece, hits),
                _ => Vec::new(),
            };
            match &mut self.inquiries {
                Some(inquiries) => {
                    inquiries[direction].observe(&self.on_tags, step, hits, occurrences)
                }
                None => self.on_tags.step(direction, step, &occurrences, &[], &mut self.pending),
            }
        }
    }

    /// What the batch leads to, after its last step.
    pub fn settle(&mut self, direction: Direction) -> Evaluation {
        match &mut self.inquiries {
            Some(inquiries) => inquiries[direction].end_batch(),
            None => self.on_tags.settle(direction, &mut self.pending),
        }
        self.go_on(direction)
    }

    /// What the reply to a direction's oldest open question leads to.
    pub fn hear(&mut self, direction: Direction, reply: Reply) -> Evaluation {
        let Some(inquiries) = &mut self.inquiries else { return Evaluation::default() };
        inquiries[direction].hear(&mut self.on_tags, reply, &mut self.pending);
        self.go_on(direction)
    }

    fn go_on(&mut self, direction: Direction) -> Evaluation {
        let judgement = match &mut self.inquiries {
            Some(inquiries) => inquiries[direction].advance(&mut self.on_tags, &mut self.pending),
            None => Evaluation { passes: 1, ..Evaluation::default() },
        };
        let mut findings = Findings::new();
        for finding in std::mem::take(&mut self.pending) {
            match finding {
                Finding::Alert { rule, blocks, .. } if rule >= self.rules.first_screen => {
                    self.open(direction, rule, blocks, &mut findings)
                }
                other => findings.push((direction, other)),
            }
        }
        Evaluation { findings: self.conclude(findings), ..judgement }
    }

    /// What unfinished messages lead to, once the connection has been cut.
    pub fn cut(&mut self) -> Findings {
        let mut findings = Findings::new();
        for direction in Direction::BOTH.into_iter().filter(|_| !self.has_passed) {
            let mut found = match &mut self.inquiries {
                Some(inquiries) => inquiries[direction].cut(&mut self.on_tags),
                None => self.on_tags.cut(direction),
            };
            found.retain(|finding| !matches!(finding, Finding::Alert { rule, .. } if *rule >= self.rules.first_screen));
            if let Some(Cause::Given(opened)) = &mut self.cause {
                found.extend(opened.plaintext.cut(direction));
            }
            findings.extend(found.into_iter().map(|finding| (direction, finding)));
        }
        findings
    }

    /// What the findings that have blocked involve.
    pub fn involvement(&self) -> Involvement {
        let mut involvement = self.on_tags.involvement();
        if let Some(Cause::Given(opened)) = &self.cause {
            involvement.merge(opened.plaintext.involvement());
        }
        involvement
    }

    /// Acts on a screen's match. `blocks` is what its rule would do.
    fn open(&mut self, direction: Direction, screen: usize, blocks: bool, findings: &mut Findings) {
        if let (Some(Cause::Awaited(retained)), Some(rules)) =
            (&self.cause, &self.rules.on_plaintext)
        {
            let mut plaintext = rules.connect(self.flow, self.enforcement);
            plaintext.set_time(self.now);
            findings.extend(
                self.keys.is_some().then_some((direction, Finding::Opened { rule: screen })),
            );
            let opened = self.keys.take().ok_or(Gap::NotDecrypted).and_then(|keys| {
                cause::open(retained, &keys, plaintext, direction, findings, &mut self.decrypted)
            });
            self.cause =
                Some(opened.map_or_else(Cause::Lost, |opened| Cause::Given(opened.into())));
        }
        if let Some(Cause::Lost(gap)) = self.cause {
            findings.push((direction, Finding::Gap { gap, rule: Some(screen), blocks }));
        } else {
            // The screen has blocked nothing: its rule is judged on the plaintext.
            self.on_tags.involved.remove(&screen);
        }
    }

    /// A block leaves what was put off undecided, and a `pass` rule at any stage ends all three.
    fn conclude(&mut self, mut findings: Findings) -> Findings {
        if let Some(inquiries) =
            self.inquiries.as_ref().filter(|_| findings.iter().any(|(_, finding)| finding.blocks()))
        {
            let gap = Gap::Unanswered(Limit::ConnectionEnded);
            findings.extend(Direction::BOTH.into_iter().filter_map(|direction| {
                let rule = Some(inquiries[direction].deferred_rule?);
                Some((direction, Finding::Gap { gap, rule, blocks: false }))
            }));
        }
        if findings
            .iter()
            .any(|(_, finding)| matches!(finding, Finding::Gap { gap: Gap::Passed, .. }))
        {
            (self.has_passed, self.cause, self.keys) = (true, None, None);
            self.on_tags.has_passed = true;
        }
        // Keywords and lists are all that is left, and they need no plaintext.
        if findings
            .iter()
            .any(|(_, found)| matches!(found, Finding::Gap { gap: Gap::ExchangePassed, .. }))
        {
            (self.cause, self.keys) = (None, None);
        }
        findings
    }
}

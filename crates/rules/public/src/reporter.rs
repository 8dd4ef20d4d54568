//! Runs the public rules on one endpoint's connection, and turns their findings into reports.

use std::net::SocketAddr;
use std::sync::Arc;

use bb_engine::{
    Endpoint, Enforcement, Evaluator, Finding, Flow, Gap, Heads, Overrides, Plaintext, Scheduler,
    listed,
};
use bb_fields::Decoded;
use bb_manifest::{Buffer, Direction, PerDirection, Piece, Step};
use bb_rule::Protocol;

use crate::{HostWatch, PublicRules, Report, ReportTerms, Subject, limits};

/// The public rules on one connection, in both directions.
pub struct Reporter {
    rules: Arc<PublicRules>,
    flow: Flow,
    enforcement: Enforcement,
    /// The evaluator of the connection.
    pub evaluator: Evaluator,
    /// The message that each direction's last step belonged to.
    latest: PerDirection<Option<u64>>,
    /// Whether the middlebox sees the connection's steps, and so logs what was not decoded.
    is_tagged: bool,
    /// `None` in a preview.
    hosts: Option<HostWatch>,
    heads: Heads,
}

/// What an endpoint's own user can be shown of a report. None of it goes to the middlebox.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The request's method, and its path and query, if the report is about one request.
    pub request: Option<(String, String)>,
    /// The matched text with a little around it, if that was still at hand.
    pub excerpt: Option<String>,
    /// Whether the rule looks for secrets. The excerpt is then the masked match alone, and there is no query.
    pub is_masked: bool,
}

impl Reporter {
    /// Starts a connection to the server's `dialled_port`.
    pub fn new(
        rules: Arc<PublicRules>,
        terms: ReportTerms,
        dialled_port: u16,
        is_tagged: bool,
        hosts: HostWatch,
        scheduler: Arc<dyn Scheduler>,
    ) -> Self {
        let ReportTerms { client, server, home, enforcement, overrides } = terms;
        let flow = Flow { home, ..Flow::new(client, SocketAddr::new(server, dialled_port)) };
        let mut evaluator = rules.on_text.evaluator(flow, enforcement);
        let overrides = Overrides(overrides.into_iter().collect());
        evaluator.endpoint = Some(Endpoint { overrides, scheduler }.into());
        Self {
            rules,
            flow,
            enforcement,
            evaluator,
            latest: PerDirection::default(),
            is_tagged,
            hosts: Some(hosts),
            heads: Heads::default(),
        }
    }

    /// A reporter for the preview of one upload, whose steps the middlebox sees if it `is_tagged`.
    pub fn for_preview(&self, is_tagged: bool) -> Self {
        let (rules, evaluator) = (self.rules.clone(), self.evaluator.for_preview());
        let (latest, heads) = Default::default();
        Self { rules, evaluator, latest, is_tagged, hosts: None, heads, ..*self }
    }

    /// The rules that the reports refer to.
    pub fn rules(&self) -> &PublicRules {
        &self.rules
    }

    /// Inspects a direction's next frames and steps.
    pub fn inspect(&mut self, direction: Direction, decoded: &Decoded) -> Vec<Report> {
        let mut findings = Vec::new();
        let mut reports = Vec::new();
        self.heads.forget_ended();
        self.evaluator.excerpts.clear();
        self.evaluator.frames(direction, &decoded.frames, &mut findings);
        for (step, text) in decoded.iter() {
            self.heads.follow(direction, step, text);
            self.latest[direction] = match step {
                Step::Begin(message, _) | Step::End(message) => Some(message),
                Step::Piece(piece) => piece.message.or(self.latest[direction]),
                _ => self.latest[direction],
            };
            self.evaluator.step(direction, step, &[], text, &mut findings);
            reports.extend(findings.drain(..).filter_map(|found| self.report(direction, found)));
            if let Step::Piece(Piece { buffer: Buffer::Host, message, .. }) = step {
                reports.extend(self.report_host(message, text));
            }
        }
        self.evaluator.settle(direction, &mut findings);
        reports.extend(findings.into_iter().filter_map(|found| self.report(direction, found)));
        reports
    }

    /// Inspects a direction's unfinished messages as they stand, once the connection has been cut.
    pub fn cut(&mut self, direction: Direction) -> Vec<Report> {
        let findings = self.evaluator.cut(direction);
        findings.into_iter().filter_map(|found| self.report(direction, found)).collect()
    }

    /// Inspects what the middlebox cannot see of a handshake: the records with the hello that a program
    /// sent to its proxy, and the server's certificates. Either may be empty.
    pub fn inspect_handshake(&self, hello: &[u8], chain: &[impl AsRef<[u8]>]) -> Vec<Report> {
        let mut handshake: Plaintext =
            self.rules.on_handshake.connect(self.flow, self.enforcement).expecting_tls();
        handshake.evaluator.endpoint = self.evaluator.endpoint.clone();
        let mut findings = PerDirection::<Vec<Finding>>::default();
        findings[Direction::ToServer] = handshake.inspect_handshake(Direction::ToServer, hello);
        if !chain.is_empty() {
            findings[Direction::ToClient] = handshake.inspect_certificates(&listed(chain));
        }
        let reports = |direction| {
            findings[direction].iter().filter_map(move |&finding| {
                let (subject, _) = subject_of(finding)?;
                let involved = Vec::new();
                Some(Report {
                    subject,
                    direction,
                    message: None,
                    involved,
                    is_http2: false,
                    host: None,
                })
            })
        };
        Direction::BOTH.into_iter().flat_map(reports).collect()
    }

    /// The evidence for one of the last inspection's reports.
    pub fn evidence(&self, report: &Report) -> Evidence {
        let Some(number) = report.subject.rule() else { return Evidence::default() };
        let rule = &self.evaluator.program.rules()[number];
        let message = report.message.or(report
            .involved
            .first()
            .copied()
            .filter(|_| report.involved.len() == 1));
        let head = self.heads.of(message).filter(|_| rule.protocol != Protocol::Tls);
        let excerpt = (self.evaluator.excerpts.iter()).find(|own| {
            (own.rule, own.direction, own.message) == (number, report.direction, report.message)
        });
        Evidence {
            request: head.map(|head| (head.method(), head.target(rule))),
            excerpt: excerpt.map(|excerpt| excerpt.text.clone()),
            is_masked: rule.is_about_leaks(),
        }
    }

    /// Whether the connection has set a bit that a rule tests. A new connection would escape it.
    pub fn has_bits(&self) -> bool {
        self.evaluator.involvement().has_bits
    }

    fn report(&self, direction: Direction, finding: Finding) -> Option<Report> {
        let (subject, message) = subject_of(finding)?;
        if let Finding::Gap { gap: Gap::Bypass(_) | Gap::Undecoded(_), blocks: false, .. } = finding
            && self.is_tagged
        {
            return None;
        }
        let involved = match subject.rule().filter(|_| finding.blocks()) {
            Some(rule) => (self.evaluator.involved.get(&rule))
                .filter(|messages| messages.len() <= limits::MAX_INVOLVED)
                .map_or(Vec::new(), |messages| messages.iter().copied().collect()),
            None => Vec::from_iter(message.or(self.latest[direction])),
        };
        let is_http2 = self.evaluator.is_http2(direction);
        Some(Report { subject, direction, message, involved, is_http2, host: None })
    }

    fn report_host(&mut self, message: Option<u64>, host: &[u8]) -> Option<Report> {
        let (subject, host) = match self.hosts.as_mut()?.check(host)? {
            Ok(host) => (Subject::Host, Some(host)),
            Err(_) => (Subject::Gap { gap: Gap::InvalidHost, rule: None, blocks: false }, None),
        };
        let direction = Direction::ToServer;
        let is_http2 = self.evaluator.is_http2(direction);
        Some(Report {
            subject,
            direction,
            message,
            involved: Vec::from_iter(message),
            is_http2,
            host,
        })
    }
}

/// What a finding is about, and its message.
fn subject_of(finding: Finding) -> Option<(Subject, Option<u64>)> {
    match finding {
        Finding::Alert { rule, message, .. } => Some((Subject::Match(rule as u32), message)),
        Finding::Gap { gap, rule, blocks } => {
            Some((Subject::Gap { gap, rule: rule.map(|rule| rule as u32), blocks }, None))
        }
        Finding::Opened { .. } => None,
    }
}

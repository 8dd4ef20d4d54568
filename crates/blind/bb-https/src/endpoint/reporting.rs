//! Runs the public rules on an endpoint's connection, and tells its user of each report.

use std::sync::Arc;

use bb_fields::Decoded;
use bb_manifest::{Direction, Manifest};
use bb_public::{Evidence, HostWatch, PublicRules, Reporter};
use rustls::{CommonState, ProtocolVersion};

use super::Settings;
use super::work::{WorkBudgets, WorkMeter};
use crate::budget::Peer;
use crate::wire::{Frame, Report, ReportTerms, Subject, Timing};
use crate::{Error, Port, Reason, limits};

/// A report that an endpoint makes to the middlebox, as the endpoint's user is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reported {
    /// The server as the client dialled it. A server reports only its port, after a colon.
    pub site: String,
    /// The [hash](crate::RulesInForce::manifest) of the rules' manifest.
    pub manifest: [u8; 32],
    /// The direction of the traffic.
    pub direction: Direction,
    /// The `gid`, the `sid` and the message of the rule that matched, or that was at stake.
    pub rule: Option<(u32, u32, String)>,
    /// Why the traffic was not judged, as the middlebox's log names it. `None` for a match.
    pub gap: Option<String>,
    /// The host of a request, if that was reported for the middlebox's lists of domains.
    pub host: Option<String>,
    /// The connection's `flow_id` in the operator's log. A server is not told it.
    pub reference: Option<u64>,
    /// What matched, for this endpoint's own user. The middlebox gets none of it.
    pub evidence: Evidence,
}

pub type OnReport = Arc<dyn Fn(&Reported) + Send + Sync>;

/// The manifest that a connection is under.
pub struct Accepted<'a> {
    pub manifest: &'a Manifest,
    pub digest: [u8; 32],
    /// The connection's name in the middlebox's log, if the endpoint knows it.
    pub reference: Option<u64>,
}

pub struct Reporting {
    reporter: Reporter,
    on_report: OnReport,
    site: String,
    manifest: [u8; 32],
    reference: Option<u64>,
    meter: Arc<WorkMeter>,
    /// A paired server's budgets, and the client that pays.
    budget: Option<(WorkBudgets, Peer)>,
}

impl Reporting {
    pub fn rest(&mut self) {
        self.reporter.evaluator.rest();
    }

    pub fn memory(&self) -> usize {
        self.reporter.evaluator.memory_used()
    }

    pub(super) fn new(
        settings: &Settings,
        Accepted { manifest, digest, reference }: Accepted<'_>,
        (rules, terms): (Arc<PublicRules>, ReportTerms),
        (site, dialled_port): (String, u16),
        hello_name: Option<&str>,
        budget: Option<(WorkBudgets, Peer)>,
    ) -> Self {
        let hosts = HostWatch::new(manifest.host_reports, hello_name);
        let meter = Arc::new(WorkMeter::default());
        let is_tagged = manifest.is_tagged;
        Self {
            reporter: Reporter::new(rules, terms, dialled_port, is_tagged, hosts, meter.clone()),
            on_report: settings.on_report.clone(),
            site,
            manifest: digest,
            reference,
            meter,
            budget,
        }
    }

    /// The rules for the preview of one upload, whose steps the middlebox sees if it `is_tagged`.
    pub fn for_preview(&self, is_tagged: bool) -> Self {
        Self {
            reporter: self.reporter.for_preview(is_tagged),
            on_report: self.on_report.clone(),
            site: self.site.clone(),
            manifest: self.manifest,
            reference: self.reference,
            meter: self.meter.clone(),
            budget: self.budget.clone(),
        }
    }

    /// Whether a public rule reads the text of uploads.
    pub fn reads_previews(&self) -> bool {
        self.reporter.evaluator.program.reads_previews
    }

    /// Whether a public rule reads `field`.
    pub fn reads(&self, field: bb_manifest::Field) -> bool {
        self.reporter.evaluator.program.fields.contains(&field)
    }

    /// Inspects what a direction's next `len` bytes have been decoded to.
    pub fn inspect(
        &mut self,
        direction: Direction,
        decoded: &Decoded,
        len: usize,
    ) -> Result<Vec<Report>, Error> {
        let reports = self.reporter.inspect(direction, decoded);
        self.charge(len)?;
        Ok(self.announce(reports))
    }

    /// Inspects the records with a program's own hello.
    pub fn inspect_hello(&self, records: &[u8]) -> Vec<Report> {
        self.announce(self.reporter.inspect_handshake(records, &[] as &[&[u8]]))
    }

    /// Inspects the server's certificates, unless the middlebox has seen them in the clear.
    pub fn inspect_chain(&self, tls: &CommonState) -> Vec<Report> {
        let is_hidden = tls.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let chain = tls.peer_certificates().filter(|_| is_hidden);
        chain.map_or(Vec::new(), |chain| self.announce(self.reporter.inspect_handshake(&[], chain)))
    }

    /// Inspects a direction's unfinished messages, once the connection has been cut.
    pub fn cut(&mut self, direction: Direction) -> Vec<Report> {
        let reports = self.reporter.cut(direction);
        // Any debt counts against the peer's other connections.
        _ = self.charge(0);
        self.announce(reports)
    }

    /// Whether the connection has set a bit that a rule tests.
    pub fn has_bits(&self) -> bool {
        self.reporter.has_bits()
    }

    fn charge(&self, len: usize) -> Result<(), Reason> {
        let work = self.meter.take();
        self.budget.iter().try_for_each(|(budgets, peer)| budgets.charge(*peer, work, len))
    }

    fn announce(&self, reports: Vec<Report>) -> Vec<Report> {
        for report in &reports {
            let rule = report.subject.rule().and_then(|index| self.reporter.rules().get(index));
            (self.on_report)(&Reported {
                site: self.site.clone(),
                manifest: self.manifest,
                direction: report.direction,
                rule: rule.map(|rule| (rule.id().0, rule.id().1, rule.message().to_owned())),
                gap: match report.subject {
                    Subject::Match(_) | Subject::Host => None,
                    Subject::Gap { gap, .. } => Some(gap.to_string()),
                },
                host: report.host.clone(),
                reference: self.reference,
                evidence: self.reporter.evidence(report),
            });
        }
        reports
    }
}

/// Sends `reports`, if there are any, and returns how many frames that took.
pub fn send(port: &Port, timing: Timing, reports: &[Report]) -> u64 {
    let frames = reports.chunks(limits::MAX_FRAME_REPORTS);
    frames.map(|part| port.send(Frame::Reports(timing, part.to_vec()))).count() as u64
}

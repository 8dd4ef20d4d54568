//! Joins the relay to the rule engine and the logs.

use std::sync::Arc;

use bb_asks::Reply;
use bb_blind_engine::{Blind, Evaluation};
use bb_engine::FlowLogContext;
use bb_https::wire::Waiting;
use bb_https::{BlockScope, Error, Judge, Reason, ReportJudge, TagJudge, TrafficKeys, Verdicts};
use bb_manifest::{Direction, Hit, Previewing, Reading, Step};
use bb_public::{Position, Report, ReportTerms, Tally};

use crate::mirroring::Mirroring;
use crate::recorder::Recorder;
use crate::{Connection, Decision, Inspection, Inspector, Watcher};

impl Inspector {
    /// The judge of a blind connection that no gateway serves, such as a replayed one.
    pub fn judge(&self, eve: FlowLogContext) -> Box<dyn Judge> {
        Box::new(BlindJudge::new(self, Recorder::on_capture(self.logs.clone(), eve)))
    }
}

impl Connection {
    /// The judge of this connection's tags. Any tap on its line is shown what probable cause decrypts.
    pub fn blind_judge(self: &Arc<Self>, decision: &Decision) -> Box<dyn Judge> {
        let mut judge = BlindJudge::new(self.inspector(), Recorder::of(self));
        judge.mirroring = decision.tap().map(|tap| Mirroring::new(self, tap));
        judge.inspection = Inspection::of_blind(self, decision).map(Box::new);
        if judge.mirroring.is_some() {
            judge.blind.take_decrypted();
        }
        Box::new(judge)
    }
}

struct BlindJudge {
    blind: Blind,
    /// `None` unless endpoints make reports.
    tally: Option<Tally>,
    inspector: Inspector,
    recorder: Recorder,
    /// Whether the clock has been read for this batch.
    knows_time: bool,
    /// Whether a request or a WebSocket message begins in this batch.
    starts_exchange: bool,
    has_blocked_download: bool,
    mirroring: Option<Mirroring>,
    inspection: Option<Box<Inspection>>,
}

impl BlindJudge {
    fn new(inspector: &Inspector, recorder: Recorder) -> Self {
        let blind = Blind::new(
            inspector.rules.clone(),
            recorder.eve.flow,
            recorder.dialled_host(),
            inspector.enforcement,
        );
        let blind = blind.with_exceptions(recorder.exceptions());
        Self::with(inspector, recorder, blind)
    }

    fn with(inspector: &Inspector, recorder: Recorder, blind: Blind) -> Self {
        let tally = |index: &Arc<_>| {
            Tally::new(
                Arc::clone(index),
                recorder.eve.flow,
                inspector.enforcement,
                recorder.exceptions(),
            )
        };
        Self {
            blind,
            tally: inspector.rules.reports().map(tally),
            inspector: inspector.clone(),
            recorder,
            knows_time: false,
            starts_exchange: false,
            has_blocked_download: false,
            mirroring: None,
            inspection: None,
        }
    }

    fn record(&mut self, findings: bb_blind_engine::Findings) -> Result<(), Error> {
        self.has_blocked_download |= blocks_download(&findings);
        let mut verdict = self.recorder.record(self.inspector.rules.rules(), findings, None);
        if let Some(mirroring) = &mut self.mirroring {
            let mut texts = self.blind.take_decrypted().into_iter();
            verdict =
                verdict.and(texts.try_for_each(|(direction, text)| {
                    mirroring.handle_bytes(direction, &text, false)
                }));
        }
        Ok(verdict?)
    }

    fn follow(&mut self, direction: Direction, evaluation: Evaluation) -> Result<Verdicts, Error> {
        let Evaluation { findings, questions, passes, is_overloaded } = evaluation;
        self.record(findings)?;
        let verdicts = Verdicts { questions, passes };
        self.show(|watcher| watcher.handle_verdicts(direction, &verdicts));
        if is_overloaded { Err(Reason::Limit.into()) } else { Ok(verdicts) }
    }

    fn show(&self, call: impl FnOnce(&dyn Watcher)) {
        if let Some(watcher) = &self.inspector.watcher {
            call(&**watcher);
        }
    }
}

impl Judge for BlindJudge {
    fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        if let Some(inspection) = &mut self.inspection {
            inspection.observe_bytes(direction, bytes, ends)?;
        }
        self.blind.set_time(self.inspector.logs.now());
        if let Some(tally) = &mut self.tally {
            tally.count_bytes(bytes.len());
        }
        let findings = self.blind.handle_bytes(direction, bytes);
        self.record(findings)
    }

    fn set_reading(&mut self, reading: Reading) {
        self.blind.reading = reading;
    }

    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge> {
        Some(self)
    }

    fn previewing(&self) -> Previewing {
        self.inspector.previewing
    }

    fn preview_judge(&self, sends: Direction, waiting: Waiting) -> Option<Box<dyn Judge>> {
        let recorder = self.recorder.for_preview(sends, waiting);
        Some(Box::new(Self::with(&self.inspector, recorder, self.blind.for_preview())))
    }

    fn report_judge(&mut self) -> Option<&mut dyn ReportJudge> {
        if self.tally.is_some() { Some(self) } else { None }
    }

    fn cut(&mut self) {
        let findings = self.blind.cut();
        _ = self.record(findings);
    }

    fn memory(&self) -> usize {
        self.blind.memory()
    }

    fn rest(&mut self) {
        self.blind.rest();
    }

    fn block_scope(&self) -> BlockScope {
        let mut involvement = self.blind.involvement();
        involvement.merge(self.tally.as_ref().map(Tally::involvement).unwrap_or_default());
        BlockScope {
            messages: involvement.messages(),
            has_bits: involvement.has_bits,
            is_upload: !self.has_blocked_download,
        }
    }
}

impl TagJudge for BlindJudge {
    fn handle_keys(&mut self, keys: TrafficKeys) {
        self.show(|watcher| watcher.handle_keys());
        self.blind.handle_keys(keys);
    }

    fn handle_step(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        if !std::mem::replace(&mut self.knows_time, true) {
            self.blind.set_time(self.inspector.logs.now());
        }
        self.show(|watcher| watcher.handle_step(direction, step, hits));
        self.starts_exchange |= step.starts_exchange(direction);
        self.blind.handle_step(direction, step, hits);
    }

    fn end_batch(&mut self, direction: Direction) -> Result<Verdicts, Error> {
        self.knows_time = false;
        self.show(|watcher| watcher.end_batch(direction));
        let evaluation = self.blind.settle(direction);
        let starts_exchange = std::mem::take(&mut self.starts_exchange);
        let verdicts = self.follow(direction, evaluation)?;
        self.recorder.check_deadline(starts_exchange)?;
        Ok(verdicts)
    }

    fn handle_reply(&mut self, direction: Direction, reply: Reply) -> Result<Verdicts, Error> {
        self.blind.set_time(self.inspector.logs.now());
        self.show(|watcher| watcher.handle_reply(direction, &reply));
        let evaluation = self.blind.handle_reply(direction, reply);
        self.follow(direction, evaluation)
    }
}

const HAS_TALLY: &str = "only a judge with a tally is given reports";

impl ReportJudge for BlindJudge {
    fn start(&mut self, is_paired: bool) -> ReportTerms {
        let tally = self.tally.as_mut().expect(HAS_TALLY);
        tally.is_paired = is_paired;
        tally.terms()
    }

    fn admit(&mut self, reporter: Direction, reports: &[Report]) -> Result<(), Error> {
        self.show(|watcher| watcher.handle_reports(reports));
        let tally = self.tally.as_mut().expect(HAS_TALLY);
        if !reports.iter().all(|report| tally.index().is_possible(report)) {
            return Err(Error::Protocol("a report fits no public rule"));
        }
        let has_budget = tally.spend(reporter, reports.len() as u32, self.inspector.logs.now());
        if has_budget { Ok(()) } else { Err(Reason::Limit.into()) }
    }

    fn handle_reports(
        &mut self,
        reporter: Direction,
        reports: &[Report],
        position: Position,
    ) -> Result<(), Error> {
        let tally = self.tally.as_mut().expect(HAS_TALLY);
        let now = self.inspector.logs.now();
        self.blind.set_time(now);
        let mut findings = Vec::new();
        for report in reports {
            if self.blind.makes_needless(report, position) {
                continue;
            }
            let mut found = tally.judge(reporter, report, position, now);
            let mut listed = Vec::new();
            // No request begins after a cut, and nothing is left to block.
            if position != Position::AfterCut {
                found = found.map(|own| self.blind.with_hosts_at_stake(report.direction, own));
                listed = self.blind.judge_host(report);
            }
            findings.extend(found.into_iter().chain(listed).map(|own| (report.direction, own)));
        }
        self.has_blocked_download |= blocks_download(&findings);
        Ok(self.recorder.record_reported(self.inspector.rules.rules(), reporter, findings)?)
    }

    fn handle_silence(&mut self, reporter: Direction) {
        let eve = self.recorder.labelled_with(reporter);
        _ = self.inspector.logs.note(&eve, reporter, "undecided.not_judged", false);
    }
}

fn blocks_download(findings: &[(Direction, bb_engine::Finding)]) -> bool {
    findings
        .iter()
        .any(|(direction, finding)| *direction == Direction::ToClient && finding.blocks())
}

//! Joins the relay to the rule engine and the logs.

use std::sync::Arc;

use bb_asks::Reply;
use bb_blind_engine::{Blind, Evaluation};
use bb_engine::FlowLogContext;
use bb_https::{BlockScope, Error, Judge, Reason, TagJudge, TrafficKeys, Verdicts};
use bb_manifest::{Direction, Hit, Step};

use crate::mirroring::Mirroring;
use crate::recorder::Recorder;
use crate::{Connection, Decision, Inspector, Watcher};

impl Inspector {
    /// The judge of a blind connection that no gateway serves, such as a replayed one.
    pub fn judge(&self, eve: FlowLogContext) -> Box<dyn Judge> {
        Box::new(BlindJudge::new(self, Recorder { logs: self.logs.clone(), eve, connection: None }))
    }
}

impl Connection {
    /// The judge of this connection's tags. Any tap on its line is shown what probable cause decrypts.
    pub fn blind_judge(self: &Arc<Self>, decision: &Decision) -> Box<dyn Judge> {
        let mut judge = BlindJudge::new(self.inspector(), Recorder::of(self));
        judge.mirroring = decision.tap().map(|tap| Mirroring::new(self, tap));
        if judge.mirroring.is_some() {
            judge.blind.take_decrypted();
        }
        Box::new(judge)
    }
}

struct BlindJudge {
    blind: Blind,
    inspector: Inspector,
    recorder: Recorder,
    /// Whether the clock has been read for this batch.
    knows_time: bool,
    /// Whether a request or a WebSocket message begins in this batch.
    starts_exchange: bool,
    has_blocked_download: bool,
    mirroring: Option<Mirroring>,
}

impl BlindJudge {
    fn new(inspector: &Inspector, recorder: Recorder) -> Self {
        let blind = Blind::new(inspector.rules.clone(), recorder.eve.flow, inspector.enforcement);
        Self {
            blind,
            inspector: inspector.clone(),
            recorder,
            knows_time: false,
            starts_exchange: false,
            has_blocked_download: false,
            mirroring: None,
        }
    }

    fn record(&mut self, findings: bb_blind_engine::Findings) -> Result<(), Error> {
        self.has_blocked_download |= findings
            .iter()
            .any(|(direction, finding)| *direction == Direction::ToClient && finding.blocks());
        let mut verdict = self.recorder.record(self.inspector.rules.rules(), findings);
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
    fn handle_bytes(&mut self, direction: Direction, bytes: &[u8], _: bool) -> Result<(), Error> {
        self.blind.set_time(self.inspector.logs.now());
        let findings = self.blind.handle_bytes(direction, bytes);
        self.record(findings)
    }

    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge> {
        Some(self)
    }

    fn cut(&mut self) {
        let findings = self.blind.cut();
        _ = self.record(findings);
    }

    fn block_scope(&self) -> BlockScope {
        let involvement = self.blind.involvement();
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

//! Joins the relay to the rule engine and the logs.

use std::sync::Arc;

use bb_asks::Reply;
use bb_blind_engine::{Blind, Evaluation};
use bb_engine::FlowLogContext;
use bb_https::{BlockScope, Error, Judge, Reason, TrafficKeys, Verdicts};
use bb_manifest::{Direction, Hit, Step};

use crate::mirroring::Mirroring;
use crate::{Connection, Decision, Inspector, Watcher};

impl Inspector {
    /// The judge of a blind connection that no gateway serves, such as a replayed one.
    pub fn judge(&self, eve: FlowLogContext) -> Box<dyn Judge> {
        Box::new(BlindJudge::new(self.clone(), eve))
    }
}

impl Connection {
    /// The judge of this connection's tags. Any tap on its line is shown what probable cause decrypts.
    pub fn blind_judge(self: &Arc<Self>, decision: &Decision) -> Box<dyn Judge> {
        let mut judge = BlindJudge::new(self.inspector().clone(), self.log_context());
        judge.connection = Some(self.clone());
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
    eve: FlowLogContext,
    /// Whether the clock has been read for this batch.
    knows_time: bool,
    /// Whether a request or a WebSocket message begins in this batch.
    starts_exchange: bool,
    has_blocked_download: bool,
    connection: Option<Arc<Connection>>,
    mirroring: Option<Mirroring>,
}

impl BlindJudge {
    fn new(inspector: Inspector, eve: FlowLogContext) -> Self {
        let blind = Blind::new(inspector.rules.clone(), eve.flow, inspector.enforcement);
        Self {
            blind,
            inspector,
            eve,
            knows_time: false,
            starts_exchange: false,
            has_blocked_download: false,
            connection: None,
            mirroring: None,
        }
    }

    fn record(&mut self, findings: bb_blind_engine::Findings) -> Result<(), Error> {
        self.has_blocked_download |= findings
            .iter()
            .any(|(direction, finding)| *direction == Direction::ToClient && finding.blocks());
        let rules = self.inspector.rules.rules();
        let verdict = match &self.connection {
            Some(connection) => connection.record(&self.eve, rules, findings),
            None => self.inspector.logs.record(&self.eve, rules, findings),
        };
        let Some(mirroring) = &mut self.mirroring else { return verdict };
        let mut texts = self.blind.take_decrypted().into_iter();
        verdict.and(
            texts.try_for_each(|(direction, text)| mirroring.handle_bytes(direction, &text, false)),
        )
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
        self.connection
            .iter()
            .try_for_each(|connection| connection.check_deadline(starts_exchange))?;
        Ok(verdicts)
    }

    fn handle_reply(&mut self, direction: Direction, reply: Reply) -> Result<Verdicts, Error> {
        self.blind.set_time(self.inspector.logs.now());
        self.show(|watcher| watcher.handle_reply(direction, &reply));
        let evaluation = self.blind.handle_reply(direction, reply);
        self.follow(direction, evaluation)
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

//! Joins the relay to the rule engine and the logs.

use bb_asks::Reply;
use bb_engine::{Blind, Eve, Finding, Gap, Judgement, OnText, Plaintext};
use bb_https::{Error, Judge, Reason, Ruling, TrafficKeys};
use bb_manifest::{Direction, Hit, Notice, Step};

use crate::{Inspector, Logs, Watcher};

pub struct BlindJudge {
    blind: Blind,
    inspector: Inspector,
    eve: Eve,
    /// Whether the clock has been read for this batch.
    knows_time: bool,
}

impl BlindJudge {
    pub fn new(inspector: Inspector, eve: Eve) -> Self {
        let blind = Blind::new(inspector.rules.clone(), eve.flow, inspector.enforcement);
        Self { blind, inspector, eve, knows_time: false }
    }

    fn record(&self, findings: bb_engine::Findings) -> Result<(), Error> {
        self.inspector.logs.record(&self.eve, self.inspector.rules.rules(), findings)
    }

    fn follow(&self, direction: Direction, judgement: Judgement) -> Result<Ruling, Error> {
        let Judgement { findings, questions, passes, is_overloaded } = judgement;
        self.record(findings)?;
        let ruling = Ruling { questions, passes };
        self.show(|watcher| watcher.rule(direction, &ruling));
        if is_overloaded { Err(Reason::Limit.into()) } else { Ok(ruling) }
    }

    fn show(&self, sight: impl FnOnce(&dyn Watcher)) {
        if let Some(watcher) = &self.inspector.watcher {
            sight(&**watcher);
        }
    }
}

impl Judge for BlindJudge {
    fn carry(&mut self, direction: Direction, bytes: &[u8], _: bool) -> Result<(), Error> {
        self.blind.set_time(self.inspector.logs.now());
        let findings = self.blind.carry(direction, bytes);
        self.record(findings)
    }

    fn unlock(&mut self, keys: TrafficKeys) {
        self.show(|watcher| watcher.unlock());
        self.blind.receive_keys(keys);
    }

    fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        if !std::mem::replace(&mut self.knows_time, true) {
            self.blind.set_time(self.inspector.logs.now());
        }
        self.show(|watcher| watcher.observe(direction, step, hits));
        self.blind.observe(direction, step, hits);
    }

    fn rule(&mut self, direction: Direction) -> Result<Ruling, Error> {
        self.knows_time = false;
        self.show(|watcher| watcher.end_batch(direction));
        let judgement = self.blind.settle(direction);
        self.follow(direction, judgement)
    }

    fn hear(&mut self, direction: Direction, reply: Reply) -> Result<Ruling, Error> {
        self.blind.set_time(self.inspector.logs.now());
        self.show(|watcher| watcher.hear(direction, &reply));
        let judgement = self.blind.hear(direction, reply);
        self.follow(direction, judgement)
    }

    fn cut(&mut self) {
        let findings = self.blind.cut();
        _ = self.record(findings);
    }
}

pub struct CleartextJudge {
    plaintext: Plaintext,
    rules: OnText,
    logs: Logs,
    eve: Eve,
}

impl CleartextJudge {
    pub fn new(rules: OnText, inspector: &Inspector, eve: Eve) -> Self {
        Self {
            plaintext: rules.connect(eve.flow, inspector.enforcement),
            rules,
            logs: inspector.logs.clone(),
            eve,
        }
    }

    fn record(&self, direction: Direction, findings: Vec<Finding>) -> Result<(), Error> {
        self.logs.record(
            &self.eve,
            self.rules.rules(),
            findings.into_iter().map(|finding| (direction, finding)),
        )
    }
}

impl Judge for CleartextJudge {
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error> {
        self.plaintext.set_time(self.logs.now());
        let mut findings =
            self.plaintext.inspect_relayed(direction, bytes).map_err(|_| Reason::Unframed)?;
        if ends {
            findings.extend(self.plaintext.finish(direction));
        }
        // Otherwise a client could carry its own TLS here, past all tags.
        let is_not_http = |finding: &mut Finding| {
            matches!(
                finding,
                Finding::Gap { gap: Gap::Bypass(Notice::NotHttp | Notice::Upgraded), .. }
            )
        };
        let is_http = findings.extract_if(.., is_not_http).count() == 0;
        self.record(direction, findings)?;
        if is_http { Ok(()) } else { Err(Reason::NotHttp.into()) }
    }

    fn unlock(&mut self, _: TrafficKeys) {}

    fn observe(&mut self, _: Direction, _: Step, _: &[Hit]) {}

    fn rule(&mut self, _: Direction) -> Result<Ruling, Error> {
        Ok(Ruling::PASS)
    }

    fn hear(&mut self, _: Direction, _: Reply) -> Result<Ruling, Error> {
        Ok(Ruling::default())
    }

    fn cut(&mut self) {
        for direction in Direction::BOTH {
            let findings = self.plaintext.cut(direction);
            _ = self.record(direction, findings);
        }
    }
}

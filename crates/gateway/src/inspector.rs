use std::sync::Arc;
use std::time::SystemTime;

use bb_engine::{Blind, Enforcement, Evaluator, Eve, Finding, HitIndex, Program};
use bb_https::wire::{Answer, Ask};
use bb_https::{Block, BlockCause, Error, Judge, Middlebox, Reason, Ruling};
use bb_manifest::{Direction, Hit, ManifestError, SecretKey, Step, Timestamp};
use bb_ruleset::Bundle;

use crate::EventLog;

/// The protocol's side of a bundle, if it is in date and names `key`.
pub fn middlebox(
    bundle: &Bundle,
    key: &SecretKey<bb_manifest::Middlebox>,
    now: Timestamp,
) -> Result<Middlebox, ManifestError> {
    let (manifest, secret) = (bundle.manifest(), bundle.secret());
    manifest.check_use(&key.public(), now)?;
    Ok(Middlebox::new(
        bundle.signed_manifest().clone(),
        manifest.clone(),
        &secret.entries,
        &secret.opening,
        key,
    ))
}

/// The rules' side of a bundle: it makes each connection's judge.
#[derive(Clone)]
pub struct Inspector {
    program: Arc<Program>,
    index: Arc<HitIndex>,
    enforcement: Enforcement,
    pub(crate) log: EventLog,
    fast_log: Option<EventLog>,
    watcher: Option<Arc<Watcher>>,
}

type Watcher = dyn Fn(Direction, Step, &[Hit]) + Send + Sync;

impl Inspector {
    /// Indexes the rules of `bundle`.
    pub fn new(bundle: &Bundle, enforcement: Enforcement, log: EventLog) -> Self {
        let program = Program::new(bundle.secret().rules.clone());
        let index = HitIndex::new(&program, &bundle.secret().covers);
        Self {
            program: program.into(),
            index: index.into(),
            enforcement,
            log,
            fast_log: None,
            watcher: None,
        }
    }

    /// Also writes each alert to `log` as a line of `fast.log`.
    pub fn with_fast_log(mut self, log: EventLog) -> Self {
        self.fast_log = Some(log);
        self
    }

    /// Shows `watcher` all that the middlebox learns of the traffic: each step and its hits.
    pub fn watch(
        mut self,
        watcher: impl Fn(Direction, Step, &[Hit]) + Send + Sync + 'static,
    ) -> Self {
        self.watcher = Some(Arc::new(watcher));
        self
    }

    /// The judge of the connection that `eve` describes.
    pub fn judge(&self, eve: Eve) -> Box<dyn Judge> {
        Box::new(RuleJudge {
            blind: Blind::new(
                self.index.clone(),
                Evaluator::new(self.program.clone(), eve.flow, self.enforcement),
            ),
            inspector: self.clone(),
            eve,
        })
    }
}

struct RuleJudge {
    blind: Blind,
    inspector: Inspector,
    eve: Eve,
}

impl Judge for RuleJudge {
    fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        self.inspector.watcher.iter().for_each(|watcher| watcher(direction, step, hits));
        self.blind.observe(direction, step, hits, SystemTime::now());
    }

    fn rule(
        &mut self,
        direction: Direction,
        _: u64,
        _: &[Ask],
        _: &[Answer],
    ) -> Result<Ruling, Error> {
        let findings = self.blind.settle(direction);
        self.log_findings(direction, findings).map(|()| Ruling::Pass)
    }

    fn cut(&mut self) {
        for direction in Direction::BOTH {
            let findings = self.blind.cut(direction);
            _ = self.log_findings(direction, findings);
        }
    }
}

impl RuleJudge {
    /// Logs them all, and returns the first reason to end the connection.
    fn log_findings(&self, direction: Direction, findings: Vec<Finding>) -> Result<(), Error> {
        let mut verdict = Ok(());
        for finding in findings {
            let now = SystemTime::now();
            let (line, cause) = match finding {
                Finding::Alert { rule, message, blocks } => {
                    let rule = &self.inspector.program.rules()[rule];
                    // The EVE log decides whether traffic passes; this one only reports its own failure.
                    if let Some(fast_log) = &self.inspector.fast_log {
                        _ = fast_log.write(self.eve.fast(now, direction, rule, blocks));
                    }
                    (self.eve.alert(now, direction, rule, message, blocks), BlockCause::Rule)
                }
                Finding::Gap { gap, blocks } => (
                    self.eve.anomaly(now, direction, &gap.to_string(), blocks),
                    BlockCause::Undecided,
                ),
            };
            // What can't be logged doesn't pass.
            let logged = self.inspector.log.write(&line).map_err(|_| Reason::Storage.into());
            let block = Error::Blocked(Block::new(cause, self.eve.flow_id));
            let outcome = if finding.blocks() { Err(block) } else { logged };
            verdict = verdict.and(outcome);
        }
        verdict
    }
}

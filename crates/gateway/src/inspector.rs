use std::sync::Arc;
use std::time::SystemTime;

use bb_engine::{Enforcement, Evaluator, Eve, Finding, HitIndex, HitMatcher, Program};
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
    watcher: Option<Arc<Watcher>>,
}

type Watcher = dyn Fn(Direction, Step, &[Hit]) + Send + Sync;

impl Inspector {
    /// Indexes the rules of `bundle`.
    pub fn new(bundle: &Bundle, enforcement: Enforcement, log: EventLog) -> Self {
        let program = Program::new(bundle.secret().rules.clone());
        let index = HitIndex::new(&program, &bundle.secret().covers);
        Self { program: program.into(), index: index.into(), enforcement, log, watcher: None }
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
            matcher: HitMatcher::new(self.index.clone()),
            evaluator: Evaluator::new(self.program.clone(), eve.flow, self.enforcement),
            findings: Vec::new(),
            inspector: self.clone(),
            eve,
        })
    }
}

struct RuleJudge {
    matcher: HitMatcher,
    evaluator: Evaluator,
    /// Those of the batch being read.
    findings: Vec<Finding>,
    inspector: Inspector,
    eve: Eve,
}

impl Judge for RuleJudge {
    fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        self.inspector.watcher.iter().for_each(|watcher| watcher(direction, step, hits));
        let occurrences = match &step {
            Step::Piece(piece) => self.matcher.find(direction, piece, hits),
            _ => Vec::new(),
        };
        self.evaluator.step(direction, step, &occurrences, &mut self.findings);
    }

    fn rule(
        &mut self,
        direction: Direction,
        _: u64,
        _: &[Ask],
        _: &[Answer],
    ) -> Result<Ruling, Error> {
        self.log_findings(direction).map(|()| Ruling::Pass)
    }

    fn cut(&mut self) {
        // These are from a malformed batch, which was not passed.
        self.findings.clear();
        for direction in Direction::BOTH {
            self.evaluator.cut(direction, &mut self.findings);
            _ = self.log_findings(direction);
        }
    }
}

impl RuleJudge {
    /// Logs them all, and returns the first reason to end the connection.
    fn log_findings(&mut self, direction: Direction) -> Result<(), Error> {
        let mut verdict = Ok(());
        for finding in self.findings.drain(..) {
            let now = SystemTime::now();
            let (line, cause) = match finding {
                Finding::Alert { rule, message, blocks } => {
                    let rule = &self.inspector.program.rules()[rule];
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

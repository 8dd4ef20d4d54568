//! Sends a captured connection through the real client, middlebox and server machines.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use bb_engine::{Blind, Enforcement, Evaluator, Finding, HitIndex, Program};
use bb_harness::{Connection, Lab};
use bb_https::wire::{Answer, Ask};
use bb_https::{Error, Judge, Mode, Ruling};
use bb_manifest::{Direction, Hit, Step};
use bb_ruleset::{CompileError, RuleSet};

use crate::{Inspection, Lost};

/// One deployment, and so one preparation, for all connections.
pub struct Replayer {
    lab: Lab,
    index: Arc<HitIndex>,
}

impl Replayer {
    /// Also returns the rules as they run.
    pub fn new(rules: &RuleSet) -> Result<(Program, Self), CompileError> {
        let lab = Lab::try_with(rules, Enforcement::Alert, |_| ())?;
        let program = Program::new(lab.bundle.secret().rules.clone());
        let index = HitIndex::new(&program, &lab.bundle.secret().covers).into();
        Ok((program, Self { lab, index }))
    }

    pub fn open(&self, evaluator: Evaluator) -> Replay {
        let blind = Blind::new(self.index.clone(), evaluator);
        let judge = SharedJudge(Arc::new(Mutex::new(Judging {
            blind,
            now: UNIX_EPOCH,
            findings: Vec::new(),
        })));
        let mut connection = self.lab.connect_judged(Mode::Solo, Box::new(judge.clone()));
        connection.run();
        Replay { connection, judge }
    }
}

pub struct Replay {
    connection: Connection,
    judge: SharedJudge,
}

impl Inspection for Replay {
    fn take(
        &mut self,
        direction: Direction,
        bytes: Option<&[u8]>,
        now: SystemTime,
    ) -> Result<Vec<Finding>, Lost> {
        self.judge.lock().now = now;
        let Connection { client, server, .. } = &mut self.connection;
        client.received.clear();
        server.received.clear();
        let sender = if direction == Direction::ToServer { client } else { server };
        match bytes {
            Some(bytes) => sender.send(bytes),
            None => sender.finishes = true,
        }
        match self.connection.run().relayed {
            Some(Err(_)) => Err(Lost),
            _ => Ok(std::mem::take(&mut self.judge.lock().findings)),
        }
    }
}

/// Keeps its findings for the scan, which logs them with the capture's time.
#[derive(Clone)]
struct SharedJudge(Arc<Mutex<Judging>>);

struct Judging {
    blind: Blind,
    now: SystemTime,
    findings: Vec<Finding>,
}

impl SharedJudge {
    fn lock(&self) -> MutexGuard<'_, Judging> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Judge for SharedJudge {
    fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit]) {
        let Judging { blind, now, .. } = &mut *self.lock();
        blind.observe(direction, step, hits, *now);
    }

    fn rule(
        &mut self,
        direction: Direction,
        _: u64,
        _: &[Ask],
        _: &[Answer],
    ) -> Result<Ruling, Error> {
        let Judging { blind, findings, .. } = &mut *self.lock();
        findings.extend(blind.settle(direction));
        Ok(Ruling::Pass)
    }

    /// The scan logs that the connection was lost.
    fn cut(&mut self) {}
}

use std::sync::Arc;

use bb_classifier::Trigger;
use bb_engine::{Finding, FlowLogContext};
use bb_manifest::Direction;
use bb_rule::{Rule, RuleId};

use crate::{Connection, Error, Logs};

/// Where one connection's findings go.
pub(crate) struct Recorder {
    pub logs: Logs,
    pub eve: FlowLogContext,
    /// `None` for a capture, which has no classifier and no deadline.
    pub connection: Option<Arc<Connection>>,
}

impl Recorder {
    pub fn of(connection: &Arc<Connection>) -> Self {
        let logs = connection.inspector().logs.clone();
        Self { logs, eve: connection.log_context(), connection: Some(connection.clone()) }
    }

    /// Logs `findings`, tells the classifier of each alert, and returns the first reason to end the connection.
    pub fn record(
        &self,
        rules: &[Rule],
        findings: impl IntoIterator<Item = (Direction, Finding)>,
    ) -> Result<(), Error> {
        let mut verdict = Ok(());
        for (direction, finding) in findings {
            verdict = verdict.and(self.logs.record(&self.eve, rules, direction, finding));
            if let (Finding::Alert { rule, .. }, Some(connection)) = (finding, &self.connection) {
                let rule = RuleId(rules[rule].gid, rules[rule].sid);
                verdict = verdict.and(connection.reclassify(Trigger::Alert(rule)));
            }
        }
        verdict
    }

    pub fn check_deadline(&self, starts_exchange: bool) -> Result<(), Error> {
        self.connection.iter().try_for_each(|connection| connection.check_deadline(starts_exchange))
    }
}

use std::sync::Arc;

use bb_classifier::{MarkScope, Trigger};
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

    /// The host that the connection's client asked for.
    pub fn dialled_host(&self) -> Option<&str> {
        Some(self.connection.as_ref()?.target.get()?.host())
    }

    /// Logs `findings`, tells the classifier of each alert, and returns the first reason to end the connection.
    pub fn record(
        &self,
        rules: &[Rule],
        findings: impl IntoIterator<Item = (Direction, Finding)>,
    ) -> Result<(), Error> {
        self.record_as(&self.eve, rules, findings, |_| false)
    }

    /// Like [`record`](Self::record), for findings that rest on the word of the endpoint that sends in the
    /// direction `reporter`.
    pub fn record_reported(
        &self,
        rules: &[Rule],
        reporter: Direction,
        findings: Vec<(Direction, Finding)>,
    ) -> Result<(), Error> {
        self.record_as(&self.labelled_with(reporter), rules, findings, |direction| {
            direction != reporter
        })
    }

    /// The connection's context, with the name of the endpoint that sends in the direction `reporter`.
    pub fn labelled_with(&self, reporter: Direction) -> FlowLogContext {
        let name = if reporter == Direction::ToServer { "client" } else { "server" };
        let mut eve = self.eve.clone();
        eve.labels.push(("blindbox_reporter", name.into()));
        eve
    }

    /// An alert in a direction that `is_unproven` may be made up, so it affects no other client.
    fn record_as(
        &self,
        eve: &FlowLogContext,
        rules: &[Rule],
        findings: impl IntoIterator<Item = (Direction, Finding)>,
        is_unproven: impl Fn(Direction) -> bool,
    ) -> Result<(), Error> {
        let mut verdict = Ok(());
        for (direction, finding) in findings {
            verdict = verdict.and(self.logs.record(eve, rules, direction, finding));
            if let (Finding::Alert { rule, .. }, Some(connection)) = (finding, &self.connection) {
                let trigger = Trigger::Alert(RuleId(rules[rule].gid, rules[rule].sid));
                let reach = if is_unproven(direction) { MarkScope::Client } else { MarkScope::All };
                verdict = verdict.and(connection.reclassify_for(reach, trigger));
            }
        }
        verdict
    }

    pub fn check_deadline(&self, starts_exchange: bool) -> Result<(), Error> {
        self.connection.iter().try_for_each(|connection| connection.check_deadline(starts_exchange))
    }
}

use std::borrow::Cow;
use std::sync::Arc;

use bb_classifier::{MarkScope, Trigger};
use bb_engine::{Finding, FlowLogContext, Gap, Heads};
use bb_https::wire::Waiting;
use bb_manifest::{Direction, Notice};
use bb_rule::{Exceptions, Rule};

use crate::uploads::UploadLog;
use crate::{Connection, Error, Logs};

/// Where one connection's findings go.
pub(crate) struct Recorder {
    pub logs: Logs,
    pub eve: FlowLogContext,
    /// `None` for a capture, which has no classifier and no deadline.
    pub connection: Option<Arc<Connection>>,
    pub uploads: UploadLog,
    /// Whether other findings are left out, as the stream will have them too.
    pub only_blocks: bool,
}

impl Recorder {
    pub fn of(connection: &Arc<Connection>) -> Self {
        let logs = connection.inspector().logs.clone();
        Self {
            connection: Some(connection.clone()),
            ..Self::on_capture(logs, connection.log_context())
        }
    }

    pub fn on_capture(logs: Logs, eve: FlowLogContext) -> Self {
        Self { logs, eve, connection: None, uploads: UploadLog::default(), only_blocks: false }
    }

    /// The recorder for a preview by the endpoint that `sends` in that direction.
    pub fn for_preview(&self, sends: Direction, waiting: Waiting) -> Self {
        let (logs, eve, connection) =
            (self.logs.clone(), self.eve.clone(), self.connection.clone());
        Self {
            logs,
            eve,
            connection,
            uploads: self.uploads.for_preview(sends, waiting),
            only_blocks: false,
        }
    }

    /// The host that the connection's client asked for.
    pub fn dialled_host(&self) -> Option<&str> {
        Some(self.connection.as_ref()?.target.get()?.host())
    }

    /// The operator's changes to the rules for this connection.
    pub fn exceptions(&self) -> Option<Arc<Exceptions>> {
        self.connection.as_ref()?.decision()?.exceptions.clone()
    }

    /// Logs `findings`, tells the classifier of each alert, and returns the first reason to end the connection.
    pub fn record(
        &self,
        rules: &[Rule],
        findings: impl IntoIterator<Item = (Direction, Finding)>,
        heads: Option<&Heads>,
    ) -> Result<(), Error> {
        self.record_as(&self.eve, rules, findings, heads, |_| false)
    }

    /// Like [`record`](Self::record), for findings that rest on the word of the endpoint that sends in the
    /// direction `reporter`.
    pub fn record_reported(
        &self,
        rules: &[Rule],
        reporter: Direction,
        findings: Vec<(Direction, Finding)>,
    ) -> Result<(), Error> {
        self.record_as(&self.labelled_with(reporter), rules, findings, None, |direction| {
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
        heads: Option<&Heads>,
        is_unproven: impl Fn(Direction) -> bool,
    ) -> Result<(), Error> {
        let mut verdict = Ok(());
        for (direction, mut finding) in findings {
            if let Finding::Gap { gap: Gap::Bypass(Notice::Unopened(_)), blocks, .. } = &mut finding
            {
                *blocks =
                    self.connection.as_ref().is_some_and(|own| own.inspector().blocks_unopened);
            }
            if self.only_blocks && !finding.blocks() {
                continue;
            }
            let mut eve = Cow::Borrowed(eve);
            if direction == Direction::ToServer {
                if self.uploads.is_repeat(rules, finding) {
                    continue;
                }
                if let Some(label) = self.uploads.label(rules, finding) {
                    eve.to_mut().labels.push(label);
                }
            }
            verdict = verdict.and(self.logs.record(&eve, rules, direction, finding, heads));
            if let (Finding::Alert { rule, .. }, Some(connection)) = (finding, &self.connection) {
                let trigger = Trigger::Alert(rules[rule].setting_id());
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

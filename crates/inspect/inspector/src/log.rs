use std::fmt::Display;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::SystemTime;

use bb_engine::{Finding, Flow, FlowLogContext, Heads};
use bb_files::EventLog;
use bb_https::{Block, BlockCause};
use bb_manifest::Direction;
use bb_rule::Rule;

use crate::{Error, Metrics};

/// Where findings go, and the clock that dates them. Clones share them.
#[derive(Clone)]
pub struct Logs {
    /// The log of EVE JSON.
    pub eve: EventLog,
    /// A log that gets each alert as a line of Snort's `fast.log`.
    pub fast: Option<EventLog>,
    /// Whether alerts on plaintext have Suricata's `http` object. It must be off where the log goes to a
    /// party that may not read the traffic.
    pub describes_http: bool,
    /// The system's clock, or a capture's.
    pub clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    /// Counts what is logged.
    pub metrics: Metrics,
}

impl Logs {
    /// Logs that write only EVE, and use the system's clock.
    pub fn new(eve: EventLog) -> Self {
        Self {
            eve,
            fast: None,
            describes_http: false,
            clock: Arc::new(SystemTime::now),
            metrics: Metrics::default(),
        }
    }

    /// The clock's time.
    pub fn now(&self) -> SystemTime {
        (self.clock)()
    }

    /// Logs a finding, and fails if it blocks.
    pub(crate) fn record(
        &self,
        eve: &FlowLogContext,
        rules: &[Rule],
        direction: Direction,
        finding: Finding,
        heads: Option<&Heads>,
    ) -> Result<(), Error> {
        let (event, alert) = eve.lines(self.now(), direction, finding, rules, heads);
        let cause = if alert.is_some() { BlockCause::Rule } else { BlockCause::Undecided };
        if alert.is_some() {
            self.metrics.count_alert(finding.blocks());
        }
        // The EVE log decides whether traffic passes; this one only reports its own failure.
        if let (Some(fast), Some(line)) = (&self.fast, alert) {
            _ = fast.write(line);
        }
        let logged = self.write(event);
        let category = match finding {
            Finding::Alert { rule, .. } => rules[rule].list_category(),
            _ => None,
        };
        let block = Block::new(cause, eve.flow_id).with_category(category);
        if finding.blocks() { Err(Error::Blocked(block)) } else { logged }
    }

    /// Logs what happened to a connection, as an anomaly called `name`.
    pub fn note(
        &self,
        eve: &FlowLogContext,
        direction: Direction,
        name: &str,
        is_ended: bool,
    ) -> Result<(), Error> {
        self.write(eve.anomaly(self.now(), direction, name, is_ended))
    }

    /// Logs that a session stays encrypted, with a short `name` and the full `cause`.
    pub fn note_sealed(
        &self,
        eve: &FlowLogContext,
        name: &str,
        cause: &dyn Display,
        is_ended: bool,
    ) -> Result<(), Error> {
        let mut eve = eve.clone();
        eve.labels.push(("blindbox_reason", cause.to_string()));
        self.note(&eve, Direction::ToServer, &format!("undecided.{name}"), is_ended)
    }

    /// Whether the EVE log can be written. After a failure, this tries to write an event that marks the gap.
    pub fn is_writable(&self) -> bool {
        if self.eve.failure().is_none() {
            return true;
        }
        let nobody = (Ipv4Addr::UNSPECIFIED, 0).into();
        let flow = Flow::new(nobody, nobody);
        let eve = FlowLogContext::new(0, flow);
        self.eve.write(eve.anomaly(self.now(), Direction::ToServer, "log_resumed", false)).is_ok()
    }

    /// Writes an EVE event. An error must end the connection, as traffic that cannot be logged does not pass.
    pub(crate) fn write(&self, event: String) -> Result<(), Error> {
        self.eve.write(event).map_err(|_| {
            self.metrics.count_log_failure();
            Error::Storage
        })
    }
}

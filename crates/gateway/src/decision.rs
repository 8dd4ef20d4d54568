//! The classifier's word on one connection, and its second thoughts.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use bb_chain::{Event, Tap};
use bb_classifier::{Facts, Line, Protocol, Treatment, Trigger, Via};
use bb_https::{Error, Reason};
use tokio::net::TcpStream;

use crate::connection::Connection;
use crate::{Policy, Steering};

pub struct Decision {
    pub steering: Arc<Steering>,
    pub line: Arc<Line>,
    /// As they were then.
    pub facts: Facts,
    /// The address that the client chose, apart from any name.
    chosen: Option<IpAddr>,
}

impl Steering {
    fn decide(&self, facts: &Facts) -> &Arc<Line> {
        self.classifier.decide(facts, &self.marks, Instant::now())
    }
}

impl Decision {
    pub fn new(steering: Arc<Steering>, facts: Facts, chosen: Option<IpAddr>) -> Self {
        let mut decision = Self { line: steering.decide(&facts).clone(), steering, facts, chosen };
        decision.facts.is_name_unproven = chosen.is_some() && !decision.needs_name_proof();
        decision
    }

    /// Any client can give any name to a server of its own. Only a split TLS connection checks that.
    pub fn needs_name_proof(&self) -> bool {
        self.facts.name().is_some()
            && match self.line.treatment {
                Treatment::Split => self.facts.protocol != Protocol::Tls,
                _ => self.line.reads_name(),
            }
    }

    /// Whether it is neither HTTP nor TLS, on a diverted port where blind mode lets that pass.
    pub fn passes_as_other_protocol(&self) -> bool {
        (self.line.treatment, self.facts.via) == (Treatment::Blind, Via::Inline)
            && Policy::MIXED_PORTS.contains(&self.facts.target.port())
            && !matches!(self.facts.protocol, Protocol::Http | Protocol::Tls)
    }

    pub fn tap(&self) -> Option<Tap> {
        self.steering.chains.tap(self.line.tap.as_ref()?)
    }
}

impl Connection {
    /// Classifies it, and logs nothing yet. A server in `facts` is one that the client chose.
    pub async fn decide(&self, mut facts: Facts) -> Result<Decision, Reason> {
        let (latest, chosen) = (self.latest(), facts.server);
        if chosen.is_none() && latest.steering.classifier.reads_server() {
            let found = self.route(&latest.policy, None).addresses(&facts.target, true).await?;
            facts.server = found.first().map(SocketAddr::ip);
        }
        Ok(Decision::new(latest.steering.clone(), facts, chosen))
    }

    /// Logs that the firewall has sent it down the path that its line is not for.
    pub fn refuse_path(&self) -> Error {
        let cause = "the firewall is older than the classifier; load `bb-mbox nft` again";
        _ = self.note("ended.wrong_path", Some(cause.into()), true);
        Reason::Forbidden.into()
    }

    /// Puts it under `decision`, and logs that.
    pub fn adopt(&self, decision: Decision) -> Result<&Decision, Error> {
        let decision = self.decision.get_or_init(|| decision);
        let (line, is_blocked) = (&decision.line, decision.line.treatment == Treatment::Block);
        if decision.steering.has_lines() {
            self.logs().metrics.count_decision(&line.treatment.to_string());
            self.note(
                &format!("classified.{}", line.treatment),
                Some(line.to_string()),
                is_blocked,
            )?;
        }
        if is_blocked { Err(Reason::Forbidden.into()) } else { Ok(decision) }
    }

    /// Connects to an address at which `decision` holds. With `by_name`, that must be the name's.
    pub async fn connect(
        &self,
        decision: &Decision,
        by_name: bool,
    ) -> Result<(TcpStream, SocketAddr), Reason> {
        let (latest, Decision { steering, line, facts, chosen }) = (self.latest(), decision);
        let route = self.route(&latest.policy, *chosen);
        let mut addresses =
            route.addresses(&facts.target, by_name || decision.needs_name_proof()).await?;
        if steering.classifier.reads_server() {
            addresses.retain(|address| {
                let mut there = facts.clone();
                there.server = Some(address.ip());
                steering.decide(&there).acts_as(line)
            });
        }
        route.connect(&addresses).await
    }

    /// Takes a result of analysis. An error says that a new connection would now be seen otherwise.
    pub fn notice(&self, trigger: Trigger) -> Result<(), Error> {
        let steering = self.latest().steering.clone();
        let Some(decision) =
            self.decision.get().filter(|_| steering.classifier.reacts_to(&trigger))
        else {
            return Ok(());
        };
        if steering.marks.set(trigger, &decision.facts, Instant::now()) {
            self.note("results_forgotten", None, false)?;
        }
        let line = steering.decide(&decision.facts);
        if line.acts_as(&decision.line) {
            return Ok(());
        }
        self.note(&format!("reclassified.{}", line.treatment), Some(line.to_string()), true)?;
        Err(Reason::Reclassified.into())
    }

    /// Logs what a function did. After an error, its traffic must not pass.
    pub fn report(&self, function: &str, event: Event<'_>) -> Result<(), Error> {
        let (name, cause, is_ended) = match event {
            Event::Blocked => {
                self.note(&format!("function_blocked.{function}"), None, true)?;
                return self
                    .notice(Trigger::Function(function.into()))
                    .inspect_err(|_| self.reset.notify_one());
            }
            Event::Failed(cause) => ("function_failed", cause, true),
            Event::Skipped(cause) => ("function_skipped", cause, false),
        };
        self.logs().metrics.count_function_failure(function);
        self.note(&format!("{name}.{function}"), Some(cause.into()), is_ended)
    }

    /// Logs that a function cannot take this connection, and says whether it goes on.
    pub fn go_without(
        &self,
        function: &str,
        may_be_skipped: bool,
        cause: &str,
    ) -> Result<(), Error> {
        if may_be_skipped {
            return self.report(function, Event::Skipped(cause));
        }
        self.report(function, Event::Failed(cause))?;
        Err(Reason::FunctionFailed.into())
    }
}

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bb_address::Target;
use bb_classifier::{Facts, Filter, Line, Protocol, Treatment, Via};
use bb_rule::Exceptions;

use crate::{Policy, Settings, Tap};

/// The classifier's decision on one connection.
pub struct Decision {
    /// The settings that the decision was made under.
    pub settings: Arc<Settings>,
    /// The first line that the connection meets.
    pub line: Arc<Line>,
    /// What was known of the connection when it was classified.
    pub facts: Facts,
    /// The address that the client chose, apart from any name.
    pub chosen: Option<IpAddr>,
    /// The host to connect to in place of the client's, for SafeSearch or a restricted mode.
    pub safe_target: Option<Target>,
    pub(crate) exceptions: Option<Arc<Exceptions>>,
    exceptions_rest_on_name: bool,
}

impl Decision {
    /// Classifies a connection, and logs nothing.
    pub fn new(settings: Arc<Settings>, facts: Facts, chosen: Option<IpAddr>) -> Self {
        let line = settings.classify(&facts).clone();
        let Filter { mut exceptions, safe_host, rests_on_name } =
            settings.classifier.filter(&facts);
        exceptions.allowed.extend_from_slice(&settings.policy.allow_lists);
        let mut decision = Self {
            safe_target: safe_host.and_then(|host| Target::new(host, facts.target.port()).ok()),
            exceptions: (exceptions != Exceptions::default()).then(|| exceptions.into()),
            exceptions_rest_on_name: rests_on_name,
            settings,
            line,
            facts,
            chosen,
        };
        decision.facts.is_name_unproven = chosen.is_some() && !decision.needs_name_proof();
        decision
    }

    /// Whether the server's address must be looked up by its name. Any client can give any name to a server
    /// of its own, and only a split TLS connection checks that.
    pub fn needs_name_proof(&self) -> bool {
        self.facts.name().is_some()
            && match self.line.treatment {
                Treatment::Split => self.facts.protocol != Protocol::Tls,
                _ => self.line.reads_name() || self.exceptions_rest_on_name,
            }
    }

    /// Whether the connection is neither HTTP nor TLS, on a diverted port where blind mode lets that pass.
    pub fn passes_as_other_protocol(&self) -> bool {
        (self.line.treatment, self.facts.via) == (Treatment::Blind, Via::Inline)
            && Policy::MIXED_PORTS.contains(&self.facts.target.port())
            && !matches!(self.facts.protocol, Protocol::Http | Protocol::Tls)
    }

    /// Whether the connection would be treated the same if its server were at `address`.
    pub fn holds_at(&self, address: IpAddr) -> bool {
        !self.settings.classifier.reads_server() || {
            let mut there = self.facts.clone();
            there.server = Some(address);
            self.settings.classify(&there).acts_as(&self.line)
        }
    }

    /// Whether the connection would be split if it were not blocked. Its client then trusts the gateway's
    /// authority, and can be shown a page.
    pub fn is_for_split(&self) -> bool {
        let Settings { classifier, marks, .. } = &*self.settings;
        classifier.treatment_if_allowed(&self.facts, marks, Instant::now()) == Treatment::Split
    }

    /// Whether any rule runs on the connection.
    pub fn runs_rules(&self) -> bool {
        self.line.treatment != Treatment::Pass && !self.line.skips_rules
    }

    pub(crate) fn tap(&self) -> Option<&Arc<dyn Tap>> {
        self.settings.taps.get(self.line.tap.as_ref()?)
    }
}

impl Settings {
    pub(crate) fn classify(&self, facts: &Facts) -> &Arc<Line> {
        self.classifier.decide(facts, &self.marks, Instant::now())
    }
}

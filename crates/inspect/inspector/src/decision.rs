use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bb_classifier::{Facts, Line, Protocol, Treatment, Via};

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
}

impl Decision {
    /// Classifies a connection, and logs nothing.
    pub fn new(settings: Arc<Settings>, facts: Facts, chosen: Option<IpAddr>) -> Self {
        let line = settings.classify(&facts).clone();
        let mut decision = Self { settings, line, facts, chosen };
        decision.facts.is_name_unproven = chosen.is_some() && !decision.needs_name_proof();
        decision
    }

    /// Whether the server's address must be looked up by its name. Any client can give any name to a server
    /// of its own, and only a split TLS connection checks that.
    pub fn needs_name_proof(&self) -> bool {
        self.facts.name().is_some()
            && match self.line.treatment {
                Treatment::Split => self.facts.protocol != Protocol::Tls,
                _ => self.line.reads_name(),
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

use std::fmt;
use std::time::{Duration, Instant};

use crate::condition::Condition;
use crate::{Facts, Marks, Sharing, Trigger, Via};

/// How the gateway inspects a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Treatment {
    /// Rules run on the client's tags, and the traffic stays encrypted.
    #[default]
    Blind,
    /// The gateway terminates the client's TLS, and makes its own TLS connection to the server.
    Split,
    /// Packets are forwarded, and decrypted with keys from the client's agent.
    SharedKeys,
    /// Only what is not encrypted is inspected.
    Metadata,
    /// The connection is not inspected.
    Pass,
    /// The connection is refused.
    Block,
}

/// One line of a policy.
#[derive(Default)]
pub struct Line {
    /// The file and line number. `None` for the default line, which applies when no other is met.
    pub place: Option<String>,
    /// The line as it is written.
    pub text: String,
    /// The treatment that the line picks.
    pub treatment: Treatment,
    /// The chain of a split connection.
    pub chain: Option<String>,
    /// The tap that mirrors a connection that is not split.
    pub tap: Option<String>,
    /// Whether the bundle's rules are skipped.
    pub skips_rules: bool,
    /// The options of a `shared-keys` line.
    pub sharing: Sharing,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) after: Option<After>,
}

/// An `after` condition: the destination has had one of `triggers` within `time`.
pub(crate) struct After {
    pub text: String,
    pub triggers: Vec<Trigger>,
    pub time: Duration,
}

impl Treatment {
    pub(crate) const NAMES: [(&str, Self); 6] = [
        ("blind", Self::Blind),
        ("split", Self::Split),
        ("shared-keys", Self::SharedKeys),
        ("metadata", Self::Metadata),
        ("pass", Self::Pass),
        ("block", Self::Block),
    ];
}

impl fmt::Display for Treatment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Self::NAMES.iter().find(|(_, treatment)| treatment == self);
        f.write_str(named.map_or("", |(name, _)| name))
    }
}

impl Line {
    /// A `shared-keys` line with no conditions or options.
    pub fn sharing_keys() -> Self {
        Self { treatment: Treatment::SharedKeys, ..Self::default() }
    }

    /// Whether the line depends on the server's name, so that it must hold only at that name's addresses.
    pub fn reads_name(&self) -> bool {
        self.after.is_some() || self.conditions.iter().any(Condition::reads_name)
    }

    /// Whether the line has the condition `protocol=running`.
    pub fn names_running(&self) -> bool {
        self.conditions.iter().any(Condition::names_running)
    }

    /// Whether the line treats a connection exactly as `other` does.
    pub fn acts_as(&self, other: &Self) -> bool {
        (self.treatment, &self.chain, &self.tap, self.skips_rules, &self.sharing)
            == (other.treatment, &other.chain, &other.tap, other.skips_rules, &other.sharing)
    }

    /// The network interfaces that the line names.
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().flat_map(Condition::interfaces)
    }

    /// The text of a condition that is not met.
    pub(crate) fn unmet(
        &self,
        facts: &Facts,
        label: Option<&str>,
        marks: &Marks,
        now: Instant,
    ) -> Option<&str> {
        if self.treatment == Treatment::SharedKeys && facts.via != Via::Inline {
            return Some("shared-keys needs via=inline");
        }
        let unmet = self.conditions.iter().find(|condition| !condition.holds(facts, label));
        let is_due = |after: &After| {
            let mut ages =
                after.triggers.iter().filter_map(|trigger| marks.age(trigger, facts, now));
            ages.any(|age| age < after.time)
        };
        let not_due =
            || self.after.as_ref().filter(|after| !is_due(after)).map(|after| &*after.text);
        unmet.map(|condition| &*condition.text).or_else(not_due)
    }
}

/// Formats the line as the reason for a decision.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(place) => write!(f, "{place}: {}", self.text),
            None => f.write_str("no line is met"),
        }
    }
}

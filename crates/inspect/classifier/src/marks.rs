//! Remembers the results of analysis for each destination, for lines with an `after` condition.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::{Duration, Instant};

use bb_address::Target;
use bb_rule::RuleId;
use parking_lot::Mutex;

use crate::Facts;

/// Past this many marks, half are forgotten: the ones a client can make with any name, or else the older ones.
const MAX_MARKS: usize = 65_536;

/// A result of analysis that can reclassify a destination. A failed handshake is not one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Trigger {
    /// The rule with this ID has matched.
    Alert(RuleId),
    /// The connection has turned out to have this label.
    Label(String),
    /// The function with this name has blocked a message.
    Function(String),
}

/// A mark with an address holds only there, as any client can give any name to a server of its own.
/// The second address is that of the one client that the mark holds for.
type Mark = (Trigger, Target, Option<IpAddr>, Option<IpAddr>);

/// Whose connections a mark holds for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkScope {
    /// Every client's.
    All,
    /// Only those of the client that caused it, as its cause rests on one endpoint's word.
    Client,
}

/// When each destination last had each trigger. Marks outlast a reload.
#[derive(Default)]
pub struct Marks(Mutex<HashMap<Mark, Instant>>);

impl Marks {
    /// Records a trigger for a connection's destination. Returns whether other marks were evicted for it.
    pub fn set(&self, scope: MarkScope, trigger: Trigger, facts: &Facts, now: Instant) -> bool {
        let mut marks = self.0.lock();
        let is_full = marks.len() >= MAX_MARKS;
        let is_narrow = |mark: &Mark| mark.2.is_some() || mark.3.is_some();
        let with_address =
            if is_full { marks.keys().filter(|mark| is_narrow(mark)).count() } else { 0 };
        if with_address >= MAX_MARKS / 2 {
            marks.retain(|mark, _| !is_narrow(mark));
        } else if is_full {
            let mut times = Vec::from_iter(marks.values().copied());
            let middle = *times.select_nth_unstable(MAX_MARKS / 2).1;
            marks.retain(|_, time| *time > middle);
        }
        let only_at = facts.server.filter(|_| facts.is_name_unproven);
        let only_for = facts.client.filter(|_| scope == MarkScope::Client);
        marks.insert((trigger, facts.target.clone(), only_at, only_for), now);
        is_full
    }

    pub(crate) fn age(&self, trigger: &Trigger, facts: &Facts, now: Instant) -> Option<Duration> {
        let marks = self.0.lock();
        let of =
            |address, client| marks.get(&(trigger.clone(), facts.target.clone(), address, client));
        let at = |address| of(address, None).max(of(address, facts.client));
        at(None).max(at(facts.server)).map(|&time| now.saturating_duration_since(time))
    }
}

impl FromStr for Trigger {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("alert", rule)) => rule.parse().map(Self::Alert),
            Some(("label", label)) => Ok(Self::Label(label.into())),
            Some(("function", function)) => Ok(Self::Function(function.into())),
            _ => Err("write alert:SID, label:NAME or function:NAME"),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alert(rule) => write!(f, "alert:{rule}"),
            Self::Label(label) => write!(f, "label:{label}"),
            Self::Function(function) => write!(f, "function:{function}"),
        }
    }
}

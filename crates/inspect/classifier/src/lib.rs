//! Picks how a gateway inspects each connection. The first line of an ordered policy that the connection's
//! [`Facts`] meet decides.

mod condition;
mod facts;
mod filter;
mod function;
mod line;
mod marks;
mod paths;
mod reading;
mod safe_search;
mod sharing;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub use condition::{Selector, Value};
pub use facts::{Facts, Protocol, Via};
pub use filter::{Filter, FilterLine};
pub use function::{Chain, Function, Kind, OnFailure};
pub use line::{Line, Treatment};
pub use marks::{MarkScope, Marks, Trigger};
pub use reading::Fault;
pub use sharing::{Reply, Sharing};

use condition::Condition;

/// Reads a file's text, given its path and the most bytes allowed.
type Files<'a> = &'a dyn Fn(&Path, u64) -> Result<String, String>;

/// A policy, with the functions, chains and labels that it names. The default has no line.
#[derive(Default)]
pub struct Classifier {
    lines: Vec<Arc<Line>>,
    filter_lines: Vec<FilterLine>,
    labels: Vec<(String, Vec<Condition>)>,
    functions: Vec<Function>,
    chains: Vec<Chain>,
    otherwise: Arc<Line>,
}

impl Classifier {
    /// The first line that `facts` meet, or else one that says `blind`.
    pub fn decide(&self, facts: &Facts, marks: &Marks, now: Instant) -> &Arc<Line> {
        let label = self.label(facts);
        let is_met = |line: &&Arc<Line>| line.unmet(facts, label, marks, now).is_none();
        self.lines.iter().find(is_met).unwrap_or(&self.otherwise)
    }

    /// The treatment that a connection would have if no line said `block`.
    pub fn treatment_if_allowed(&self, facts: &Facts, marks: &Marks, now: Instant) -> Treatment {
        let label = self.label(facts);
        let mut others = self.lines.iter().filter(|line| line.treatment != Treatment::Block);
        others
            .find(|line| line.unmet(facts, label, marks, now).is_none())
            .unwrap_or(&self.otherwise)
            .treatment
    }

    /// The lines that come before the one that decides, each with a condition that is not met.
    pub fn passed_over<'a>(
        &'a self,
        facts: &'a Facts,
        marks: &'a Marks,
        now: Instant,
    ) -> impl Iterator<Item = (&'a Line, &'a str)> {
        let label = self.label(facts);
        self.lines
            .iter()
            .map_while(move |line| Some((&**line, line.unmet(facts, label, marks, now)?)))
    }

    /// The first application label whose conditions `facts` meet.
    pub fn label(&self, facts: &Facts) -> Option<&str> {
        let is_met =
            |conditions: &[Condition]| conditions.iter().all(|each| each.holds(facts, None));
        self.labels.iter().find(|(_, conditions)| is_met(conditions)).map(|(name, _)| &**name)
    }

    /// Whether some line names `trigger` in its `after` condition.
    pub fn reacts_to(&self, trigger: &Trigger) -> bool {
        self.lines.iter().flat_map(|line| &line.after).any(|after| after.triggers.contains(trigger))
    }

    /// Whether a decision can depend on the server's address, so that a name must be resolved first.
    pub fn reads_server(&self) -> bool {
        let of_lines = self.lines.iter().flat_map(|line| &line.conditions);
        let of_labels = self.labels.iter().flat_map(|(_, conditions)| conditions);
        of_lines.chain(of_labels).any(Condition::reads_server)
    }

    /// The policy's lines, in order.
    pub fn lines(&self) -> &[Arc<Line>] {
        &self.lines
    }

    /// The functions that the policy declares.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The chains that the policy declares.
    pub fn chains(&self) -> &[Chain] {
        &self.chains
    }
}

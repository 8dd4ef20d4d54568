//! Which of the public rules' bits the middlebox keeps, and which the endpoints.

use std::collections::HashSet;

use bb_rule::{BitUse, Rule, Track};

/// The bits that live on the middlebox: all bits of hosts, and each bit of a connection that is
/// changed by a rule which tests one of these. The other bits live on the endpoints.
pub struct MiddleboxBits {
    of_connections: HashSet<String>,
}

impl MiddleboxBits {
    /// Finds these bits among the public `rules`.
    pub fn of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let mut bits = Self { of_connections: HashSet::new() };
        let rules = Vec::from_iter(rules.into_iter().filter(|rule| !rule.bits.is_empty()));
        loop {
            let mut found = Vec::new();
            for rule in &rules {
                let is_dependant = bits.are_tested_by(rule);
                for bit in rule.bits.iter().filter(|bit| bit.track == Track::Connection) {
                    // A test of `a|b` is made in one place, so both bits must be there.
                    if bits.include(bit) || (is_dependant && !bit.operation.is_test()) {
                        found.extend(bit.names.iter().cloned());
                    }
                }
            }
            let known = bits.of_connections.len();
            bits.of_connections.extend(found);
            if bits.of_connections.len() == known {
                return bits;
            }
        }
    }

    /// Whether the middlebox makes this test or change.
    pub fn include(&self, bit: &BitUse) -> bool {
        bit.track != Track::Connection
            || bit.names.iter().any(|name| self.of_connections.contains(name))
    }

    /// Whether only the middlebox can tell that `rule` matches.
    pub fn are_tested_by(&self, rule: &Rule) -> bool {
        rule.bits.iter().any(|bit| bit.operation.is_test() && self.include(bit))
    }
}

//! Counts the `drop` rules that an operator may believe to block, and that do not.

use bb_engine::{Enforcement, Override, Overrides};
use bb_rule::{Action, RuleId};
use bb_ruleset::Bundle;

/// The `drop` rules of a bundle that do not block on HTTPS, by the first cause that applies. A rule
/// counts if it was signed as `drop`, or if an override makes it one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnenforcedDrops {
    /// The rules that the compiler left out.
    pub unsupported: usize,
    /// The rules that an override silences, or turns into alerts.
    pub overridden: usize,
    /// The rules that only alert because the policy blocks nothing.
    pub alert_policy: usize,
    /// The rules that only alert, on all traffic or on some, because they are weakened.
    pub weakened: usize,
}

impl UnenforcedDrops {
    /// Counts the `drop` rules of `bundle` that do not block under a policy and the operator's overrides.
    pub fn count(bundle: &Bundle, enforcement: Enforcement, overrides: &Overrides) -> Self {
        let change = |gid, sid, action| overrides.for_id(RuleId::new(gid, sid), action);
        let is_drop = |gid, sid, action| {
            action == Action::Drop || change(gid, sid, action) == Some(Override::Drop)
        };
        let left_out = bundle.secret().unsupported.iter();
        let left_out = left_out.filter(|rule| is_drop(rule.gid, rule.sid, rule.action));
        let mut counts = Self { unsupported: left_out.count(), ..Self::default() };
        let running = bundle.secret().rules.iter();
        for rule in running.filter(|rule| is_drop(rule.gid, rule.sid, rule.action)) {
            match (change(rule.gid, rule.sid, rule.action), enforcement) {
                (Some(Override::Silence | Override::Alert), _) => counts.overridden += 1,
                (_, Enforcement::Alert) => counts.alert_policy += 1,
                (_, Enforcement::Exact) if !rule.is_always_reliable() => counts.weakened += 1,
                _ => {}
            }
        }
        counts
    }

    /// The number of such rules, whatever the cause.
    pub fn total(&self) -> usize {
        self.unsupported + self.overridden + self.alert_policy + self.weakened
    }
}

use std::collections::HashMap;

use bb_rule::{Action, Rule, RuleId};
use serde::{Deserialize, Serialize};

/// An operator's change to a signed rule's action. No override shows the middlebox more traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Override {
    /// The rule neither alerts nor blocks. It still sets its bits, which other rules may need.
    Silence,
    /// The rule alerts, and does not block.
    Alert,
    /// The rule blocks.
    Drop,
}

/// The operator's changes, by rule. They leave `pass` rules alone.
#[derive(Clone, Debug, Default)]
pub struct Overrides(pub HashMap<RuleId, Override>);

impl Overrides {
    fn of(&self, rule: &Rule) -> Option<Override> {
        // Endpoints would report a public rule that was signed only to set a bit.
        let is_allowed =
            |change: &Override| *change != Override::Drop || !(rule.is_public && rule.silent);
        self.for_id(rule.setting_id(), rule.action).filter(is_allowed)
    }

    /// The change to the rule with this id, which was signed with `action`.
    pub fn for_id(&self, id: RuleId, action: Action) -> Option<Override> {
        self.0.get(&id).copied().filter(|_| action != Action::Pass)
    }

    /// The ids of the overrides that change none of `rules`.
    pub fn unused(&self, rules: &[Rule]) -> Vec<RuleId> {
        let mut unused = self.0.clone();
        for rule in rules.iter().filter(|rule| self.of(rule).is_some()) {
            unused.remove(&rule.setting_id());
        }
        unused.into_keys().collect()
    }

    /// What a match of `rule` does.
    pub fn action(&self, rule: &Rule) -> Action {
        match self.of(rule) {
            Some(Override::Drop) => Action::Drop,
            Some(Override::Alert | Override::Silence) => Action::Alert,
            None => rule.action,
        }
    }

    /// Whether `rule` logs nothing.
    pub fn is_silent(&self, rule: &Rule) -> bool {
        rule.silent || self.of(rule) == Some(Override::Silence)
    }

    /// Gives each of `rules` its action under the overrides.
    pub fn apply(&self, rules: &mut [Rule]) {
        for rule in rules {
            rule.silent = self.is_silent(rule);
            rule.action = self.action(rule);
        }
    }

    /// Whether a rule still does anything. A rule that doesn't is no reason to ask or to decrypt.
    pub fn keeps(&self, rule: &Rule) -> bool {
        self.of(rule) != Some(Override::Silence)
            || rule.bits.iter().any(|bit| !bit.operation.is_test())
    }
}

use crate::{Action, CATEGORIES_GID, Domains, Rule, RuleId};

/// The operator's changes to the rules for one connection. They only make rules do less, and leave `pass`
/// rules alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exceptions {
    /// The rules that neither alert nor block.
    pub silenced: Vec<RuleId>,
    /// The rules that do not block.
    pub alert_only: Vec<RuleId>,
    /// The categories that are in force, if not all are.
    pub categories: Option<Vec<RuleId>>,
    /// The domains that no list of domains matches.
    pub allowed: Vec<Domains>,
}

impl Exceptions {
    /// Whether `rule` logs nothing.
    pub fn silences(&self, rule: &Rule) -> bool {
        rule.action != Action::Pass && self.silences_id(rule.setting_id())
    }

    /// Whether the rules with this id log nothing.
    pub fn silences_id(&self, id: RuleId) -> bool {
        let is_left_out = |in_force: &Vec<_>| id.0 == CATEGORIES_GID && !in_force.contains(&id);
        self.silenced.contains(&id) || self.categories.as_ref().is_some_and(is_left_out)
    }

    /// Whether `rule` must not block.
    pub fn spares(&self, rule: &Rule) -> bool {
        self.silences(rule) || self.alert_only.contains(&rule.setting_id())
    }

    /// Whether `host` is on an allow list.
    pub fn allows(&self, host: &[u8]) -> bool {
        self.allowed.iter().any(|domains| domains.covers(host))
    }
}

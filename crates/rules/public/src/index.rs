//! The public rules as the middlebox holds them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bb_engine::{Gap, MatchContext, Memory, Override, Overrides};
use bb_manifest::Direction;
use bb_rule::{Action, BitUse, CATEGORIES_GID, Exceptions, RateKind, Rule, RuleId, Stage, Track};

use crate::budget::Budgets;
use crate::{MiddleboxBits, Report, Subject, hosts, limits, runs_on_clients_handshake};

/// What a middlebox needs to judge the reports under one bundle. All connections share one.
pub struct ReportIndex {
    pub(crate) rules: Arc<Vec<Rule>>,
    /// For each rule of the public part, its index in `rules`.
    numbers: Vec<usize>,
    numbers_by_id: HashMap<(u32, u32), usize>,
    pub(crate) bits: MiddleboxBits,
    /// The hosts' bits that secret rules test. No report changes them: secret copies of its rule do.
    secret_bits: HashSet<String>,
    /// Whether any list depends on reports.
    has_lists: bool,
    reports_hosts: bool,
    /// The ids of the public rules that an override can change, and those of them that are categories.
    ids: HashSet<RuleId>,
    categories: Vec<RuleId>,
    overrides: Vec<(RuleId, Override)>,
    pub(crate) hosts: Arc<Memory>,
    pub(crate) budgets: Budgets,
}

impl ReportIndex {
    /// Indexes the public ones among `rules`, to which `overrides` have been applied. `reports_hosts` is
    /// whether the manifest has endpoints report hosts.
    pub fn new(
        rules: Arc<Vec<Rule>>,
        overrides: &Overrides,
        reports_hosts: bool,
        hosts: Arc<Memory>,
    ) -> Self {
        let public = || rules.iter().filter(|rule| rule.is_public);
        let secret_uses = rules.iter().filter(|rule| !rule.is_public).flat_map(|rule| &rule.bits);
        let secret_tests = secret_uses.filter(|bit| is_of_host(bit) && bit.operation.is_test());
        let change = |rule: &Rule| {
            let id = rule.setting_id();
            Some((id, overrides.for_id(id, rule.action)?))
        };
        let has_domains = rules.iter().any(|rule| rule.stage == Stage::Hosts);
        let ids = HashSet::from_iter(
            public().filter(|rule| rule.action != Action::Pass).map(Rule::setting_id),
        );
        let numbers = Vec::from_iter((0..rules.len()).filter(|&number| rules[number].is_public));
        Self {
            numbers_by_id: numbers.iter().map(|&number| (rules[number].id(), number)).collect(),
            numbers,
            bits: MiddleboxBits::of(public()),
            secret_bits: secret_tests.flat_map(|bit| bit.names.iter().cloned()).collect(),
            has_lists: public().any(Rule::is_from_list) || has_domains,
            reports_hosts,
            categories: ids.iter().copied().filter(|id: &RuleId| id.0 == CATEGORIES_GID).collect(),
            ids,
            overrides: public().filter_map(change).collect(),
            hosts,
            budgets: Budgets::default(),
            rules,
        }
    }

    /// The changes to the public rules on a connection that has `exceptions`. They name no secret rule.
    pub(crate) fn overrides_with(&self, exceptions: &Exceptions) -> Vec<(RuleId, Override)> {
        let is_public = |id: &&RuleId| self.ids.contains(id);
        let is_silent = |id: &RuleId| self.overrides.contains(&(*id, Override::Silence));
        let alerting = exceptions.alert_only.iter().filter(is_public).filter(|id| !is_silent(id));
        let silenced = exceptions.silenced.iter().filter(is_public).chain(&self.categories);
        let silenced = silenced.filter(|id| exceptions.silences_id(**id));
        (self.overrides.iter().copied())
            .chain(alerting.map(|id| (*id, Override::Alert)))
            .chain(silenced.map(|id| (*id, Override::Silence)))
            .collect()
    }

    /// The public rules.
    pub(crate) fn public(&self) -> impl Iterator<Item = &Rule> {
        self.numbers.iter().map(|&number| &self.rules[number])
    }

    /// The index among the middlebox's rules of the public rule with this `gid` and `sid`.
    pub fn find(&self, id: (u32, u32)) -> Option<usize> {
        self.numbers_by_id.get(&id).copied()
    }

    /// Whether a match of `rule` depends on counts or bits that only the middlebox has.
    pub fn needs_state(&self, rule: &Rule) -> bool {
        self.bits.are_tested_by(rule) || rule.rates.iter().any(|rate| rate.kind != RateKind::Limit)
    }

    /// The index among the middlebox's rules of the rule that `report` names, if it names one.
    pub fn number_of(&self, report: &Report) -> Option<usize> {
        self.numbers.get(report.subject.rule()?).copied()
    }

    /// Whether a list may be at stake in `report`.
    pub fn concerns_list(&self, report: &Report) -> bool {
        match report.subject {
            Subject::Host | Subject::Gap { gap: Gap::InvalidHost, .. } => true,
            Subject::Gap { gap: Gap::Undecoded(_) | Gap::TooManyOccurrences, .. } => self.has_lists,
            _ => self.number_of(report).is_some_and(|number| self.rules[number].is_from_list()),
        }
    }

    /// Whether an endpoint that runs these rules could have made `report`.
    pub fn is_possible(&self, report: &Report) -> bool {
        let rule = self.number_of(report).map(|number| &self.rules[number]);
        let is_pass = rule.is_some_and(|rule| rule.action == Action::Pass);
        report.involved.len() <= limits::MAX_INVOLVED
            && rule.is_none_or(|rule| {
                rule.stage == Stage::Endpoints || runs_on_clients_handshake(rule)
            })
            && rule.is_some() == report.subject.rule().is_some()
            && report.host.is_some() == (report.subject == Subject::Host)
            && match report.subject {
                Subject::Host => {
                    self.reports_hosts
                        && (report.direction, report.message.is_some())
                            == (Direction::ToServer, true)
                        && report.host.as_deref().is_some_and(hosts::is_valid)
                }
                Subject::Match(_) => {
                    !is_pass
                        && rule.is_some_and(|rule| rule.directions().any(|d| d == report.direction))
                }
                Subject::Gap { gap: Gap::Passed | Gap::ExchangePassed, blocks, .. } => {
                    is_pass && !blocks
                }
                Subject::Gap {
                    gap: Gap::NotRetained | Gap::NotDecrypted | Gap::Unanswered(_),
                    ..
                } => false,
                Subject::Gap { blocks, .. } => rule.is_some() || !blocks,
            }
    }

    /// Makes a reported match's changes to hosts' bits.
    pub(crate) fn change_hosts(&self, rule: &Rule, context: &MatchContext) {
        let is_public =
            |bit: &BitUse| !bit.names.iter().any(|name| self.secret_bits.contains(name));
        for bit in rule.bits.iter().filter(|bit| is_of_host(bit) && is_public(bit)) {
            self.hosts.change(bit, context);
        }
    }
}

pub fn is_of_host(bit: &BitUse) -> bool {
    bit.track != Track::Connection
}

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use bb_engine::{Enforcement, Finding, Flow, Memory, Overrides, Program, TextRules};
use bb_manifest::{HostReports, Profile};
use bb_public::ReportIndex;
use bb_rule::{Action, Exceptions, HomeNet, Protocol, Rule, Stage, Track};
use bb_ruleset::Bundle;

use crate::hit_matcher::HitIndex;
use crate::hosts::Hosts;
use crate::retention::Retention;
use crate::screened::ScreeningIndex;

/// A bundle's rules, indexed for each stage that they run at. All connections share one.
pub struct RuleIndex {
    pub(crate) on_tags: Arc<Program>,
    pub(crate) hits: Arc<HitIndex>,
    /// `None` unless the profile is `screened`.
    pub(crate) screening: Option<Arc<ScreeningIndex>>,
    pub(crate) on_handshake: TextRules,
    /// `None` unless some rule needs probable cause.
    pub(crate) on_plaintext: Option<TextRules>,
    /// `None` unless endpoints report hosts, or there is a list of domains.
    pub(crate) on_hosts: Option<TextRules>,
    /// `None` unless the bundle has public rules, or such a list.
    pub(crate) reports: Option<Arc<ReportIndex>>,
    /// The index of the first screen. The bundle's rules, its secret copies and the middlebox's own lists come
    /// before it. After the screens come copies that run beside the rules on plaintext.
    pub(crate) first_screen: usize,
    pub(crate) retained: Retention,
    written: Arc<Vec<Rule>>,
    own_lists: Vec<Rule>,
    home_net: Option<HomeNet>,
    overrides: Overrides,
    /// Many middleboxes never see cleartext, so this index is built at its first use.
    on_cleartext: OnceLock<TextRules>,
}

impl RuleIndex {
    /// Indexes the rules of `bundle`.
    pub fn new(bundle: &Bundle) -> Self {
        Self::adjusted(bundle, &[], Overrides::default(), Arc::default())
    }

    /// Indexes the rules of `bundle` under the operator's `overrides`. `memory` can outlast the bundle.
    /// `lists` has the rules of the middlebox's own lists of domains.
    pub fn adjusted(
        bundle: &Bundle,
        lists: &[Rule],
        overrides: Overrides,
        memory: Arc<Memory>,
    ) -> Self {
        // Anything else could show the middlebox more than the rule generator has signed.
        let own_lists =
            Vec::from_iter(lists.iter().filter(|rule| rule.domains().is_some()).map(|rule| {
                let stage =
                    if rule.protocol == Protocol::Tls { Stage::Handshake } else { Stage::Hosts };
                Rule { stage, is_public: false, ..rule.clone() }
            }));
        let reports_hosts = bundle.manifest().host_reports != HostReports::Never;
        let (secret, depth) = (bundle.secret(), bundle.manifest().depth);
        let mut rules = [&secret.rules[..], &own_lists, &secret.screens].concat();
        overrides.apply(&mut rules);
        // An override is for the public rule. Its copy must still only change bits.
        rules.splice(secret.rules.len()..secret.rules.len(), secret.copies.iter().cloned());
        if !secret.screens.is_empty() {
            rules.extend(for_their_bits(&secret.written, &secret.rules));
            // Plaintext is judged before its tags come, and a `pass` rule must still go first.
            let passes = (secret.rules.iter().chain(&secret.copies))
                .filter(|rule| (rule.action, rule.stage) == (Action::Pass, Stage::Tags));
            rules.extend(passes.map(|rule| Rule { stage: Stage::Plaintext, ..rule.clone() }));
        }
        let rules = Arc::new(rules);
        let at = |stage| {
            let wanted = |rule: &Rule| rule.stage == stage && overrides.keeps(rule);
            Program::new(rules.clone(), wanted, memory.clone())
        };
        let on_tags = at(Stage::Tags);
        let covers = secret.covers.iter().filter_map(|cover| {
            Some((
                *on_tags.keyword_numbers.get(&cover.keyword)?,
                cover.keyword.text.len(),
                &cover.fragments[..],
            ))
        });
        let screening =
            || ScreeningIndex::new(&on_tags, &secret.screening, &bundle.manifest().asking).into();
        Self {
            hits: HitIndex::new(covers).into(),
            screening: (bundle.manifest().profile == Profile::Screened).then(screening),
            on_tags: on_tags.into(),
            on_handshake: TextRules::of(at(Stage::Handshake), depth),
            on_plaintext: (!secret.screens.is_empty())
                .then(|| TextRules::of(at(Stage::Plaintext), depth)),
            on_hosts: (reports_hosts || !own_lists.is_empty())
                .then(|| TextRules::of(at(Stage::Hosts), depth)),
            reports: (bundle.manifest().has_reports()).then(|| {
                ReportIndex::new(rules.clone(), &overrides, reports_hosts, memory.clone()).into()
            }),
            first_screen: secret.rules.len() + secret.copies.len() + own_lists.len(),
            retained: Retention::default(),
            written: secret.written.clone(),
            own_lists,
            home_net: secret.home_net.clone(),
            overrides,
            on_cleartext: OnceLock::new(),
        }
    }

    /// The rules that a blind connection's findings refer to.
    pub fn rules(&self) -> &[Rule] {
        self.on_tags.rules()
    }

    /// What judges the reports, if endpoints make any.
    pub fn reports(&self) -> Option<&Arc<ReportIndex>> {
        self.reports.as_ref()
    }

    /// Matches only the lists of domains against `host`.
    pub fn judge_host(
        &self,
        flow: Flow,
        enforcement: Enforcement,
        exceptions: Option<Arc<Exceptions>>,
        host: &str,
    ) -> Vec<Finding> {
        let Some(lists) = &self.on_hosts else { return Vec::new() };
        let mut evaluator = lists.evaluator(flow, enforcement);
        evaluator.exceptions = exceptions;
        Hosts::new(evaluator).judge(0, host)
    }

    /// `HOME_NET`, if the operator has set it.
    pub fn home_net(&self) -> Option<&HomeNet> {
        self.home_net.as_ref()
    }

    /// Whether these rules block exactly what the rules of `other` block.
    pub fn blocks_like(&self, other: &Self, enforcement: Enforcement) -> bool {
        let (ours, theirs) = (self.blocking(), other.blocking());
        // A rule that is written the same may run otherwise, as under another profile.
        let runs = |deployed: &Self| {
            let drops = deployed.rules().iter().filter(|rule| rule.action == Action::Drop);
            Vec::from_iter(drops.map(|rule| (rule.id(), rule.weakened.clone())))
        };
        let has_drops = ours.iter().chain(&theirs).any(|(action, _)| *action == Action::Drop);
        enforcement == Enforcement::Alert
            || !has_drops
            || (self.on_handshake.depth() == other.on_handshake.depth()
                && runs(self) == runs(other)
                && ours.len() == theirs.len()
                && ours.iter().zip(&theirs).all(|(a, b)| a.0 == b.0 && a.1.matches_like(b.1)))
    }

    /// The written rules that decide what is blocked, each with its action under the overrides: the `drop`
    /// and `pass` rules, and those that change the bits which they depend on.
    fn blocking(&self) -> Vec<(Action, &Rule)> {
        let rules = self.written.iter().map(|rule| (self.overrides.action(rule), rule));
        let (mut blocking, mut others): (Vec<_>, Vec<_>) =
            rules.partition(|(action, _)| *action != Action::Alert);
        let mut known = 0;
        while known < blocking.len() {
            let tested = blocking[known..].iter().flat_map(|(_, rule)| rule.bit_names(true));
            let tested = HashSet::<_>::from_iter(tested.cloned());
            known = blocking.len();
            let changes_tested = |(_, rule): &mut (Action, &Rule)| {
                rule.bit_names(false).any(|name| tested.contains(name))
            };
            blocking.extend(others.extract_if(.., changes_tested));
        }
        blocking.sort_by_key(|(_, rule)| rule.id());
        blocking
    }

    /// The rules on handshakes, for TLS of which nothing else is known.
    pub fn on_handshake(&self) -> &TextRules {
        &self.on_handshake
    }

    /// Whether [`on_cleartext`](Self::on_cleartext) returns at once.
    pub fn has_cleartext_index(&self) -> bool {
        self.on_cleartext.get().is_some()
    }

    /// All rules as they were written, for connections with no TLS. The first call is slow, as it indexes them.
    pub fn on_cleartext(&self) -> &TextRules {
        let index = || {
            let mut rules = self.written.clone();
            if !self.own_lists.is_empty() {
                Arc::make_mut(&mut rules).extend_from_slice(&self.own_lists);
            }
            if !self.overrides.0.is_empty() {
                self.overrides.apply(&mut Arc::make_mut(&mut rules)[..]);
            }
            let program =
                Program::new(rules, |rule| self.overrides.keeps(rule), self.on_tags.memory.clone());
            TextRules::of(program, self.on_handshake.depth())
        };
        self.on_cleartext.get_or_init(index)
    }
}

/// Silent copies of the rules that change a connection's bits. A decrypted connection is read again from its
/// start, so they must run again, unless they run on its plaintext anyway.
fn for_their_bits<'a>(written: &'a [Rule], running: &'a [Rule]) -> impl Iterator<Item = Rule> + 'a {
    let runs_anyway = move |rule: &Rule| {
        running
            .binary_search_by_key(&rule.id(), Rule::id)
            .is_ok_and(|nth| running[nth].stage == Stage::Plaintext)
    };
    let changes_own = |rule: &Rule| {
        rule.bits.iter().any(|bit| bit.track == Track::Connection && !bit.operation.is_test())
    };
    let needed = written.iter().filter(move |rule| {
        changes_own(rule) && rule.protocol != Protocol::Tls && !runs_anyway(rule)
    });
    needed.cloned().map(|mut rule| {
        rule.bits.retain(|bit| bit.track == Track::Connection || bit.operation.is_test());
        Rule { action: Action::Alert, silent: true, rates: Vec::new(), is_public: false, ..rule }
    })
}

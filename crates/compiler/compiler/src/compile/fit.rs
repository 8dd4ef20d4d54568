//! Decides for each rule what it runs on, and what that changes.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use bb_public::MiddleboxBits;
use bb_rule::{Action, Rule, Stage, Unsupported};
use bb_ruleset::{Choices, KindNote, KindNotes, Picks, PriceSetter};

use super::grids::LaneId;
use super::kinds::{self, Dependencies};
use super::pick::Picker;
use super::stage::{Fitted, is_on_handshake};
use super::{bits, classic, public, secret};
use crate::RuleSet;

/// What becomes of a rule set under a profile.
#[derive(Default)]
pub struct Fitting {
    /// The rules of both kinds as they run, exact or weakened, by group and number.
    pub rules: Vec<Rule>,
    /// Secret copies of the public rules that secret rules depend on, by group and number.
    pub copies: Vec<Rule>,
    /// For each rule or copy that runs on plaintext, the keywords that are probable cause for it.
    pub screens: Vec<Rule>,
    /// The rules that are left out.
    pub unsupported: Vec<Unsupported>,
    /// Why rules that were given as public are secret, and which secret ones would run as public.
    pub notes: KindNotes,
    pub(crate) reports_hosts: bool,
    pub(crate) picks: Picks,
    pub(crate) price_setters: HashMap<LaneId, PriceSetter>,
}

/// Fits each rule to the chosen profile and privacy level, with the anchors that `picker` gives.
pub fn fit_with(set: &RuleSet, choices: &Choices, picker: Picker<'_>) -> Fitting {
    let shared = MiddleboxBits::of(set.rules().filter(|rule| rule.is_public));
    let fit_public = |rule: &Rule| public::fit(rule, choices.privacy, &shared);
    let is_pass = |rule: &Rule| rule.action == Action::Pass && fit_public(rule).is_ok();
    let mut notes = kinds::kept_secret(&Vec::from_iter(set.rules()), choices.privacy, is_pass);
    let written = Vec::from_iter(set.rules().map(|rule| with_kind(rule, &notes)));
    let (public, secret): (Vec<&Rule>, Vec<&Rule>) =
        written.iter().map(AsRef::as_ref).partition(|rule| rule.is_public);
    let lost = HashSet::from_iter(set.unsupported().flat_map(|rule| &rule.changed_bits));

    // The middlebox's side: the secret rules, and a copy of each public rule that they may need.
    let wanted = Dependencies::of(secret.iter().copied(), public.iter().copied(), is_pass);
    let originals = public.iter().filter(|rule| wanted.include(rule));
    let copies = Vec::from_iter(
        originals.map(|rule| wanted.copy(rule, wanted.include_passes() && is_pass(rule))),
    );
    let on_middlebox = Vec::from_iter(secret.iter().copied().chain(&copies));
    let mut picks = Picks::new();
    let mut fitted = secret::fit_each(&on_middlebox, choices, picker, &mut picks);
    for (rule, _) in secret.iter().zip(&fitted).filter(|(_, fitted)| fitted.is_err()) {
        let would_run = kinds::bar(rule, choices.privacy).is_none()
            && fit_public(rule).and_then(|rule| refuse_weakened(rule, choices)).is_ok();
        if would_run {
            notes.entry(rule.id()).or_insert(KindNote::WouldRunIfPublic);
        }
    }
    bits::weaken_dependants(&on_middlebox, &lost, &mut fitted, choices);
    let mut fitted = fitted.into_iter().map(|fitted| refuse_weakened(fitted?, choices));
    let mut outcomes = Vec::from_iter(fitted.by_ref().take(secret.len()));
    let copies = BTreeMap::from_iter(copies.iter().map(Rule::id).zip(fitted));

    // The endpoints' side. Only the secret rules that run need copies.
    let needed = Dependencies::of(outcomes.iter().flatten(), public.iter().copied(), is_pass);
    let mut fitted = Vec::from_iter(public.iter().map(|rule| {
        let fitted = fit_public(rule)?;
        if needed.include_passes()
            && (rule.action, fitted.stage) == (Action::Pass, Stage::Endpoints)
        {
            public::check_pass_copy(&fitted, &copies[&rule.id()])?;
        }
        Ok(fitted)
    }));
    bits::weaken_dependants(&public, &lost, &mut fitted, choices);
    public::weaken_across_clients(&mut fitted);
    let fitted = Vec::from_iter(fitted.into_iter().map(|fitted| refuse_weakened(fitted?, choices)));
    let copies = copies_that_run(copies.into_values().flatten(), &outcomes, &fitted);
    outcomes.extend(fitted);

    let (mut rules, mut unsupported) = (Vec::new(), Vec::from_iter(set.unsupported().cloned()));
    for outcome in outcomes {
        match outcome {
            Ok(rule) => rules.push(rule),
            Err(rule) => unsupported.push(rule),
        }
    }
    rules.sort_by_key(Rule::id);
    unsupported.sort_by_key(|rule| (rule.gid, rule.sid));
    let on_plaintext = rules.iter().chain(&copies).filter(|rule| rule.stage == Stage::Plaintext);
    let screens = on_plaintext.filter_map(classic::screen).collect();
    Fitting {
        rules,
        copies,
        screens,
        unsupported,
        notes,
        reports_hosts: set.reports_hosts(),
        picks,
        price_setters: HashMap::new(),
    }
}

/// A written rule, made secret if `notes` say that it is kept so.
pub fn with_kind<'a>(rule: &'a Rule, notes: &KindNotes) -> Cow<'a, Rule> {
    match rule.is_public && notes.contains_key(&rule.id()) {
        true => Cow::Owned(Rule { is_public: false, ..rule.clone() }),
        false => Cow::Borrowed(rule),
    }
}

/// Those of the fitted `copies` that a running `secret` rule needs. A copy passes only if its
/// `public` original does.
fn copies_that_run(
    copies: impl Iterator<Item = Rule>,
    secret: &[Fitted],
    public: &[Fitted],
) -> Vec<Rule> {
    let actions = public.iter().flatten().map(|rule| (rule.id(), rule.action));
    let actions = BTreeMap::from_iter(actions);
    let is_pass =
        |copy: &Rule| copy.action == Action::Pass && actions.get(&copy.id()) == Some(&Action::Pass);
    let runs_anyway = |copy: &Rule| is_on_handshake(copy) && actions.contains_key(&copy.id());
    let copies = Vec::from_iter(copies);
    let needed = Dependencies::of(secret.iter().flatten(), &copies, is_pass);
    let running = copies.iter().filter(|copy| needed.include(copy) && !runs_anyway(copy));
    running.map(|copy| needed.copy(copy, is_pass(copy))).collect()
}

fn refuse_weakened(rule: Rule, choices: &Choices) -> Fitted {
    // A `pass` rule that matched more would switch inspection off.
    let must_be_exact = choices.exact_only || rule.action == Action::Pass;
    if must_be_exact && rule.general_weaknesses().next().is_some() {
        let reason = format!("it would be weakened: {}", rule.describe_weaknesses());
        return Err(rule.unsupported(reason));
    }
    Ok(rule)
}

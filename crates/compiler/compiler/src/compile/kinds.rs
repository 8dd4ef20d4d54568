//! Decides which rules are public, and which of those the middlebox must also run for itself.
//!
//! An endpoint's report may be false, so nothing that a secret rule depends on may come from one.

use std::collections::HashSet;

use bb_manifest::Privacy;
use bb_public::part::privacy_of;
use bb_rule::{Action, Rule, Track};
use bb_ruleset::{KindNote, KindNotes};

use super::stage::is_on_handshake;

/// The public rules that some secret rules depend on, directly or not.
#[derive(Default)]
pub struct Dependencies<'a> {
    /// The groups and numbers of the public rules.
    ids: HashSet<(u32, u32)>,
    /// The bits that they and the secret rules test, each with whether it is a host's.
    tested: HashSet<(&'a String, bool)>,
    /// Whether one of them or of the secret rules reads encrypted traffic, so that a `pass` stops it.
    needs_passes: bool,
}

impl<'a> Dependencies<'a> {
    /// Finds those of the `public` rules that the `secret` ones depend on. `is_pass` says whether a
    /// public rule runs as a `pass` rule.
    pub fn of(
        secret: impl IntoIterator<Item = &'a Rule>,
        public: impl IntoIterator<Item = &'a Rule>,
        is_pass: impl Fn(&Rule) -> bool,
    ) -> Self {
        let mut found = Self::default();
        secret.into_iter().for_each(|rule| found.add_needs_of(rule));
        let may_be_needed = |rule: &&Rule| !rule.bits.is_empty() || rule.action == Action::Pass;
        let mut others = Vec::from_iter(public.into_iter().filter(may_be_needed));
        loop {
            let is_needed = |rule: &mut &Rule| {
                (found.needs_passes && is_pass(rule) && !is_on_handshake(rule))
                    || bits(rule, false).any(|bit| found.tested.contains(&bit))
            };
            let needed = Vec::from_iter(others.extract_if(.., is_needed));
            if needed.is_empty() {
                return found;
            }
            for rule in needed {
                found.ids.insert(rule.id());
                found.add_needs_of(rule);
            }
        }
    }

    /// Whether the secret rules depend on this public rule.
    pub fn include(&self, rule: &Rule) -> bool {
        self.ids.contains(&rule.id())
    }

    /// Whether the secret rules depend on the public `pass` rules.
    pub fn include_passes(&self) -> bool {
        self.needs_passes
    }

    /// A secret copy of a public rule. It changes only the bits that secret rules depend on, as
    /// reports change the others. It has no other effect, unless it `is_pass`.
    pub fn copy(&self, rule: &Rule, is_pass: bool) -> Rule {
        let mut copy = Rule { is_public: false, rates: Vec::new(), ..rule.clone() };
        if !is_pass {
            (copy.action, copy.silent) = (Action::Alert, true);
        }
        copy.bits.retain_mut(|bit| {
            let is_hosts = bit.track != Track::Connection;
            bit.names.retain(|name| self.tested.contains(&(name, is_hosts)));
            !bit.names.is_empty()
        });
        copy
    }

    fn add_needs_of(&mut self, rule: &'a Rule) {
        self.tested.extend(bits(rule, true));
        self.needs_passes |= !is_on_handshake(rule);
    }
}

/// Finds the rules that were given as public and must be secret, each with the reason.
pub fn kept_secret(
    rules: &[&Rule],
    privacy: Privacy,
    is_pass: impl Fn(&Rule) -> bool,
) -> KindNotes {
    let given = || rules.iter().copied().filter(|rule| rule.is_public);
    let mut notes =
        KindNotes::from_iter(given().filter_map(|rule| Some((rule.id(), bar(rule, privacy)?))));
    loop {
        let (public, secret): (Vec<&Rule>, Vec<&Rule>) =
            rules.iter().partition(|rule| rule.is_public && !notes.contains_key(&rule.id()));
        let changed = HashSet::<_>::from_iter(secret.iter().flat_map(|rule| bits(rule, false)));
        let tested = Dependencies::of(secret, public.iter().copied(), &is_pass).tested;
        let known = notes.len();
        for rule in public {
            if bits(rule, true).any(|bit| changed.contains(&bit)) {
                notes.insert(rule.id(), KindNote::TestsSecretBit);
            } else if bits(rule, true).any(|bit @ (_, is_hosts)| is_hosts && tested.contains(&bit))
            {
                notes.insert(rule.id(), KindNote::SharesHostBit);
            }
        }
        if notes.len() == known {
            return notes;
        }
    }
}

/// Why a rule cannot be public, whatever the other rules are.
pub fn bar(rule: &Rule, privacy: Privacy) -> Option<KindNote> {
    if rule.domains().is_some() {
        return Some(KindNote::ListsDomains);
    }
    (is_on_handshake(rule) && privacy_of([rule]) > privacy).then_some(KindNote::NeedsProbableCause)
}

/// The bits that a rule tests if `is_test`, or else changes, each with whether it is a host's.
fn bits(rule: &Rule, is_test: bool) -> impl Iterator<Item = (&String, bool)> {
    let uses = rule.bits.iter().filter(move |bit| bit.operation.is_test() == is_test);
    uses.flat_map(|bit| bit.names.iter().map(|name| (name, bit.track != Track::Connection)))
}

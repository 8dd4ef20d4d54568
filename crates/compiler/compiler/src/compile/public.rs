//! Public rules: endpoints run them as written, and report the matches.

use std::collections::HashSet;

use bb_manifest::{Buffer, Direction, Privacy};
use bb_public::MiddleboxBits;
use bb_public::part::needs_probable_cause;
use bb_rule::{
    Action, BitOperation, Rate, RateKind, Rule, Stage, Track, Traffic, Unsupported, Variant,
    Weakness,
};

use super::stage::{Fitted, fit_outside_tls, keep_variants, refuse_handshake_tests};
use crate::adapt;

const NEEDS_CAUSE: &str =
    "it has a pattern, byte test, transform or script, and so needs `--privacy probable-cause`";
const PASS_WITH_RATE: &str =
    "an endpoint decides a public `pass` rule by itself, and only the middlebox counts thresholds";
const PASS_WITH_HOST_BIT: &str =
    "an endpoint decides a public `pass` rule by itself, and only the middlebox knows hosts' bits";
const FIRST_MATCH_ONLY: &str =
    "outside HTTP only its first match is reported, which may come before its host's bit is set";
const OWN_COUNT: &str = "without a paired server, each client's downloads are counted apart";
const OWN_BIT: &str =
    "without a paired server, a download changes a server's bit only for that client";

/// Fits one public rule. `shared` has the bits that endpoints do not know.
pub fn fit(rule: &Rule, privacy: Privacy, shared: &MiddleboxBits) -> Fitted {
    if rule.action == Action::Pass && !rule.rates.is_empty() {
        return Err(rule.unsupported(PASS_WITH_RATE));
    }
    if rule.action == Action::Pass && shared.are_tested_by(rule) {
        return Err(rule.unsupported(PASS_WITH_HOST_BIT));
    }
    if let Some(fitted) = fit_outside_tls(rule) {
        let mut fitted = fitted?;
        adapt::note_changes_to_public_handshake(&mut fitted);
        return Ok(fitted);
    }
    refuse_handshake_tests(rule)?;
    let mut fitted = keep_variants(rule, Stage::Endpoints, |_, variant| {
        let is_allowed = privacy > Privacy::ExactMatch || !needs_probable_cause(rule, variant);
        is_allowed.then_some(()).ok_or(NEEDS_CAUSE)
    })?;
    let reads_stream = |variant: &Variant| variant.buffers().all(|buffer| buffer == Buffer::Raw);
    if !rule.protocol.is_web()
        && shared.are_tested_by(rule)
        && rule.variants.iter().any(reads_stream)
    {
        fitted.weakened.push(Weakness::missing(Traffic::All, FIRST_MATCH_ONLY));
    }
    Ok(fitted)
}

/// The refusal of a public `pass` rule, unless its secret `copy` passes just the same traffic.
pub fn check_pass_copy(rule: &Rule, copy: &Fitted) -> Result<(), Unsupported> {
    let difference = match copy {
        Ok(copy) if copy.weakened.iter().all(|how| rule.weakened.contains(how)) => return Ok(()),
        Ok(copy) => copy.describe_weaknesses(),
        Err(copy) => copy.reason.clone(),
    };
    Err(rule.unsupported(format!(
        "it must also stop the secret rules, and cannot run exactly as one of them: {difference}"
    )))
}

/// Weakens the rules that depend on what several clients download. A client's report of a download
/// may be false, so it changes bits and counts only for that client.
pub fn weaken_across_clients(fitted: &mut [Fitted]) {
    let weakness = |how| Weakness::missing(Traffic::All, how);
    let mut rules = Vec::from_iter(fitted.iter_mut().flatten());
    let mut unseen = HashSet::new();
    for rule in &mut rules {
        if rule.stage != Stage::Endpoints || rule.directions().all(|own| own == Direction::ToServer)
        {
            continue;
        }
        if rule.rates.iter().any(|rate| spans_clients(rate.track) && can_miss(rate)) {
            rule.weaken(Direction::ToClient, weakness(OWN_COUNT));
        }
        let changes =
            rule.bits.iter().filter(|bit| !bit.operation.is_test() && spans_clients(bit.track));
        let names = Vec::from_iter(changes.flat_map(|bit| bit.names.clone()));
        if !names.is_empty() {
            rule.weaken(Direction::ToClient, weakness(OWN_BIT));
        }
        unseen.extend(names);
    }
    // So are the rules that test such a bit, and those that test their bits in turn.
    let mut known = 0;
    while std::mem::replace(&mut known, unseen.len()) < unseen.len() {
        for rule in &mut rules {
            let tests = rule.bits.iter().filter(|bit| {
                bit.operation.is_test() && bit.names.iter().any(|name| unseen.contains(name))
            });
            let can_only_miss = tests.map(|bit| bit.operation == BitOperation::IsSet).min();
            let Some(still_blocks) = can_only_miss else { continue };
            rule.weakened.retain(|weakness| weakness.how != OWN_BIT);
            rule.weakened.push(Weakness { still_blocks, ..weakness(OWN_BIT) });
            unseen.extend(rule.bit_names(false).cloned());
        }
    }
}

/// Whether what a download changes under `track` concerns other clients too.
fn spans_clients(track: Track) -> bool {
    matches!(track, Track::Source | Track::Everyone)
}

/// Whether a match can go unlogged because too few others were counted.
fn can_miss(rate: &Rate) -> bool {
    match rate.kind {
        RateKind::Limit => false,
        RateKind::Threshold | RateKind::Both => rate.count > 1,
        RateKind::Beyond => true,
    }
}

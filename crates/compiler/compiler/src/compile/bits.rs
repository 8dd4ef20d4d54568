//! Weakens the rules that test a bit, as they are only as exact as the rules that change it.

use std::collections::{HashMap, HashSet};

use bb_manifest::{Direction, Profile};
use bb_rule::{Action, BitOperation, BitUse, Protocol, Rule, Stage, Track, Traffic, Weakness};
use bb_ruleset::Choices;

use super::classic;
use super::stage::Fitted;

const UNSURE: &str =
    "it tests a bit that may be changed out of order, or by a rule that is not exact";

const INHERITED: &str = "it tests a bit that a rule changes which is weakened there";

/// `fitted` follows the order of the `written` rules, which include all that change their bits, but
/// for the `lost` bits of rules that could not be read. Under `classic`, a rule on tags that cannot
/// rely on its bits moves to plaintext if it may.
pub fn weaken_dependants(
    written: &[&Rule],
    lost: &HashSet<&String>,
    fitted: &mut [Fitted],
    choices: &Choices,
) {
    let is_classic = choices.profile == Profile::Classic;
    let mut changers = HashMap::<&String, Vec<(usize, &Rule, &BitUse)>>::new();
    for (nth, rule) in written.iter().enumerate() {
        for bit in rule.bits.iter().filter(|bit| !bit.operation.is_test()) {
            bit.names
                .iter()
                .for_each(|name| changers.entry(name).or_default().push((nth, rule, bit)));
        }
    }
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for nth in 0..fitted.len() {
            let Ok(tester) = &fitted[nth] else { continue };
            let mut found = Vec::new();
            let is_exact = |direction: &Direction| {
                !tester.general_weaknesses().any(|weakness| weakness.affects(*direction))
            };
            for test in tester.bits.iter().filter(|bit| bit.operation.is_test()) {
                let changes = || test.names.iter().filter_map(|name| changers.get(name)).flatten();
                for direction in tester.directions().filter(is_exact) {
                    let is_sure = !test.names.iter().any(|name| lost.contains(name))
                        && changes().all(|&(by, written, bit)| {
                            let running = fitted[by].as_ref().ok();
                            is_seen(tester, direction, written, running, bit, is_classic)
                        });
                    if !is_sure {
                        found.push((direction, Weakness::everywhere(UNSURE)));
                        continue;
                    }
                    for &(by, written, change) in changes() {
                        let changer = fitted[by].as_ref().unwrap_or(written);
                        let passed_on = inherited(tester, test, changer, change);
                        found.extend(passed_on.map(|weakness| (direction, weakness)));
                    }
                }
            }
            let is_unsure = found.iter().any(|(_, weakness)| weakness.how == UNSURE);
            let moved = (is_unsure && is_classic && tester.stage == Stage::Tags)
                .then(|| classic::on_plaintext(written[nth], choices))
                .flatten();
            if let Some(moved) = moved {
                fitted[nth] = Ok(moved);
                has_changed = true;
            } else if let Ok(tester) = &mut fitted[nth] {
                for (direction, weakness) in found {
                    has_changed |= tester.weaken(direction, weakness);
                }
            }
        }
    }
}

/// The weaknesses that a test of a bit takes on from a rule that changes the bit, and that is
/// weakened on some traffic only.
fn inherited(
    tester: &Rule,
    test: &BitUse,
    changer: &Rule,
    change: &BitUse,
) -> impl Iterator<Item = Weakness> {
    // A bit that is set too seldom can only make such a test miss.
    let can_only_miss =
        (test.operation, change.operation) == (BitOperation::IsSet, BitOperation::Set);
    let partial = changer.weakened.iter().filter(|weakness| weakness.traffic != Traffic::All);
    partial.map(move |weakness| {
        let still_blocks =
            weakness.still_blocks && (can_only_miss || weakness.traffic == Traffic::Proxied);
        // A host's bit reaches other connections, and a `pass` rule must never match more.
        if !still_blocks && (change.track != Track::Connection || tester.action == Action::Pass) {
            return Weakness::everywhere(UNSURE);
        }
        Weakness { still_blocks, ..Weakness::missing(weakness.traffic, INHERITED) }
    })
}

/// Whether `tester` sees, in `direction`, a rule's change of `bit` just as it would in plaintext.
fn is_seen(
    tester: &Rule,
    direction: Direction,
    written: &Rule,
    running: Option<&Rule>,
    bit: &BitUse,
    is_classic: bool,
) -> bool {
    let exact = running.filter(|rule| rule.general_weaknesses().next().is_none());
    // Rules that match in one batch are not ordered by their bytes, so no order may matter.
    let is_unordered =
        bit.operation == BitOperation::Set && written.directions().all(|own| own != direction);
    let is_apart =
        |one: &Rule, other: &Rule| one.protocol == Protocol::Tls && other.protocol.is_web();
    // An endpoint reports matches in the order that plaintext has.
    let is_reported_in_order = tester.stage == Stage::Endpoints
        && exact.is_some_and(|rule| rule.stage == Stage::Endpoints);
    match tester.stage {
        _ if bit.track != Track::Connection => {
            is_reported_in_order || (exact.is_some() && is_unordered)
        }
        _ if is_apart(tester, written) || is_apart(written, tester) => true,
        // Each stage has its own bits. In plaintext, every rule that changes one runs for that.
        Stage::Plaintext => {
            written.general_weaknesses().next().is_none()
                && written.protocol != Protocol::Tls
                && written.conditions.is_empty()
        }
        Stage::Handshake | Stage::Endpoints | Stage::Hosts => {
            exact.is_some_and(|rule| rule.stage == tester.stage)
        }
        // Under `screened` one evaluator tries all rules, in the order that plaintext has.
        Stage::Tags => {
            exact.is_some_and(|rule| rule.stage == Stage::Tags) && (is_unordered || !is_classic)
        }
    }
}

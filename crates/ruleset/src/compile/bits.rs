//! A rule that tests a bit is only as exact as the rules that change it.

use std::collections::{HashMap, HashSet};

use bb_manifest::Profile;

use super::{Choices, classic};
use crate::{BitOperation, BitUse, Protocol, Rule, RuleSet, Stage, Track, Unsupported};

const UNSURE: &str =
    "it tests a bit that may be changed out of order, or by a rule that is not exact";

type Fitted = Result<Rule, Unsupported>;

/// `fitted` follows the order of the set's rules. Under `classic`, a rule on tags that cannot rely on
/// its bits moves to plaintext if it may.
pub fn weaken_dependants(set: &RuleSet, fitted: &mut [Fitted], choices: &Choices) {
    let (written, is_classic) = (Vec::from_iter(set.rules()), choices.profile == Profile::Classic);
    let lost: HashSet<_> = set.unsupported().flat_map(|rule| &rule.changed_bits).collect();
    let mut changers = HashMap::<&String, Vec<(usize, &Rule, &BitUse)>>::new();
    for (nth, rule) in set.rules().enumerate() {
        for bit in rule.bits.iter().filter(|bit| !bit.operation.is_test()) {
            bit.names
                .iter()
                .for_each(|name| changers.entry(name).or_default().push((nth, rule, bit)));
        }
    }
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for nth in 0..fitted.len() {
            let Some(tester) = fitted[nth].as_ref().ok().filter(|rule| rule.weakened.is_empty())
            else {
                continue;
            };
            let is_sure = |name| {
                let mut changes = changers.get(name).into_iter().flatten();
                !lost.contains(name)
                    && changes.all(|&(by, written, bit)| {
                        is_seen(tester, written, fitted[by].as_ref().ok(), bit, is_classic)
                    })
            };
            if tester.bit_names(true).all(is_sure) {
                continue;
            }
            let moved = (is_classic && tester.stage == Stage::Tags)
                .then(|| classic::on_plaintext(written[nth], choices))
                .flatten();
            fitted[nth] =
                Ok(moved
                    .unwrap_or_else(|| Rule { weakened: vec![UNSURE.into()], ..tester.clone() }));
            has_changed = true;
        }
    }
}

/// Whether `tester` sees a rule's change of `bit` just as it would in plaintext.
fn is_seen(
    tester: &Rule,
    written: &Rule,
    running: Option<&Rule>,
    bit: &BitUse,
    is_classic: bool,
) -> bool {
    let exact = running.filter(|rule| rule.weakened.is_empty());
    // Rules that match in one batch are not ordered by their bytes, so no order may matter.
    let is_unordered = bit.operation == BitOperation::Set
        && written
            .variants
            .iter()
            .all(|own| tester.variants.iter().all(|other| other.direction != own.direction));
    let is_apart =
        |one: &Rule, other: &Rule| one.protocol == Protocol::Tls && other.protocol.is_web();
    match tester.stage {
        _ if bit.track != Track::Connection => exact.is_some() && is_unordered,
        _ if is_apart(tester, written) || is_apart(written, tester) => true,
        // Each stage has its own bits. In plaintext, every rule that changes one runs for that.
        Stage::Plaintext => {
            written.weakened.is_empty()
                && written.protocol != Protocol::Tls
                && written.conditions.is_empty()
        }
        Stage::Handshake => exact.is_some_and(|rule| rule.stage == Stage::Handshake),
        // Under `screened` one evaluator tries all rules, in the order that plaintext has.
        Stage::Tags => {
            exact.is_some_and(|rule| rule.stage == Stage::Tags) && (is_unordered || !is_classic)
        }
    }
}

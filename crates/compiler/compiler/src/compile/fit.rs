//! Decides for each rule what it runs on, and what that changes.

use bb_harmless::Model;
use bb_manifest::{Buffer, Profile};
use bb_rule::{
    Action, Condition, Packet, PacketTest, Protocol, Rule, Stage, Track, Unsupported, Variant,
};
use bb_ruleset::{Choices, Picks};

use super::pick::{self, Picker};
use super::{bits, classic, screened};
use crate::RuleSet;

/// Items of all lists that get an entry, under the `table` suite and under `garbled`.
const MAX_LISTED: [usize; 2] = [750_000, 1024];

/// What becomes of a rule set under a profile.
#[derive(Default)]
pub struct Fitting {
    /// The rules as they run, exact or weakened.
    pub rules: Vec<Rule>,
    /// For each rule that runs on plaintext, the keywords that are probable cause for it.
    pub screens: Vec<Rule>,
    /// The rules that are left out.
    pub unsupported: Vec<Unsupported>,
    pub(crate) picks: Picks,
}

/// Fits each rule to the chosen profile and privacy level. Anchors are those that are rare by `harmless`.
pub fn fit(set: &RuleSet, choices: &Choices, harmless: &Model) -> Fitting {
    fit_with(set, choices, &|rule, nth| {
        pick::best(rule, &rule.variants[nth], choices.is_lean, harmless)
    })
}

pub fn fit_with(set: &RuleSet, choices: &Choices, picker: Picker<'_>) -> Fitting {
    let mut fitting =
        Fitting { unsupported: set.unsupported().cloned().collect(), ..Fitting::default() };
    let written = Vec::from_iter(set.rules());
    let mut list_room = MAX_LISTED[usize::from(!choices.uses_table)];
    let fit_alone = |rule: &&Rule| {
        fit_in_any_profile(rule, &mut list_room).unwrap_or_else(|| match choices.profile {
            Profile::Classic => classic::fit(rule, choices),
            _ => screened::fit(rule, choices, picker, &mut fitting.picks),
        })
    };
    let mut fitted: Vec<_> = written.iter().map(fit_alone).collect();
    bits::weaken_dependants(set, &mut fitted, choices);

    for outcome in fitted {
        match outcome {
            // A `pass` rule that matched more would switch inspection off.
            Ok(rule)
                if rule.general_weaknesses().next().is_some()
                    && (choices.exact_only || rule.action == Action::Pass) =>
            {
                let reason = format!("it would be weakened: {}", rule.describe_weaknesses());
                fitting.unsupported.push(rule.unsupported(reason));
            }
            Ok(rule) => {
                fitting.screens.extend(
                    Some(&rule)
                        .filter(|rule| rule.stage == Stage::Plaintext)
                        .and_then(classic::screen),
                );
                fitting.rules.push(rule);
            }
            Err(unsupported) => fitting.unsupported.push(unsupported),
        }
    }
    fitting.unsupported.sort_by_key(|rule| (rule.gid, rule.sid));
    fitting
}

/// Fits a rule that runs alike under every profile. `None` for any other rule.
fn fit_in_any_profile(rule: &Rule, list_room: &mut usize) -> Option<Result<Rule, Unsupported>> {
    let has_own_bits = rule.bits.iter().any(|bit| bit.track == Track::Connection);
    let is_on_addresses = rule.protocol == Protocol::Any
        && rule.is_bare()
        && !(has_own_bits && rule.conditions.is_empty())
        && rule.conditions.iter().all(|condition| matches!(condition, Condition::Packet(_)));
    let packets = if is_on_addresses {
        &[Packet::DATA, Packet::SYN, Packet::SYN_ACK][..]
    } else {
        &[Packet::DATA]
    };
    if !fits_packets(rule, packets) {
        return Some(Err(rule.unsupported("it tests TCP headers, which a relay does not see")));
    }
    if is_on_addresses || rule.protocol == Protocol::Tls {
        return Some(Ok(Rule { stage: Stage::Handshake, ..rule.clone() }));
    }
    // A sender could put its text behind an attack, in the same batch.
    if rule.action == Action::Pass
        && rule.variants.iter().flat_map(Variant::buffers).any(Buffer::is_streamed)
    {
        return Some(Err(
            rule.unsupported("a `pass` rule can read only a head, so other rules still apply")
        ));
    }
    let tests = rule.variants.first()?.buffer_tests.first()?;
    Some(match list_room.checked_sub(tests.listing()?.items().len()) {
        Some(left) => {
            *list_room = left;
            Ok(Rule { stage: Stage::Tags, ..rule.clone() })
        }
        None if tests.buffer == Buffer::Host => {
            let reason = "the lists are too long for this suite, so inside TLS only the server name is matched, and not each Host";
            Err(Unsupported { has_stand_in: true, ..rule.unsupported(reason) })
        }
        None => Err(rule.unsupported("the lists are too long for this suite")),
    })
}

/// Whether the rule's packet tests hold for one of `packets`, which stand in for the packets not seen.
fn fits_packets(rule: &Rule, packets: &[Packet]) -> bool {
    let holds = |condition: &Condition, packet| match condition {
        Condition::Packet(test @ PacketTest::Flags { .. }) => test.holds(packet),
        other => !matches!(other, Condition::Packet(_)),
    };
    packets.iter().any(|packet| rule.conditions.iter().all(|condition| holds(condition, packet)))
}

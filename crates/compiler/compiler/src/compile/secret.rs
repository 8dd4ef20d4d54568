//! Secret rules: the middlebox runs them, on tags or after probable cause.

use bb_manifest::{Buffer, Profile};
use bb_rule::{Action, Rule, Stage, Unsupported, Variant};
use bb_ruleset::{Choices, Picks};

use super::pick::Picker;
use super::stage::{Fitted, fit_outside_tls};
use super::{classic, screened};

/// Items of all lists that get an entry, under the `table` suite and under `garbled`.
const MAX_LISTED: [usize; 2] = [750_000, 1024];

/// Fits each of `rules` by itself, and adds the anchors that it gets to `picks`.
pub fn fit_each(
    rules: &[&Rule],
    choices: &Choices,
    picker: Picker<'_>,
    picks: &mut Picks,
) -> Vec<Fitted> {
    let mut list_room = MAX_LISTED[usize::from(!choices.uses_table)];
    let fit = |rule: &&Rule| {
        fit_in_any_profile(rule, &mut list_room).unwrap_or_else(|| match choices.profile {
            Profile::Classic => classic::fit(rule, choices),
            _ => screened::fit(rule, choices, picker, picks),
        })
    };
    rules.iter().map(fit).collect()
}

/// Fits a rule that runs alike under every profile. `None` for any other rule.
fn fit_in_any_profile(rule: &Rule, list_room: &mut usize) -> Option<Fitted> {
    if let Some(fitted) = fit_outside_tls(rule) {
        return Some(fitted);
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

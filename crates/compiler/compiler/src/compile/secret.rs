//! Secret rules: the middlebox runs them, on tags or after probable cause.

use std::borrow::Cow;

use bb_manifest::{Buffer, Profile};
use bb_rule::{Action, Condition, Rule, Stage, Unsupported, Variant};
use bb_ruleset::{Choices, Picks};

use super::pick::Picker;
use super::stage::{Fitted, fit_outside_tls};
use super::{classic, screened};

/// The URLs of all lists that get an entry, under the `table` suite and under `garbled`.
const MAX_URLS: [usize; 2] = [750_000, 1024];

/// Fits each of `rules` by itself, and adds the anchors that it gets to `picks`.
pub fn fit_each(
    rules: &[&Rule],
    choices: &Choices,
    picker: Picker<'_>,
    picks: &mut Picks,
) -> Vec<Fitted> {
    let mut url_room = MAX_URLS[usize::from(!choices.uses_table)];
    let fit = |rule: &&Rule| {
        fit_in_any_profile(rule, &mut url_room).unwrap_or_else(|| match choices.profile {
            Profile::Classic => classic::fit(&*without_text(rule)?, choices),
            _ => screened::fit(rule, choices, picker, picks),
        })
    };
    rules.iter().map(fit).collect()
}

/// `rule` as it runs under `classic`, which has no previews.
fn without_text(rule: &Rule) -> Result<Cow<'_, Rule>, Unsupported> {
    if !rule.reads_previews() {
        return Ok(Cow::Borrowed(rule));
    }
    let mut kept = rule.clone();
    kept.variants.retain(|variant| {
        !variant.buffers().any(|own| matches!(own, Buffer::Text | Buffer::QueryText))
    });
    match kept.variants.is_empty() {
        true => {
            Err(rule.unsupported("under `classic`, only public rules read `http.request_text`"))
        }
        false => Ok(Cow::Owned(kept)),
    }
}

/// Fits a rule that runs alike under every profile. `None` for any other rule.
fn fit_in_any_profile(rule: &Rule, url_room: &mut usize) -> Option<Fitted> {
    if let Some(fitted) = fit_outside_tls(rule) {
        return Some(fitted);
    }
    let needs_endpoint = |own: &Condition| {
        matches!(own, Condition::Frame(..) | Condition::Application(..) | Condition::AllParts(_))
    };
    if rule.conditions.iter().any(needs_endpoint) {
        return Some(Err(
            rule.unsupported("only a public rule can test frames, protocols or both directions")
        ));
    }
    // A sender could put its text behind an attack, in the same batch.
    if rule.action == Action::Pass
        && rule.variants.iter().flat_map(Variant::buffers).any(Buffer::is_streamed)
    {
        return Some(Err(
            rule.unsupported("a `pass` rule can read only a head, so other rules still apply")
        ));
    }
    if rule.domains().is_some() {
        return Some(Ok(Rule { stage: Stage::Hosts, ..rule.clone() }));
    }
    Some(match url_room.checked_sub(rule.urls()?.items().len()) {
        Some(left) => {
            *url_room = left;
            Ok(Rule { stage: Stage::Tags, ..rule.clone() })
        }
        None => Err(rule.unsupported("the lists of URLs are too long for this suite")),
    })
}

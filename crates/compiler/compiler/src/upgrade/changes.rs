//! Says which rules run differently after an upgrade.

use std::collections::HashMap;

use bb_manifest::Buffer;
use bb_rule::{Action, Place, Protocol, Rule, Stage, Test, Versions};

use super::Earlier;
use crate::Fitting;

/// A rule that no longer runs as it did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The rule's group and number.
    pub id: (u32, u32),
    /// Where the rule was written.
    pub place: Place,
    /// A sentence for each way in which the rule runs differently.
    pub differences: Vec<String>,
}

pub(super) fn between(earlier: &Earlier, fitting: &Fitting) -> Vec<Change> {
    let ran: HashMap<_, _> = earlier.running.iter().map(|rule| (rule.id(), rule)).collect();
    let has_lists = fitting.rules.iter().any(Rule::is_from_list);
    let running = fitting.rules.iter().map(|rule| {
        let differences = match ran.get(&rule.id()) {
            Some(before) => differences(before, rule, has_lists),
            None => vec!["it was left out, and now runs".into()],
        };
        Change { id: rule.id(), place: rule.place.clone(), differences }
    });
    let lost = fitting.unsupported.iter().filter(|rule| ran.contains_key(&(rule.gid, rule.sid)));
    let lost = lost.map(|rule| Change {
        id: (rule.gid, rule.sid),
        place: rule.place.clone(),
        differences: vec![format!("it is now left out, as {}", rule.reason)],
    });
    let mut changes =
        Vec::from_iter(running.chain(lost).filter(|change| !change.differences.is_empty()));
    changes.sort_by_key(|change| change.id);
    changes
}

fn differences(before: &Rule, now: &Rule, has_lists: bool) -> Vec<String> {
    let mut found = Vec::new();
    for direction in now.directions().filter(|_| now.action == Action::Drop) {
        if now.is_reliable(direction, false) && !before.is_reliable(direction, false) {
            found.push(format!("it only alerted, and now blocks {direction}"));
        }
    }
    if now.variants.iter().any(|variant| variant.versions == Versions::Http2) {
        found.push("it now also reads the headers of HTTP/2 and HTTP/3".into());
    }
    let is_new = |how: &str| before.weakened.iter().all(|known| known.how != how);
    for weakness in now.weakened.iter().filter(|weakness| is_new(&weakness.how)) {
        let was_blocking = now.action == Action::Drop && before.is_always_reliable();
        let effect =
            if was_blocking && !weakness.still_blocks { ", so it only alerts" } else { "" };
        found.push(format!("it is now weakened ({weakness}){effect}"));
    }
    if (before.stage, now.stage) == (Stage::Tags, Stage::Plaintext) {
        found.push("it now runs only after probable cause".into());
    }
    if !now.is_from_list() && reads_normalised_spelling(now) {
        found.push(
            "it may look for a spelling that `http.uri` now normalises, and that `http.uri.raw` keeps"
                .into(),
        );
    }
    if has_lists && now.action == Action::Pass && now.protocol != Protocol::Tls && !now.is_bare() {
        found.push("it now exempts only its own exchange from keywords and lists".into());
    }
    found
}

/// Whether the rule looks in the URI for a backslash, a `%u` escape, or a character that stands for another.
fn reads_normalised_spelling(rule: &Rule) -> bool {
    let is_normalised = |text: &[u8]| {
        let path = text.split(|&byte| byte == b'?').next().unwrap_or_default();
        bb_fields::plain_path_characters(path) != path
            || text.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"%u"))
    };
    let is_in_test = |test: &Test| match test {
        Test::Content { keyword, .. } => is_normalised(&keyword.text),
        Test::Regex { pattern, .. } => {
            let pattern = pattern.to_ascii_lowercase();
            [r"\x5c", "%u", r"\x25u"].iter().any(|spelling| pattern.contains(spelling))
        }
        _ => false,
    };
    rule.variants.iter().any(|variant| {
        let mut contents = variant.contents.iter().filter(|own| own.buffer == Buffer::Uri);
        let buffer_tests = variant.buffer_tests.iter().filter(|own| own.buffer == Buffer::Uri);
        contents.any(|content| is_normalised(&content.keyword.text))
            || buffer_tests.flat_map(|tests| &tests.tests).any(is_in_test)
    })
}

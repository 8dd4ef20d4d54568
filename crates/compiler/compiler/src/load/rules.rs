//! Loads files of rules, as `suricata-update`'s filters select and change them.

use std::collections::btree_map::Entry;
use std::collections::{HashMap, HashSet};

use bb_rule::{Action, BitOperation, Place, Rule, RuleId, Unsupported};

use super::{RuleSet, of_kind};
use crate::BadLine;
use crate::config::Config;
use crate::selection::{Candidate, Effect};
use crate::snort::{self, Context, Parsed};
use crate::sources::Attachments;

impl RuleSet {
    pub(super) fn add_snort(
        &mut self,
        file: &str,
        text: &str,
        is_public: bool,
        attachments: Attachments<'_>,
    ) {
        self.selection.note_file(file);
        let mut lines = Vec::from_iter(snort::rule_lines(text).into_iter().map(|l| (l, true)));
        let is_wanted =
            |(_, text): &(_, String)| !self.selection.is_empty() || text.contains("bits:");
        lines
            .extend(snort::commented_rules(text).into_iter().filter(is_wanted).map(|l| (l, false)));
        for ((line, written), is_on) in lines {
            let id = (!self.selection.is_empty()).then(|| snort::identify(&written)).flatten();
            let (id, rev) = id.unwrap_or((RuleId(0, 0), 0));
            let candidate = Candidate { id, rev, file, text: &written };
            let text = self.selection.modify(&candidate);
            // As in `suricata-update`, enabling beats disabling.
            let has = |effect| self.selection.has(effect, &candidate);
            let is_selected = (is_on && !has(Effect::Disable)) || has(Effect::Enable);
            let (text, is_selected) = match text.strip_prefix('#').filter(|_| *text != written) {
                Some(commented) => (commented, false),
                None => (&*text, is_selected),
            };
            let (drops, place) = (has(Effect::Drop), Place { file: file.into(), line });
            let Config { variables, classes, .. } = &self.config;
            let context = Context {
                variables,
                classes,
                attachments,
                datasets: &self.datasets,
                file,
                is_public,
            };
            match snort::parse(text, place.clone(), &context).map(|own| of_kind(own, is_public)) {
                Ok(parsed) if is_selected => self.insert(dropping(parsed, drops), text),
                Ok((_, rule)) => (self.disabled_setters)
                    .extend(rule.ok().filter(|rule| rule.bit_names(false).next().is_some())),
                Err((span, cause)) if is_on && is_selected => {
                    self.bad_lines.push(BadLine::new(place, cause, text, span))
                }
                Err(_) => {}
            }
        }
    }

    /// A rule that is off still runs, with no alert, if one that is on tests a bit that it changes.
    pub(super) fn enable_needed_setters(&mut self) {
        while !self.disabled_setters.is_empty() {
            let tested: HashSet<_> =
                self.rules().flat_map(|rule| rule.bit_names(true)).cloned().collect();
            let is_needed =
                |rule: &mut Rule| rule.bit_names(false).any(|name| tested.contains(name));
            let needed = Vec::from_iter(self.disabled_setters.extract_if(.., is_needed));
            if needed.is_empty() {
                self.disabled_setters = Vec::new();
            }
            for rule in needed {
                let mut rule = Rule { action: Action::Alert, silent: true, ..rule };
                self.rarities.rate(&mut rule);
                if let Entry::Vacant(slot) = self.by_id.entry(rule.id()) {
                    slot.insert((rule.rev, Ok(rule)));
                    self.revived += 1;
                }
            }
        }
    }

    /// Reports each rule that can never match, as only a commented-out rule sets a bit that it needs.
    pub(super) fn refuse_unset_bits(&mut self) {
        let setters = std::mem::take(&mut self.disabled_setters);
        let setters =
            setters.iter().flat_map(|rule| rule.bit_names(false).map(|name| (name, &rule.place)));
        let setters = HashMap::<_, _>::from_iter(setters);
        let lost = self.unsupported().flat_map(|rule| &rule.changed_bits);
        let set = HashSet::<_>::from_iter(
            self.rules().flat_map(|rule| rule.bit_names(false)).chain(lost),
        );
        let fault = |rule: &Rule| {
            let needed = rule.bits.iter().filter(|bit| bit.operation == BitOperation::IsSet);
            let unset = needed.filter(|bit| !bit.names.iter().any(|name| set.contains(name)));
            let (name, setter) =
                unset.flat_map(|bit| &bit.names).find_map(|name| setters.get_key_value(name))?;
            let cause = format!(
                "this rule never matches, as the bit {name} is set only at {setter}, which is commented out; uncomment that, or name it in --enable-conf"
            );
            Some((rule.place.clone(), cause))
        };
        for (place, cause) in Vec::from_iter(self.rules().filter_map(fault)) {
            self.refuse(place, "", cause);
        }
    }
}

/// Makes a rule that alerts drop, if it is to. As in `suricata-update`, one that logs nothing never does.
fn dropping(mut parsed: Parsed, drops: bool) -> Parsed {
    let (Ok(Rule { action, silent: false, .. }) | Err(Unsupported { action, .. })) = &mut parsed.1
    else {
        return parsed;
    };
    if drops && *action == Action::Alert {
        *action = Action::Drop;
    }
    parsed
}

//! Loads the middlebox's own lists of domains, and checks the names that the settings give to rules and lists.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use bb_classifier::Classifier;
use bb_compiler::{Inputs, Purpose, RuleSet};
use bb_files::words::unknown;
use bb_manifest::{Category, HostReports};
use bb_rule::{Domains, Protocol, Rule};
use bb_ruleset::Bundle;

use crate::settings::Lists;

/// The bad lines that are named for each kind of list.
const MAX_NAMED: usize = 20;

#[derive(Default)]
pub struct OwnLists {
    /// The rules of the lists to block.
    pub blocking: Vec<Rule>,
    pub allowed: Vec<Domains>,
    pub warnings: Vec<String>,
}

impl OwnLists {
    pub fn read(settings: &Lists, bundle: &Bundle) -> Result<Self> {
        let mut lists = Self::default();
        lists.blocking = lists.load(&settings.block_lists, &settings.categories, Purpose::Block)?;
        let allowing = lists.load(&settings.allow_lists, &[], Purpose::Allow)?;
        let one_each = allowing.iter().filter(|rule| rule.protocol == Protocol::Http);
        lists.allowed = one_each.filter_map(Rule::domains).cloned().collect();
        if !lists.blocking.is_empty() && bundle.manifest().host_reports == HostReports::Never {
            lists.warnings.push(
                "block_lists miss a request for a listed host on a connection to another; compile the bundle with --report-hosts".into(),
            );
        }
        Ok(lists)
    }

    /// Fails if a filter line names a category that no list has, as a misspelt one would block nothing.
    /// Otherwise returns a warning for each rule that a line names in vain.
    pub fn check_names(&self, classifier: &Classifier, bundle: &Bundle) -> Result<Vec<String>> {
        let rules = || bundle.secret().written.iter().chain(&self.blocking);
        let categories = BTreeSet::from_iter(rules().filter_map(Rule::list_category));
        let ids = HashSet::<_>::from_iter(rules().map(Rule::setting_id));
        let mut warnings = Vec::new();
        for line in classifier.filter_lines() {
            match line.categories().iter().find(|named| !categories.contains(named)) {
                Some(_) if categories.is_empty() => {
                    bail!("{line}: neither the bundle nor block_lists has any category")
                }
                Some(missing) => {
                    let known = Vec::from_iter(categories.iter().map(Category::as_str));
                    bail!("{line}: {}", unknown("category", missing.as_str(), &known));
                }
                None => {}
            }
            let unused = line.rules().iter().filter(|id| !ids.contains(id));
            warnings.extend(
                unused.map(|id| format!("{line}: there is no rule {id}, so that changes nothing")),
            );
        }
        Ok(warnings)
    }

    fn load(
        &mut self,
        paths: &[PathBuf],
        categories: &[Category],
        purpose: Purpose,
    ) -> Result<Vec<Rule>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let inputs = Inputs {
            rules: paths.into(),
            categories: categories.into(),
            purpose,
            ..Inputs::default()
        };
        let set = RuleSet::load(&inputs)?;
        if let Some(rule) = set.rules().find(|rule| rule.list_category().is_none()) {
            bail!(
                "{}: this is a rule, and rules must be signed; give it to `bb-rules compile`",
                rule.place
            );
        }
        self.warnings.extend(bb_rule_cli::notes(&set));
        let bad = set.bad_lines();
        self.warnings.extend(
            bad.iter().take(MAX_NAMED).map(|line| bb_rule_cli::printable(&line.to_string())),
        );
        if bad.len() > MAX_NAMED {
            self.warnings.push(format!("{} more lines list nothing", bad.len() - MAX_NAMED));
        }
        let (domains, urls): (Vec<_>, Vec<_>) =
            set.into_rules().into_iter().partition(|rule| rule.domains().is_some());
        if !urls.is_empty() {
            let files =
                Vec::from_iter(urls.iter().map(|rule| bb_rule_cli::printable(&rule.place.file)))
                    .join(", ");
            self.warnings.push(match purpose {
                Purpose::Block => format!("the URLs and networks in {files} are not blocked, as lists of those must be signed; give them to `bb-rules compile`"),
                Purpose::Allow => format!("the URLs and networks in {files} are not allowed by this, as an allow list takes only domains"),
            });
        }
        Ok(domains)
    }
}

mod configs;
mod rules;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use bb_files::FileError;
use bb_manifest::Category;
use bb_rule::{List, Place, Rule, RuleId, Unsupported};

use crate::bad_line::BadLine;
use crate::categories::{Picker, Purpose};
use crate::config::Config;
use crate::keywords::ListKind;
use crate::lists::{ListFile, category_of, full_name};
use crate::rarity::Rarities;
use crate::selection::{Effect, Selection};
use crate::snort::{self, Datasets, Parsed};
use crate::sources::{self, Attachment, Source};
use crate::{keywords, limits};

const UNMATCHED: &str = "this names none of the rule files. `suricata-update` merges its sources into one file, so give them apart, or give it this filter";

/// The files and variables that a [`RuleSet`] is loaded from.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// Secret rules, or lists of domains and URLs: files, folders or tar archives.
    pub rules: Vec<PathBuf>,
    /// Lists of secret keywords.
    pub keywords: Vec<PathBuf>,
    /// Lists of secret keywords that are looked for only in what clients send.
    pub upload_keywords: Vec<PathBuf>,
    /// Public rules, or lists of URLs, which endpoints fetch and run. A file that is also given as
    /// secret stays so.
    pub public_rules: Vec<PathBuf>,
    /// Lists of public keywords. A file that is also given as secret stays so.
    pub public_keywords: Vec<PathBuf>,
    /// `suricata.yaml`, `snort.conf`, `classification.config` or `threshold.config`.
    pub configs: Vec<PathBuf>,
    /// Variables, which override those of the configuration and the defaults.
    pub variables: Vec<(String, String)>,
    /// `suricata-update`'s `enable.conf`, `disable.conf`, `drop.conf` and `modify.conf`.
    pub filters: Vec<(Effect, PathBuf)>,
    /// The categories to take from folders and archives of lists. If empty, all are taken.
    pub categories: Vec<Category>,
    /// What the lists of domains are for.
    pub purpose: Purpose,
    /// Whether endpoints are to report hosts even if no list is given, for the middlebox's own lists.
    pub reports_hosts: bool,
}

/// Rules gathered from any number of files. A bad line is noted, and the others load.
#[derive(Default)]
pub struct RuleSet {
    config: Config,
    by_id: BTreeMap<(u32, u32), Parsed>,
    selection: Selection,
    /// Rules that are switched off, and change a bit that another may need.
    disabled_setters: Vec<Rule>,
    /// How many of those run all the same.
    revived: usize,
    datasets: Datasets,
    keyword_count: u32,
    /// The name and the first file of each category, by its id.
    categories: HashMap<RuleId, (Category, String)>,
    /// Two files whose names differ, with the one category that they both give.
    merged: Vec<(Category, String, String)>,
    /// The files that were not read, by the reason.
    skipped: BTreeMap<&'static str, Vec<PathBuf>>,
    reports_hosts: bool,
    bad_lines: Vec<BadLine>,
    rarities: Rarities,
}

impl RuleSet {
    /// Loads the configuration, then the rules and the keywords.
    pub fn load(inputs: &Inputs) -> Result<Self, FileError> {
        let mut set = Self { reports_hosts: inputs.reports_hosts, ..Self::default() };
        let paths = inputs.rules.iter().chain(&inputs.public_rules);
        let sources = paths.map(|path| Source::open(path)).collect::<Result<Vec<_>, _>>()?;
        let named = inputs
            .configs
            .iter()
            .map(|path| Ok((path, sources::read_text(path)?)))
            .collect::<Result<Vec<_>, FileError>>()?;
        let configure = |set: &mut Self| {
            let found = sources.iter().flat_map(|source| &source.configs);
            found.for_each(|(path, text)| set.add_config(path, text, &mut 0));
            named
                .iter()
                .for_each(|(path, text)| set.add_config(path, text, &mut { limits::MAX_INCLUDES }));
        };
        // Twice, as one file may use a variable that a later one, or a flag, defines.
        let mut trial = Self::default();
        trial.config.fix_variables(&inputs.variables);
        configure(&mut trial);
        set.config.fix_variables(&trial.config.variables.all());
        configure(&mut set);
        let texts =
            sources.iter().flat_map(|source| source.rules.values().chain(source.configs.values()));
        let texts = texts
            .chain(named.iter().map(|(_, text)| text))
            .chain(inputs.variables.iter().map(|(_, value)| value));
        for (nth, (name, _)) in (1..).zip(&inputs.variables) {
            let mention = format!("${name}");
            if crate::Variables::default().get(name).is_none()
                && !texts.clone().any(|text| text.contains(&mention))
            {
                set.refuse(
                    Place { file: "--var".into(), line: nth },
                    "",
                    format!("nothing uses {mention}; is it misspelt?"),
                );
            }
        }
        for (effect, path) in &inputs.filters {
            set.add_filters(*effect, &path.display().to_string(), &sources::read_text(path)?);
        }
        let (secret, public) = sources.split_at(inputs.rules.len());
        let secret_files = secret.iter().flat_map(|source| source.rules.keys());
        let secret_files = secret_files.chain(&inputs.keywords).chain(&inputs.upload_keywords);
        let secret_files = HashSet::<_>::from_iter(secret_files.map(sources::real_path));
        let may_be_public = |path: &PathBuf| !secret_files.contains(&sources::real_path(path));
        let mut picker = Picker::new(inputs.purpose, &inputs.categories);
        for (sources, is_public) in [(secret, false), (public, true)] {
            for source in sources {
                source.skipped.iter().for_each(|path| {
                    set.skip(
                        path,
                        "they are no .rules files, and no lists named domains, urls or hosts",
                    )
                });
                let files = source.rules.iter();
                for (path, text) in files.filter(|(path, _)| !is_public || may_be_public(path)) {
                    let name = &path.display().to_string();
                    match List::is_list(text).then(|| picker.pick(source, path)) {
                        Some((_, Some(refusal))) => set.skip(path, refusal),
                        Some((category, None)) => {
                            set.add_list(&ListFile { name, category, is_public }, text)
                        }
                        // Rule files are often published with every rule commented out.
                        None if List::is_blank(text)
                            && !text.contains("sid:")
                            && path.extension().is_none_or(|own| own != "rules") =>
                        {
                            set.skip(path, "they list nothing")
                        }
                        None => set.add_snort(name, text, is_public, &|name, kind| {
                            source.attachment(path, name, kind)
                        }),
                    }
                }
            }
        }
        picker.finish().map_err(|cause| {
            FileError::new("use", "--categories".as_ref(), std::io::Error::other(cause))
        })?;
        for place in set.selection.take_unmatched() {
            set.refuse(place, "", UNMATCHED);
        }
        match inputs.filters.is_empty() {
            true => set.refuse_unset_bits(),
            false => set.enable_needed_setters(),
        }
        set.datasets.mark_changing(set.by_id.values_mut().flat_map(|(_, outcome)| outcome));
        let secret = inputs.keywords.iter().map(|path| (path, ListKind::Secret));
        let upload = inputs.upload_keywords.iter().map(|path| (path, ListKind::Upload));
        let public = inputs.public_keywords.iter().filter(|path| may_be_public(path));
        for (path, kind) in secret.chain(upload).chain(public.map(|path| (path, ListKind::Public)))
        {
            set.add_keyword_list(&path.display().to_string(), &sources::read_text(path)?, kind);
        }
        Ok(set)
    }

    /// `HOME_NET`, if the operator has set it.
    pub(crate) fn home_net(&self) -> Option<bb_rule::HomeNet> {
        self.config.variables.home_net()
    }

    /// A set of rules that have been read already.
    pub(crate) fn of(rules: impl Iterator<Item = Result<Rule, Unsupported>>) -> Self {
        let mut set = Self::default();
        rules.for_each(|rule| set.insert((1, rule), ""));
        set
    }

    /// Applies the filters in `text` to all rules that are added afterwards.
    pub fn add_filters(&mut self, effect: Effect, file: &str, text: &str) {
        for (line, text) in snort::logical_lines(text) {
            let place = Place { file: file.into(), line };
            if let Err(cause) = self.selection.add(effect, &place, &text) {
                self.refuse(place, &text, cause);
            }
        }
    }

    /// Adds the secret rules, or the list of domains and URLs, in `text`, which messages will call
    /// `file`.
    pub fn add_rules(&mut self, file: &str, text: &str) {
        self.add_text(file, text, false);
    }

    /// Adds public rules, as [`add_rules`](Self::add_rules) adds secret ones.
    pub fn add_public_rules(&mut self, file: &str, text: &str) {
        self.add_text(file, text, true);
    }

    /// Adds the secret keywords in `text`, which messages will call `file`.
    pub fn add_keywords(&mut self, file: &str, text: &str) {
        self.add_keyword_list(file, text, ListKind::Secret);
    }

    /// Adds secret keywords that are looked for only in what clients send.
    pub fn add_upload_keywords(&mut self, file: &str, text: &str) {
        self.add_keyword_list(file, text, ListKind::Upload);
    }

    /// Adds public keywords, as [`add_keywords`](Self::add_keywords) adds secret ones. Keywords are
    /// numbered in the order that they are added, so add the secret ones first.
    pub fn add_public_keywords(&mut self, file: &str, text: &str) {
        self.add_keyword_list(file, text, ListKind::Public);
    }

    /// The rules that the plaintext evaluator can run, by group and number.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.by_id.values().filter_map(|(_, outcome)| outcome.as_ref().ok())
    }

    /// Returns the [`rules`](Self::rules) without copying them.
    pub fn into_rules(self) -> Vec<Rule> {
        self.by_id.into_values().filter_map(|(_, outcome)| outcome.ok()).collect()
    }

    /// Removes the rule with the group and number of `rule`.
    pub fn remove(&mut self, rule: &Rule) {
        self.by_id.remove(&(rule.gid, rule.sid));
    }

    /// The well-formed rules that cannot run even on plaintext.
    pub fn unsupported(&self) -> impl Iterator<Item = &Unsupported> {
        self.by_id.values().filter_map(|(_, outcome)| outcome.as_ref().err())
    }

    /// Each category that two lists with different names have become, and their files.
    pub fn merged(&self) -> &[(Category, String, String)] {
        &self.merged
    }

    /// The files of folders and archives that were not read, each group with its reason.
    pub fn skipped(&self) -> impl Iterator<Item = (&'static str, &[PathBuf])> {
        self.skipped.iter().map(|(reason, paths)| (*reason, &paths[..]))
    }

    /// Whether endpoints are to report hosts even if the set has no list of domains.
    pub fn reports_hosts(&self) -> bool {
        self.reports_hosts
    }

    /// How many rules that are disabled or commented out run with no alert, as others test their bits.
    pub fn revived(&self) -> usize {
        self.revived
    }

    /// The lines that gave no rule.
    pub fn bad_lines(&self) -> &[BadLine] {
        &self.bad_lines
    }

    fn add_keyword_list(&mut self, file: &str, text: &str, kind: ListKind) {
        for (line, keyword) in keywords::lines(text) {
            self.keyword_count += 1;
            let place = Place { file: file.into(), line };
            // Unseen in an editor, it would keep the keyword from ever matching.
            if let Some(control) = keyword.chars().find(|letter| letter.is_control()) {
                let cause = format!(
                    "the line has the control character {control:?}; put one plain keyword on it"
                );
                self.refuse(place, "", cause);
                continue;
            }
            let rule = keywords::rule(keyword, place, self.keyword_count, kind);
            self.insert(of_kind((1, rule), kind == ListKind::Public), "");
        }
    }

    fn skip(&mut self, path: &Path, reason: &'static str) {
        self.skipped.entry(reason).or_default().push(path.into());
    }

    fn add_text(&mut self, name: &str, text: &str, is_public: bool) {
        if List::is_list(text) {
            let category = category_of(name.as_ref(), false);
            self.add_list(&ListFile { name, category, is_public }, text);
        } else {
            self.add_snort(name, text, is_public, &no_attachment);
        }
    }

    fn add_list(&mut self, file: &ListFile<'_>, text: &str) {
        let place = |line| Place { file: file.name.into(), line };
        let known = self.categories.entry(RuleId::of_category(file.category));
        let (owner, first) = known.or_insert_with(|| (file.category, file.name.into())).clone();
        if owner != file.category {
            let cause = format!("its category has the same id as {owner}; rename one of them");
            return self.refuse(place(1), "", cause);
        }
        if full_name(first.as_ref()) != full_name(file.name.as_ref()) {
            self.merged.push((owner, first, file.name.into()));
        }
        let added = file.read(text, |id| self.by_id.get(&id)?.1.as_ref().ok());
        for rule in added.rules {
            let (Ok(Rule { gid, sid, .. }) | Err(Unsupported { gid, sid, .. })) = rule;
            self.by_id.remove(&(gid, sid));
            self.insert((1, rule), "");
        }
        for (line, text, cause) in added.bad_lines {
            self.refuse(place(line), text, cause);
        }
    }

    fn refuse(&mut self, place: Place, text: &str, cause: impl Into<String>) {
        self.bad_lines.push(BadLine::new(place, cause.into(), text, 0..text.len()));
    }

    /// Adds a rule. Of two rules with one number, the higher revision wins, and keeps its own kind.
    fn insert(&mut self, mut parsed: Parsed, text: &str) {
        let identify = |(_, outcome): &Parsed| match outcome {
            Ok(Rule { gid, sid, place, .. }) | Err(Unsupported { gid, sid, place, .. }) => {
                ((*gid, *sid), place.clone())
            }
        };
        let (id, place) = identify(&parsed);
        if let Ok(rule) = &mut parsed.1 {
            self.config.tune(rule);
            self.rarities.rate(rule);
        }
        match self.by_id.entry(id) {
            Entry::Vacant(slot) => _ = slot.insert(parsed),
            Entry::Occupied(_) if snort::is_for_other_engine(&parsed) => {}
            Entry::Occupied(mut slot)
                if slot.get().0 < parsed.0 || snort::is_for_other_engine(slot.get()) =>
            {
                _ = slot.insert(parsed);
            }
            Entry::Occupied(slot) if slot.get().0 == parsed.0 => {
                let (_, first) = identify(slot.get());
                let cause = format!("{first} has the same sid and rev; give this rule its own sid");
                let span = text.rfind("sid:").map_or(0..text.len(), |at| at..at + "sid".len());
                self.bad_lines.push(BadLine::new(place, cause, text, span));
            }
            Entry::Occupied(_) => {}
        }
    }
}

fn of_kind(mut parsed: Parsed, is_public: bool) -> Parsed {
    let (Ok(Rule { is_public: own, .. }) | Err(Unsupported { is_public: own, .. })) = &mut parsed.1;
    *own = is_public;
    parsed
}

fn no_attachment(_: &str, _: Attachment) -> Result<Option<String>, String> {
    Err("only a rule in a file can call a script, or load a dataset".into())
}

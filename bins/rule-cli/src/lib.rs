//! The flags by which the programs load rules, and the warnings that they print on the way.

mod profile;

use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, ensure};
use bb_compiler::{BadLine, Effect, Inputs, RuleSet, Variables};
use bb_manifest::Category;

pub use profile::ProfileFlags;

/// The most warnings of each kind that are shown.
const MAX_WARNINGS: usize = 20;

/// Which rules to load.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["rules", "keywords", "upload_keywords", "public_rules", "public_keywords", "report_hosts"]).multiple(true).required(true))]
pub struct RuleFlags {
    /// Secret Snort or Suricata rules, or lists of domains and URLs to block: files, folders or .tar.gz
    #[arg(long, value_name = "PATH", num_args = 1..)]
    rules: Vec<PathBuf>,

    /// Lists of secret keywords to block, such as document watermarks: one a line, of 5 bytes or more (8 under
    /// `lean` or `classic`). They cost far less if all have 16 or more
    #[arg(long, value_name = "FILE", num_args = 1..)]
    keywords: Vec<PathBuf>,

    /// Like --keywords, but only for what clients send. Downloads cost nothing, and may have the keywords
    #[arg(long, value_name = "FILE", num_args = 1..)]
    upload_keywords: Vec<PathBuf>,

    /// Like --rules, for rules that users may read. Endpoints fetch and run them, so they need no tags.
    /// Lists of domains stay on the middlebox
    #[arg(long, value_name = "PATH", num_args = 1..)]
    public_rules: Vec<PathBuf>,

    /// Like --keywords, for keywords that users may read. They can have any length
    #[arg(long, value_name = "FILE", num_args = 1..)]
    public_keywords: Vec<PathBuf>,

    /// Take only these categories from folders and archives of lists, such as UT1's adult,gambling
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    categories: Vec<Category>,

    /// Have endpoints report the hosts of their requests even if no list of domains is given, so that the
    /// middlebox's own --block-lists cover those too
    #[arg(long)]
    report_hosts: bool,

    /// A suricata.yaml or snort.conf for its variables, a classification.config or a
    /// threshold.config. May be repeated. For `bb-rules`, a .toml file gives any of these flags
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Set a rule variable, as in HOME_NET=[10.0.0.0/8,192.168.0.0/16]. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Variables::assignment)]
    var: Vec<(String, String)>,

    /// Load the rules that this suricata-update file names, even if they are commented out or disabled
    #[arg(long, value_name = "FILE")]
    enable_conf: Option<PathBuf>,

    /// Leave out the rules that this file names
    #[arg(long, value_name = "FILE")]
    disable_conf: Option<PathBuf>,

    /// Make the rules that this file names drop, rather than alert
    #[arg(long, value_name = "FILE")]
    drop_conf: Option<PathBuf>,

    /// Change the text of rules, as this file says
    #[arg(long, value_name = "FILE")]
    modify_conf: Option<PathBuf>,

    /// Fail on a bad line. `bb-rules compile` also fails on a keyword, `drop` or `pass` rule that cannot
    /// run, and on a weakened `drop` rule, unless that is weakened only through bb-proxy
    #[arg(long)]
    pub strict: bool,
}

impl RuleFlags {
    /// Loads the rules, and shows each bad line on standard error.
    pub fn load(&self) -> Result<RuleSet> {
        let filters = [
            (Effect::Enable, &self.enable_conf),
            (Effect::Disable, &self.disable_conf),
            (Effect::Drop, &self.drop_conf),
            (Effect::Modify, &self.modify_conf),
        ];
        let set = RuleSet::load(&Inputs {
            rules: self.rules.clone(),
            keywords: self.keywords.clone(),
            upload_keywords: self.upload_keywords.clone(),
            public_rules: self.public_rules.clone(),
            public_keywords: self.public_keywords.clone(),
            configs: self.config.iter().filter(|path| !bb_config::is_toml(path)).cloned().collect(),
            filters: filters
                .iter()
                .filter_map(|&(effect, path)| Some((effect, path.clone()?)))
                .collect(),
            variables: self.var.clone(),
            categories: self.categories.clone(),
            reports_hosts: self.report_hosts,
            ..Inputs::default()
        })?;
        notes(&set).for_each(|note| eprintln!("note: {note}"));
        show(set.bad_lines().iter().map(render));
        ensure!(
            !self.strict || set.bad_lines().is_empty(),
            "fix the lines above, or leave out --strict to skip them"
        );
        Ok(set)
    }
}

/// A sentence for each reason that files of `set` were not read, which names them all, and for each list
/// that has joined another's category. One more counts the revived rules.
pub fn notes(set: &RuleSet) -> impl Iterator<Item = String> {
    let merged = set.merged().iter().map(|(category, one, other)| {
        printable(&format!(
            "{one} and {other} are both the category {category}; rename one to tell them apart"
        ))
    });
    let revived = (set.revived() > 0).then(|| {
        let count = set.revived();
        format!("disabled or commented-out rules that run with no alert, as others need their bits: {count}")
    });
    merged.chain(revived).chain(set.skipped().map(|(reason, paths)| {
        let shared =
            paths[0].ancestors().skip(1).find(|own| paths.iter().all(|path| path.starts_with(own)));
        let shared = shared.filter(|folder| !folder.as_os_str().is_empty());
        let name = |path: &PathBuf| {
            shared
                .and_then(|folder| path.strip_prefix(folder).ok())
                .unwrap_or(path)
                .display()
                .to_string()
        };
        let names = Vec::from_iter(paths.iter().map(name)).join(", ");
        let place = shared.map(|folder| format!(" in {}", folder.display())).unwrap_or_default();
        printable(&format!("these files{place} are not read, as {reason}: {names}"))
    }))
}

/// Prints the first few warnings, and counts the rest.
pub fn warn(warnings: impl ExactSizeIterator<Item = String>) {
    show(warnings.map(|warning| format!("warning: {}", printable(&warning))));
}

/// Replaces control characters, so that text from a rule file cannot move the cursor or add a column.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn show(warnings: impl ExactSizeIterator<Item = String>) {
    let more = warnings.len().saturating_sub(MAX_WARNINGS);
    warnings.take(MAX_WARNINGS).for_each(|warning| eprintln!("{warning}"));
    if more > 0 {
        eprintln!("warning: and {more} more");
    }
}

fn render(line: &BadLine) -> String {
    let BadLine { place, cause, text, span } = line;
    if text.is_empty() {
        return format!("warning: {}", printable(&line.to_string()));
    }
    // A cause may quote a whole line, and a line may be a whole file.
    let cause: String = printable(cause).chars().take(300).collect();
    let [before, culprit, after] =
        [&text[..span.start], &text[span.clone()], &text[span.end..]].map(printable);
    let text = format!("{before}{culprit}{after}");
    let span = before.len()..before.len() + culprit.len();
    let snippet = Snippet::source(text).line_start(place.line).path(printable(&place.file));
    let group = Level::WARNING
        .primary_title(cause)
        .element(snippet.annotation(AnnotationKind::Primary.span(span)));
    Renderer::plain().term_width(120).render(&[group])
}

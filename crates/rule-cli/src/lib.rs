//! The flags by which the programs load rules, and the warnings that they print on the way.

use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, ensure};
use bb_manifest::{Depth, Privacy, Shape};
use bb_ruleset::{BadLine, Choices, Inputs, RuleSet, Variables};

/// Warnings of each kind that are shown.
const MAX_WARNINGS: usize = 20;

/// Which rules to load.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["rules", "keywords"]).multiple(true).required(true))]
pub struct RuleFlags {
    /// Snort or Suricata rules, or lists of domains and URLs to block: files, folders or .tar.gz
    #[arg(long, value_name = "PATH", num_args = 1..)]
    rules: Vec<PathBuf>,

    /// Lists of keywords to block, such as document watermarks: one a line, of 8 bytes or more
    #[arg(long, value_name = "FILE", num_args = 1..)]
    keywords: Vec<PathBuf>,

    /// A suricata.yaml or snort.conf for its variables, a classification.config or a
    /// threshold.config. May be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Set a rule variable, as in HOME_NET=[10.0.0.0/8,192.168.0.0/16]. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Variables::assignment)]
    var: Vec<(String, String)>,

    /// Fail on a bad line. `bb-rules compile` also fails on a keyword, `drop` or `pass` rule that cannot run
    #[arg(long)]
    pub strict: bool,
}

/// How they are to run.
#[derive(clap::Args)]
pub struct ProfileFlags {
    /// What a blind middlebox may learn: `exact-match`, only where keywords occur; or
    /// `probable-cause`, also a connection with a suspicious keyword, so that regexes and scripts run
    #[arg(long, value_name = "LEVEL", default_value_t = Privacy::ExactMatch)]
    privacy: Privacy,

    /// Where endpoints cut tokens
    #[arg(long, value_enum, default_value = "window")]
    tokens: Tokens,

    /// How clients prepare the middlebox's keys
    #[arg(long, value_enum, default_value = "garbled")]
    suite: Suite,

    /// Leave out rules that being blind would weaken
    #[arg(long)]
    exact_only: bool,

    /// How much of each upload is inspected, once decoded: a size such as 512KiB, or `all`
    #[arg(long, value_name = "SIZE", default_value = "all", value_parser = size)]
    upload_depth: u64,

    /// How much of each response
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = size)]
    response_depth: u64,

    /// How much of a response that is an image, audio or video
    #[arg(long, value_name = "SIZE", default_value = "64KiB", value_parser = size)]
    media_depth: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Suite {
    /// By garbled circuits, as in the paper: 166 kB for each entry
    Garbled,
    /// From a table: 1 kB for each entry. Not with probable cause
    Table,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tokens {
    /// At every offset, which finds a keyword anywhere
    Window,
    /// At the edges of words, which sends fewer tags, shows word lengths, and weakens many rules
    Delimiter,
}

impl RuleFlags {
    /// Loads the rules, and shows each bad line on standard error.
    pub fn load(&self) -> Result<RuleSet> {
        let set = RuleSet::load(&Inputs {
            rules: self.rules.clone(),
            keywords: self.keywords.clone(),
            configs: self.config.clone(),
            variables: self.var.clone(),
        })?;
        show(set.bad_lines().iter().map(render));
        ensure!(
            !self.strict || set.bad_lines().is_empty(),
            "fix the lines above, or leave out --strict to skip them"
        );
        Ok(set)
    }
}

impl ProfileFlags {
    /// What the flags say.
    pub fn choices(&self) -> Choices {
        let mut choices = Choices::default();
        (choices.privacy, choices.exact_only) = (self.privacy, self.exact_only);
        choices.depth = Depth {
            upload: self.upload_depth,
            response: self.response_depth,
            media: self.media_depth,
        };
        choices.uses_table = self.suite == Suite::Table;
        choices.shape = match self.tokens {
            Tokens::Window => Shape::Window,
            Tokens::Delimiter => Shape::Delimited,
        };
        choices
    }
}

/// Prints the first few warnings, and counts the rest.
pub fn warn(warnings: impl ExactSizeIterator<Item = String>) {
    show(warnings.map(|warning| format!("warning: {}", printable(&warning))));
}

/// Text from a rule file must not move the cursor or add a column.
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
    let (text, span) =
        (format!("{before}{culprit}{after}"), before.len()..before.len() + culprit.len());
    let snippet = Snippet::source(text).line_start(place.line).path(printable(&place.file));
    let group = Level::WARNING
        .primary_title(cause)
        .element(snippet.annotation(AnnotationKind::Primary.span(span)));
    Renderer::plain().term_width(120).render(&[group])
}

fn size(text: &str) -> Result<u64, &'static str> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    // As in suricata.yaml, a kB is 1,024 bytes.
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "all" if digits.is_empty() => return Ok(Depth::ALL),
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    match shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift)) {
        Some(0) => Err("0 would inspect nothing; for no limit, write `all`"),
        size => size.ok_or("write a whole number of bytes, KiB, MiB or GiB, or `all`"),
    }
}

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bb_manifest::{PublicKey, SecretKey, Shape, Timestamp};
use bb_ruleset::{Action, RuleSet, Settings, Unsupported, Variables};
use humantime::parse_duration;

use crate::report;

/// Warnings of each kind that are shown.
const MAX_WARNINGS: usize = 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["rules", "keywords"]).multiple(true).required(true))]
pub struct Arguments {
    /// Snort or Suricata rules: files, or folders of .rules files
    #[arg(long, value_name = "PATH", num_args = 1..)]
    rules: Vec<PathBuf>,

    /// Lists of keywords to block, such as document watermarks: one a line, of 8 bytes or more
    #[arg(long, value_name = "FILE", num_args = 1..)]
    keywords: Vec<PathBuf>,

    /// Where to write the bundle
    #[arg(long, value_name = "FILE", default_value = "rules.bundle")]
    out: PathBuf,

    /// The key that signs it
    #[arg(long, value_name = "FILE", default_value = "signing.key")]
    key: PathBuf,

    /// The public key of a middlebox that may use it. May be repeated
    #[arg(long, value_name = "FILE", default_value = "middlebox.pub")]
    middlebox: Vec<PathBuf>,

    /// The name that endpoints are set up with
    #[arg(long, value_name = "NAME", default_value = "default")]
    deployment: String,

    /// Set a rule variable, as in HOME_NET=[10.0.0.0/8,192.168.0.0/16]. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = Variables::assignment)]
    var: Vec<(String, String)>,

    /// Where endpoints cut tokens
    #[arg(long, value_enum, default_value = "window")]
    tokens: Tokens,

    /// Leave out rules that would be weakened
    #[arg(long)]
    exact_only: bool,

    /// Fail on a bad line, or on a keyword, `drop` or `pass` rule that cannot run, instead of warning
    #[arg(long)]
    strict: bool,

    /// How long the bundle lasts
    #[arg(long, value_name = "TIME", default_value = "30days", value_parser = parse_duration)]
    valid_for: Duration,

    /// How long endpoints that have seen this bundle still accept older ones
    #[arg(long, value_name = "TIME", default_value = "1day", value_parser = parse_duration)]
    grace: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tokens {
    /// At every offset, which finds a keyword anywhere
    Window,
    /// At the edges of words, which sends fewer tags, shows word lengths, and weakens many rules
    Delimiter,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let key = SecretKey::load(&arguments.key)?;
    let middleboxes =
        arguments.middlebox.iter().map(|path| PublicKey::load(path)).collect::<Result<_, _>>()?;
    let mut settings = Settings::new(&arguments.deployment, middleboxes, Timestamp::now());
    (settings.valid_for, settings.grace) = (arguments.valid_for, arguments.grace);
    settings.exact_only = arguments.exact_only;
    settings.shape = match arguments.tokens {
        Tokens::Window => Shape::Window,
        Tokens::Delimiter => Shape::Delimited,
    };

    let set = RuleSet::load(&arguments.rules, &arguments.keywords, &arguments.var)?;
    warn(set.bad_lines().iter().map(ToString::to_string));
    let bundle = bb_ruleset::compile(&set, &settings, &key)?;
    let secret = bundle.secret();
    // Public rule sets have thousands of unsupported alerts, but someone relies on each other rule.
    let is_missed = |rule: &&Unsupported| rule.action != Action::Alert || secret.rules.is_empty();
    let missed: Vec<_> = secret.unsupported.iter().filter(is_missed).collect();
    warn(missed.iter().map(|rule| format!("{}: left out, as {}", rule.place, rule.reason)));
    if arguments.strict && !(set.bad_lines().is_empty() && missed.is_empty()) {
        bail!("nothing was written; fix the lines above, or leave out --strict to skip them");
    }
    if secret.rules.is_empty() {
        bail!(
            "the input has no rule that can run, so nothing was written; check the files and the warnings"
        );
    }
    bundle.save(&arguments.out)?;
    report::summary(&bundle, out)?;
    if !set.bad_lines().is_empty() {
        writeln!(out, "Skipped     {} bad lines", set.bad_lines().len())?;
    }
    let path = arguments.out.display();
    Ok(writeln!(out, "\nWrote {path}. `bb-rules inspect --rules {path}` lists every rule.")?)
}

fn warn(mut warnings: impl Iterator<Item = String>) {
    warnings
        .by_ref()
        .take(MAX_WARNINGS)
        .for_each(|warning| eprintln!("warning: {}", report::printable(&warning)));
    if let more @ 1.. = warnings.count() {
        eprintln!("warning: and {more} more");
    }
}

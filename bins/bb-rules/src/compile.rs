use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bb_compiler::Settings;
use bb_manifest::{Privacy, PublicKey, Role, SecretKey, Timestamp};
use bb_rule::{Action, Rule, Traffic, Unsupported};
use bb_rule_cli::{ProfileFlags, RuleFlags};
use bb_ruleset::Bundle;
use humantime::parse_duration;

use crate::{inspect, overhead};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    rules: RuleFlags,

    /// How rules are decided
    #[arg(long, value_enum, default_value = "screened")]
    profile: Profile,

    #[command(flatten)]
    choices: ProfileFlags,

    /// Where to write the bundle
    #[arg(long, value_name = "FILE", default_value = "rules.bundle")]
    out: PathBuf,

    /// The key that signs the bundle
    #[arg(long, value_name = "FILE", default_value = "signing.key")]
    key: PathBuf,

    /// The public key of a middlebox that may use the bundle. May be repeated
    #[arg(long, value_name = "FILE", default_value = "middlebox.pub")]
    middlebox: Vec<PathBuf>,

    /// The deployment's name, which endpoints are set up with
    #[arg(long, value_name = "NAME", default_value = "default")]
    deployment: String,

    /// How long the bundle lasts
    #[arg(long, value_name = "TIME", default_value = "30days", value_parser = parse_duration)]
    valid_for: Duration,

    /// How long endpoints that have seen this bundle still accept older ones
    #[arg(long, value_name = "TIME", default_value = "1day", value_parser = parse_duration)]
    grace: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Profile {
    /// Tags find candidates, and the middlebox asks endpoints for the rest. Endpoints see what it asks
    Screened,
    /// Tags alone decide, as in the paper. Endpoints learn only of blocks
    Classic,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    // The bundle is written even if no one reads the summary.
    let mut summary = Vec::new();
    check(arguments, &mut summary)?.save(&arguments.out)?;
    out.write_all(&summary)?;
    let path = arguments.out.display();
    Ok(writeln!(out, "\nWrote {path}. `bb-rules inspect --rules {path}` lists every rule.")?)
}

/// Compiles the bundle, and describes it.
pub fn check(arguments: &Arguments, out: &mut impl Write) -> Result<Bundle> {
    let key = SecretKey::load(&arguments.key)?;
    let middleboxes =
        arguments.middlebox.iter().map(|path| PublicKey::load(path)).collect::<Result<_, _>>()?;
    let mut settings = Settings::new(&arguments.deployment, middleboxes, Timestamp::now());
    (settings.valid_for, settings.grace) = (arguments.valid_for, arguments.grace);
    fit_to_key(&mut settings, key.public())?;
    for middlebox in settings.middlebox_keys.clone() {
        fit_to_key(&mut settings, middlebox)?;
    }
    let profile = match arguments.profile {
        Profile::Screened => bb_manifest::Profile::Screened,
        Profile::Classic => bb_manifest::Profile::Classic,
    };
    (settings.choices, settings.harmless) =
        arguments.choices.choices(profile, Privacy::ExactMatch)?;

    let set = arguments.rules.load()?;
    let bundle = bb_compiler::compile(&set, &settings, &key)?;
    let secret = bundle.secret();
    // Community rule sets have thousands of unsupported alerts, but someone relies on each other rule.
    let is_missed = |rule: &&Unsupported| rule.action != Action::Alert || secret.rules.is_empty();
    let missed: Vec<_> = secret.unsupported.iter().filter(is_missed).collect();
    let causes = missed.iter().map(|rule| format!("{}: left out, as {}", rule.place, rule.reason));
    bb_rule_cli::warn(causes);
    // Only the operator knows whether clients use the proxy, and such a rule blocks where it matches.
    let is_fatal = |rule: &&Rule| rule.weakened.iter().any(|how| how.traffic != Traffic::Proxied);
    let is_weakened_drop = |rule: &&Rule| rule.action == Action::Drop && !rule.weakened.is_empty();
    let mut weakened: Vec<_> = secret.rules.iter().filter(is_weakened_drop).collect();
    weakened.sort_by_key(|rule| !is_fatal(rule));
    bb_rule_cli::warn(weakened.iter().map(|rule| {
        format!("{}: this `drop` rule is weakened: {}", rule.place, rule.describe_weaknesses())
    }));
    if arguments.rules.strict && (!missed.is_empty() || weakened.iter().any(is_fatal)) {
        bail!("nothing was written; fix the lines above, or leave out --strict to go on");
    }
    if secret.rules.is_empty() && !set.reports_hosts() {
        bail!(
            "the input has no rule that can run, so nothing was written; check the files and the warnings"
        );
    }
    inspect::summary(&bundle, out)?;
    overhead::print_saving(&bundle, out)?;
    if !set.bad_lines().is_empty() {
        writeln!(out, "Skipped     {} bad lines", set.bad_lines().len())?;
    }
    Ok(bundle)
}

/// Checks the key's date, and shortens the bundle's validity so that it does not outlive the key.
fn fit_to_key(settings: &mut Settings, key: PublicKey<impl Role>) -> Result<()> {
    key.check_date(settings.issued)?;
    if let Some(warning) = key.expiry_warning(settings.issued) {
        eprintln!("warning: {warning}; `bb-rules keygen --only` makes the next");
    }
    let left = key.expires().map_or(Duration::MAX, |expires| expires.after(settings.issued));
    settings.valid_for = settings.valid_for.min(left);
    Ok(())
}

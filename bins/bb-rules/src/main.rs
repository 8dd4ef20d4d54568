//! The rule generator's command line.

mod authority;
mod compile;
mod extract;
mod inspect;
mod keygen;
mod overhead;
mod publish;
mod report;
mod statuses;
mod upgrade;
mod verify;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bb_compiler::Disclosure;
use bb_ruleset::Bundle;
use clap::Parser;

use crate::statuses::Statuses;

/// Makes BlindBox's keys, and compiles rules into a signed bundle for `bb-mbox`.
#[derive(Parser)]
#[command(name = "bb-rules", version)]
enum Command {
    /// Make the key that signs rules, and a middlebox's key
    Keygen(keygen::Arguments),
    /// Compile Snort or Suricata rules and lists into a signed bundle
    Compile(compile::Arguments),
    /// Compile and report as `compile` does, but write no bundle
    Check(compile::Arguments),
    /// Report whether each rule would be exact, weakened (how) or unsupported (why). Needs no key
    Report(report::Arguments),
    /// Print the text that keywords and rules would read in a file, if it were uploaded
    Extract(extract::Arguments),
    /// Show what a bundle holds
    Inspect {
        /// The bundle
        #[arg(default_value = "rules.bundle")]
        bundle: PathBuf,

        /// Instead, list each rule as exact, weakened (how) or unsupported (why), and as public or secret, with tabs between columns
        #[arg(long)]
        rules: bool,

        /// Instead, fail if any `drop` rule is left out or only alerts, and name each
        #[arg(long, conflicts_with = "rules")]
        check_drops: bool,
    },
    /// Write a bundle's opening, for someone who has the rules and wants to verify them
    Disclose {
        /// The bundle
        #[arg(default_value = "rules.bundle")]
        bundle: PathBuf,

        /// Where to write the opening
        #[arg(long, value_name = "FILE", default_value = "rules.opening")]
        out: PathBuf,
    },
    /// Check that a manifest commits to these rules, and to nothing else
    Verify(verify::Arguments),
    /// Convert an earlier release's bundle, or a publication that holds one, to the current format
    Upgrade(upgrade::Arguments),
    /// Make the authority that vouches for middleboxes in the shared-keys mode
    MakeAuthority(authority::Make),
    /// Issue a middlebox its credential: a certificate, and the key of its attributes
    Issue(authority::Issue),
    /// Sign and encrypt the functions that attested clients run
    Publish(publish::Arguments),
    /// Write the man pages and the shell completions
    Manual(bb_config::Manual),
}

fn main() -> ExitCode {
    let line = bb_config::CommandLine::new(std::env::args_os())
        .finding_file(|_, given| bb_config::named(given).find(|path| bb_config::is_toml(path)));
    let outcome = line.parse().and_then(|command| run(command, &mut io::stdout().lock()));
    bb_config::exit_code(bb_config::ignore_broken_pipe(outcome))
}

fn run(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Keygen(arguments) => keygen::run(&arguments, out),
        Command::Compile(arguments) => compile::run(&arguments, out),
        Command::Check(arguments) => compile::check(&arguments, out).map(drop),
        Command::Report(arguments) => report::run(&arguments, out),
        Command::Extract(arguments) => extract::run(&arguments, out),
        Command::Verify(arguments) => verify::run(&arguments, out),
        Command::Upgrade(arguments) => upgrade::run(&arguments, out),
        Command::MakeAuthority(arguments) => authority::make(&arguments, out),
        Command::Issue(arguments) => authority::issue(&arguments, out),
        Command::Publish(arguments) => publish::run(&arguments, out),
        Command::Manual(manual) => manual.write::<Command>(),
        Command::Disclose { bundle, out: path } => {
            Disclosure::of(&Bundle::load(&bundle)?).save(&path)?;
            Ok(writeln!(
                out,
                "Wrote {}. Whoever has it can test guesses at the secret rules.",
                path.display()
            )?)
        }
        Command::Inspect { bundle, check_drops: true, .. } => {
            inspect::check_drops(&Bundle::load(&bundle)?)
        }
        Command::Inspect { bundle, rules: true, .. } => {
            let bundle = Bundle::load(&bundle)?;
            Ok(Statuses::from(bundle.secret()).each(out)?)
        }
        Command::Inspect { bundle, rules: false, .. } => {
            Ok(inspect::summary(&Bundle::load(&bundle)?, out)?)
        }
    }
}

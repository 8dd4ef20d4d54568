//! The rule generator's command line.

mod compile;
mod inspect;
mod keygen;
mod report;
mod statuses;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bb_ruleset::Bundle;
use clap::Parser;

/// Makes BlindBox's keys, and compiles rules into a signed bundle for `bb-mbox`.
#[derive(Parser)]
#[command(name = "bb-rules", version)]
enum Command {
    /// Make the key that signs rules, and a middlebox's key
    Keygen(keygen::Arguments),
    /// Compile Snort or Suricata rules and lists into a signed bundle
    Compile(compile::Arguments),
    /// Say of each rule whether it would be exact, weakened (how) or unsupported (why). Needs no key
    Report(report::Arguments),
    /// Show what a bundle holds
    Inspect {
        /// The bundle
        #[arg(default_value = "rules.bundle")]
        bundle: PathBuf,

        /// Instead, list each rule as exact, weakened (how) or unsupported (why), with tabs between columns
        #[arg(long)]
        rules: bool,
    },
}

fn main() -> ExitCode {
    match run(Command::parse(), &mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Keygen(arguments) => keygen::run(&arguments, out),
        Command::Compile(arguments) => compile::run(&arguments, out),
        Command::Report(arguments) => report::run(&arguments, out),
        Command::Inspect { bundle, rules: true } => {
            let bundle = Bundle::load(&bundle)?;
            Ok(statuses::each(&bundle.secret().rules, &bundle.secret().unsupported, out)?)
        }
        Command::Inspect { bundle, rules: false } => {
            Ok(inspect::summary(&Bundle::load(&bundle)?, out)?)
        }
    }
}

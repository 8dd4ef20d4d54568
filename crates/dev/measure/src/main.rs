//! The measuring half of `interop/run speed`, `stress` and `http`. It prints lines of JSON.

mod download;
mod flood;
mod load;

use std::path::PathBuf;

use anyhow::Result;
use bb_dpienc::Kernel;
use bb_measure::Workload;
use bb_ruleset::Bundle;
use clap::Parser;
use serde_json::{Map, Value, json};

#[derive(Parser)]
enum Command {
    /// Fetch paths over HTTPS, and fail unless each comes whole
    Load(load::Arguments),
    /// Ask a middlebox on loopback for one preparation after another, for two minutes
    Flood(flood::Arguments),
    /// Inspect files as downloads, with every rule set to `drop`
    Download(download::Arguments),
    /// Time the inner loops against plain AES
    Ratios {
        /// A `screened` bundle, for its table and its lane
        #[arg(long)]
        bundle: PathBuf,
        /// The text to tag
        #[arg(long)]
        text: PathBuf,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Load(arguments) => load::run(arguments),
        Command::Flood(arguments) => flood::run(&arguments),
        Command::Download(arguments) => download::run(arguments),
        Command::Ratios { bundle, text } => {
            let bundle = Bundle::load(&bundle)?;
            let workload = Workload::new(std::fs::read(text)?, bundle.manifest());
            let ratios = bb_measure::ratios(Kernel::best(), &workload).map(|ratio| {
                (ratio.name.into(), json!({ "ours": ratio.ours, "theirs": ratio.theirs }))
            });
            let (kernel, ratios) = (Kernel::best().to_string(), Map::<_, Value>::from_iter(ratios));
            println!("{}", json!({ "kernel": kernel, "ratios": ratios }));
            Ok(())
        }
    }
}

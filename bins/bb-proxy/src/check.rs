use std::path::PathBuf;

use anyhow::{Result, bail};
use bb_config::File;
use clap::Args;

use crate::{Command, settings};

#[derive(Args)]
pub struct Arguments {
    /// The TOML file. It is checked for `serve` if it has a backend, and otherwise for `run`
    #[arg(long = "config", value_name = "FILE")]
    file: PathBuf,
}

pub fn run(Arguments { file }: &Arguments) -> Result<()> {
    let name = if File::read(file)?.has("backend")? { "serve" } else { "run" };
    let trust = match settings::parse_file(name, file)? {
        Command::Run(arguments) => arguments.check()?,
        Command::Serve(arguments) => arguments.check()?,
        _ => bail!("only `run` and `serve` have settings"),
    };
    settings::expiry_warnings(trust.keys()).for_each(|warning| println!("warning: {warning}"));
    println!("The settings are valid for `bb-proxy {name}`.");
    Ok(())
}

//! The `env` command: prints the variables that make tools use the proxy and trust it.

mod java;
mod roots;
mod saved;
mod shell;
mod tools;

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bb_daemon::Folder;
use clap::Args;

use self::saved::Saved;
use self::shell::Shell;
use crate::settings::{DEFAULT_LISTEN, ENROLMENT_FILE, ROLE};
use crate::status;

/// The folder, within the state folder, of the files that the variables name.
pub const FOLDER: &str = "tool-settings";

/// The most bytes in a settings file, whether the proxy's or a tool's.
const MAX_LEN: u64 = 1 << 20;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    folder: Folder,

    /// The shell that will run the output
    #[arg(long, value_enum, default_value = if cfg!(windows) { "powershell" } else { "sh" })]
    shell: Shell,

    /// Print the commands that restore the variables to what they were
    #[arg(long)]
    undo: bool,
}

/// A variable's name, and its new value. With no value, the variable is removed.
type Change = (String, Option<String>);

pub fn print(arguments: &Arguments) -> Result<()> {
    let changes = match (Saved::from_environment()?, arguments.undo) {
        (Some(saved), true) => saved.undo(),
        (Some(saved), false) => return print_after(saved.undo()),
        (None, true) => {
            eprintln!("note: this shell has no settings from `bb-proxy env` to undo");
            Vec::new()
        }
        (None, false) => settings(&arguments.folder.of(ROLE)?)?,
    };
    let script = String::from_iter(changes.iter().map(|change| arguments.shell.command(change)));
    Ok(std::io::stdout().write_all(script.as_bytes())?)
}

fn settings(state: &Path) -> Result<Vec<Change>> {
    let state = std::path::absolute(state)?;
    let authority = state.join("ca.pem");
    ensure!(
        authority.exists(),
        "no proxy has been enrolled or run in {}; see `bb-proxy enrol`, or name its folder with --state",
        state.display()
    );
    let variables = tools::set_up(&state.join(FOLDER), &authority, proxy_address(&state)?)?;
    Saved::apply(variables)
}

/// Runs this command again with the earlier settings undone. The system's roots are found through
/// `SSL_CERT_FILE`, so in this process they would be read from the earlier bundle.
fn print_after(undo: Vec<Change>) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    for (name, value) in undo {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let status = command.status().context("cannot run bb-proxy again")?;
    ensure!(status.success(), "the earlier settings still apply");
    Ok(())
}

/// Returns the address at which this machine's programs reach the proxy.
fn proxy_address(state: &Path) -> Result<SocketAddr> {
    let mut address = match status::query(state) {
        Some((address, _)) => address,
        None => {
            let known = configured_address(state).or_else(|| status::recorded_address(state));
            let address = known.unwrap_or(DEFAULT_LISTEN.parse()?);
            eprintln!(
                "warning: the proxy is not running on {address}; start it with `bb-proxy run`"
            );
            address
        }
    };
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    Ok(address)
}

/// Returns the `listen` that the user has added to the enrolment's settings, if any.
fn configured_address(state: &Path) -> Option<SocketAddr> {
    let text = bb_files::read_text(&state.join(ENROLMENT_FILE), MAX_LEN).ok()?;
    text.parse::<toml::Table>().ok()?.get("listen")?.as_str()?.parse().ok()
}

/// Returns the value of one of the user's variables, if it is set.
fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).map(|value| value.into_string().ok());
    value.map(|value| value.with_context(|| format!("{name} is not UTF-8"))).transpose()
}

/// The line that runs `env` with these `flags` in the system's usual shell.
pub fn command(flags: &str) -> String {
    match cfg!(windows) {
        true => format!("bb-proxy env{flags} | Out-String | Invoke-Expression"),
        false => format!("eval \"$(bb-proxy env{flags})\""),
    }
}

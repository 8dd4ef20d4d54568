//! The command line of the forward proxy and of the server front.

#[cfg(unix)]
mod agent;
mod allowed_users;
mod check;
mod device;
mod enrol;
mod env;
mod evidence;
mod install;
#[cfg(unix)]
mod permissions;
mod platform;
mod run;
mod serve;
mod settings;
mod status;
mod step;
mod trust_store;
#[cfg(target_os = "linux")]
mod tunnel;

use std::path::PathBuf;
use std::process::ExitCode;

use bb_config::{CommandLine, Managed};
use bb_daemon::Folder;
use clap::{ArgMatches, Parser};

/// Makes unmodified programs BlindBox endpoints.
#[derive(Parser)]
#[command(name = "bb-proxy", version)]
enum Command {
    /// Set this user up for a network, from its operator's enrolment file
    Enrol(enrol::Arguments),
    /// Undo the enrolment, and erase the proxy's keys, preparations, log and evidence
    Unenrol(Folder),
    /// Start the proxy now and at each login, and make it the system's proxy
    Install(install::Arguments),
    /// Undo `install`. The enrolment stays
    Uninstall(Folder),
    /// Run the web proxy (HTTP and SOCKS5) for this machine's browsers and tools
    Run(run::Arguments),
    /// Say whether the proxy is running, and what is prepared. It fails if traffic does not reach the middlebox
    Status(status::Arguments),
    /// List the recent blocks and matches, or export those of a reference for an analyst
    Evidence(evidence::Arguments),
    /// Print the variables that make curl, git, pip, Java and other tools use the proxy and trust it
    Env(env::Arguments),
    /// Stand in front of a server, and make it a paired endpoint
    Serve(serve::Arguments),
    /// Check a settings file of `run` or of `serve`, and change nothing
    Check(check::Arguments),
    /// Run the key agent, which shares session keys with the middleboxes that the permissions name
    #[cfg(unix)]
    Agent(agent::Arguments),
    /// Let the agent share keys with some middleboxes
    #[cfg(unix)]
    Allow(permissions::Allow),
    /// List the agent's permissions
    #[cfg(unix)]
    Permissions(permissions::Paths),
    /// Revoke permissions of the agent
    #[cfg(unix)]
    Revoke(permissions::Revoke),
    /// List the sessions whose keys the agent has shared, and with whom
    #[cfg(unix)]
    Shared(permissions::History),
    /// Run the network's functions on this machine, behind an attested tunnel
    #[cfg(target_os = "linux")]
    Tunnel(tunnel::Arguments),
    /// Write the man pages and the shell completions
    Manual(bb_config::Manual),
}

/// Finds the settings file. With no `--config` and no key to trust, `run` uses the enrolment.
fn settings_file(command: &str, given: &ArgMatches) -> Option<PathBuf> {
    let enrolment = || {
        let is_bare =
            command == "run" && !given.contains_id("trust") && !given.contains_id("trust_key");
        let folder = is_bare.then(|| Folder::new(given.get_one("state").cloned()))?;
        Some(folder.of(settings::ROLE).ok()?.join(settings::ENROLMENT_FILE))
            .filter(|path| path.exists())
    };
    bb_config::named(given).next().or_else(enrolment)
}

fn main() -> ExitCode {
    let managed = Managed {
        command: "run",
        path: platform::MANAGED_FILE.into(),
        personal: &settings::PERSONAL,
    };
    let command =
        CommandLine::new(std::env::args_os()).finding_file(settings_file).managed(managed).parse();
    bb_config::exit_code(command.and_then(|command| match command {
        Command::Enrol(arguments) => enrol::enrol(&arguments),
        Command::Unenrol(folder) => enrol::unenrol(&folder),
        Command::Install(arguments) => install::install(&arguments),
        Command::Uninstall(folder) => install::uninstall(&folder),
        Command::Run(arguments) => bb_daemon::run_until_stopped(run::run(arguments)),
        Command::Status(arguments) => status::print(&arguments),
        Command::Evidence(arguments) => bb_config::ignore_broken_pipe(evidence::print(&arguments)),
        Command::Env(arguments) => env::print(&arguments),
        Command::Serve(arguments) => bb_daemon::run_until_stopped(serve::run(arguments)),
        Command::Manual(manual) => manual.write::<Command>(),
        Command::Check(arguments) => check::run(&arguments),
        #[cfg(unix)]
        Command::Agent(arguments) => bb_daemon::run_until_stopped(agent::run(arguments)),
        #[cfg(unix)]
        Command::Allow(arguments) => permissions::allow(arguments),
        #[cfg(unix)]
        Command::Permissions(paths) => permissions::list(&paths),
        #[cfg(unix)]
        Command::Revoke(arguments) => permissions::revoke(&arguments),
        #[cfg(unix)]
        Command::Shared(arguments) => permissions::history(&arguments),
        #[cfg(target_os = "linux")]
        Command::Tunnel(arguments) => bb_daemon::run_until_stopped(tunnel::run(arguments)),
    }))
}

//! The middlebox's command line.

mod admin;
mod attested;
mod authority;
mod bundles;
mod enrolment;
mod explain;
mod firewall;
#[cfg_attr(not(target_os = "linux"), path = "handover_elsewhere.rs")]
mod handover;
#[cfg_attr(not(target_os = "linux"), path = "keeper_elsewhere.rs")]
mod keeper;
#[cfg_attr(not(target_os = "linux"), path = "linux_elsewhere.rs")]
mod linux;
mod listeners;
mod lists;
mod loading;
mod people;
#[cfg_attr(not(target_os = "linux"), path = "privileges_elsewhere.rs")]
mod privileges;
mod run;
mod scan;
mod settings;
mod steering;
mod syslog;
mod upstream;

use std::process::ExitCode;

use anyhow::Result;
use bb_config::CommandLine;
use clap::Parser;

use settings::Settings;

/// The BlindBox middlebox: runs signed rules on TLS traffic that it cannot read.
#[derive(Parser)]
#[command(name = "bb-mbox", version)]
enum Command {
    /// Inspect and relay the connections of BlindBox clients. SIGHUP reloads, and SIGTERM drains
    Run(Settings),
    /// Check the settings, the key and the bundle, and change nothing
    Check(Settings),
    /// Show which line of the classifier a connection would match, and why the earlier lines do not
    Explain(explain::Arguments),
    /// Make the certificate authority that `split` needs
    MakeCa(authority::Arguments),
    /// Print the nftables rules of an inline gateway, for `nft -f -`
    Nft(Settings),
    /// Print the routes and the queues of an inline gateway, as shell commands
    Routes(Settings),
    /// Keep the firewall rules and routes in place. `run` starts this itself
    #[command(hide = true)]
    KeepFirewall(Settings),
    /// Print the file with which users enrol
    Enrolment(enrolment::Arguments),
    /// Invite a person into a group, or many from a CSV file. Each gets an enrolment file for one device
    #[command(mut_args = people::hide_other_settings)]
    Invite(people::Invite),
    /// List the devices and other clients: whose they are, whether they are connected, and when they were last seen
    #[command(mut_args = people::hide_other_settings)]
    Clients(people::Clients),
    /// Revoke a device, or all of a person's. Their connections end
    #[command(mut_args = people::hide_other_settings)]
    Revoke(people::Revoke),
    /// Move a device, or all of a person's, to another group
    #[command(mut_args = people::hide_other_settings)]
    Regroup(people::Regroup),
    /// Run rules on a packet capture, and write EVE JSON to standard output
    Scan(scan::Arguments),
    /// Check an SGX or TDX quote, and print the lines that would allow it
    VerifyQuote(attested::Verify),
    /// Write the man pages and the shell completions
    Manual(bb_config::Manual),
}

/// Parses the command line, with the current contents of its settings file.
fn command() -> Result<Command> {
    // `scan` takes Suricata's files under the same flag.
    CommandLine::new(std::env::args_os())
        .finding_file(|name, given| {
            bb_config::named(given).find(|path| name != "scan" || bb_config::is_toml(path))
        })
        .parse()
}

fn main() -> ExitCode {
    bb_config::exit_code(command().and_then(|command| match command {
        Command::Run(settings) => run::run(settings),
        Command::Check(settings) => print(&loading::check(&settings)?),
        Command::Explain(arguments) => print(&explain::text(arguments)?),
        Command::MakeCa(arguments) => print(&authority::make(&arguments)?),
        Command::Nft(settings) => print(&firewall::rules(&settings)?),
        Command::Routes(settings) => print(&firewall::routes(&settings)?.load),
        Command::KeepFirewall(settings) => keeper::run(&settings),
        Command::Enrolment(arguments) => print(&enrolment::text(&arguments)?),
        Command::Invite(arguments) => print(&arguments.run()?),
        Command::Clients(arguments) => bb_config::ignore_broken_pipe(print(&arguments.run()?)),
        Command::Revoke(arguments) => print(&arguments.run()?),
        Command::Regroup(arguments) => print(&arguments.run()?),
        Command::VerifyQuote(arguments) => print(&attested::verify(&arguments)?),
        Command::Manual(manual) => manual.write::<Command>(),
        Command::Scan(arguments) => scan::run(&arguments),
    }))
}

fn print(text: &str) -> Result<()> {
    Ok(std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())?)
}

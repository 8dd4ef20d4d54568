//! The middlebox's command line.

mod scan;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use bb_engine::Enforcement;
use bb_gateway::{EventLog, Gateway, Inspector};
use bb_https::{Destination, Door};
use bb_manifest::{SecretKey, Timestamp};
use bb_ruleset::Bundle;
use clap::{Args, Parser, ValueEnum};

/// The BlindBox middlebox: runs signed rules on TLS traffic that it cannot read.
#[derive(Parser)]
#[command(name = "bb-mbox", version)]
enum Command {
    /// Inspect and relay the connections of BlindBox clients
    Run(Run),
    /// Run rules on a packet capture, and write EVE JSON to standard output
    Scan(scan::Arguments),
}

#[derive(Args)]
struct Run {
    /// The signed rules, from `bb-rules compile`
    #[arg(long, value_name = "FILE", default_value = "rules.bundle")]
    bundle: PathBuf,

    /// This middlebox's secret key, from `bb-rules keygen`
    #[arg(long, value_name = "FILE", default_value = "middlebox.key")]
    key: PathBuf,

    /// Where clients connect. May be repeated
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8440")]
    listen: Vec<SocketAddr>,

    /// What a match of a `drop` rule does
    #[arg(long, value_enum, default_value = "enforce")]
    policy: Policy,

    /// A server that runs BlindBox too: HOST or *.DOMAIN, with an optional :PORT. May be repeated.
    /// All others are solo
    #[arg(long, value_name = "DESTINATION")]
    paired: Vec<Destination>,

    /// Append EVE JSON to this file [default: standard output]
    #[arg(long, value_name = "FILE")]
    eve: Option<PathBuf>,

    /// Also append each alert to this file, as a line of Suricata's fast.log
    #[arg(long, value_name = "FILE")]
    fast_log: Option<PathBuf>,

    /// Connections at one time; more wait
    #[arg(long, value_name = "N", default_value_t = Door::DEFAULT_CONNECTIONS)]
    max_connections: NonZeroUsize,

    /// Connections at one time from one IPv4 address or IPv6 /64; more are closed
    #[arg(long, value_name = "N", default_value = "1024")]
    max_connections_per_client: NonZeroUsize,

    #[command(flatten)]
    state: bb_daemon::State,

    /// For audits: append all that the middlebox receives, after each link's decryption, to this
    /// file. With an endpoint's stolen preparation, it gives up the plaintext
    #[arg(long, value_name = "FILE")]
    danger_record_input: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Policy {
    /// Log it, and block nothing
    Alert,
    /// Block it if the rule is exact; a weakened rule only alerts
    Enforce,
    /// Block it even if the rule is weakened, and so may match harmless traffic
    EnforceWeakened,
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => bb_daemon::run(run(arguments)),
        Command::Scan(arguments) => bb_daemon::exit_code(scan::run(&arguments)),
    }
}

async fn run(arguments: Run) -> Result<()> {
    let bundle = Bundle::load(&arguments.bundle)?;
    let key = SecretKey::load(&arguments.key)?;
    let mut middlebox = bb_gateway::middlebox(&bundle, &key, Timestamp::now())
        .with_context(|| format!("cannot use {}", arguments.bundle.display()))?
        .with_preparations(arguments.state.preparations("mbox")?);
    if let Some(path) = &arguments.danger_record_input {
        let recording = EventLog::open(path)?;
        middlebox = middlebox.danger_record_input(move |bytes| _ = recording.write(bytes));
    }
    let log = match &arguments.eve {
        Some(path) => EventLog::open(path)?,
        None => EventLog::new(std::io::stdout()),
    };
    let (enforcement, doing) = match arguments.policy {
        Policy::Alert => (Enforcement::Alert, "alerting on"),
        Policy::Enforce => (Enforcement::Exact, "enforcing"),
        Policy::EnforceWeakened => (Enforcement::Weakened, "enforcing"),
    };
    let mut inspector = Inspector::new(&bundle, enforcement, log)?;
    inspector.logs.fast = arguments.fast_log.as_deref().map(EventLog::open).transpose()?;
    let manifest = bundle.manifest();
    tracing::info!(
        "{doing} {} rules of the deployment {}, version {}, until {}",
        bundle.secret().rules.len(),
        manifest.deployment,
        manifest.version,
        manifest.expires,
    );

    let mut listeners = Vec::new();
    for address in arguments.listen {
        listeners.push(bb_daemon::listen(address, "middlebox").await?);
    }
    let door = Door::new(arguments.max_connections, arguments.max_connections_per_client);

    Gateway::new(middlebox, inspector, arguments.paired).run(listeners, door).await;
    Ok(())
}

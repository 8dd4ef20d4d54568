//! The key agent.

use std::io::{self, BufReader};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_address::Target;
use bb_agent::{Agent, Ledger, Log};
use bb_key_sharing::Authority;
use bb_key_sharing::attestation::Appraisal;
use bb_manifest::Timestamp;

use crate::permissions::Paths;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file with any of these flags as keys. A flag replaces its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The authority that vouches for middleboxes, from the network's operator [default: authority.pub, unless there is --tunnel]
    #[arg(long, value_name = "FILE")]
    authority: Option<PathBuf>,

    /// The devices and measurements of the middleboxes that count as attested
    #[arg(long, value_name = "FILE")]
    attestation: Option<PathBuf>,

    /// Give the keys of all sessions to the trusted half of this machine's tunnel, at this socket
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "/run/blindbox/tunnel.sock")]
    tunnel: Option<PathBuf>,

    /// The SSLKEYLOGFILE to follow, or a key log for SSH or ESP. A missing file is made as a pipe. May
    /// be repeated [default: the pipe `keylog` in the state folder]
    #[arg(long, value_name = "FILE")]
    keylog: Vec<PathBuf>,

    /// The log of strongSwan's charon, at `chd = 4`, to follow for ESP keys. Made as a pipe if missing
    #[arg(long, value_name = "FILE")]
    strongswan_log: Option<PathBuf>,

    /// Where programs register keys [default: agent.sock in the state folder]
    #[arg(long, value_name = "FILE")]
    socket: Option<PathBuf>,

    /// Give keys to this gateway on a direct channel. Without this they go in band, which needs
    /// CAP_NET_RAW. May be repeated
    #[arg(long, value_name = "HOST:PORT")]
    gateway: Vec<Target>,

    /// Ask on this terminal about middleboxes that no permission covers. A yes lasts this long
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "8h", value_parser = humantime::parse_duration)]
    prompt: Option<Duration>,

    /// How long a session's secrets are kept in memory
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = humantime::parse_duration)]
    keep_secrets: Duration,

    #[command(flatten)]
    paths: Paths,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let authority =
        arguments.authority.or_else(|| arguments.tunnel.is_none().then(|| "authority.pub".into()));
    let authority = authority.as_deref().map(Authority::load).transpose()?;
    let (folder, permissions) = arguments.paths.open()?;
    let _lock = arguments.paths.lock()?;
    let has_middleboxes = authority.is_some();
    if has_middleboxes
        && arguments.prompt.is_none()
        && permissions.read()?.iter().all(|each| each.until <= Timestamp::now())
    {
        tracing::warn!(
            "no permission is in force, so nothing is shared; see `bb-proxy allow --help`, or use --prompt"
        );
    }
    let agent = Agent::new(authority, permissions, Ledger::open(&folder)?);
    if let Some(path) = &arguments.attestation {
        agent.set_appraisal(Appraisal::load(path).map_err(anyhow::Error::msg)?);
    }
    if let Some(socket) = arguments.tunnel {
        tokio::spawn(agent.clone().keep_tunnel(socket));
    }
    let socket = arguments.socket.unwrap_or_else(|| folder.join("agent.sock"));
    agent.serve_api(&socket).context("cannot serve programs; name another place with --socket")?;
    if has_middleboxes && arguments.gateway.is_empty() {
        agent.listen_in_band().context("cannot signal in band, which needs Linux and CAP_NET_RAW; or name the gateway with --gateway")?;
    }
    for gateway in arguments.gateway {
        tokio::spawn(agent.clone().keep_channel(gateway));
    }
    let key_logs =
        if arguments.keylog.is_empty() { vec![folder.join("keylog")] } else { arguments.keylog };
    for path in key_logs {
        agent.follow(&path, Log::Keys)?;
        tracing::info!(
            "start programs with SSLKEYLOGFILE={}",
            std::path::absolute(path)?.display()
        );
    }
    arguments.strongswan_log.map_or(Ok(()), |path| agent.follow(&path, Log::StrongSwan))?;
    if let Some(lifetime) = arguments.prompt {
        agent.prompt(BufReader::new(io::stdin()), io::stdout(), lifetime);
    }
    tracing::info!("agent listening on {}", socket.display());
    agent.run(arguments.keep_secrets).await;
    Ok(())
}

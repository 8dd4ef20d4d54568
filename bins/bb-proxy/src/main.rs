//! The command line of the forward proxy and of the server front.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use bb_https::{Client, Destination, Progress, Server, Target};
use bb_manifest::{Privacy, PublicKey, Trust};
use bb_proxying::{Authority, Backend, Front, Proxy, TransparencyLog, tls};
use clap::{Args, Parser};

/// Makes unmodified programs BlindBox endpoints.
#[derive(Parser)]
#[command(name = "bb-proxy", version)]
enum Command {
    /// Be the web proxy (HTTP and SOCKS5) of this machine's browsers and tools
    Run(Run),
    /// Stand in front of a server, and make it a paired endpoint
    Serve(Serve),
}

#[derive(Args)]
struct Endpoint {
    /// The rule generator's public key, signing.pub, from the network's operator
    #[arg(long, value_name = "FILE")]
    trust: PathBuf,

    /// The deployment whose rules to accept
    #[arg(long, value_name = "NAME", default_value = "default")]
    deployment: String,

    /// The most that the middlebox may learn: `exact-match`, only where its signed keywords occur; or
    /// `probable-cause`, also text that has a rule's keywords: the fields that the rule reads, or under
    /// the classic profile the whole connection
    #[arg(long, value_name = "LEVEL", default_value_t = Privacy::ExactMatch)]
    privacy: Privacy,

    #[command(flatten)]
    state: bb_daemon::State,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    endpoint: Endpoint,

    /// The middlebox
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8440")]
    middlebox: Target,

    /// Where programs connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8480")]
    listen: SocketAddr,

    /// Trust the authorities in this PEM file for sites, beside the system's. May be repeated
    #[arg(long, value_name = "FILE")]
    origin_ca: Vec<PathBuf>,

    /// Refuse to reach this server in solo mode: HOST or *.DOMAIN, with an optional :PORT. May be repeated
    #[arg(long, value_name = "DESTINATION")]
    pin_paired: Vec<Destination>,
}

#[derive(Args)]
struct Serve {
    #[command(flatten)]
    endpoint: Endpoint,

    /// The server behind this front
    #[arg(long, value_name = "HOST:PORT")]
    backend: Target,

    /// The site's certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,

    /// The site's private key, in PEM
    #[arg(long, value_name = "FILE")]
    key: PathBuf,

    /// Where middleboxes connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,

    /// The port that clients dial, if it is forwarded to another [default: that of --listen]
    #[arg(long, value_name = "PORT")]
    public_port: Option<u16>,

    /// Offer clients HTTP/2, which the backend speaks too (by prior knowledge, if it has no TLS)
    #[arg(long)]
    backend_http2: bool,

    /// Speak TLS to the backend, rather than plaintext
    #[arg(long)]
    backend_tls: bool,

    /// Trust the authorities in this PEM file for the backend, beside the system's. May be repeated
    #[arg(long, value_name = "FILE", requires = "backend_tls")]
    backend_ca: Vec<PathBuf>,
}

impl Endpoint {
    fn trust(&self) -> Result<Trust> {
        Ok(Trust::new(PublicKey::load(&self.trust)?, &self.deployment).with_privacy(self.privacy))
    }
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => bb_daemon::run(run(arguments)),
        Command::Serve(arguments) => bb_daemon::run(serve(arguments)),
    }
}

async fn run(arguments: Run) -> Result<()> {
    let state = &arguments.endpoint.state;
    let client = Client::new(arguments.endpoint.trust()?, tls::client(&arguments.origin_ca)?)
        .with_preparations(state.preparations("proxy")?)
        .with_spare_link()
        .on_progress(progress_log());
    let client = arguments.pin_paired.into_iter().fold(client, Client::pin_paired);
    let authority = Authority::open(&state.folder("proxy")?)?;
    tracing::info!(
        "programs that use this proxy must trust {}",
        authority.certificate_path().display()
    );
    if !arguments.listen.ip().is_loopback() {
        tracing::warn!("anyone who can reach {} can use this proxy", arguments.listen);
    }
    let log = TransparencyLog::open(&state.folder("proxy")?)?;
    let listener = bb_daemon::listen(arguments.listen, "proxy").await?;
    let page = listener.local_addr()?;
    let place = if page.ip().is_loopback() {
        format!("http://{page}/")
    } else {
        log.path().display().to_string()
    };
    tracing::info!("what the middlebox asks is shown at {place}");
    Proxy::new(client, arguments.middlebox.to_string(), authority)
        .with_transparency(log)
        .run(listener)
        .await;
    Ok(())
}

async fn serve(arguments: Serve) -> Result<()> {
    let (trust, site) = (
        arguments.endpoint.trust()?,
        tls::server(&arguments.cert, &arguments.key, arguments.backend_http2)?,
    );
    let preparations = arguments.endpoint.state.preparations("serve")?;
    let log = TransparencyLog::open(&arguments.endpoint.state.folder("serve")?)?;
    let backend_tls =
        arguments.backend_tls.then(|| tls::client(&arguments.backend_ca)).transpose()?;
    let listener = bb_daemon::listen(arguments.listen, "paired server").await?;
    let public_port = arguments.public_port.unwrap_or(listener.local_addr()?.port());
    let server = Server::new(trust, site, public_port)
        .with_preparations(preparations)
        .on_ask(move |asked| log.record(asked))
        .on_progress(progress_log());
    Front::new(server, Backend { target: arguments.backend, tls: backend_tls.map(Into::into) })
        .run(listener)
        .await;
    Ok(())
}

/// Logs a preparation's start and end, and its progress once a second between them.
fn progress_log() -> impl Fn(Progress) + Send + Sync {
    let last = Mutex::new(Instant::now());
    move |Progress { done, total, .. }| {
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        if done == 0 || done == total || last.elapsed() >= Duration::from_secs(1) {
            *last = Instant::now();
            tracing::info!(
                "preparing the rules: {}% of {:.1} MB",
                100 * done / total,
                total as f64 / 1e6
            );
        }
    }
}

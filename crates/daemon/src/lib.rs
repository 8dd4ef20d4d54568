//! What the long-running programs share: logging, listening, the state folder and shutdown.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_https::{DirStore, Preparations};
use tokio::net::TcpListener;

/// Where a program keeps its preparations.
#[derive(clap::Args)]
pub struct State {
    /// The private folder for this program's state [default: under blindbox in the user's data folder]
    #[arg(long = "state", value_name = "FOLDER")]
    folder: Option<PathBuf>,

    /// How long a preparation is kept before it is erased
    #[arg(long, value_name = "TIME", default_value = "1day", value_parser = humantime::parse_duration)]
    keep_preparations: Duration,
}

impl State {
    /// The folder of the program called `role`.
    pub fn folder(&self, role: &str) -> Result<PathBuf> {
        let default = || Some(dirs::data_local_dir()?.join("blindbox").join(role));
        self.folder
            .clone()
            .or_else(default)
            .context("this user has no data folder; name one with --state")
    }

    /// The preparations in that folder.
    pub fn preparations(&self, role: &str) -> Result<Preparations> {
        let store = DirStore::open(self.folder(role)?.join("preparations"));
        let store = store.context("cannot keep state; name another folder with --state")?;
        Ok(Preparations::new(store, self.keep_preparations))
    }
}

/// Binds a listener, and logs its address as `what`.
pub async fn listen(address: SocketAddr, what: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    tracing::info!("{what} listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// Runs `program` until it fails, or until Ctrl-C or SIGTERM. The log goes to standard error.
pub fn run(program: impl Future<Output = Result<()>>) -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            bb_dpienc::Kernel::chosen()?;
            tokio::select! {
                outcome = program => outcome,
                outcome = stop_signal() => Ok(outcome?),
            }
        });
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    exit_code(outcome)
}

/// Prints a failure with its causes.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(unix)]
async fn stop_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = tokio::signal::ctrl_c() => outcome,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
async fn stop_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}

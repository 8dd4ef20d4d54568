//! What the long-running programs share: logging, listening, the state folder and shutdown.

mod lock;
mod roaming;
mod signals;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod trimming;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_https::DirStore;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

pub use lock::StateLock;
pub use roaming::Roaming;
pub use signals::{Request, Signals};

/// Connections that the kernel holds until they are accepted.
const BACKLOG: i32 = 4096;

/// How often a running program repeats that something is about to expire.
pub const WARNING_PERIOD: Duration = Duration::from_secs(60 * 60);

/// Where a program keeps its state.
#[derive(clap::Args, Clone, PartialEq)]
pub struct Folder {
    /// The private folder for this program's state [default: under blindbox in the user's data folder]
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,
}

/// Where a program keeps its preparations, and for how long.
#[derive(clap::Args, Clone, PartialEq)]
pub struct State {
    /// The state folder.
    #[command(flatten)]
    pub folder: Folder,

    /// How long a preparation is kept before it is erased
    #[arg(long, value_name = "TIME", default_value = "1day", value_parser = humantime::parse_duration)]
    pub keep_preparations: Duration,
}

impl Folder {
    /// Uses `state` as the folder, or the default if it is `None`.
    pub fn new(state: Option<PathBuf>) -> Self {
        Self { state }
    }

    /// The path of the state folder for the program called `role`.
    pub fn of(&self, role: &str) -> Result<PathBuf> {
        let default = || Some(dirs::data_local_dir()?.join("blindbox").join(role));
        let folder = self.state.clone().or_else(default);
        folder.context("this user has no data folder; name one with --state")
    }

    /// Makes the folder if need be, and locks it. Fails while another copy of the program has it.
    pub fn lock(&self, role: &str) -> Result<StateLock> {
        StateLock::acquire(&self.of(role)?, role)
    }

    /// Opens the store of preparations in the state folder.
    pub fn store(&self, role: &str) -> Result<DirStore> {
        let store = DirStore::open(self.of(role)?.join("preparations"));
        store.context("cannot keep state; name another folder with --state")
    }
}

/// Binds a socket for [`listen`]. `flag` is where the address came from.
pub fn bind(address: SocketAddr, flag: &str) -> Result<Socket> {
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this would let another program take the port.
        socket.set_reuse_address(cfg!(unix))?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        io::Result::Ok(socket)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// Starts accepting connections on a bound socket, and logs its address as `what`.
pub fn listen(socket: Socket, what: &str) -> Result<TcpListener> {
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    let listener = TcpListener::from_std(socket.into())?;
    tracing::info!("{what} listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// Sends the log to standard error, raises the limit on open files, and disables core dumps.
pub fn start() -> Result<()> {
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr);
    logger.with_target(false).log_internal_errors(false).init();
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        // Some systems state a maximum that they do not grant.
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        // A core dump would put keys and plaintext on the disk.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    Ok(bb_dpienc::Kernel::chosen().map(drop)?)
}

/// Runs `program` to completion on a new Tokio runtime.
pub fn run(program: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    runtime.spawn(trimming::keep_trimming());
    let outcome = runtime.block_on(program);
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

/// Makes the allocator return large blocks to the system as soon as they are freed. Call it before any thread
/// is started.
pub fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    trimming::fix_thresholds();
}

/// Runs a `program` that has nothing to reload, until it fails or is told to stop.
pub fn run_until_stopped(program: impl Future<Output = Result<()>>) -> Result<()> {
    start()?;
    run(async {
        let mut signals = Signals::new()?;
        let stop = async {
            while signals.next().await == Request::Reload {
                tracing::warn!("this program reads its settings only when it starts");
            }
        };
        tokio::select! {
            outcome = program => outcome,
            () = stop => Ok(()),
        }
    })
}

//! What each system's module is given, and what it returns.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::step::{Change, Step};

/// One of the user's certificate stores, and how a certificate is added to it.
pub struct Store {
    /// The store as a sentence names it.
    pub name: String,
    /// A folder that must exist first.
    pub folder: Option<PathBuf>,
    pub change: Change,
}

/// What starts the proxy at each login.
pub struct Job {
    /// The file that describes the job, and its contents.
    pub path: PathBuf,
    pub contents: Vec<u8>,
    pub start: Vec<Step>,
    pub stop: Vec<Step>,
}

/// The proxy that the system's programs are to use.
pub struct ProxySetting {
    pub address: SocketAddr,
    /// The hosts that they reach with no proxy: each a name, or `*.` and a domain.
    pub exceptions: Vec<String>,
}

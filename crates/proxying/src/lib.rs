//! BlindBox endpoints for programs that know nothing of it: [`Proxy`] for clients, and [`Front`]
//! for servers.

mod authority;
mod front;
mod heard_out;
mod origin;
mod own_pages;
mod page;
mod proxy;
mod routing;
mod socket;
mod status;
pub mod tls;
mod transparency;
mod tunnel;

use std::time::Duration;

pub use authority::Authority;
pub use front::{Backend, Front};
pub use proxy::Proxy;
pub use routing::{Place, Routing};
pub use status::{Preparing, Rules, Status};
pub use transparency::TransparencyLog;

/// The time that a local program has for each handshake, and a backend has to answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Bytes in a head, and its header lines: as many as the fields decode.
const MAX_HEAD_LEN: u32 = 64 * 1024;
const MAX_HEADERS: usize = 256;

/// Why a proxy could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] bb_files::FileError),
    /// A file holds the wrong thing: its name, and the cause with the next step.
    #[error("cannot use {0}: {1}")]
    Contents(String, String),
    /// No root certificate was found.
    #[error("this system has no root certificates; install them, or name a CA file")]
    NoRoots,
    /// A certificate could not be made.
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    /// TLS refused its settings.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

impl SetupError {
    fn contents(path: &std::path::Path, cause: impl Into<String>) -> Self {
        Self::Contents(path.display().to_string(), cause.into())
    }
}

//! The parts of a proxy between an unmodified client and a site: certificates and HTTP.

mod authority;
mod defer_write_error;
pub mod hold;
pub mod holding_relay;
pub mod http;
mod issuers;
pub mod pool;
mod program_stream;
pub mod replay;
pub mod rewrite;
mod site_stream;
mod sites;
mod socket;
pub mod target;
pub mod tls;
pub mod tunnel;
mod verifier;

pub use authority::{Authority, Flaw};
pub use bb_fields::Refusal;
pub use defer_write_error::DeferWriteError;
pub use sites::{Identity, Sites, client_config, unsupported_tls};
pub use socket::LocalSocket;

/// The most bytes in a head: as many as `bb-fields` decodes.
pub const MAX_HEAD_LEN: u32 = bb_fields::limits::MAX_HEAD_LEN as u32;

/// The most header lines in a head.
pub const MAX_HEADERS: usize = bb_fields::limits::MAX_HEADERS;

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

//! The service chain: opened HTTP goes through unmodified network functions.
//!
//! ```text
//! client ─► front ─► proxy ─► return port ─► ICAP ─► … ─► origin ─► site
//! ```
//!
//! No function knows of another. Each hands a request back, and the gateway picks the next hop.

mod body;
mod chains;
mod exchange;
mod front;
mod function;
pub mod icap;
mod length;
pub mod limits;
mod origin;
mod proxy;
mod returns;
mod sanitation;
mod tap;
mod upstream;
mod watch;

use std::net::IpAddr;
use std::sync::Arc;

use bb_address::Target;
use bb_https::Error;
use bb_net::Transport;
use bb_page::Page;
use futures_util::future::BoxFuture;

pub use chains::{Chain, Chains, Fixtures};
pub use front::serve;
pub use function::Function;
pub use returns::Returns;
pub use tap::Tap;

/// One client's connection, as its chain needs it.
pub trait ClientConnection: Send + Sync + 'static {
    /// The chain for the next request.
    fn chain(&self) -> Arc<Chain>;

    /// Another connection to the site, checked as the first was.
    fn connect(&self) -> BoxFuture<'_, Result<Channel, Page>>;

    /// Logs what a function did. After an error, the message must not pass.
    fn report(&self, function: &str, event: Event<'_>) -> Result<(), Error>;

    /// Logs why a request gets the gateway's own 502 page in place of the site's response.
    fn report_bad_gateway(&self, cause: &str);
}

/// Whom a session is between.
pub struct Site {
    /// The one host that its requests may name.
    pub target: Target,
    /// Whether it is `https`.
    pub is_tls: bool,
    /// The client's address.
    pub client: IpAddr,
}

/// A connection that is ready for HTTP.
pub struct Channel {
    /// Its plaintext.
    pub io: Box<dyn Transport>,
    /// Whether that is HTTP/2.
    pub is_http2: bool,
}

/// What a function did.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// It put a refusal in a message's place.
    Blocked,
    /// It failed for this cause, and the message went no further.
    Failed(&'a str),
    /// It failed, and the message went on without it.
    Skipped(&'a str),
}

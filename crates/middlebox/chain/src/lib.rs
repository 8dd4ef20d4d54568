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
mod returns;
mod sanitation;
mod tap;
mod upstream;

use std::net::IpAddr;
use std::sync::Arc;

use bb_address::Target;
use bb_inspector::Error;
use bb_page::Page;
use futures_util::future::BoxFuture;

pub use bb_web::holding_relay::Channel;
pub use chains::{Chain, Chains, Fixtures};
pub use front::serve;
pub use function::Function;
pub use returns::Returns;
pub use tap::Tap;

/// The gateway's services to a chain, for one client connection.
pub trait ClientConnection: Send + Sync + 'static {
    /// The chain for the next request.
    fn chain(&self) -> Arc<Chain>;

    /// Opens another connection to the site, checked as the first was. It is for HTTP/2 only if that is allowed.
    fn connect(&self, allows_http2: bool) -> BoxFuture<'_, Result<Channel, Page>>;

    /// Logs what a function did. After an error, the message must not pass.
    fn report(&self, function: &str, event: Event<'_>) -> Result<(), Error>;

    /// Logs why a request gets the gateway's own 502 page in place of the site's response.
    fn report_bad_gateway(&self, cause: &str);
}

/// The site that a client connection leads to, and the client's address.
pub struct Site {
    /// The only host that requests may name.
    pub target: Target,
    /// Whether the site is reached by `https`.
    pub is_tls: bool,
    /// The client's address.
    pub client: IpAddr,
}

/// What a function did.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The function replaced a message with a refusal.
    Blocked,
    /// The function failed for this cause, and the message went no further.
    Failed(&'a str),
    /// The function failed for this cause, and the message went on without it.
    Skipped(&'a str),
}

impl Site {
    fn default_port(&self) -> u16 {
        if self.is_tls { 443 } else { 80 }
    }

    /// The host as a URL has it, with the port unless that is the default.
    fn authority(&self) -> String {
        let text = self.target.to_string();
        text.strip_suffix(&format!(":{}", self.default_port())).unwrap_or(&text).into()
    }
}

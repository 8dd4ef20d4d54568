//! The middlebox as a network service: it accepts links, decides where they may go, and joins the
//! protocol's hits to the rule engine and the log.

mod connection;
mod destination;
mod inspector;
mod judge;
mod log;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bb_https::{Destination, Door, Middlebox};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use inspector::{Inspector, Watcher, middlebox};
pub use log::{EventLog, Logs};

/// The time to resolve a server's name, and then to connect to each of its addresses.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// A middlebox in explicit mode: clients connect to it and name their server.
pub struct Gateway {
    middlebox: Middlebox,
    inspector: Inspector,
    paired: Vec<Destination>,
    listening: Vec<SocketAddr>,
}

impl Gateway {
    /// A gateway on which connections to the `paired` destinations are paired, and all others solo.
    pub fn new(middlebox: Middlebox, inspector: Inspector, paired: Vec<Destination>) -> Self {
        Self { middlebox, inspector, paired, listening: Vec::new() }
    }

    /// Serves the clients that `door` admits, until it is dropped.
    pub async fn run(mut self, listeners: Vec<TcpListener>, door: Door) {
        self.listening =
            listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect();
        let gateway = Arc::new(self);
        let accept = |listener| {
            let gateway = gateway.clone();
            door.clone().run(listener, move |socket, client| {
                connection::serve(gateway.clone(), socket, client)
            })
        };
        listeners.into_iter().map(accept).collect::<JoinSet<_>>().join_all().await;
    }
}

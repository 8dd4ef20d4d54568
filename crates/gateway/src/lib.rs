//! The middlebox as a network service: it accepts links, decides where they may go, and joins the
//! protocol's hits to the rule engine and the log.

mod connection;
mod destination;
mod inspector;
mod log;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bb_https::{Destination, Middlebox};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use inspector::{Inspector, middlebox};
pub use log::EventLog;

/// The time to resolve a server's name, and then to connect to each of its addresses.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// A middlebox in explicit mode: clients connect to it and name their server.
pub struct Gateway {
    middlebox: Middlebox,
    inspector: Inspector,
    paired: Vec<Destination>,
    max_connections: NonZeroUsize,
    listening: Vec<SocketAddr>,
}

impl Gateway {
    /// Connections at one time, by default. More wait in the listener's queue.
    pub const DEFAULT_MAX_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

    /// A gateway on which every connection is solo.
    pub fn new(middlebox: Middlebox, inspector: Inspector) -> Self {
        let max_connections = Self::DEFAULT_MAX_CONNECTIONS;
        Self { middlebox, inspector, paired: Vec::new(), max_connections, listening: Vec::new() }
    }

    /// Makes connections to these destinations paired.
    pub fn with_paired(mut self, destinations: Vec<Destination>) -> Self {
        self.paired = destinations;
        self
    }

    /// Bounds the connections at one time.
    pub fn with_max_connections(mut self, max_connections: NonZeroUsize) -> Self {
        self.max_connections = max_connections;
        self
    }

    /// Serves clients until it is dropped.
    pub async fn run(mut self, listeners: Vec<TcpListener>) {
        self.listening =
            listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect();
        let room = Arc::new(Semaphore::new(self.max_connections.get().min(Semaphore::MAX_PERMITS)));
        let gateway = Arc::new(self);
        let mut loops = JoinSet::new();
        for listener in listeners {
            let (gateway, room) = (gateway.clone(), room.clone());
            loops.spawn(async move {
                loop {
                    let (socket, client) = bb_https::accept(&listener).await;
                    let (gateway, place) = (gateway.clone(), room.clone().acquire_owned().await);
                    tokio::spawn(async move {
                        connection::serve(gateway, socket, client).await;
                        drop(place);
                    });
                }
            });
        }
        loops.join_all().await;
    }
}

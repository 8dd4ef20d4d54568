//! BlindBox's wire format, its client, server and middlebox state machines, and their tokio
//! adapters.
//!
//! The machines have no sockets and no clock: each talks through a [`Port`], which carries
//! [`wire::Frame`]s, and is handed the time. A connection's set-up is written as an `async fn` so
//! that it reads in protocol order, but it waits only on its ports and needs no runtime. It ends in
//! a [`Session`] for an endpoint and a [`Relay`] for the middlebox, which are driven by plain calls.
//!
//! With tokio, use [`Client::connect`], [`Server::accept`] and [`Middlebox::serve`] instead.

mod budget;
mod digest;
mod endpoint;
mod error;
mod escrow;
pub mod limits;
mod middlebox;
mod net;
mod port;
mod store;
mod target;
pub mod wire;

pub use bb_decrypt::tls::TrafficKeys;
pub use budget::{Budget, network_of};
pub use endpoint::{
    AskKind, Asked, Client, Delivery, Details, Interruption, Progress, Readiness, RulesInForce,
    Server, Session,
};
pub use error::{Block, BlockCause, Error, Reason};
pub use middlebox::{Blame, Dialled, Generation, Judge, Middlebox, Network, Quiet, Relay, Ruling};
pub use net::{Door, Monitor, ReadAhead, Stream, Transport, Visit, accept, channel, dial, tune};
pub use port::{LinkInfo, Port, Wire};
pub use store::{DirStore, MemoryStore, Preparations, Store, StoreKey};
pub use target::{Destination, INLINE_PORT, InvalidAddress, Mode, Target};
pub use wire::{ALPN, OLD_ALPN};

/// Locks a mutex whose data stays valid if a holder panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Bytes that will wait in a queue, in memory of at most twice their length.
fn snug(bytes: Vec<u8>) -> Vec<u8> {
    if bytes.len() < bytes.capacity() / 2 { bytes.clone() } else { bytes }
}

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::budget::network_of;
use crate::lock;

/// Accepts connections within a budget. Clones share it.
#[derive(Clone)]
pub struct Door {
    room: Arc<Semaphore>,
    per_peer: usize,
    peers: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

impl Default for Door {
    fn default() -> Self {
        Self::new(Self::DEFAULT_CONNECTIONS, Self::DEFAULT_CONNECTIONS)
    }
}

impl Door {
    /// Connections at one time, by default.
    pub const DEFAULT_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

    /// Past `total` connections, more wait. Past `per_peer` from one IPv4 address or IPv6 /64, more
    /// from there are closed.
    pub fn new(total: NonZeroUsize, per_peer: NonZeroUsize) -> Self {
        let room = Semaphore::new(total.get().min(Semaphore::MAX_PERMITS));
        Self { room: room.into(), per_peer: per_peer.get(), peers: Arc::default() }
    }

    /// Gives each connection, [`tune`](super::tune)d, to `serve` on a task of its own, until it is
    /// dropped. Errors such as a lack of descriptors are logged and waited out.
    pub async fn run<F>(self, listener: TcpListener, serve: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let Some(visit) = self.admit(address.ip()) else {
                tracing::warn!(
                    "{address} was refused, as it has {} connections already",
                    self.per_peer
                );
                continue;
            };
            let place = self.room.clone().acquire_owned().await;
            super::tune(&socket);
            let serving = serve(socket, address);
            tokio::spawn(async move {
                serving.await;
                drop((visit, place));
            });
        }
    }

    fn admit(&self, address: IpAddr) -> Option<Visit> {
        let (peer, mut peers) = (network_of(address), lock(&self.peers));
        let count = Some(peers.entry(peer).or_default()).filter(|count| **count < self.per_peer)?;
        *count += 1;
        Some(Visit { door: self.clone(), peer })
    }
}

struct Visit {
    door: Door,
    peer: IpAddr,
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut peers = lock(&self.door.peers);
        match peers.get_mut(&self.peer) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = peers.remove(&self.peer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_peer_cannot_take_every_place() {
        let door = Door::new(NonZeroUsize::MAX, NonZeroUsize::new(2).unwrap());
        let admit = |address: &str| door.admit(address.parse().unwrap());
        let held = [admit("2001:db8::1").unwrap(), admit("2001:db8::2").unwrap()];
        assert!(admit("2001:db8::3").is_none() && admit("2001:db8:1::3").is_some());
        drop(held);
        assert!(admit("2001:db8::3").is_some() && lock(&door.peers).is_empty());
    }
}

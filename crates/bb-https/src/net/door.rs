use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::budget::network_of;
use crate::lock;

/// Admits connections within a budget. Clones share it.
///
/// When it is full, a newcomer takes the place of one that has not finished its set-up: the oldest
/// of the peer that has the most. Stalled handshakes thus keep no one else out.
#[derive(Clone)]
pub struct Door(Arc<Mutex<Hall>>);

struct Hall {
    total: usize,
    per_peer: usize,
    inside: usize,
    tickets: u64,
    peers: HashMap<IpAddr, usize>,
    /// By peer, and then by ticket.
    unsettled: HashMap<IpAddr, BTreeMap<u64, Arc<Notify>>>,
}

/// A connection's place, until this is dropped.
pub struct Visit {
    door: Door,
    peer: IpAddr,
    ticket: u64,
    eviction: Arc<Notify>,
}

impl Default for Door {
    fn default() -> Self {
        Self::new(Self::DEFAULT_CONNECTIONS, Self::DEFAULT_CONNECTIONS)
    }
}

impl Door {
    /// Connections at one time, by default.
    pub const DEFAULT_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

    /// Admits `total` connections, and `per_peer` from one IPv4 address or IPv6 /64.
    pub fn new(total: NonZeroUsize, per_peer: NonZeroUsize) -> Self {
        Self(Arc::new(Mutex::new(Hall {
            total: total.get(),
            per_peer: per_peer.get(),
            inside: 0,
            tickets: 0,
            peers: HashMap::new(),
            unsettled: HashMap::new(),
        })))
    }

    /// Changes both bounds. Those inside stay.
    pub fn resize(&self, total: NonZeroUsize, per_peer: NonZeroUsize) {
        let mut hall = lock(&self.0);
        (hall.total, hall.per_peer) = (total.get(), per_peer.get());
    }

    /// How many are inside.
    pub fn count(&self) -> usize {
        lock(&self.0).inside
    }

    /// Gives each connection that it admits to `serve`, on a task of its own, until it is dropped.
    /// None of them is evicted.
    pub async fn run<F>(self, listener: TcpListener, serve: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let (socket, address) = accept(&listener).await;
            let Some(visit) = self.enter(address.ip()) else {
                tracing::warn!("{address} was refused, as there are too many connections");
                continue;
            };
            visit.settle();
            let serving = serve(socket, address);
            tokio::spawn(async move {
                serving.await;
                drop(visit);
            });
        }
    }

    /// A place for a connection from `address`, if there is one.
    pub fn enter(&self, address: IpAddr) -> Option<Visit> {
        let (peer, mut hall) = (network_of(address), lock(&self.0));
        if hall.peers.get(&peer).is_some_and(|&count| count >= hall.per_peer) {
            return None;
        }
        if hall.inside >= hall.total {
            let greediest = hall.unsettled.iter().max_by_key(|(_, waiting)| waiting.len())?;
            let (victim, oldest) = (*greediest.0, *greediest.1.keys().next()?);
            hall.take_unsettled(victim, oldest)?.notify_one();
        }
        hall.inside += 1;
        hall.tickets += 1;
        *hall.peers.entry(peer).or_default() += 1;
        let (ticket, eviction) = (hall.tickets, Arc::<Notify>::default());
        hall.unsettled.entry(peer).or_default().insert(ticket, eviction.clone());
        Some(Visit { door: self.clone(), peer, ticket, eviction })
    }
}

impl Hall {
    fn take_unsettled(&mut self, peer: IpAddr, ticket: u64) -> Option<Arc<Notify>> {
        let waiting = self.unsettled.get_mut(&peer)?;
        let eviction = waiting.remove(&ticket);
        if waiting.is_empty() {
            self.unsettled.remove(&peer);
        }
        eviction
    }
}

impl Visit {
    /// Says that the set-up is done, so that the place is safe.
    pub fn settle(&self) {
        lock(&self.door.0).take_unsettled(self.peer, self.ticket);
    }

    /// Ready once a newcomer has taken the place. The connection must then end.
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut hall = lock(&self.door.0);
        hall.take_unsettled(self.peer, self.ticket);
        hall.inside -= 1;
        match hall.peers.get_mut(&self.peer) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = hall.peers.remove(&self.peer),
        }
    }
}

/// The next connection, [`tune`](super::tune)d. Errors such as a lack of descriptors are logged and
/// waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, address)) => {
                super::tune(&socket);
                return (socket, address);
            }
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn one_peer_cannot_take_every_place() {
        let door = Door::new(NonZeroUsize::MAX, NonZeroUsize::new(2).unwrap());
        let admit = |address: &str| door.enter(address.parse().unwrap());
        let held = [admit("2001:db8::1").unwrap(), admit("2001:db8::2").unwrap()];
        assert!(admit("2001:db8::3").is_none() && admit("2001:db8:1::3").is_some());
        drop(held);
        assert!(admit("2001:db8::3").is_some() && lock(&door.0).peers.is_empty());
    }

    #[test]
    fn a_newcomer_evicts_the_oldest_set_up_of_the_greediest_peer_and_no_other() {
        let door = Door::new(NonZeroUsize::new(4).unwrap(), NonZeroUsize::MAX);
        let enter = |host| door.enter([10, 0, 0, host].into());
        let is_evicted = |visit: &Visit| {
            pin!(visit.evicted()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
        };
        let inside = [1, 2, 2, 2].map(|host| enter(host).unwrap());
        inside[1].settle();
        let newcomer = enter(3).unwrap();
        assert_eq!(inside.each_ref().map(is_evicted), [false, false, true, false]);
        inside.iter().chain([&newcomer]).for_each(Visit::settle);
        assert!(enter(4).is_none());
    }
}

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bb_address::{ClientId, DeviceId};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// Admits connections within a budget. Clones share it.
///
/// When the limit is reached, a new connection evicts one that has not finished its set-up: the
/// oldest of a stranger, or else of the peer that has the most. Stalled handshakes thus keep no one else out.
#[derive(Clone)]
pub struct ConnectionLimiter(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    total: usize,
    per_peer: usize,
    admitted: usize,
    last_id: u64,
    peers: HashMap<ClientId, usize>,
    /// The connections that can still be evicted, by peer and then by id.
    evictable: HashMap<ClientId, BTreeMap<u64, Arc<Notify>>>,
    /// Those of them that are strangers', by id.
    strangers: BTreeMap<u64, ClientId>,
}

/// A connection's share of the limit, which is released when this is dropped.
pub struct Permit {
    limiter: ConnectionLimiter,
    /// Locked only after the limiter's state.
    peer: Mutex<ClientId>,
    id: u64,
    eviction: Arc<Notify>,
}

impl Default for ConnectionLimiter {
    fn default() -> Self {
        Self::new(Self::DEFAULT_CONNECTIONS, Self::DEFAULT_CONNECTIONS)
    }
}

impl ConnectionLimiter {
    /// Connections at one time, by default.
    pub const DEFAULT_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

    /// Admits `total` connections, and `per_peer` from one [client](ClientId).
    pub fn new(total: NonZeroUsize, per_peer: NonZeroUsize) -> Self {
        let limiter = Self(Arc::default());
        limiter.resize(total, per_peer);
        limiter
    }

    /// Changes both limits. Connections that are already admitted stay.
    pub fn resize(&self, total: NonZeroUsize, per_peer: NonZeroUsize) {
        let mut state = self.0.lock();
        (state.total, state.per_peer) = (total.get(), per_peer.get());
    }

    /// How many connections hold a permit.
    pub fn count(&self) -> usize {
        self.0.lock().admitted
    }

    /// Accepts connections until dropped, and runs `serve` on its own task for each that is
    /// admitted. None of them is evicted.
    pub async fn run<F>(self, listener: TcpListener, serve: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            let (socket, address) = accept(&listener).await;
            let Some(permit) = self.try_acquire(address.ip()) else {
                tracing::warn!("{address} was refused, as there are too many connections");
                continue;
            };
            permit.mark_established();
            let serving = serve(socket, address);
            tokio::spawn(async move {
                serving.await;
                drop(permit);
            });
        }
    }

    /// A permit for a connection from `address`, if the limits allow one.
    pub fn try_acquire(&self, address: IpAddr) -> Option<Permit> {
        let peer = ClientId::from(address);
        let mut state = self.0.lock();
        if state.is_at_limit(peer) {
            return None;
        }
        if state.admitted >= state.total {
            let (&oldest, &victim) = state.strangers.first_key_value().or_else(|| {
                let busiest = state.evictable.iter().max_by_key(|(_, waiting)| waiting.len())?;
                Some((busiest.1.keys().next()?, busiest.0))
            })?;
            state.remove_evictable(victim, oldest)?.notify_one();
        }
        state.admitted += 1;
        state.last_id += 1;
        *state.peers.entry(peer).or_default() += 1;
        let id = state.last_id;
        let eviction = Arc::<Notify>::default();
        state.evictable.entry(peer).or_default().insert(id, eviction.clone());
        Some(Permit { limiter: self.clone(), peer: peer.into(), id, eviction })
    }
}

impl State {
    fn is_at_limit(&self, peer: ClientId) -> bool {
        self.peers.get(&peer).is_some_and(|&count| count >= self.per_peer)
    }

    fn leave(&mut self, peer: ClientId) {
        match self.peers.get_mut(&peer) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.peers.remove(&peer),
        }
    }

    fn remove_evictable(&mut self, peer: ClientId, id: u64) -> Option<Arc<Notify>> {
        self.strangers.remove(&id);
        let waiting = self.evictable.get_mut(&peer)?;
        let eviction = waiting.remove(&id);
        if waiting.is_empty() {
            self.evictable.remove(&peer);
        }
        eviction
    }
}

impl Permit {
    /// Marks the connection's set-up as done, so that it can no longer be evicted.
    pub fn mark_established(&self) {
        let mut state = self.limiter.0.lock();
        state.remove_evictable(*self.peer.lock(), self.id);
    }

    /// Makes the connection one of the first to be evicted, until it [moves](Self::move_to) to a device.
    pub fn mark_stranger(&self) {
        let (mut state, peer) = (self.limiter.0.lock(), *self.peer.lock());
        if state.evictable.get(&peer).is_some_and(|waiting| waiting.contains_key(&self.id)) {
            state.strangers.insert(self.id, peer);
        }
    }

    /// Counts the connection for `device` in place of its address. Returns false if that has no room.
    pub fn move_to(&self, device: DeviceId) -> bool {
        let (mut state, new) = (self.limiter.0.lock(), ClientId::Device(device));
        if state.is_at_limit(new) {
            return false;
        }
        let old = std::mem::replace(&mut *self.peer.lock(), new);
        state.leave(old);
        *state.peers.entry(new).or_default() += 1;
        if let Some(eviction) = state.remove_evictable(old, self.id) {
            state.evictable.entry(new).or_default().insert(self.id, eviction);
        }
        true
    }

    /// Completes once a new connection has evicted this one, which must then end.
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (mut state, peer) = (self.limiter.0.lock(), *self.peer.get_mut());
        state.remove_evictable(peer, self.id);
        state.admitted -= 1;
        state.leave(peer);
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

    fn is_evicted(permit: &Permit) -> bool {
        pin!(permit.evicted()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn one_peer_cannot_take_every_permit() {
        let limiter = ConnectionLimiter::new(NonZeroUsize::MAX, NonZeroUsize::new(2).unwrap());
        let admit = |address: &str| limiter.try_acquire(address.parse().unwrap());
        let held = [admit("2001:db8::1").unwrap(), admit("2001:db8::2").unwrap()];
        assert!(admit("2001:db8::3").is_none() && admit("2001:db8:1::3").is_some());
        drop(held);
        assert!(admit("2001:db8::3").is_some() && limiter.0.lock().peers.is_empty());
    }

    #[test]
    fn a_stranger_is_evicted_before_a_client_with_more_set_ups() {
        let limiter = ConnectionLimiter::new(NonZeroUsize::new(4).unwrap(), NonZeroUsize::MAX);
        let admitted =
            [1, 1, 2, 3].map(|host| limiter.try_acquire([10, 0, 0, host].into()).unwrap());
        admitted[2..].iter().for_each(Permit::mark_stranger);
        assert!(admitted[2].move_to(DeviceId(7)));
        limiter.try_acquire([10, 0, 0, 4].into()).unwrap();
        assert_eq!(admitted.each_ref().map(is_evicted), [false, false, false, true]);
    }

    #[test]
    fn a_newcomer_evicts_the_oldest_set_up_of_the_greediest_peer_and_no_other() {
        let limiter = ConnectionLimiter::new(NonZeroUsize::new(4).unwrap(), NonZeroUsize::MAX);
        let try_acquire = |host| limiter.try_acquire([10, 0, 0, host].into());
        let admitted = [1, 2, 2, 2].map(|host| try_acquire(host).unwrap());
        admitted[1].mark_established();
        let newcomer = try_acquire(3).unwrap();
        assert_eq!(admitted.each_ref().map(is_evicted), [false, false, true, false]);
        admitted.iter().chain([&newcomer]).for_each(Permit::mark_established);
        assert!(try_acquire(4).is_none());
    }
}

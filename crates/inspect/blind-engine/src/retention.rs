//! The ciphertext that is kept in case of probable cause, and its budgets.

use std::collections::HashMap;
use std::sync::Arc;

use bb_address::ClientId;
use bb_engine::limits;
use bb_manifest::Direction;
use parking_lot::Mutex;

/// Counts the ciphertext that all connections retain. Clones share the count.
#[derive(Clone, Default)]
pub struct Retention(Arc<Mutex<Usage>>);

#[derive(Default)]
struct Usage {
    in_all: usize,
    by_client: HashMap<ClientId, usize>,
}

/// A connection's TLS bytes, in the order that they came.
pub struct Retained {
    pub parts: Vec<(Direction, Vec<u8>)>,
    len: usize,
    client: ClientId,
    retention: Retention,
}

impl Retained {
    pub fn new(retention: Retention, client: ClientId) -> Self {
        Self { parts: Vec::new(), len: 0, client, retention }
    }

    /// Retains `bytes`, and returns whether the connection is still within all budgets.
    pub fn keep(&mut self, direction: Direction, bytes: &[u8]) -> bool {
        let cost = bytes.len() + size_of::<(Direction, Vec<u8>)>();
        self.parts.push((direction, bytes.to_vec()));
        self.len += cost;
        let Usage { in_all, by_client } = &mut *self.retention.0.lock();
        let of_client = by_client.entry(self.client).or_default();
        (*in_all, *of_client) = (*in_all + cost, *of_client + cost);
        self.len <= limits::MAX_RETAINED
            && *of_client <= limits::MAX_RETAINED_PER_CLIENT
            && *in_all <= limits::MAX_RETAINED_IN_ALL
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        let Usage { in_all, by_client } = &mut *self.retention.0.lock();
        *in_all -= self.len;
        match by_client.get_mut(&self.client) {
            Some(of_client) if *of_client > self.len => *of_client -= self.len,
            _ => _ = by_client.remove(&self.client),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_client_cannot_take_everyones_room_and_gets_its_own_back() {
        let (retention, bytes) = (Retention::default(), vec![0; limits::MAX_RETAINED / 2]);
        let connect = |client: &str| {
            let mut retained = Retained::new(
                retention.clone(),
                client.parse::<std::net::IpAddr>().unwrap().into(),
            );
            retained.keep(Direction::ToServer, &bytes).then_some(retained)
        };
        let held: Vec<_> =
            (0..99).map_while(|host| connect(&format!("2001:db8::{host}"))).collect();
        assert_eq!(held.len(), limits::MAX_RETAINED_PER_CLIENT / bytes.len() - 1);
        assert!(connect("2001:db8:1::1").is_some());
        drop(held);
        assert!(retention.0.lock().by_client.is_empty() && retention.0.lock().in_all == 0);
    }
}

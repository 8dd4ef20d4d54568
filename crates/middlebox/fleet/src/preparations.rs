use std::io;
use std::sync::Arc;

use bb_https::{Store, StoreKey};
use bb_manifest::Timestamp;
use zeroize::Zeroizing;

use crate::Fleet;
use crate::vault::Name;

/// A store of preparations that falls back on the fleet's, and keeps a local copy of each.
pub struct SharedStore<S> {
    fleet: Arc<Fleet>,
    own: S,
}

impl<S> SharedStore<S> {
    /// Wraps the local store `own`, so that what is put in it is also shared.
    pub fn new(fleet: Arc<Fleet>, own: S) -> Self {
        Self { fleet, own }
    }

    fn name(&self, key: &StoreKey) -> Name {
        self.fleet.name("preparation", &key.to_string())
    }
}

impl<S: Store> Store for SharedStore<S> {
    fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>> {
        let own = self.own.get(key);
        if matches!(own, Ok(Some(_))) {
            return own;
        }
        let shared = self.fleet.fetch(&self.name(key));
        let Some((expires, value)) = shared.as_ref().and_then(|bytes| bytes.split_first_chunk())
        else {
            return own;
        };
        if let Err(error) = self.own.put(key, value, Timestamp(u64::from_be_bytes(*expires))) {
            tracing::warn!("cannot keep a copy of a preparation: {error}");
        }
        Ok(Some(value.to_vec()))
    }

    fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()> {
        let dated = Zeroizing::new([&expires.0.to_be_bytes(), value].concat());
        self.fleet.store(&self.name(key), &dated, expires);
        self.own.put(key, value, expires)
    }

    fn remove(&self, key: &StoreKey) -> io::Result<()> {
        self.fleet.server.write::<u64>(redis::pipe().cmd("DEL").arg(self.name(key).as_str()), 0);
        self.own.remove(key)
    }

    /// Erases only local copies, as the shared store expires values by itself.
    fn erase_expired(&self, now: Timestamp) -> io::Result<()> {
        self.own.erase_expired(now)
    }
}

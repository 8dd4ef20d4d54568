use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use bb_manifest::Timestamp;
use zeroize::Zeroizing;

use crate::{Store, StoreKey, lock};

/// A store that lasts as long as the process.
#[derive(Default)]
pub struct MemoryStore(Mutex<HashMap<StoreKey, Stored>>);

struct Stored {
    value: Zeroizing<Vec<u8>>,
    expires: Timestamp,
}

impl Store for MemoryStore {
    fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>> {
        Ok(lock(&self.0).get(key).map(|stored| stored.value.to_vec()))
    }

    fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()> {
        lock(&self.0).insert(*key, Stored { value: Zeroizing::new(value.to_vec()), expires });
        Ok(())
    }

    fn remove(&self, key: &StoreKey) -> io::Result<()> {
        lock(&self.0).remove(key);
        Ok(())
    }

    fn erase_expired(&self, now: Timestamp) -> io::Result<()> {
        lock(&self.0).retain(|_, stored| stored.expires > now);
        Ok(())
    }
}

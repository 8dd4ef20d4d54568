use std::collections::HashMap;
use std::io;

use bb_manifest::Timestamp;
use parking_lot::Mutex;
use zeroize::Zeroizing;

use crate::{Store, StoreKey};

/// A store that lasts as long as the process.
#[derive(Default)]
pub struct MemoryStore(Mutex<HashMap<StoreKey, Stored>>);

struct Stored {
    value: Zeroizing<Vec<u8>>,
    expires: Timestamp,
}

impl Store for MemoryStore {
    fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(key).map(|stored| stored.value.to_vec()))
    }

    fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()> {
        self.0.lock().insert(*key, Stored { value: Zeroizing::new(value.to_vec()), expires });
        Ok(())
    }

    fn remove(&self, key: &StoreKey) -> io::Result<()> {
        self.0.lock().remove(key);
        Ok(())
    }

    fn erase_expired(&self, now: Timestamp) -> io::Result<()> {
        self.0.lock().retain(|_, stored| stored.expires > now);
        Ok(())
    }
}

//! Stores a preparation's megabytes of keys quickly, and keeps only one copy in memory.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use bb_dpienc::Block;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use crate::StoreKey;

/// Secret blocks, stored as one run of bytes.
pub struct Blocks(pub Zeroizing<Vec<Block>>);

impl AsRef<[Block]> for Blocks {
    fn as_ref(&self) -> &[Block] {
        &self.0
    }
}

impl Serialize for Blocks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_flattened())
    }
}

impl<'de> Deserialize<'de> for Blocks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(<&[u8]>::deserialize(deserializer)?.as_chunks().0.to_vec().into()))
    }
}

/// Weak references through which open connections share one copy of a value. Clones share them.
pub struct InUse<T, K = StoreKey>(Arc<Mutex<HashMap<K, Weak<T>>>>);

impl<T, K: Eq + Hash> InUse<T, K> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
        let mut held = self.0.lock();
        if let Some(value) = held.get(&key).and_then(Weak::upgrade) {
            return Some(value);
        }
        held.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(make()?);
        held.insert(key, Arc::downgrade(&value));
        Some(value)
    }
}

impl<T, K> Default for InUse<T, K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T, K> Clone for InUse<T, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

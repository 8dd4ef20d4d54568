//! Where preparations are kept between connections.

mod dir;
mod large;
mod memory;
mod preparations;

use std::{fmt, io};

use bb_manifest::Timestamp;

pub use dir::DirStore;
pub(crate) use large::{Blocks, InUse};
pub use memory::MemoryStore;
pub use preparations::Preparations;

/// Storage for preparations, and for the record of rule versions seen.
///
/// Values are secret: with recorded tags, an endpoint's values reveal the plaintext. They carry
/// their own version, checksum and expiry. Calls are made off the async runtime, and may block.
pub trait Store: Send + Sync + 'static {
    /// The value under `key`, if any. A damaged value gives an error of the kind
    /// [`InvalidData`](io::ErrorKind::InvalidData), and is then replaced.
    fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>>;

    /// Sets the value under `key`, atomically.
    fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()>;

    /// Erases the value under `key`, if any.
    fn remove(&self, key: &StoreKey) -> io::Result<()>;

    /// Erases every expired value. Forward secrecy depends on this.
    fn erase_expired(&self, now: Timestamp) -> io::Result<()>;
}

/// The name of a stored value: a hash, shown as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StoreKey([u8; 32]);

impl StoreKey {
    pub(crate) fn new(role: &str, parts: &impl serde::Serialize) -> Self {
        let mut name = Vec::new();
        crate::wire::put(&(role, parts), &mut name);
        Self(blake3::derive_key("blindbox v1 store key", &name))
    }
}

impl fmt::Display for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl<S: Store + ?Sized> Store for std::sync::Arc<S> {
    fn get(&self, key: &StoreKey) -> io::Result<Option<Vec<u8>>> {
        (**self).get(key)
    }

    fn put(&self, key: &StoreKey, value: &[u8], expires: Timestamp) -> io::Result<()> {
        (**self).put(key, value, expires)
    }

    fn remove(&self, key: &StoreKey) -> io::Result<()> {
        (**self).remove(key)
    }

    fn erase_expired(&self, now: Timestamp) -> io::Result<()> {
        (**self).erase_expired(now)
    }
}

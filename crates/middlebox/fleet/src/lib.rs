//! What several middleboxes share through Redis or Valkey: preparations, thresholds, `xbits` and devices.
//!
//! Names in the store are keyed hashes, and all values but counts are encrypted. The keys come from
//! the middleboxes' own key, which the store does not have. Without the store, each middlebox goes
//! by what it knows itself.

mod devices;
mod memory;
mod preparations;
mod server;
mod vault;

use std::net::SocketAddr;
use std::sync::Arc;

use bb_manifest::{Middlebox, SecretKey, Timestamp};
use parking_lot::{Mutex, RwLock};
use zeroize::Zeroizing;

pub use preparations::SharedStore;
pub use server::Address;

use server::Server;
use vault::{Name, Vault};

/// A middlebox's client for the shared store. Calls block, for a short time at most.
pub struct Fleet {
    server: Arc<Server>,
    vault: RwLock<Arc<Vault>>,
    cursor: Mutex<devices::Cursor>,
}

impl Fleet {
    /// Joins the middleboxes that have `key`. The store need not be up.
    pub fn join(address: Address, key: &SecretKey<Middlebox>) -> Self {
        Self {
            server: Server::watch(address),
            vault: RwLock::new(Vault::new(key).into()),
            cursor: Mutex::default(),
        }
    }

    /// Switches to the fleet of middleboxes that have `key`.
    pub fn rekey(&self, key: &SecretKey<Middlebox>) {
        *self.vault.write() = Vault::new(key).into();
    }

    /// Whether the store answers, and takes writes.
    pub fn is_up(&self) -> bool {
        self.server.is_up()
    }

    /// The store's addresses, so that proxy clients can be kept from connecting to it.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.server.addresses()
    }

    fn name(&self, kind: &str, subject: &str) -> Name {
        self.vault.read().name(kind, subject)
    }

    fn fetch(&self, name: &Name) -> Option<Zeroizing<Vec<u8>>> {
        let sealed =
            self.server.read::<Option<Vec<u8>>>(redis::pipe().cmd("GET").arg(name.as_str()))??;
        let opened = name.open(sealed);
        if opened.is_none() {
            tracing::warn!("a value in the store has been altered, and is ignored");
        }
        opened
    }

    fn store(&self, name: &Name, value: &[u8], expires: Timestamp) {
        let seconds = bounded(expires.after(Timestamp::now()).as_secs());
        let mut command = redis::pipe();
        command.cmd("SET").arg(name.as_str()).arg(name.seal(value)).arg("EX").arg(seconds);
        self.server.write::<redis::Value>(&command, value.len());
    }
}

/// Clamps a lifetime to the range that the store accepts.
fn bounded(seconds: u64) -> u64 {
    seconds.clamp(1, u32::MAX.into())
}

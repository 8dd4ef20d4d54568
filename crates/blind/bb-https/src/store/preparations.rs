use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bb_files::Format;
use bb_manifest::{Manifest, SeenVersions, Timestamp};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedMutexGuard;
use zeroize::Zeroizing;

use crate::{Error, MemoryStore, Store, StoreKey};

pub(super) const PREPARATION: Format = Format { name: "preparation", version: 2 };
const SEEN_VERSIONS: Format = Format { name: "seen-versions", version: 1 };

/// The longest that an expired preparation stays in the store while the process runs.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// Preparations kept decoded until the next sweep, as loading one takes longer than a handshake.
const MAX_RECENT: usize = 32;

type Recent = Mutex<HashMap<StoreKey, (Timestamp, Arc<dyn Any + Send + Sync>)>>;

/// The preparations of one party. Clones share them.
///
/// A thread erases expired preparations at the start and every 30 seconds, while a clone lives.
#[derive(Clone)]
pub struct Preparations {
    store: Arc<dyn Store>,
    lifetime: Duration,
    recent: Arc<Recent>,
    turns: Arc<Mutex<HashMap<StoreKey, Weak<tokio::sync::Mutex<()>>>>>,
    /// Each record of versions as it was last read or written, to restore a damaged one from.
    versions: Arc<Mutex<HashMap<StoreKey, SeenVersions>>>,
    _sweeper: mpsc::Sender<()>,
}

impl Default for Preparations {
    /// Keeps preparations in memory, for a day.
    fn default() -> Self {
        Self::new(MemoryStore::default(), Self::DEFAULT_LIFETIME)
    }
}

impl Preparations {
    /// How long a preparation is kept by default: a day.
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

    /// Keeps each preparation in `store` for `lifetime`, or until its bundle expires.
    pub fn new(store: impl Store, lifetime: Duration) -> Self {
        let store: Arc<dyn Store> = Arc::new(store);
        let (sweeper, dropped) = mpsc::channel();
        let recent = Arc::<Recent>::default();
        let (swept, emptied) = (store.clone(), recent.clone());
        let interval = SWEEP_INTERVAL.min(lifetime).max(Duration::from_secs(1));
        std::thread::spawn(move || {
            loop {
                emptied.lock().clear();
                if let Err(error) = swept.erase_expired(Timestamp::now()) {
                    tracing::warn!("expired preparations were not erased: {error}");
                }
                if dropped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self {
            store,
            lifetime,
            recent,
            turns: Arc::default(),
            versions: Arc::default(),
            _sweeper: sweeper,
        }
    }

    /// Loads a preparation, and passes it and its expiry through `ready`. One that is lost or
    /// damaged gives `None`, and is prepared again.
    pub(crate) fn load<T: DeserializeOwned, U: Any + Send + Sync>(
        &self,
        key: &StoreKey,
        now: Timestamp,
        ready: impl FnOnce(T, Timestamp) -> Option<Arc<U>>,
    ) -> Option<Arc<U>> {
        if let Some((_, value)) = self.recent.lock().get(key).filter(|(expires, _)| *expires > now)
        {
            return value.clone().downcast().ok();
        }
        let loaded = self.get::<(Timestamp, T)>(key, PREPARATION);
        let (expires, record) =
            loaded.inspect_err(|error| tracing::warn!("{error}; preparing again")).ok()??;
        let value = (expires > now).then(|| ready(record, expires))??;
        let mut recent = self.recent.lock();
        if recent.len() < MAX_RECENT {
            recent.insert(*key, (expires, value.clone()));
        }
        Some(value)
    }

    /// Loads bytes that were [`put`](Self::put), and keeps no copy. Bytes that are lost or damaged give `None`.
    pub(crate) fn load_bytes(&self, key: &StoreKey) -> Option<Vec<u8>> {
        let loaded = self.get::<(Timestamp, serde_bytes::ByteBuf)>(key, PREPARATION);
        let (_, bytes) =
            loaded.inspect_err(|error| tracing::warn!("{error}; fetching again")).ok()??;
        Some(bytes.into_vec())
    }

    /// Stores a preparation, and returns when it expires.
    pub(crate) fn save(
        &self,
        key: &StoreKey,
        record: &impl Serialize,
        manifest: &Manifest,
        now: Timestamp,
    ) -> Timestamp {
        let expires = manifest.expires.min(now + self.lifetime);
        self.put(key, record, expires);
        expires
    }

    /// Moves each preparation to the next of `keys`, where the last is lost. The first stays too.
    pub(crate) fn shift<T: Serialize + DeserializeOwned>(&self, keys: &[StoreKey]) {
        for pair in keys.windows(2).rev() {
            if let Ok(Some((expires, record))) = self.get::<(Timestamp, T)>(&pair[0], PREPARATION) {
                self.put(&pair[1], &record, expires);
            }
        }
    }

    pub(crate) fn put(&self, key: &StoreKey, record: &impl Serialize, expires: Timestamp) {
        if let Err(error) = self.store.put(key, &PREPARATION.seal(&(expires, record)), expires) {
            tracing::warn!("{error}; the next connection will have to prepare again");
        }
        self.refresh(key);
    }

    pub(crate) fn lifetime(&self) -> Duration {
        self.lifetime
    }

    /// Makes the next [`load`](Self::load) read the store, which another process may have changed.
    pub(crate) fn refresh(&self, key: &StoreKey) {
        self.recent.lock().remove(key);
    }

    pub(crate) fn forget(&self, key: &StoreKey) {
        self.refresh(key);
        if let Err(error) = self.store.remove(key) {
            tracing::warn!("a wrong preparation was not erased: {error}");
        }
    }

    /// Waits until no other connection is making the preparation under `key`.
    pub(crate) async fn turn(&self, key: &StoreKey) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(*key, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Refuses a manifest that the first of `records` shows to be a rollback, and notes it in all.
    pub(crate) fn admit_version(
        &self,
        records: &[[u8; 32]],
        manifest: &Manifest,
        now: Timestamp,
    ) -> Result<(), Error> {
        let store_error = |error| Error::Store(Arc::new(error));
        let mut remembered = self.versions.lock();
        for (nth, name) in records.iter().enumerate() {
            let key = StoreKey::new("versions", name);
            let before = match self.get(&key, SEEN_VERSIONS) {
                Ok(stored) => stored.unwrap_or_default(),
                Err(damage) if damage.kind() == io::ErrorKind::InvalidData => self
                    .restore_versions(&key, remembered.get(&key), &damage)
                    .map_err(store_error)?,
                Err(error) => return Err(store_error(error)),
            };
            remembered.insert(key, before.clone());
            let mut seen = before.clone();
            seen.admit(manifest, now)
                .or_else(|error| if nth == 0 { Err(error) } else { Ok(()) })?;
            if seen != before {
                self.put_versions(&key, &seen).map_err(store_error)?;
                remembered.insert(key, seen);
            }
        }
        Ok(())
    }

    /// Replaces a damaged record with what this process remembers of it, or else with an empty one.
    fn restore_versions(
        &self,
        key: &StoreKey,
        remembered: Option<&SeenVersions>,
        damage: &io::Error,
    ) -> io::Result<SeenVersions> {
        let restored = remembered.cloned().unwrap_or_default();
        self.put_versions(key, &restored)?;
        let outcome = match remembered {
            Some(_) => "has been restored from memory",
            None => "starts again, so a rollback from before now would go unnoticed",
        };
        tracing::warn!("{damage}; the record of rule versions {outcome}");
        Ok(restored)
    }

    fn put_versions(&self, key: &StoreKey, seen: &SeenVersions) -> io::Result<()> {
        self.keep(key, SEEN_VERSIONS, seen)
    }

    /// Stores a value that never expires.
    pub(crate) fn keep(
        &self,
        key: &StoreKey,
        format: Format,
        value: &impl Serialize,
    ) -> io::Result<()> {
        self.store.put(key, &format.seal(value), Timestamp::MAX)
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        key: &StoreKey,
        format: Format,
    ) -> io::Result<Option<T>> {
        let open = |bytes: Vec<u8>| {
            let opened = format.open(&Zeroizing::new(bytes));
            opened.map_err(io::Error::from).map_err(|cause| {
                io::Error::new(cause.kind(), format!("cannot use the stored value {key}: {cause}"))
            })
        };
        self.store.get(key)?.map(open).transpose()
    }
}

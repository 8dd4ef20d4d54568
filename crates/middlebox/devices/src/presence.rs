//! Which clients are connected, and when each was last seen.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bb_address::ClientId;
use bb_files::{Access, FileError, Format};
use bb_manifest::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{FleetStore, names};

const FORMAT: Format = Format { name: "clients", version: 1 };
const NAME: &str = "clients";
const MAX_FILE_LEN: u64 = 256 << 20;

/// The clients with no identity and no connection that are remembered. Past it, the older half is forgotten.
const MAX_ANONYMOUS: usize = 8192;

/// How often a snapshot is published though nothing has changed, so that the store keeps it.
const IDLE_PERIOD: Duration = Duration::from_secs(60 * 60);

/// The clients of one running middlebox. By default it keeps them only in memory.
#[derive(Default)]
pub struct Presence {
    state: Mutex<Clients>,
    middlebox: String,
    path: Option<PathBuf>,
    store: Option<Arc<dyn FleetStore>>,
}

#[derive(Default)]
struct Clients {
    all: HashMap<ClientId, Seen>,
    /// The size of `all` at which clients with no identity are next forgotten.
    next_trim: usize,
    has_changed: bool,
    published: Option<Timestamp>,
}

/// What a middlebox last saw of one client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// The client's address.
    pub address: IpAddr,
    /// Its open connections.
    pub connections: u32,
    /// When it last had a connection.
    pub time: Timestamp,
    /// The version of BlindBox that it says it runs. Empty if it has made no link.
    pub release: String,
    /// The version of the rules on its last link.
    pub rules_version: Option<u64>,
}

/// The clients of one middlebox at one time.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    middlebox: String,
    taken: Timestamp,
    /// Each client, in no order.
    pub clients: Vec<(ClientId, Seen)>,
}

/// Counts as a client's connection until it is dropped.
pub struct OpenConnection(Arc<Presence>, ClientId);

impl Presence {
    /// How often to [publish](Self::publish). A middlebox that misses three is taken to have no connections.
    pub const PERIOD: Duration = Duration::from_secs(2);

    /// Goes on from the snapshot in `folder`. One that is damaged is only a loss of the times.
    pub fn open(folder: &Path, store: Option<Arc<dyn FleetStore>>) -> Self {
        let (middlebox, mut clients) = match Snapshot::load(folder) {
            Some(snapshot) => (snapshot.middlebox, snapshot.clients),
            None => (hex::encode(bb_manifest::random::<8>()), Vec::new()),
        };
        clients.iter_mut().for_each(|(_, seen)| seen.connections = 0);
        let state = Clients { all: clients.into_iter().collect(), ..Clients::default() };
        Self { state: state.into(), middlebox, path: Some(folder.join(NAME)), store }
    }

    /// Notes a new connection from `address`. A `link` tells the client's release, and its rules' version.
    pub fn connect(
        self: &Arc<Self>,
        client: ClientId,
        address: IpAddr,
        link: Option<(&str, u64)>,
    ) -> OpenConnection {
        let (time, state) = (Timestamp::now(), &mut *self.state.lock());
        state.trim();
        let new =
            || Seen { address, connections: 0, time, release: String::new(), rules_version: None };
        let seen = state.all.entry(client).or_insert_with(new);
        (seen.address, seen.time) = (address, time);
        seen.connections += 1;
        if let Some((release, rules_version)) = link {
            (seen.release, seen.rules_version) = (names::claimed(release), Some(rules_version));
        }
        state.has_changed = true;
        OpenConnection(self.clone(), client)
    }

    /// This middlebox's clients now.
    pub fn snapshot(&self) -> Snapshot {
        let taken = Timestamp::now();
        let mut clients =
            Vec::from_iter(self.state.lock().all.iter().map(|(id, seen)| (*id, seen.clone())));
        for (_, seen) in clients.iter_mut().filter(|(_, seen)| seen.connections > 0) {
            seen.time = taken;
        }
        Snapshot { middlebox: self.middlebox.clone(), taken, clients }
    }

    /// The snapshots of this middlebox now, and of the rest of its fleet.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        Snapshot::with_fleet(Some(self.snapshot()), self.store.as_deref())
    }

    /// Writes a snapshot to the state folder and to the store, if it has news.
    pub fn publish(&self) -> Result<(), FileError> {
        let (now, mut state) = (Timestamp::now(), self.state.lock());
        let is_due = std::mem::take(&mut state.has_changed)
            || state.all.values().any(|seen| seen.connections > 0)
            || (!state.all.is_empty()
                && state.published.is_none_or(|last| last + IDLE_PERIOD <= now));
        let Some(path) = self.path.as_ref().filter(|_| is_due) else { return Ok(()) };
        state.published = Some(now);
        drop(state);
        let bytes = FORMAT.seal(&self.snapshot());
        if let Some(store) = &self.store {
            store.put_snapshot(&self.middlebox, &bytes);
        }
        bb_files::replace(path, &bytes, Access::Private)
    }
}

impl Clients {
    fn trim(&mut self) {
        if self.all.len() < self.next_trim.max(MAX_ANONYMOUS) {
            return;
        }
        let is_spare = |(id, seen): &(&ClientId, &Seen)| {
            matches!(id, ClientId::Network(_)) && seen.connections == 0
        };
        let mut spare =
            Vec::from_iter(self.all.iter().filter(is_spare).map(|(id, seen)| (seen.time, *id)));
        spare.sort_unstable();
        for (_, id) in spare.iter().rev().skip(MAX_ANONYMOUS / 2) {
            self.all.remove(id);
        }
        self.next_trim = self.all.len() + MAX_ANONYMOUS / 2;
    }
}

impl Snapshot {
    /// What the middlebox of `folder` and the rest of its fleet have published last.
    pub fn published(folder: &Path, store: Option<&dyn FleetStore>) -> Vec<Self> {
        Self::with_fleet(Self::load(folder), store)
    }

    /// Whether the middlebox has stopped publishing, so that its connections are over.
    pub(crate) fn is_stale(&self, now: Timestamp) -> bool {
        now.after(self.taken) > 3 * Presence::PERIOD
    }

    fn load(folder: &Path) -> Option<Self> {
        FORMAT.open(&bb_files::read(&folder.join(NAME), MAX_FILE_LEN).ok()?).ok()
    }

    fn with_fleet(own: Option<Self>, store: Option<&dyn FleetStore>) -> Vec<Self> {
        let stored = store.and_then(FleetStore::snapshots).unwrap_or_default();
        let mut all =
            Vec::from_iter(stored.iter().filter_map(|bytes| FORMAT.open::<Self>(bytes).ok()));
        all.retain(|other| own.as_ref().is_none_or(|own| own.middlebox != other.middlebox));
        all.extend(own);
        all
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        let state = &mut *self.0.state.lock();
        if let Some(seen) = state.all.get_mut(&self.1) {
            (seen.connections, seen.time) = (seen.connections - 1, Timestamp::now());
        }
        state.has_changed = true;
    }
}

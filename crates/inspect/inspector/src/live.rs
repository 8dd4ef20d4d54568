use std::collections::HashSet;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bb_address::network_of;
use bb_https::Generation;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::deadline::{Deadline, Deadlines};
use crate::{Metrics, Settings};

/// The most clients outside `HOME_NET` that are remembered as logged. Past this, each is logged once more.
const MAX_OUTSIDERS: usize = 1 << 18;

/// The latest [`Settings`], and the state that outlasts a reload. Clones share it.
#[derive(Clone)]
pub struct LiveSettings(Arc<Shared>);

struct Shared {
    settings: watch::Sender<Arc<Settings>>,
    /// Locked while the settings are replaced, so that no deadline misses a reload.
    deadlines: Mutex<Deadlines>,
    /// The clients that have been logged as being outside `HOME_NET`.
    outsiders: Mutex<HashSet<IpAddr>>,
    metrics: Metrics,
}

impl LiveSettings {
    /// Live settings that start as `settings`.
    pub fn new(settings: Arc<Settings>) -> Self {
        Self(Arc::new(Shared {
            metrics: settings.inspector.logs.metrics.clone(),
            settings: watch::Sender::new(settings),
            deadlines: Mutex::default(),
            outsiders: Mutex::default(),
        }))
    }

    /// The settings for new connections.
    pub fn latest(&self) -> Arc<Settings> {
        self.0.settings.borrow().clone()
    }

    /// Puts new connections under `settings`. Open ones keep their rules until those rules' time is over.
    pub fn replace(&self, settings: Arc<Settings>) {
        let deadlines = self.0.deadlines.lock();
        deadlines.follow(&settings);
        self.0.settings.send_replace(settings);
    }

    /// The counters and gauges.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// Whether the policy of `settings` lets `client` connect. A refusal is counted and logged.
    pub fn admits(&self, settings: &Settings, client: SocketAddr) -> bool {
        let is_admitted = settings.policy.admits(client.ip());
        if !is_admitted {
            self.refuse(client, "not_allowed", &"allow_clients does not have its address");
        }
        is_admitted
    }

    /// [Refuses](Self::refuse) a client for which there is no room.
    pub fn refuse_excess(&self, client: SocketAddr) {
        self.refuse(client, "too_many", &"there are too many connections");
    }

    /// Counts a client that gets no connection, and logs it unless many do.
    pub fn refuse(&self, client: SocketAddr, label: &'static str, why: &dyn Display) {
        if self.0.metrics.count_refusal(label) {
            tracing::warn!("{client} was refused: {why}");
        }
    }

    /// The latest settings, and the deadline of one of their bundles.
    pub(crate) fn bind(&self, generation: Generation) -> (Arc<Settings>, Arc<Deadline>) {
        let mut deadlines = self.0.deadlines.lock();
        let latest = self.latest();
        let deadline = deadlines.of(latest.bundle(generation).0, &latest);
        (latest, deadline)
    }

    /// Notes a client outside `HOME_NET`, and says whether that is news.
    pub(crate) fn is_new_outsider(&self, client: IpAddr) -> bool {
        let mut outsiders = self.0.outsiders.lock();
        if outsiders.len() == MAX_OUTSIDERS {
            outsiders.clear();
        }
        outsiders.insert(network_of(client))
    }

    /// Completes once a reload has replaced `settings`.
    pub(crate) async fn replaced(&self, settings: &Arc<Settings>) {
        _ = self.0.settings.subscribe().wait_for(|latest| !Arc::ptr_eq(latest, settings)).await;
    }
}

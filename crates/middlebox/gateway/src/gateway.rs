use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bb_address::ClientId;
use bb_devices::{Entry, ListedClient, Snapshot, State};
use bb_inspector::{DeviceSeries, LiveSettings, Metrics};
use bb_manifest::Timestamp;
use bb_net::ConnectionLimiter;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Deployment;

/// A running middlebox. Clones share it.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    deployment: Mutex<Arc<Deployment>>,
    live: LiveSettings,
    is_draining: watch::Sender<bool>,
    has_firewall: AtomicBool,
    pub listening: Mutex<Vec<SocketAddr>>,
    pub limiter: ConnectionLimiter,
}

impl Gateway {
    /// A gateway with no listener yet.
    pub fn new(deployment: Deployment) -> Self {
        let policy = &deployment.settings.policy;
        Self(Arc::new(Shared {
            limiter: ConnectionLimiter::new(
                policy.max_connections,
                policy.max_connections_per_client,
            ),
            live: LiveSettings::new(deployment.settings.clone()),
            deployment: Mutex::new(deployment.into()),
            is_draining: watch::Sender::new(false),
            has_firewall: true.into(),
            listening: Mutex::default(),
        }))
    }

    /// Puts new connections under `deployment`.
    pub fn replace(&self, deployment: impl Into<Arc<Deployment>>) {
        let deployment = deployment.into();
        let policy = &deployment.settings.policy;
        self.0.limiter.resize(policy.max_connections, policy.max_connections_per_client);
        let mut current = self.0.deployment.lock();
        self.0.live.replace(deployment.settings.clone());
        *current = deployment;
    }

    /// The deployment for new connections.
    pub fn deployment(&self) -> Arc<Deployment> {
        self.0.deployment.lock().clone()
    }

    /// The gateway's settings as they change, for a packet path that runs beside it.
    pub fn live_settings(&self) -> &LiveSettings {
        &self.0.live
    }

    /// Closes the listeners, and each connection once it is between messages. Ready when none is left.
    pub async fn drain(&self) {
        self.0.is_draining.send_replace(true);
        while self.connections() > 0 {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// The number of open connections.
    pub fn connections(&self) -> usize {
        self.0.limiter.count()
    }

    /// Sets whether the gateway's firewall rules are in place. Without them the gateway is not ready.
    pub fn set_has_firewall(&self, has_firewall: bool) {
        self.0.has_firewall.store(has_firewall, Ordering::Relaxed);
    }

    /// Why the gateway should be sent no new clients, or `None` if it is ready.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let settings = self.0.live.latest();
        if self.is_draining() {
            Some("it is draining")
        } else if !self.0.has_firewall.load(Ordering::Relaxed) {
            Some("its nftables table or its routes are missing, or cannot be checked")
        } else if settings.manifest.expires <= Timestamp::now() {
            Some("its bundle has expired")
        } else if settings
            .grantee
            .as_ref()
            .is_some_and(|own| own.certificate().expires() <= Timestamp::now())
        {
            Some("its credential has expired")
        } else if !settings.inspector.logs.is_writable() {
            Some("its log cannot be written")
        } else {
            None
        }
    }

    /// Refreshes the gauges, and returns the gateway's metrics.
    pub fn metrics(&self) -> &Metrics {
        let (metrics, deployment) = (self.0.live.metrics(), self.deployment());
        let is_ready = self.unreadiness().is_none();
        metrics.set_state(self.connections(), is_ready, &deployment.settings.manifest);
        metrics.set_connection_memory(deployment.middlebox.connection_memory_used());
        metrics.set_functions(deployment.chains.health());
        if let Some(registry) = deployment.registry.as_ref().filter(|registry| !registry.is_empty())
        {
            set_devices(metrics, &registry.entries(), deployment.presence.snapshot());
        }
        metrics
    }

    /// The invitations and the clients, of the whole fleet if there is one. It may wait for the store.
    pub fn clients(&self) -> Vec<ListedClient> {
        let deployment = self.deployment();
        let entries = deployment.registry.as_ref().map(|registry| registry.entries());
        bb_devices::list(
            entries.unwrap_or_default(),
            deployment.presence.snapshots(),
            Timestamp::now(),
        )
    }

    pub(crate) fn is_draining(&self) -> bool {
        *self.0.is_draining.borrow()
    }

    pub(crate) async fn draining(&self) {
        _ = self.0.is_draining.subscribe().wait_for(|&is_draining| is_draining).await;
    }

    pub(crate) fn listening(&self) -> Vec<SocketAddr> {
        self.0.listening.lock().clone()
    }
}

fn set_devices(metrics: &Metrics, entries: &[Entry], snapshot: Snapshot) {
    let (now, seen) = (Timestamp::now(), HashMap::<_, _>::from_iter(snapshot.clients));
    let count = |state| entries.iter().filter(|entry| entry.state(now) == state).count();
    let series = entries.iter().filter_map(|Entry { device, .. }| {
        let seen = seen.get(&ClientId::Device(device.id))?;
        Some(DeviceSeries {
            device,
            release: &seen.release,
            rules_version: seen.rules_version,
            connections: seen.connections,
            last_seen: seen.time,
        })
    });
    metrics.set_devices(State::ALL.map(|state| (state.name(), count(state))), series);
}

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bb_https::{Door, Generation, lock, network_of};
use bb_manifest::Timestamp;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::connection::{Connection, Diversion};
use crate::deadline::{Deadline, Deadlines};
use crate::{Deployment, Metrics, balancer};

/// Clients outside `HOME_NET` that are remembered as logged. Past it, each is logged once more.
const MAX_OUTSIDERS: usize = 1 << 18;

/// How clients reach a listener.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// They connect to it, and name their server.
    Explicit,
    /// They connect to their server, and the router diverts them by TPROXY from this interface.
    Inline(String),
}

/// A running middlebox. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    deployment: watch::Sender<Arc<Deployment>>,
    /// Locked while the deployment is replaced, so that no deadline misses a reload.
    deadlines: Mutex<Deadlines>,
    is_draining: watch::Sender<bool>,
    has_firewall: AtomicBool,
    listening: Mutex<Vec<SocketAddr>>,
    /// The clients that have been logged as being outside `HOME_NET`.
    outsiders: Mutex<HashSet<IpAddr>>,
    door: Door,
    metrics: Metrics,
}

impl Gateway {
    /// A gateway with no listener yet.
    pub fn new(deployment: Deployment) -> Self {
        let policy = &deployment.policy;
        Self(Arc::new(Shared {
            door: Door::new(policy.max_connections, policy.max_connections_per_client),
            metrics: deployment.inspector.logs.metrics.clone(),
            deployment: watch::Sender::new(deployment.into()),
            deadlines: Mutex::default(),
            is_draining: watch::Sender::new(false),
            has_firewall: true.into(),
            listening: Mutex::default(),
            outsiders: Mutex::default(),
        }))
    }

    /// Serves a listener's clients until it is dropped, or the gateway drains.
    pub fn serve(
        &self,
        listener: TcpListener,
        entrance: Entrance,
    ) -> impl Future<Output = ()> + use<> {
        let listening = &self.0.listening;
        listening.lock().unwrap_or_else(PoisonError::into_inner).extend(listener.local_addr());
        let gateway = self.clone();
        async move {
            loop {
                let (socket, peer) = tokio::select! {
                    accepted = bb_https::accept(&listener) => accepted,
                    () = gateway.draining() => return,
                };
                tokio::spawn(gateway.clone().admit(socket, canonical(peer), entrance.clone()));
            }
        }
    }

    /// Puts new connections under `deployment`.
    pub fn replace(&self, deployment: impl Into<Arc<Deployment>>) {
        let deployment = deployment.into();
        let policy = &deployment.policy;
        self.0.door.resize(policy.max_connections, policy.max_connections_per_client);
        let deadlines = lock(&self.0.deadlines);
        deadlines.follow(&deployment);
        self.0.deployment.send_replace(deployment);
    }

    /// What new connections are under.
    pub fn deployment(&self) -> Arc<Deployment> {
        self.0.deployment.borrow().clone()
    }

    /// Closes the listeners, and each connection once it is between messages. Ready when none is left.
    pub async fn drain(&self) {
        self.0.is_draining.send_replace(true);
        while self.connections() > 0 {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// How many are open.
    pub fn connections(&self) -> usize {
        self.0.door.count()
    }

    /// Says whether the firewall rules that it depends on are in place. Without them it is not ready.
    pub fn set_has_firewall(&self, has_firewall: bool) {
        self.0.has_firewall.store(has_firewall, Ordering::Relaxed);
    }

    /// Why it should be sent no new clients, if there is a reason.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let deployment = self.deployment();
        if self.is_draining() {
            Some("it is draining")
        } else if !self.0.has_firewall.load(Ordering::Relaxed) {
            Some("its nftables table or its routes are missing, or cannot be checked")
        } else if deployment.middlebox.manifest().expires <= Timestamp::now() {
            Some("its bundle has expired")
        } else if deployment
            .grantee
            .as_ref()
            .is_some_and(|own| own.certificate().expires() <= Timestamp::now())
        {
            Some("its credential has expired")
        } else if !deployment.inspector.logs.is_writable() {
            Some("its log cannot be written")
        } else {
            None
        }
    }

    /// Its figures as they are now.
    pub fn metrics(&self) -> &Metrics {
        let is_ready = self.unreadiness().is_none();
        self.0.metrics.set_state(
            self.connections(),
            is_ready,
            self.deployment().middlebox.manifest(),
        );
        self.0.metrics.set_functions(self.deployment().steering.chains.health());
        &self.0.metrics
    }

    /// Counts a client that gets no connection, and logs it unless many do.
    pub fn refuse(&self, client: SocketAddr, label: &'static str, why: &dyn std::fmt::Display) {
        if self.0.metrics.count_refusal(label) {
            tracing::warn!("{client} was refused: {why}");
        }
    }

    /// The latest deployment, and the deadline of one of its bundles.
    pub(crate) fn rules(&self, generation: Generation) -> (Arc<Deployment>, Arc<Deadline>) {
        let mut deadlines = lock(&self.0.deadlines);
        let latest = self.deployment();
        let deadline = deadlines.of(latest.rules(generation).0, &latest);
        (latest, deadline)
    }

    /// Notes a client outside `HOME_NET`, and says whether that is news.
    pub(crate) fn is_new_outsider(&self, client: IpAddr) -> bool {
        let mut outsiders = lock(&self.0.outsiders);
        if outsiders.len() == MAX_OUTSIDERS {
            outsiders.clear();
        }
        outsiders.insert(network_of(client))
    }

    /// Ready once a reload has replaced `deployment`.
    pub(crate) async fn replaced(&self, deployment: &Arc<Deployment>) {
        _ = self.0.deployment.subscribe().wait_for(|latest| !Arc::ptr_eq(latest, deployment)).await;
    }

    pub(crate) fn is_draining(&self) -> bool {
        *self.0.is_draining.borrow()
    }

    pub(crate) async fn draining(&self) {
        _ = self.0.is_draining.subscribe().wait_for(|&is_draining| is_draining).await;
    }

    pub(crate) fn listening(&self) -> Vec<SocketAddr> {
        self.0.listening.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn admit(self, mut socket: TcpStream, peer: SocketAddr, entrance: Entrance) {
        let deployment = self.deployment();
        let mut client = peer;
        if entrance == Entrance::Explicit && deployment.policy.is_balancer(peer.ip()) {
            match balancer::read_client(&mut socket).await {
                Ok(named) => client = named.map_or(peer, canonical),
                // A health check.
                Err(error) if error.kind() != io::ErrorKind::InvalidData => return,
                Err(error) => return self.refuse(peer, "proxy_header", &error),
            }
        }
        if !deployment.policy.admits(client.ip()) {
            return self.refuse(client, "not_allowed", &"allow_clients does not have its address");
        }
        let Some(visit) = self.0.door.enter(client.ip()) else {
            return self.refuse(client, "too_many", &"there are too many connections");
        };
        let diversion = match (entrance, socket.local_addr()) {
            (Entrance::Explicit, _) => None,
            (Entrance::Inline(interface), Ok(address)) => {
                Some(Diversion { interface, original: canonical(address), is_quic: false })
            }
            (Entrance::Inline(_), Err(_)) => return,
        };
        Connection::new(self.clone(), deployment, Some(visit), (peer, client), diversion)
            .serve(socket)
            .await;
    }
}

/// A dual-stack listener shows an IPv4 peer as IPv6.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

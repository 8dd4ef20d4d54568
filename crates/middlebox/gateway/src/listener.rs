//! Accepts and admits clients.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bb_inspector::{Connection, Diversion, Error};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::accepted::Accepted;
use crate::{Gateway, balancer, unlinked};

/// How long a connection in set-up has to reach its server, once the gateway drains.
const DRAIN_SETUP_TIME: Duration = Duration::from_secs(1);

/// How clients reach a listener.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// Clients connect to the listener, and name their server.
    Explicit,
    /// Clients connect to their server, and the router diverts them by TPROXY from this interface.
    Inline(String),
}

impl Gateway {
    /// Serves a listener's clients until it is dropped, or the gateway drains.
    pub fn serve(
        &self,
        listener: TcpListener,
        entrance: Entrance,
    ) -> impl Future<Output = ()> + use<> {
        let listening = &self.0.listening;
        listening.lock().extend(listener.local_addr());
        let gateway = self.clone();
        async move {
            loop {
                let (socket, peer) = tokio::select! {
                    accepted = bb_net::accept(&listener) => accepted,
                    () = gateway.draining() => return,
                };
                tokio::spawn(gateway.clone().admit(socket, canonical(peer), entrance.clone()));
            }
        }
    }

    async fn admit(self, mut socket: TcpStream, peer: SocketAddr, entrance: Entrance) {
        let (deployment, live) = (self.deployment(), self.live_settings());
        let mut client = peer;
        if entrance == Entrance::Explicit && deployment.settings.policy.is_balancer(peer.ip()) {
            match balancer::read_client(&mut socket).await {
                Ok(named) => client = named.map_or(peer, canonical),
                // A health check.
                Err(error) if error.kind() != io::ErrorKind::InvalidData => return,
                Err(error) => return live.refuse(peer, "proxy_header", &error),
            }
        }
        let diversion = match (entrance, socket.local_addr()) {
            (Entrance::Explicit, _) => None,
            (Entrance::Inline(interface), Ok(address)) => {
                Some(Diversion { interface, original: canonical(address), is_quic: false })
            }
            (Entrance::Inline(_), Err(_)) => return,
        };
        let settings = deployment.settings.clone();
        let has_devices = deployment.registry.as_ref().is_some_and(|registry| !registry.is_empty());
        let is_stranger =
            has_devices && diversion.is_none() && !settings.policy.admits(client.ip());
        let connection = match is_stranger {
            true => Some(Connection::of_stranger(live, settings, client)),
            false => Connection::admit(live, settings, client, diversion, false),
        };
        let Some(connection) = connection else { return };
        let Some(permit) = self.0.limiter.try_acquire(client.ip()) else {
            return live.refuse_excess(client);
        };
        if is_stranger {
            permit.mark_stranger();
        }
        let is_local = peer.ip().is_loopback() && client.ip().is_loopback();
        let accepted = Accepted {
            gateway: self,
            deployment,
            connection,
            permit,
            is_local,
            reset: Notify::new(),
            server: OnceLock::new(),
            presence: OnceLock::new(),
        };
        serve(&accepted.into(), socket).await;
    }
}

async fn serve(accepted: &Arc<Accepted>, socket: TcpStream) {
    let connection = &accepted.connection;
    let outcome = tokio::select! {
        outcome = unlinked::receive(accepted, socket) => outcome,
        () = accepted.permit.evicted() => {
            if connection.logs().metrics.count_refusal("evicted") {
                tracing::warn!("{} lost its place, as its set-up was slow and the gateway is full", connection.client);
            }
            Ok(())
        }
        () = accepted.reset.notified() => Err(Error::Reclassified),
        () = unused_at_drain(accepted) => Ok(()),
    };
    connection.conclude(outcome);
}

/// Ready if the gateway drains, and this is a link that is not yet on its way to a server.
async fn unused_at_drain(accepted: &Accepted) {
    accepted.gateway.draining().await;
    sleep(DRAIN_SETUP_TIME).await;
    if accepted.connection.decision().is_some() {
        std::future::pending().await
    }
}

/// A dual-stack listener shows an IPv4 peer as IPv6.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

//! The services that need Linux: the packet path and the tunnels.

use anyhow::{Context, Result, ensure};
use bb_gateway::{EventLog, Gateway};
use bb_key_sharing::Grantee;
use bb_key_sharing::attestation::Launcher;
use bb_manifest::{Middlebox, SecretKey};
use bb_net::ConnectionLimiter;
use bb_nfqueue::{Forwarder, Queues};
use bb_tunnel::Terms;
use bb_tunnel_gateway::Tunnels;
use socket2::Socket;

use crate::settings::Settings;

/// The services' sockets, which are opened before privileges are dropped.
pub struct Sockets {
    queues: Option<Queues>,
    agents: Option<Socket>,
    tunnels: Option<(bb_tunnel_gateway::Sockets, Socket)>,
}

#[derive(Clone)]
pub struct Services {
    forwarder: Option<Forwarder>,
    tunnels: Option<Tunnels>,
}

pub fn attested(grantee: Grantee) -> Result<Grantee> {
    Ok(grantee.with_attester(Box::new(Launcher::of_this_process()?))?)
}

impl Sockets {
    pub fn open(settings: &Settings) -> Result<Self> {
        let attested = &settings.attested;
        let tunnels = attested.tunnel_listen.map(|address| {
            let sockets = bb_tunnel_gateway::Sockets::open(&attested.tunnel_interface, &attested.tunnel_address, address);
            let sockets = sockets.with_context(|| format!("cannot end tunnels on {address}; that needs root or CAP_NET_ADMIN, and /dev/net/tun"))?;
            anyhow::Ok((sockets, bb_daemon::bind(address, "--tunnel-listen")?))
        });
        let queues = settings.layout().map(Queues::open).transpose().context(
            "cannot take packets from netfilter; that needs root or CAP_NET_ADMIN and CAP_NET_RAW, and a free --first-queue",
        )?;
        let agents =
            settings.fixed.agent_listen.map(|address| bb_daemon::bind(address, "--agent-listen"));
        Ok(Self { queues, agents: agents.transpose()?, tunnels: tunnels.transpose()? })
    }

    pub fn start(
        self,
        gateway: &Gateway,
        settings: &Settings,
        tunnelling: (SecretKey<Middlebox>, Option<Terms>, EventLog),
    ) -> Result<Services> {
        let forwarder = self.queues.map(|queues| {
            Forwarder::new(gateway.live_settings().clone(), queues, settings.fixed.inline.clone())
        });
        if let Some((forwarder, socket)) = forwarder.clone().zip(self.agents) {
            tokio::spawn(forwarder.serve_agents(bb_daemon::listen(socket, "agents' port")?));
        }
        let ((key, terms, log), mut tunnels) = (tunnelling, None);
        if let Some(((sockets, socket), terms)) = self.tunnels.zip(terms) {
            let started = tunnels.insert(Tunnels::start(sockets, key, terms, log));
            let policy = settings.access();
            let limiter =
                ConnectionLimiter::new(policy.max_connections, policy.max_connections_per_client);
            tokio::spawn(started.clone().admit(bb_daemon::listen(socket, "tunnels")?, limiter));
        }
        Ok(Services { forwarder, tunnels })
    }
}

impl Services {
    /// Runs the packet path, and returns only if it fails.
    pub async fn run(self) -> std::io::Error {
        match self.forwarder {
            Some(forwarder) => forwarder.run().await,
            None => std::future::pending().await,
        }
    }

    /// Refuses `terms` if they are a rollback. Otherwise returns a closure that puts them in force.
    pub fn prepare(&self, terms: Option<Terms>) -> Result<impl FnOnce()> {
        let change = self.tunnels.as_ref().zip(terms);
        if let Some((tunnels, terms)) = &change {
            let (running, new) = (tunnels.version(), terms.notice.version);
            ensure!(
                new >= running,
                "the functions' version {new} is older than the running {running}, and a rollback is refused; publish them again, with a higher --version if the running ones were signed under a fast clock"
            );
        }
        Ok(|| {
            if let Some((tunnels, terms)) = change {
                tunnels.replace(terms);
            }
        })
    }

    pub fn clients(&self) -> serde_json::Value {
        self.tunnels.as_ref().map_or(serde_json::json!([]), Tunnels::list)
    }

    pub fn stop(&self) {
        if let Some(forwarder) = &self.forwarder {
            forwarder.stop();
        }
    }
}

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use bb_address::{ClientId, Target};
use bb_chain::Chain;
use bb_classifier::{Facts, Protocol, Treatment, Via};
use bb_devices::OpenConnection;
use bb_https::limits::QUIET;
use bb_https::{IdleState, Reason};
use bb_inspector::{Connection, Decision, Error, Settings};
use bb_net::Permit;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::dialling::{Route, Server};
use crate::{Deployment, Gateway};

/// A TCP connection that a listener has accepted.
pub struct Accepted {
    pub gateway: Gateway,
    /// The deployment at the connection's admission, whose bundles a link is offered.
    pub deployment: Arc<Deployment>,
    pub connection: Arc<Connection>,
    pub permit: Permit,
    /// Whether the client is on this machine, and not just on its balancer's.
    pub is_local: bool,
    /// Notified to end the connection when its destination has been reclassified.
    pub reset: Notify,
    /// The server, once it has been reached.
    pub server: OnceLock<Server>,
    pub presence: OnceLock<OpenConnection>,
}

/// An accepted connection that has adopted its decision.
pub struct Decided<'a> {
    pub accepted: &'a Arc<Accepted>,
    pub decision: &'a Decision,
    /// The deployment that decided, and so has the chain that the decision names.
    pub deployment: Arc<Deployment>,
}

impl Decided<'_> {
    pub fn chain(&self) -> Arc<Chain> {
        let name = self.decision.line.chain.as_ref();
        name.and_then(|name| self.deployment.chains.chain(name)).unwrap_or_default()
    }
}

impl Accepted {
    /// Classifies the connection under `deployment`, and logs nothing. A server in `facts` is the client's choice.
    pub async fn decide(
        &self,
        deployment: &Deployment,
        mut facts: Facts,
    ) -> Result<Decision, Error> {
        let (settings, chosen) = (deployment.settings.clone(), facts.server);
        if chosen.is_none() && settings.classifier.reads_server() {
            let found = self.route(&settings, None).servers(&facts.target, true).await?;
            facts.server = found.first().and_then(Server::ip);
        }
        Ok(Decision::new(settings, facts, chosen))
    }

    /// Connects to an address at which `decision` holds. With `by_name`, that must be the name's.
    pub async fn connect(
        &self,
        decision: &Decision,
        by_name: bool,
    ) -> Result<(TcpStream, Server), Error> {
        let latest = self.connection.latest();
        let mut route = self.route(&latest, decision.chosen);
        route.needs_address |= decision.settings.classifier.reads_server();
        route.alias.clone_from(&decision.safe_target);
        let mut servers =
            route.servers(&decision.facts.target, by_name || decision.needs_name_proof()).await?;
        servers.retain(|server| server.ip().is_none_or(|address| decision.holds_at(address)));
        route.connect(&servers).await
    }

    /// Opens another connection to the same server.
    pub async fn connect_again(&self) -> Result<TcpStream, Error> {
        let latest = self.connection.latest();
        let server = self.server.get().cloned();
        Ok(self.route(&latest, None).connect(server.as_slice()).await?.0)
    }

    /// Connects to `target` for a request of the gateway's own, if the client could make that request too.
    pub async fn connect_for_itself(&self, target: Target) -> Option<TcpStream> {
        let facts = self.connection.facts(target, Via::Proxy, Protocol::Http);
        let decision = self.decide(&self.gateway.deployment(), facts).await.ok()?;
        (decision.line.treatment != Treatment::Block).then_some(())?;
        Some(self.connect(&decision, true).await.ok()?.0)
    }

    /// Records that the connection's set-up is done.
    pub fn establish(&self, server: Server, mode: String) {
        self.permit.mark_established();
        self.note_presence(None);
        self.connection.establish(self.server.get_or_init(|| server).address(), mode);
    }

    /// Lists the client as connected. A `link` tells its release, and its rules' version.
    pub fn note_presence(&self, link: Option<(&str, u64)>) {
        let address = self.connection.client.ip();
        let client = ClientId::new(address, self.connection.device().map(|device| device.id));
        self.presence.get_or_init(|| self.deployment.presence.connect(client, address, link));
    }

    /// Fails if the client's device has been revoked, or moved to another group, since it was admitted.
    pub fn check_device(&self) -> Result<(), Error> {
        let known = self.deployment.registry.as_ref().zip(self.connection.device());
        match known.map_or(Ok(()), |(registry, device)| registry.check(device)) {
            Ok(()) => self.connection.check_identity(),
            Err(Reason::Revoked) => Err(Error::Revoked),
            Err(_) => Err(Error::Reclassified),
        }
    }

    /// The reason to end the connection at once, if there is one. It is polled once in each [`QUIET`].
    pub fn dismissal(&self, quiet: IdleState) -> Option<Error> {
        if let Err(refusal) = self.check_device() {
            return Some(refusal);
        }
        let connection = &self.connection;
        let has_rules = connection.decision().is_some_and(Decision::runs_rules);
        let is_unwanted =
            || self.gateway.is_draining() || (has_rules && connection.rules_remaining().is_zero());
        let is_unused = quiet.is_between_messages && !quiet.time.is_zero();
        if quiet.time >= connection.latest().policy.idle_timeout.max(QUIET)
            || (is_unused && is_unwanted())
        {
            return Some(Error::Dismissed);
        }
        (has_rules && connection.is_overdue(QUIET)).then_some(Error::RulesChanged)
    }

    fn route<'a>(&self, settings: &'a Settings, chosen: Option<IpAddr>) -> Route<'a> {
        Route {
            policy: &settings.policy,
            upstream: self.gateway.deployment().upstream.clone(),
            needs_address: settings.classifier.reads_server(),
            listening: self.gateway.listening(),
            client: self.connection.client,
            is_local: self.is_local,
            is_diverted: self.connection.diversion.is_some(),
            chosen,
            alias: None,
        }
    }
}

//! One client's connection, from its admission to the line that its end leaves in the log.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bb_classifier::{Facts, Protocol, Treatment, Via};
use bb_engine::{Eve, Flow};
use bb_https::limits::QUIET;
use bb_https::{Error, Generation, Quiet, Reason, Target, Transport, Visit};
use bb_manifest::Direction;
use futures_util::future::OptionFuture;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::deadline::Deadline;
use crate::decision::Decision;
use crate::dialling::Route;
use crate::link::Link;
use crate::{Deployment, Gateway, Inspector, Logs, Policy, unlinked};

/// What a set-up is given to reach its server, once the gateway drains.
const LAST_CALL: Duration = Duration::from_secs(1);

/// A client is told this long before its bundle's time is over, so that no request is on its way then.
const NOTICE: Duration = Duration::from_secs(5);

pub struct Connection {
    gateway: Gateway,
    /// The deployment at its admission, whose bundles a link is offered.
    pub deployment: Arc<Deployment>,
    binding: OnceLock<Binding>,
    /// A forwarded connection takes no place at the door.
    visit: Option<Visit>,
    pub client: SocketAddr,
    /// Whether the client is on this machine, and not just on its balancer's.
    is_local: bool,
    /// Whether the policy admits the client. Inside a tunnel, it need not.
    is_admitted: bool,
    pub diversion: Option<Diversion>,
    flow_id: u64,
    target: OnceLock<Target>,
    pub decision: OnceLock<Decision>,
    server: OnceLock<Server>,
    /// Ends it, as its destination has been reclassified.
    pub reset: Notify,
}

/// Where a diverted client came in, and where it was going.
pub struct Diversion {
    pub interface: String,
    pub original: SocketAddr,
    /// It came to a port for QUIC, whatever it has turned out to be.
    pub is_quic: bool,
}

/// The server that was reached, and how its connection is seen.
pub struct Server {
    pub address: SocketAddr,
    /// As the log and the metrics have it.
    pub mode: String,
}

/// The rules that a connection is under: the latest at the end of its set-up.
struct Binding {
    deployment: Arc<Deployment>,
    generation: Generation,
    deadline: Arc<Deadline>,
}

impl Connection {
    pub fn new(
        gateway: Gateway,
        deployment: Arc<Deployment>,
        visit: Option<Visit>,
        (peer, client): (SocketAddr, SocketAddr),
        diversion: Option<Diversion>,
    ) -> Arc<Self> {
        Arc::new(Self {
            is_admitted: deployment.policy.admits(client.ip()),
            gateway,
            deployment,
            binding: OnceLock::new(),
            visit,
            client,
            is_local: peer.ip().is_loopback() && client.ip().is_loopback(),
            diversion,
            flow_id: Eve::new_flow_id(),
            target: OnceLock::new(),
            decision: OnceLock::new(),
            server: OnceLock::new(),
            reset: Notify::new(),
        })
    }

    /// Serves the client.
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let outcome = tokio::select! {
            outcome = unlinked::receive(&self, socket) => outcome,
            Some(()) = OptionFuture::from(self.visit.as_ref().map(Visit::evicted)) => {
                if self.logs().metrics.count_refusal("evicted") {
                    tracing::warn!("{} lost its place, as its set-up was slow and the gateway is full", self.client);
                }
                Ok(())
            }
            () = self.reset.notified() => Err(Reason::Reclassified.into()),
            () = self.left_behind() => Ok(()),
        };
        self.conclude(outcome);
    }

    /// Logs any failure that is more than a peer going away.
    pub fn conclude(&self, outcome: Result<(), Error>) {
        match outcome {
            Ok(()) | Err(Error::Cut | Error::Ended(Reason::PeerLost | Reason::Dismissed)) => {}
            Err(Error::Aborted(Reason::PeerLost | Reason::Dismissed)) => {}
            // The client connects again at once, and is offered the new rules.
            Err(Error::Aborted(Reason::RulesChanged)) if self.server.get().is_none() => {}
            Err(Error::Aborted(reason @ Reason::OldClient)) => {
                self.gateway.refuse(self.client, "old_client", &reason);
            }
            Err(Error::Blocked(_)) => self.logs().metrics.count_end("blocked"),
            // Their decisions are in the log.
            Err(Error::Aborted(reason @ (Reason::Forbidden | Reason::Reclassified))) => {
                self.logs().metrics.count_end(&snake_case(reason));
            }
            Err(Error::NoLink(cause)) => {
                if self.logs().metrics.count_refusal("no_link") {
                    tracing::info!(
                        "{} made no link ({cause}); clients connect through bb-proxy",
                        self.client
                    );
                }
            }
            Err(error) => self.log_failure(&error),
        }
    }

    pub async fn serve_link(self: &Arc<Self>, io: impl Transport) -> Result<(), Error> {
        self.deployment.middlebox.serve(io, self.client.ip(), Arc::new(Link(self.clone()))).await
    }

    /// Ready if the gateway drains, and this is a link that is not in use.
    async fn left_behind(&self) {
        self.gateway.draining().await;
        sleep(LAST_CALL).await;
        if self.server.get().is_some() {
            std::future::pending().await
        }
    }

    /// The latest, so that a link that has waited gets nothing that has since been forbidden.
    pub fn latest(&self) -> Arc<Deployment> {
        self.gateway.deployment()
    }

    /// Whether the policy has `target` paired. From now on, the log names it.
    pub fn aim_at(&self, target: &Target) -> bool {
        self.target.get_or_init(|| target.clone());
        self.latest().policy.paired.iter().any(|paired| paired.matches(target))
    }

    /// What is known before anything is read.
    pub fn facts(&self, target: Target, via: Via, protocol: Protocol) -> Facts {
        let mut facts = Facts::new(target, via, protocol);
        facts.client = Some(self.client.ip());
        if let Some(Diversion { interface, original, .. }) = &self.diversion {
            (facts.interface, facts.server) = (Some(interface.clone()), Some(original.ip()));
        }
        facts
    }

    pub fn route<'a>(&self, policy: &'a Policy, chosen: Option<IpAddr>) -> Route<'a> {
        Route {
            policy,
            listening: self.gateway.listening(),
            client: self.client,
            is_local: self.is_local,
            is_diverted: self.diversion.is_some(),
            chosen,
        }
    }

    /// Says that the set-up is done.
    pub fn settle(&self, server: Server) {
        self.logs().metrics.count_connection(&server.mode);
        self.server.get_or_init(|| server);
        self.visit.iter().for_each(Visit::settle);
        self.check_home_net();
    }

    /// Logs a client that the operator's `HOME_NET` leaves out, once, as many rules are then idle for it.
    fn check_home_net(&self) {
        let Binding { deployment, generation, .. } = self.binding();
        let client = self.client.ip();
        let home_net = deployment.rules(*generation).1.rules.home_net();
        if home_net.is_some_and(|home_net| !home_net.contains(client))
            && self.gateway.is_new_outsider(client)
        {
            tracing::warn!(
                "{client} is outside HOME_NET, so the rules for home do not apply to it"
            );
            _ = self.note("outside_home_net", None, false);
        }
    }

    /// Another connection to the same server.
    pub async fn dial_again(&self) -> Result<TcpStream, Reason> {
        let address = self.server.get().map(|server| server.address);
        Ok(self.route(&self.latest().policy, None).connect(address.as_slice()).await?.0)
    }

    /// Fails if a link has been offered bundles that a reload has since replaced.
    pub fn check_offer(&self, latest: &Deployment) -> Result<(), Reason> {
        let is_same = latest.middlebox.manifest() == self.deployment.middlebox.manifest();
        if is_same { Ok(()) } else { Err(Reason::RulesChanged) }
    }

    /// Puts a link under the bundle that its client has chosen, if new connections may still have that.
    pub fn bind(&self, generation: Generation) -> Result<(), Reason> {
        let Binding { deployment, deadline, .. } = self.binding_for(generation);
        self.check_offer(deployment)?;
        if deployment.rules(generation).0 != self.deployment.rules(generation).0 {
            return Err(Reason::RulesChanged);
        }
        deadline.check(true)
    }

    /// The rules that it is under, with logs that tell it of its alerts.
    pub fn inspector(self: &Arc<Self>) -> Inspector {
        let Binding { deployment, generation, deadline } = self.binding();
        let mut inspector = deployment.rules(*generation).1.clone();
        let connection = self.clone();
        let react = move |rule| connection.notice(bb_classifier::Trigger::Alert(rule));
        inspector.logs = inspector.logs.reacting(Arc::new(react));
        inspector.deadline = Some(deadline.clone());
        inspector
    }

    /// Ready once a new connection would have other rules or settings, or soon will.
    pub async fn outdated(&self) {
        let Binding { deployment, deadline, .. } = self.binding();
        tokio::select! {
            () = self.gateway.replaced(deployment) => {}
            () = sleep(deadline.remaining().saturating_sub(NOTICE)) => {}
        }
    }

    /// Why to end it now, if there is a reason. It is asked once in each [`QUIET`].
    pub fn dismissal(&self, quiet: Quiet) -> Option<Reason> {
        let runs_rules = |Decision { line, .. }: &Decision| {
            line.treatment != Treatment::Pass && !line.skips_rules
        };
        let deadline =
            self.decision.get().is_some_and(runs_rules).then(|| &self.binding().deadline);
        let is_unwanted = || {
            self.gateway.is_draining()
                || deadline.is_some_and(|deadline| deadline.remaining().is_zero())
        };
        let is_unused = quiet.is_between_messages && !quiet.time.is_zero();
        if quiet.time >= self.latest().policy.idle_timeout.max(QUIET)
            || (is_unused && is_unwanted())
        {
            return Some(Reason::Dismissed);
        }
        deadline?.is_drained(QUIET).then_some(Reason::RulesChanged)
    }

    /// Logs what befell the connection. If that fails, the connection must not go on.
    pub fn note(&self, name: &str, reason: Option<String>, is_ended: bool) -> Result<(), Error> {
        let mut eve = self.eve();
        eve.labels.extend(reason.map(|reason| ("blindbox_reason", reason)));
        self.logs().note(&eve, Direction::ToServer, name, is_ended)
    }

    pub fn logs(&self) -> &Logs {
        &self.deployment.inspector.logs
    }

    pub fn eve(&self) -> Eve {
        let (target, server) = (self.target.get(), self.server.get());
        let facts = self.decision.get().map(|decision| &decision.facts);
        let original = self.diversion.as_ref().map(|diversion| diversion.original);
        let mut unreached = original.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        unreached.set_port(target.map_or(unreached.port(), Target::port));
        unreached.set_ip(facts.and_then(|facts| facts.server).unwrap_or(unreached.ip()));
        let host = target.map(|target| ("blindbox_host", target.host().to_owned()));
        let mode = server.map(|server| ("blindbox_mode", server.mode.clone()));
        Eve {
            flow_id: self.flow_id,
            flow: Flow {
                client: self.client,
                server: server.map_or(unreached, |server| server.address),
                is_admitted: self.is_admitted,
            },
            carrier: facts.and_then(|facts| match facts.protocol {
                _ if self.diversion.as_ref().is_some_and(|diversion| diversion.is_quic) => {
                    Some("quic")
                }
                Protocol::Tls => Some("tls"),
                Protocol::Http => Some("http"),
                Protocol::Ssh => Some("ssh"),
                Protocol::Esp => Some("esp"),
                _ => None,
            }),
            labels: host.into_iter().chain(mode).collect(),
        }
    }

    fn binding(&self) -> &Binding {
        self.binding_for(Generation::Current)
    }

    /// `generation` counts only at the first call.
    fn binding_for(&self, generation: Generation) -> &Binding {
        self.binding.get_or_init(|| {
            let (deployment, deadline) = self.gateway.rules(generation);
            Binding { deployment, generation, deadline }
        })
    }

    fn log_failure(&self, error: &Error) {
        let target = self.target.get().map_or("no server yet".into(), Target::to_string);
        tracing::warn!("{} to {target}: {error}", self.client);
        let reason = snake_case(error.reason());
        self.logs().metrics.count_end(&reason);
        _ = self.note(&format!("ended.{reason}"), None, true);
    }
}

fn snake_case(reason: Reason) -> String {
    let name = format!("{reason:?}");
    let letters = name.char_indices().flat_map(|(at, letter)| {
        (at > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}

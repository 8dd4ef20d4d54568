use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bb_address::{EnrolledDevice, Target};
use bb_classifier::{Facts, MarkScope, Protocol, Treatment, Trigger, Via};
use bb_engine::{Flow, FlowLogContext};
use bb_https::{Error as LinkError, Generation, Reason};
use bb_manifest::{Block, BlockCause, Direction, Timestamp};
use bb_page::Page;
use bb_rule::AtHome;

use crate::deadline::Deadline;
use crate::{Decision, Error, Inspector, LiveSettings, Logs, Settings};

/// What is known of one connection, from its admission to the event that its end leaves in the log.
pub struct Connection {
    live: LiveSettings,
    /// The settings at the connection's admission, whose bundles a link is offered.
    pub(crate) settings: Arc<Settings>,
    binding: OnceLock<Binding>,
    /// The client's address.
    pub client: SocketAddr,
    /// Whether the policy admits the client's address. Inside a tunnel, or for an enrolled device, it need not.
    pub is_admitted: bool,
    is_tunnelled: bool,
    device: OnceLock<EnrolledDevice>,
    /// Where the client was diverted from, or `None` if it connected to the gateway itself.
    pub diversion: Option<Diversion>,
    flow_id: u64,
    pub(crate) target: OnceLock<Target>,
    decision: OnceLock<Decision>,
    server: OnceLock<Server>,
}

/// Where a diverted client came in, and where it was going.
pub struct Diversion {
    /// The interface that the client came in on.
    pub interface: String,
    /// The address that the client connected to.
    pub original: SocketAddr,
    /// Whether the destination port is one for QUIC, whatever the protocol turns out to be.
    pub is_quic: bool,
}

struct Server {
    address: SocketAddr,
    /// How the connection is seen, as the log and the metrics name it.
    mode: String,
}

/// The rules that a connection is under: the latest at the end of its set-up.
struct Binding {
    settings: Arc<Settings>,
    generation: Generation,
    deadline: Arc<Deadline>,
}

impl Connection {
    /// Admits `client`, or counts and logs its refusal. The policy's list of clients does not apply to one
    /// that `is_tunnelled`, as its tunnel has been admitted.
    pub fn admit(
        live: &LiveSettings,
        settings: Arc<Settings>,
        client: SocketAddr,
        diversion: Option<Diversion>,
        is_tunnelled: bool,
    ) -> Option<Arc<Self>> {
        (is_tunnelled || live.admits(&settings, client)).then_some(())?;
        Some(Self::new(live, settings, client, diversion, is_tunnelled))
    }

    /// A connection from an address that the policy does not admit. It must be a link, on which the client
    /// proves that it is an enrolled device.
    pub fn of_stranger(
        live: &LiveSettings,
        settings: Arc<Settings>,
        client: SocketAddr,
    ) -> Arc<Self> {
        Self::new(live, settings, client, None, false)
    }

    fn new(
        live: &LiveSettings,
        settings: Arc<Settings>,
        client: SocketAddr,
        diversion: Option<Diversion>,
        is_tunnelled: bool,
    ) -> Arc<Self> {
        let (binding, target, decision, server, device) = Default::default();
        let is_admitted = settings.policy.admits(client.ip());
        let flow_id = FlowLogContext::new_flow_id();
        Arc::new(Self {
            live: live.clone(),
            settings,
            binding,
            client,
            is_admitted,
            is_tunnelled,
            device,
            diversion,
            flow_id,
            target,
            decision,
            server,
        })
    }

    /// The connection's `flow_id` in the log, which its user is given as a reference.
    pub fn reference(&self) -> u64 {
        self.flow_id
    }

    /// Records which enrolled device the client has proved to be.
    pub fn identify(&self, device: EnrolledDevice) {
        self.device.get_or_init(|| device);
    }

    /// The client's enrolled device, if it has proved one.
    pub fn device(&self) -> Option<&EnrolledDevice> {
        self.device.get()
    }

    /// Fails if the client has no identity, and needs one.
    pub fn check_identity(&self) -> Result<(), Error> {
        let may_lack =
            (self.is_admitted || self.is_tunnelled) && !self.latest().policy.requires_enrolment;
        if may_lack || self.device().is_some() { Ok(()) } else { Err(Error::NotEnrolled) }
    }

    /// The gateway's page for a block of this connection.
    pub fn block_page(&self, block: Block) -> Page {
        let site = self.target.get().map_or("this site", Target::host);
        Page::blocked(block, site, &self.latest().policy.operator)
    }

    /// The latest settings, so that a link that has waited gets nothing that has since been forbidden.
    pub fn latest(&self) -> Arc<Settings> {
        self.live.latest()
    }

    /// Records `target` as the server to name in the log, and returns whether the policy has it paired.
    pub fn aim_at(&self, target: &Target) -> bool {
        self.target.get_or_init(|| target.clone());
        self.latest().policy.paired.iter().any(|paired| paired.matches(target))
    }

    /// The facts that are known before any byte is read.
    pub fn facts(&self, target: Target, via: Via, protocol: Protocol) -> Facts {
        let mut facts = Facts::new(target, via, protocol);
        facts.client = Some(self.client.ip());
        (facts.user, facts.group) =
            self.device().map(|own| (own.user.clone(), own.group.clone())).unzip();
        if let Some(Diversion { interface, original, .. }) = &self.diversion {
            (facts.interface, facts.server) = (Some(interface.clone()), Some(original.ip()));
        }
        facts
    }

    /// Applies `decision` to the connection, and logs it. Fails if the decision is to block.
    pub fn adopt(&self, decision: Decision) -> Result<&Decision, Error> {
        let decision = self.decision.get_or_init(|| decision);
        let (line, is_blocked) = (&decision.line, decision.line.treatment == Treatment::Block);
        if decision.settings.has_lines() {
            self.logs().metrics.count_decision(&line.treatment.to_string());
            let name = format!("classified.{}", line.treatment);
            self.note(&name, Some(line.to_string()), is_blocked)?;
        }
        let block = Block::new(BlockCause::Policy, self.flow_id);
        if is_blocked { Err(Error::Blocked(block)) } else { Ok(decision) }
    }

    /// [Adopts](Self::adopt) `decision` for a connection that is no link. A link's client checks the bundle's
    /// date itself, and only a link can be paired.
    pub fn adopt_unlinked(&self, decision: Decision) -> Result<&Decision, Error> {
        let is_paired = self.aim_at(&decision.facts.target);
        self.check_identity()?;
        if is_paired {
            Err(Error::OnlyPaired)
        } else if self.latest().manifest.expires <= Timestamp::now() {
            Err(Error::ManifestRefused)
        } else {
            self.adopt(decision)
        }
    }

    /// The adopted decision, if there is one yet.
    pub fn decision(&self) -> Option<&Decision> {
        self.decision.get()
    }

    /// Logs that the firewall sent the connection down the wrong path for its line, and returns the error.
    pub fn refuse_path(&self) -> Error {
        let cause = "the firewall is older than the classifier; load `bb-mbox nft` again";
        _ = self.note("ended.wrong_path", Some(cause.into()), true);
        Error::Forbidden
    }

    /// Records that the connection has reached its server at `address`, and is inspected in `mode`.
    pub fn establish(&self, address: SocketAddr, mode: String) {
        self.logs().metrics.count_connection(&mode);
        self.server.get_or_init(|| Server { address, mode });
        // Many rules are idle for such a client, so the operator must hear of it, once.
        let (home_net, client) = (self.inspector().rules.home_net(), self.client.ip());
        if home_net.is_some_and(|home_net| !home_net.contains(client))
            && self.device().is_none()
            && self.live.is_new_outsider(client)
        {
            tracing::warn!(
                "{client} is outside HOME_NET, so the rules for home do not apply to it"
            );
            _ = self.note("outside_home_net", None, false);
        }
    }

    /// The server's address, once the connection is [established](Self::establish).
    pub fn server(&self) -> Option<SocketAddr> {
        self.server.get().map(|server| server.address)
    }

    /// Fails if a link has been offered bundles that `latest` has replaced.
    pub fn check_offer(&self, latest: &Settings) -> Result<(), Error> {
        if latest.manifest == self.settings.manifest { Ok(()) } else { Err(Error::RulesChanged) }
    }

    /// Puts a link under the bundle that its client has chosen, if new connections may still have that.
    pub fn bind(&self, generation: Generation) -> Result<(), Error> {
        let Binding { settings, deadline, .. } = self.binding_for(generation);
        self.check_offer(settings)?;
        if settings.bundle(generation).0 != self.settings.bundle(generation).0 {
            return Err(Error::RulesChanged);
        }
        deadline.check(true)
    }

    /// The rules that the connection is bound to.
    pub fn inspector(&self) -> &Inspector {
        let Binding { settings, generation, .. } = self.binding();
        settings.bundle(*generation).1
    }

    /// How long the connection's rules stay valid, or zero once they have expired.
    pub fn rules_remaining(&self) -> Duration {
        self.binding().deadline.remaining()
    }

    /// Whether the drain period after the rules' expiry is over by `ahead` from now.
    pub fn is_overdue(&self, ahead: Duration) -> bool {
        self.binding().deadline.is_drained(ahead)
    }

    /// Completes once a reload has replaced the settings that the connection is bound to.
    pub async fn replaced(&self) {
        self.live.replaced(&self.binding().settings).await;
    }

    /// See [`Deadline::check`].
    pub(crate) fn check_deadline(&self, starts_exchange: bool) -> Result<(), Error> {
        self.binding().deadline.check(starts_exchange)
    }

    /// Tells the classifier of a result of analysis. Fails if a new connection would be treated differently.
    pub fn reclassify(&self, trigger: Trigger) -> Result<(), Error> {
        self.reclassify_for(MarkScope::All, trigger)
    }

    pub(crate) fn reclassify_for(&self, scope: MarkScope, trigger: Trigger) -> Result<(), Error> {
        let latest = self.latest();
        let Some(decision) = self.decision().filter(|_| latest.classifier.reacts_to(&trigger))
        else {
            return Ok(());
        };
        if latest.marks.set(scope, trigger, &decision.facts, Instant::now()) {
            self.note("results_forgotten", None, false)?;
        }
        let line = latest.classify(&decision.facts);
        if line.acts_as(&decision.line) {
            return Ok(());
        }
        self.note(&format!("reclassified.{}", line.treatment), Some(line.to_string()), true)?;
        Err(Error::Reclassified)
    }

    /// Logs that a function could not take its traffic. Fails unless that goes on, as the function `is_skipped`.
    pub fn report_function_failure(
        &self,
        function: &str,
        is_skipped: bool,
        cause: &str,
    ) -> Result<(), Error> {
        let name = if is_skipped { "function_skipped" } else { "function_failed" };
        self.logs().metrics.count_function_failure(function);
        self.note(&format!("{name}.{function}"), Some(cause.into()), !is_skipped)?;
        if is_skipped { Ok(()) } else { Err(Error::FunctionFailed) }
    }

    /// Logs why the connection ended, unless it ended normally or a peer went away.
    pub fn conclude(&self, outcome: Result<(), Error>) {
        match outcome.map_err(LinkError::from) {
            Ok(())
            | Err(LinkError::Cut | LinkError::Ended(Reason::PeerLost | Reason::Dismissed)) => {}
            Err(LinkError::Aborted(Reason::PeerLost | Reason::Dismissed)) => {}
            // The client connects again at once, and is offered the new rules.
            Err(LinkError::Aborted(Reason::RulesChanged)) if self.server.get().is_none() => {}
            Err(LinkError::Aborted(reason @ Reason::OldClient)) => {
                self.live.refuse(self.client, "old_client", &reason);
            }
            Err(LinkError::Aborted(reason))
                if reason.is_about_enrolment() || reason == Reason::TooManyConnections =>
            {
                self.log_refusal(reason)
            }
            // Anyone can connect from such an address, and must not be able to fill the log.
            Err(error) if !self.is_admitted && !self.is_tunnelled && self.device().is_none() => {
                self.live.refuse(self.client, "not_allowed", &error);
            }
            Err(LinkError::Blocked(Block { cause: BlockCause::Policy, .. })) => {
                self.logs().metrics.count_end(Reason::Forbidden.name());
            }
            Err(LinkError::Blocked(_)) => self.logs().metrics.count_end("blocked"),
            // The classifier's decision is in the log already.
            Err(LinkError::Aborted(reason @ (Reason::Forbidden | Reason::Reclassified))) => {
                self.logs().metrics.count_end(reason.name());
            }
            Err(LinkError::NoLink(cause)) => {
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

    /// Logs what happened to the connection. If that fails, the connection must not go on.
    pub fn note(&self, name: &str, reason: Option<String>, is_ended: bool) -> Result<(), Error> {
        let mut eve = self.log_context();
        eve.labels.extend(reason.map(|reason| ("blindbox_reason", reason)));
        self.logs().note(&eve, Direction::ToServer, name, is_ended)
    }

    /// The logs that the connection's events go to.
    pub fn logs(&self) -> &Logs {
        &self.settings.inspector.logs
    }

    /// The fields that each of the connection's events carries.
    pub fn log_context(&self) -> FlowLogContext {
        let (target, server) = (self.target.get(), self.server.get());
        let facts = self.decision.get().map(|decision| &decision.facts);
        let original = self.diversion.as_ref().map(|diversion| diversion.original);
        let mut unreached = original.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        unreached.set_port(target.map_or(unreached.port(), Target::port));
        unreached.set_ip(facts.and_then(|facts| facts.server).unwrap_or(unreached.ip()));
        let host = target.map(|target| ("blindbox_host", target.host().to_owned()));
        let mode = server.map(|server| ("blindbox_mode", server.mode.clone()));
        let device = self.device();
        let identity = device.into_iter().flat_map(|EnrolledDevice { id, name, user, group }| {
            [
                ("blindbox_user", user.clone()),
                ("blindbox_group", group.clone()),
                ("blindbox_device", id.to_string()),
                ("blindbox_device_name", name.clone()),
            ]
        });
        FlowLogContext {
            flow_id: self.flow_id,
            flow: Flow {
                client: self.client,
                server: server.map_or(unreached, |server| server.address),
                home: match (device, self.is_admitted) {
                    (Some(_), _) => AtHome::Always,
                    (None, true) => AtHome::ByDefault,
                    (None, false) => AtHome::ByAddress,
                },
                device: device.map(|device| device.id),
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
            labels: host.into_iter().chain(mode).chain(identity).collect(),
        }
    }

    fn binding(&self) -> &Binding {
        self.binding_for(Generation::Current)
    }

    /// `generation` counts only at the first call.
    fn binding_for(&self, generation: Generation) -> &Binding {
        self.binding.get_or_init(|| {
            let (settings, deadline) = self.live.bind(generation);
            Binding { settings, generation, deadline }
        })
    }

    /// A refused device tries again for each request, so this logs one refusal of a kind each second.
    fn log_refusal(&self, reason: Reason) {
        if self.logs().metrics.count_refusal(reason.name()) {
            tracing::warn!("{} was refused: {reason}", self.client);
            _ = self.note(&format!("ended.{}", reason.name()), None, true);
        }
    }

    fn log_failure(&self, error: &LinkError) {
        let target = self.target.get().map_or("no server yet".into(), Target::to_string);
        tracing::warn!("{} to {target}: {error}", self.client);
        let reason = error.reason().name();
        self.logs().metrics.count_end(reason);
        _ = self.note(&format!("ended.{reason}"), None, true);
    }
}

//! One client's connection, from its admission to the line that its end leaves in the log.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bb_engine::{Eve, Flow};
use bb_https::{
    Dialled, Error, Generation, Judge, Mode, Network, Quiet, Reason, Target, Transport, Visit,
};
use bb_manifest::{Direction, Timestamp};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::dialling::Route;
use crate::pass_through::NameCheck;
use crate::{Deployment, Gateway, Logs, inline};

/// What a set-up is given to reach its server, once the gateway drains.
const LAST_CALL: Duration = Duration::from_secs(1);

pub struct Connection {
    gateway: Gateway,
    deployment: Arc<Deployment>,
    visit: Visit,
    client: SocketAddr,
    /// Whether the client is on this machine, and not just on its balancer's.
    is_local: bool,
    /// Where a diverted client was going.
    pub original: Option<SocketAddr>,
    flow_id: u64,
    target: OnceLock<Target>,
    server: OnceLock<(SocketAddr, Mode, Generation)>,
}

impl Connection {
    pub fn new(
        gateway: Gateway,
        deployment: Arc<Deployment>,
        visit: Visit,
        (peer, client): (SocketAddr, SocketAddr),
        original: Option<SocketAddr>,
    ) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            deployment,
            visit,
            client,
            is_local: peer.ip().is_loopback() && client.ip().is_loopback(),
            original,
            flow_id: Eve::new_flow_id(),
            target: OnceLock::new(),
            server: OnceLock::new(),
        })
    }

    /// Serves the client, and logs any failure that is more than a peer going away.
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let serving = async {
            match self.original {
                Some(original) => Box::pin(inline::serve(&self, socket, original)).await,
                None => self.serve_link(socket).await,
            }
        };
        let outcome = tokio::select! {
            outcome = serving => outcome,
            () = self.visit.evicted() => {
                if self.logs().metrics.count_refusal("evicted") {
                    tracing::warn!("{} lost its place, as its set-up was slow and the gateway is full", self.client);
                }
                Ok(())
            }
            () = self.left_behind() => Ok(()),
        };
        match outcome {
            Ok(()) | Err(Error::Cut | Error::Ended(Reason::PeerLost | Reason::Dismissed)) => {}
            Err(Error::Blocked(_)) => self.logs().metrics.count_end("blocked"),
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
        self.deployment.middlebox.serve(io, self.client.ip(), self.clone()).await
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

    pub fn name(&self, target: &Target) {
        self.target.get_or_init(|| target.clone());
    }

    /// Connects to `target`. With `by_name`, a diverted client's own choice of address is not enough.
    pub async fn connect(
        &self,
        target: &Target,
        (mode, generation): (Mode, Generation),
        by_name: bool,
    ) -> Result<TcpStream, Reason> {
        let route = Route {
            policy: &self.latest().policy,
            listening: self.gateway.listening(),
            client: self.client,
            is_local: self.is_local,
            original: self.original.map(|original| original.ip()),
        };
        let (socket, address) = route.connect(target, by_name).await?;
        self.server.get_or_init(|| (address, mode, generation));
        self.visit.settle();
        self.logs().metrics.count_connection(mode);
        Ok(socket)
    }

    /// May take the time to index the rules.
    pub fn judge(&self, mode: Mode, generation: Generation) -> Result<Box<dyn Judge>, Reason> {
        let inspector = self.deployment.rules(generation).1;
        match mode {
            Mode::Cleartext => inspector.cleartext_judge(self.eve()).map_err(|_| Reason::Limit),
            _ => Ok(inspector.judge(self.eve())),
        }
    }

    /// Logs what befell the connection. If that fails, the connection must not go on.
    pub fn note(&self, name: &str, is_ended: bool) -> Result<(), Error> {
        self.logs().note(&self.eve(), Direction::ToServer, name, is_ended)
    }

    pub fn logs(&self) -> &Logs {
        &self.deployment.inspector.logs
    }

    fn eve(&self) -> Eve {
        let (target, dialled) = (self.target.get(), self.server.get().copied());
        let mut unreached = self.original.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        unreached.set_port(target.map_or(unreached.port(), Target::port));
        let mode = dialled.map(|(_, mode, _)| mode);
        let host = target.map(|target| ("blindbox_host", target.host().to_owned()));
        Eve {
            flow_id: self.flow_id,
            flow: Flow {
                client: self.client,
                server: dialled.map_or(unreached, |dialled| dialled.0),
            },
            carrier: mode.map(|mode| if mode == Mode::Cleartext { "http" } else { "tls" }),
            labels: host
                .into_iter()
                .chain(mode.map(|mode| ("blindbox_mode", mode.to_string())))
                .collect(),
        }
    }

    fn log_failure(&self, error: &Error) {
        let target = self.target.get().map_or("no server yet".into(), Target::to_string);
        tracing::warn!("{} to {target}: {error}", self.client);
        let reason = snake_case(&format!("{:?}", error.reason()));
        self.logs().metrics.count_end(&reason);
        _ = self.note(&format!("ended.{reason}"), true);
    }
}

impl Network for Connection {
    fn mode(&self, target: &Target) -> Mode {
        self.name(target);
        let is_paired = self.latest().policy.paired.iter().any(|paired| paired.matches(target));
        if is_paired { Mode::Paired } else { Mode::Solo }
    }

    async fn dial(
        &self,
        target: &Target,
        mode: Mode,
        generation: Generation,
    ) -> Result<Dialled, Error> {
        let passes_through = mode == Mode::PassThrough;
        if passes_through && !self.latest().policy.passes_through(target) {
            return Err(Reason::PassThroughRefused.into());
        }
        let socket = self.connect(target, (mode, generation), passes_through).await?;
        // A set-up is polled on the blocking pool.
        let mut judge = self.judge(mode, generation)?;
        if passes_through {
            self.note("pass_through", false)?;
            judge = Box::new(NameCheck::new(target.clone(), judge));
        }
        self.deployment.middlebox.attach(socket, mode, judge).await
    }

    fn prepared(&self) {
        tracing::info!("prepared the rules with {}", self.client);
        self.logs().metrics.count_preparation();
    }

    fn dismisses(&self, quiet: Quiet) -> bool {
        let latest = self.latest();
        let generation = self.server.get().map_or(Generation::Current, |dialled| dialled.2);
        let is_unwanted = || {
            self.gateway.is_draining()
                || !latest.honours(self.deployment.rules(generation).0, Timestamp::now())
        };
        quiet.time >= latest.policy.idle_timeout || (quiet.is_between_messages && is_unwanted())
    }
}

fn snake_case(name: &str) -> String {
    let letters = name.char_indices().flat_map(|(at, letter)| {
        (at > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}

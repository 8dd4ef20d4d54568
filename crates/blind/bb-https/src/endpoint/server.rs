use std::sync::Arc;
use std::time::Duration;

use bb_manifest::Direction::ToClient;
use bb_manifest::{Timestamp, Trust};
use rustls::ServerConfig;

use super::established::{Established, Terms};
use super::pairing::{self, Pairing};
use super::preparing::{self, Role};
use super::tls::Tls;
use super::work::WorkBudgets;
use super::{Asked, EndpointConnection, Progress, Record, Reported, Settings, Setup};
use crate::budget::{Ledger, Peer};
use crate::wire::{self, Frame, PreparationId, receive};
use crate::{Budget, Error, LinkInfo, Mode, Port, Preparations, Reason, StoreKey, limits};

/// Accepts paired connections, and nothing else. Clones share their preparations and their budget.
#[derive(Clone)]
pub struct Server {
    settings: Settings,
    tls: Arc<ServerConfig>,
    public_port: u16,
    ledger: Arc<Ledger>,
    work: WorkBudgets,
    pub(crate) link_tls: Arc<ServerConfig>,
}

impl Server {
    /// A server that accepts the rules that `trust` names, and proves itself as `tls` says. Early
    /// data is turned off. Preparations are kept in memory.
    ///
    /// `public_port` is the port that clients dial. Rules depend on it, so a connection that was
    /// inspected as one to another port is refused.
    pub fn new(trust: Trust, tls: impl Into<Arc<ServerConfig>>, public_port: u16) -> Self {
        let mut tls = Arc::unwrap_or_clone(tls.into());
        (tls.max_early_data_size, tls.send_half_rtt_data) = (0, false);
        tls.alpn_protocols = pairing::protocols(ToClient, &tls.alpn_protocols);
        Self {
            settings: Settings::new(trust),
            tls: tls.into(),
            public_port,
            ledger: Arc::default(),
            work: WorkBudgets::default(),
            link_tls: crate::net::link::server_toward_middlebox(),
        }
    }

    /// Keeps preparations in `preparations`, for instance on disk.
    pub fn with_preparations(mut self, preparations: Preparations) -> Self {
        self.settings.preparations = preparations;
        self
    }

    /// Bounds the preparations that clients can cause.
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.ledger = Arc::new(Ledger::new(budget));
        self
    }

    /// Calls `report` as a preparation advances.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.settings.on_progress = Arc::new(report);
        self
    }

    /// Calls `report` with what the middlebox asks, before the answer leaves. It must not block for long.
    pub fn on_ask(mut self, report: impl Fn(&Asked) + Send + Sync + 'static) -> Self {
        self.settings.on_ask = Arc::new(report);
        self
    }

    /// Lets a write's long patterns hand the runtime's other tasks to another thread, as those on received
    /// text always do. The streams must then not be used in a `LocalSet`, where tokio would panic.
    pub fn offloading_writes(mut self) -> Self {
        self.settings.offloads_writes = true;
        self
    }

    /// Calls `report` with each report on a public rule, before that leaves. It must not block for long.
    pub fn on_report(mut self, report: impl Fn(&Reported) + Send + Sync + 'static) -> Self {
        self.settings.on_report = Arc::new(report);
        self
    }

    /// The set-up of a connection. Polling it computes, and may block on the store.
    pub async fn start(
        self,
        port: Port,
        link: LinkInfo,
        now: Timestamp,
    ) -> Result<EndpointConnection, Error> {
        let established = async {
            let signed = receive!(port, Frame::Hello(signed) => signed);
            self.establish(Setup::accept(&self.settings, &port, &link, signed, now)?).await
        };
        let established = super::close_on_error(&port, established.await)?;
        Ok(EndpointConnection::new(port, established))
    }

    async fn establish(&self, setup: Setup<'_>) -> Result<Established, Error> {
        let port = setup.port;
        let peer = receive!(port, Frame::Incoming(peer) => peer);
        self.work.charge(peer, Duration::ZERO, 0)?;
        let public_rules = setup.public_rules().await?;
        port.send(Frame::Accept);
        let mut tls = Tls::server(self.tls.clone(), setup.manifest.escrows_keys())?;
        let mut pairing = Pairing::handshake(&setup, &mut tls, ToClient).await?;
        let (dialled, reading) = pairing.stated_terms(port, &mut tls).await?;
        if dialled != self.public_port {
            return Err(Reason::WrongPort.into());
        }
        pairing.state_terms(port, dialled, reading);

        let keys = match setup.manifest.is_tagged {
            true => Some(self.agree(&setup, peer, &mut pairing).await?),
            false => None,
        };
        let terms = Terms {
            mode: Mode::Paired,
            sends: ToClient,
            site: format!(":{}", self.public_port),
            dialled_port: self.public_port,
            reading,
            keys: keys.map(|agreed| pairing.tag_keys(agreed)),
            public_rules,
            budget: Some((self.work.clone(), peer)),
        };
        Established::start(setup, tls, terms).await
    }

    /// Answers the client's offers. Returns the preparation, and whether it is new.
    async fn agree(
        &self,
        setup: &Setup<'_>,
        peer: Peer,
        pairing: &mut Pairing,
    ) -> Result<(Arc<Record>, bool), Error> {
        let port = setup.port;
        let key = |id: PreparationId| StoreKey::new("paired server", &(setup.digest, id));
        port.allow(super::transfer_time(setup.plan().bytes()));
        for _ in 0..=limits::MAX_OFFERS {
            let Some((id, proof)) = receive!(port, Frame::Offer(offer) => offer) else {
                let _permit = self.ledger.admit(peer, setup.now)?;
                port.send(Frame::Offer(None));
                receive!(port, Frame::Prepare => ());
                let seed = pairing.take_fresh_seed()?;
                let record = preparing::prepare(setup, Role::PairedServer(pairing), seed).await?;
                let record = setup.save(&key(record.id), record)?;
                port.send(Frame::Accept);
                return Ok((record, true));
            };
            // Only the client that a seed was made with can prove it.
            match setup.load(&key(id)).filter(|record| pairing.is_proven(record, proof)) {
                Some(record) => {
                    port.send(Frame::Offer(Some((id, Some(pairing.proof(&record))))));
                    receive!(port, Frame::Reuse(None) => ());
                    return Ok((record, false));
                }
                None => port.send(Frame::Offer(None)),
            }
        }
        Err(wire::UNEXPECTED)
    }
}

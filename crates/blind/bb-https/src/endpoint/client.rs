use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use bb_address::{Destination, EnrolledDevice, Target};
use bb_manifest::Direction::{self, ToServer};
use bb_manifest::{PerDirection, Privacy, Reading, Timestamp, Trust, random};
use parking_lot::Mutex;
use rustls::ClientConfig;

use super::agreeing::{Party, agree};
use super::established::{Established, TagKeys, Terms, receive_ready};
use super::pairing::{self, Pairing};
use super::tls::Tls;
use super::versions::Versions;
use super::{Asked, EndpointConnection, Progress, Reported, RulesInForce, Settings, Setup};
use crate::away::Journal;
use crate::net::Spare;
use crate::wire::{self, Frame, Welcome, receive};
use crate::{Device, Error, LinkInfo, Mode, Port, Preparations, PublicRules, Reason, StoreKey};

/// Makes inspected connections. Clones share their preparations, so keep one and reuse it.
#[derive(Clone)]
pub struct Client {
    pub(super) settings: Settings,
    /// A random fraction from 0 to 1: how late in the available time this client prepares.
    pub(super) jitter: f64,
    pub(crate) versions: Arc<Versions>,
    pub(super) solo_tls: Arc<ClientConfig>,
    paired_tls: Arc<ClientConfig>,
    pins: Vec<Destination>,
    pub(super) reading: Reading,
    program_hello: Arc<[u8]>,
    pub(crate) spare: Option<Spare>,
    pub(super) device: Option<Arc<Device>>,
    pub(super) welcome: Arc<Mutex<Option<Arc<Welcome>>>>,
    /// It is opened at its first use, as the store may be replaced until then.
    pub(super) journal: Arc<OnceLock<Arc<Journal>>>,
}

impl Client {
    /// A client that accepts the rules that `trust` names, and checks servers as `tls` says.
    /// Early data is turned off. Preparations are kept in memory.
    pub fn new(trust: Trust, tls: impl Into<Arc<ClientConfig>>) -> Self {
        let (solo_tls, paired_tls) = configurations(Arc::unwrap_or_clone(tls.into()));
        Self {
            settings: Settings::new(trust),
            jitter: f64::from(u16::from_le_bytes(random())) / f64::from(u16::MAX),
            versions: Arc::default(),
            solo_tls,
            paired_tls,
            pins: Vec::new(),
            reading: Reading::Strict,
            program_hello: Arc::default(),
            spare: None,
            device: None,
            welcome: Arc::default(),
            journal: Arc::default(),
        }
    }

    /// Keeps preparations in `preparations`, for instance on disk.
    pub fn with_preparations(mut self, preparations: Preparations) -> Self {
        self.settings.preparations = preparations;
        self.journal = Arc::default();
        self
    }

    /// Proves on each link that the client is `device`. The first link enrols it.
    pub fn with_device(mut self, device: Device) -> Self {
        self.device = Some(device.into());
        self
    }

    /// What the middlebox told this client or a clone last, if its rules were accepted.
    pub fn last_welcome(&self) -> Option<Arc<Welcome>> {
        self.welcome.lock().clone()
    }

    /// Refuses to reach `destination` in solo mode, whatever the middlebox says.
    pub fn pin_paired(mut self, destination: Destination) -> Self {
        self.pins.push(destination);
        self
    }

    /// Whether the client reaches `target` only as a paired server.
    pub fn is_pinned(&self, target: &Target) -> bool {
        self.pins.iter().any(|pin| pin.matches(target))
    }

    /// Makes the client open a spare link to the middlebox after each connection, and keep it for
    /// 20 seconds. The next connection then starts three round trips sooner.
    pub fn with_spare_link(mut self) -> Self {
        self.spare = Some(Spare::default());
        self
    }

    /// Offers servers these application protocols (ALPN), instead of those of its TLS configuration.
    pub fn with_protocols(mut self, protocols: Vec<Vec<u8>>) -> Self {
        Arc::make_mut(&mut self.paired_tls).alpn_protocols =
            pairing::protocols(ToServer, &protocols);
        Arc::make_mut(&mut self.solo_tls).alpn_protocols = protocols;
        self
    }

    /// Checks servers, and proves itself to them, as `tls` says. It goes on offering the same protocols.
    pub fn with_tls(mut self, mut tls: ClientConfig) -> Self {
        tls.alpn_protocols.clone_from(&self.solo_tls.alpn_protocols);
        (self.solo_tls, self.paired_tls) = configurations(tls);
        self
    }

    /// For a proxy that hands each response on through a [`bb_fields::Cleaner`]: has the rules read responses
    /// as a browser does. A site's FIN then also ends a body that has no length. A program that got the
    /// stream's own bytes could read them in a way that no rule has.
    pub fn reading_leniently(mut self) -> Self {
        self.reading = Reading::Lenient;
        self
    }

    /// For a proxy that ends a program's TLS: runs the public rules on the `records` that hold the
    /// program's own hello too, since the middlebox sees only this client's.
    pub fn with_program_hello(mut self, records: Arc<[u8]>) -> Self {
        self.program_hello = records;
        self
    }

    /// The public rules that this client or a clone used last, if its bundle has any.
    pub fn public_rules(&self) -> Option<Arc<PublicRules>> {
        self.settings.public_parts.latest()
    }

    /// Whose rules the client accepts.
    pub fn trust(&self) -> &Trust {
        &self.settings.trust
    }

    /// The highest privacy level that the client accepts.
    pub fn privacy(&self) -> Privacy {
        self.settings.trust.privacy()
    }

    /// The rules of the last connection that this client or a clone made.
    pub fn rules_in_force(&self) -> Option<RulesInForce> {
        self.versions.in_use()
    }

    /// The middlebox's newer rules, if the client has yet to prepare them.
    pub fn rules_waiting(&self) -> Option<RulesInForce> {
        self.versions.waiting()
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

    /// Promises to [preview](crate::Monitor::preview) each upload that [should be held](bb_manifest::Previewing::Held).
    /// Those streams then keep no uploads to preview as they end, and the text of any other upload is not inspected.
    pub fn with_own_previews(mut self) -> Self {
        self.settings.has_own_previews = true;
        self
    }

    /// Calls `report` with each report on a public rule, before that leaves, and after any function that was
    /// given earlier. It must not block for long.
    pub fn on_report(mut self, report: impl Fn(&Reported) + Send + Sync + 'static) -> Self {
        let earlier = self.settings.on_report;
        self.settings.on_report = Arc::new(move |reported| {
            earlier(reported);
            report(reported);
        });
        self
    }

    /// The set-up of a link that only [enrols](Self::enrol).
    pub async fn start_enrolment(
        self,
        port: Port,
        link: LinkInfo,
        now: Timestamp,
    ) -> Result<EnrolledDevice, Error> {
        let enrolled = async {
            self.receive_offers(&port, &link, now).await?.newest();
            port.send(Frame::Enrol);
            Ok(*receive!(port, Frame::Enrolled(device) => device))
        };
        super::close_on_error(&port, enrolled.await)
    }

    /// The set-up of a link that only [asks for the welcome](Self::welcome).
    pub async fn start_welcome(
        mut self,
        port: Port,
        link: LinkInfo,
        now: Timestamp,
    ) -> Result<Arc<Welcome>, Error> {
        self.device = None;
        super::close_on_error(&port, self.receive_offers(&port, &link, now).await)?;
        Ok(self.last_welcome().unwrap_or_default())
    }

    /// The set-up of a connection to `target`, whose certificate must be for `name`. Polling it
    /// computes, and may block on the store.
    pub async fn start(
        self,
        port: Port,
        link: LinkInfo,
        target: Target,
        name: String,
        now: Timestamp,
    ) -> Result<EndpointConnection, Error> {
        let established = async {
            let offers = self.receive_offers(&port, &link, now).await?;
            let setup = offers.choose(self.versions.connection_prepares(now));
            let rules = setup.rules();
            let established =
                self.establish(setup, &target, Target::new(&name, target.port())?).await;
            established.inspect(|_| self.versions.note_use(rules))
        };
        let established = super::close_on_error(&port, established.await)?;
        self.finish_handshake(EndpointConnection::new(port, established)).await
    }

    /// Waits for any handshake of a new connection, and for the verdict on the reports about that.
    pub(super) async fn finish_handshake(
        &self,
        mut connection: EndpointConnection,
    ) -> Result<EndpointConnection, Error> {
        // A solo handshake is the first data on the connection. Its hello goes before any report on the
        // program's, so that the middlebox logs a match of both only once.
        connection.advance(Waker::noop());
        connection.inspect_hello(&self.program_hello);
        poll_fn(|cx| {
            while connection.advance(cx.waker()) {}
            match connection.error() {
                _ if !connection.is_starting() => Poll::Ready(Ok(())),
                Some(error) => Poll::Ready(Err(error.clone())),
                None => Poll::Pending,
            }
        })
        .await?;
        Ok(connection)
    }

    /// The set-up of a connection to `target` with no tags: one in cleartext, which the middlebox
    /// reads, unless `mode` is [`Mode::PassThrough`].
    pub async fn start_bare(
        self,
        port: Port,
        link: LinkInfo,
        target: Target,
        mode: Mode,
        now: Timestamp,
    ) -> Result<EndpointConnection, Error> {
        let established = async {
            // With no tags there is nothing to prepare.
            let setup = self.receive_offers(&port, &link, now).await?.newest();
            setup.require_public_part().await?;
            let rules = setup.rules();
            let version = rules.version;
            if self.versions.in_use().is_none() {
                self.versions.note_use(rules);
            }
            let (opening, mode) = match mode {
                Mode::PassThrough if self.is_pinned(&target) => {
                    return Err(Reason::NotPaired.into());
                }
                Mode::PassThrough => (Frame::OpenPassThrough(target), mode),
                _ => (Frame::OpenCleartext(target), Mode::Cleartext),
            };
            self.open(&port, opening);
            match receive_ready(&port).await? {
                (previewing, Frame::Ready) => Ok(Established::bare(mode, version, previewing)),
                _ => Err(wire::UNEXPECTED),
            }
        };
        let established = super::close_on_error(&port, established.await)?;
        Ok(EndpointConnection::new(port, established))
    }

    fn open(&self, port: &Port, opening: Frame) {
        if self.reading == Reading::Lenient {
            port.send(Frame::Lenient);
        }
        port.send(opening);
    }

    async fn establish(
        &self,
        setup: Setup<'_>,
        target: &Target,
        named: Target,
    ) -> Result<Established, Error> {
        let port = setup.port;
        let is_pinned = self.is_pinned(target) || self.is_pinned(&named);
        let escrows = setup.manifest.escrows_keys();
        let is_tagged = setup.manifest.is_tagged;
        let public_rules = setup.public_rules().await?;
        let terms = |mode, keys| Terms {
            mode,
            sends: ToServer,
            site: target.to_string(),
            dialled_port: target.port(),
            reading: self.reading,
            keys,
            public_rules,
            budget: None,
        };
        let solo_keys = |(record, prepared)| TagKeys {
            record,
            prepared,
            nonces: PerDirection::new(|_| random()),
        };
        // Most connections are solo and prepared, and presuming so spares them two round trips.
        let presumed = (is_tagged && !is_pinned).then(|| setup.newest_solo()).flatten();
        let presumed = presumed.map(|record| solo_keys((record, false)));
        self.open(
            port,
            match &presumed {
                Some(keys) => Frame::Reopen(
                    target.clone(),
                    keys.record.id,
                    Direction::BOTH.map(|d| keys.start(d)),
                ),
                None => Frame::Open(target.clone()),
            },
        );
        let mode = match (receive_ready(port).await?, presumed) {
            ((_, Frame::Mode(mode)), _) => mode,
            (ready, Some(keys)) => {
                let tls = Tls::client(self.solo_tls.clone(), &named, escrows)?;
                return Established::new(setup, tls, terms(Mode::Solo, Some(keys)), None, ready);
            }
            _ => return Err(wire::UNEXPECTED),
        };
        let config = match mode {
            Mode::Solo if is_pinned => return Err(Reason::NotPaired.into()),
            Mode::Solo => &self.solo_tls,
            Mode::Paired => &self.paired_tls,
            Mode::Cleartext | Mode::PassThrough => return Err(wire::UNEXPECTED),
        };
        let mut tls = Tls::client(config.clone(), &named, escrows)?;

        let mut pairing = None;
        if mode == Mode::Paired {
            let pairing = pairing.insert(Pairing::handshake(&setup, &mut tls, ToServer).await?);
            pairing.state_terms(port, target.port(), self.reading);
            if pairing.stated_terms(port, &mut tls).await? != (target.port(), self.reading) {
                return Err(Reason::WrongPort.into());
            }
        }
        let keys = match &mut pairing {
            _ if !is_tagged => None,
            None => Some(solo_keys(agree(&setup, &setup.solo_keys(), Party::Solo).await?)),
            Some(pairing) => {
                // A seed is never used with a server other than the one that it was made with.
                let leaf = tls.state().peer_certificates().and_then(<[_]>::first);
                let key = StoreKey::new(
                    "paired client",
                    &((setup.digest, setup.link.middlebox), &named, leaf.map(|der| der.to_vec())),
                );
                let agreed = agree(&setup, &[key], Party::Paired(pairing)).await?;
                Some(pairing.tag_keys(agreed))
            }
        };
        Established::start(setup, tls, terms(mode, keys)).await
    }
}

/// The configurations for a solo server and for a paired one.
fn configurations(mut solo: ClientConfig) -> (Arc<ClientConfig>, Arc<ClientConfig>) {
    solo.enable_early_data = false;
    let mut paired = solo.clone();
    paired.alpn_protocols = pairing::protocols(ToServer, &solo.alpn_protocols);
    (solo.into(), paired.into())
}

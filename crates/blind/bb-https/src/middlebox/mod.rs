//! The middlebox: its set-up of a connection, and the relay that this ends in.

mod exchanges;
mod judge;
mod keys;
mod observer;
mod pacing;
mod preparing;
mod preview;
mod relay;
mod reporters;
mod setup;
mod unlocker;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bb_dpienc::Kernel;
use bb_manifest::{Coverage, Entry, Manifest, Reading, SecretKey, SignedManifest, Timestamp};
use bb_rule_prep::Input;

pub use judge::{BlockScope, Judge, ReportJudge, TagJudge, Verdicts};
pub use relay::Relay;

use crate::budget::{Ledger, Peer};
use crate::memory::MemoryBudget;
use crate::net::link::MiddleboxLinks;
use crate::store::InUse;
use crate::wire::{Absence, AwayTerms, Frame, Introduction, Welcome};
use crate::{Budget, Error, LinkInfo, Mode, Port, Preparations, Reason};
use bb_address::{ClientId, EnrolledDevice, Target};

/// What a middlebox needs from the network around it, for one client's connection.
pub trait Network: Send + Sync + 'static {
    /// What the client's user is told of the network, if anything.
    fn welcome(&self) -> Option<Welcome> {
        None
    }

    /// Admits or refuses a client that has chosen the rules of this version. Any device in its `introduction`
    /// has proved its key, and is to be looked up. It may block on a store.
    fn admit(
        &self,
        introduction: &Introduction,
        _rules_version: u64,
    ) -> Result<Option<EnrolledDevice>, Reason> {
        introduction.device.as_ref().map_or(Ok(None), |_| Err(Reason::UnknownInvitation))
    }

    /// The mode that the policy fixes for `target`.
    fn mode(&self, target: &Target) -> Mode;

    /// Connects to `target`: over a link if paired, and otherwise bare. The judge must be one of
    /// that `generation`'s rules. Any refusal of [`Mode::PassThrough`] belongs here.
    fn dial(
        &self,
        target: &Target,
        mode: Mode,
        generation: Generation,
    ) -> impl Future<Output = Result<Dialled, Error>> + Send;

    /// Logs a client's `absence`, and returns the terms for its next one under that `generation`'s rules.
    fn check_in(
        &self,
        _absence: Option<&Absence>,
        _: Generation,
    ) -> Result<Option<AwayTerms>, Error> {
        Ok(None)
    }

    /// Called when a preparation has been made.
    fn prepared(&self) {}

    /// Fails if the bundles that the client was offered have since been replaced. The link may have
    /// waited as a spare.
    fn check_offer(&self) -> Result<(), Reason> {
        Ok(())
    }

    /// Completes once new requests belong on a new connection.
    fn outdated(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// The reason to end the connection, if there is one. Called every second.
    fn dismissal(&self, _: IdleState) -> Option<Reason> {
        None
    }
}

/// Which bundle a connection is under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// The middlebox's current bundle.
    Current,
    /// The bundle that was given to [`Middlebox::with_earlier`].
    Earlier,
}

/// How long nothing has moved on a connection.
#[derive(Clone, Copy, Debug)]
pub struct IdleState {
    /// The time since the last frame, or zero if the connection is busy.
    pub time: Duration,
    /// Whether each request is known to have had its whole response.
    pub is_between_messages: bool,
}

/// A connection to a server.
pub struct Dialled {
    /// The port to the server. For a solo server, it carries only `Tls`, `Fin` and `Cut` frames.
    pub port: Port,
    /// A paired server's link.
    pub link: Option<LinkInfo>,
    /// Decides on the connection's batches.
    pub judge: Box<dyn Judge>,
}

/// Inspects connections under one bundle. Clones share their preparations and their budget.
#[derive(Clone)]
pub struct Middlebox {
    signed: Arc<SignedManifest>,
    manifest: Arc<Manifest>,
    lanes: Arc<keys::LaneEntries>,
    /// The number of each suspicious entry, and that of its cause twin, in order.
    twins: Arc<[(u32, usize)]>,
    input: Arc<Input>,
    public_part: Arc<[u8]>,
    kernel: Kernel,
    preparations: Preparations,
    in_use: InUse<keys::Keys>,
    /// The manifest's coverage of each server port that has a connection.
    coverages: InUse<Coverage, u16>,
    ledger: Arc<Ledger>,
    memory: MemoryBudget,
    pseudonym_key: [u8; 32],
    earlier: Option<Arc<Self>>,
    /// Whether these rules differ from the earlier ones in what they block.
    is_urgent: bool,
    pub(crate) links: MiddleboxLinks,
}

impl Middlebox {
    /// A middlebox that presents `signed`, which holds `manifest`, and proves `key`. `entries` and
    /// their `input` are from the bundle's secret part. Preparations are kept in memory.
    pub fn new(
        signed: SignedManifest,
        manifest: Manifest,
        entries: &[Entry],
        input: Input,
        key: &SecretKey<bb_manifest::Middlebox>,
    ) -> Self {
        let numbers: HashMap<_, _> = entries.iter().copied().zip(0..).collect();
        let tokens = (0..).zip(entries).filter(|(_, entry)| entry.lane().is_some());
        let signed = Arc::new(signed);
        let links = MiddleboxLinks { manifest: Some(signed.clone()), ..MiddleboxLinks::new(key) };
        Self {
            twins: tokens
                .filter_map(|(number, entry)| Some((number, *numbers.get(&entry.cause())?)))
                .collect(),
            signed,
            lanes: keys::LaneEntries::new(entries, manifest.lanes.len()).into(),
            manifest: manifest.into(),
            input: input.into(),
            public_part: Arc::default(),
            kernel: Kernel::best(),
            preparations: Preparations::default(),
            in_use: InUse::default(),
            coverages: InUse::default(),
            ledger: Arc::default(),
            memory: MemoryBudget::default(),
            pseudonym_key: bb_manifest::random(),
            earlier: None,
            is_urgent: false,
            links,
        }
    }

    /// Gives endpoints these bytes as the manifest's public part.
    pub fn with_public_part(mut self, bytes: &[u8]) -> Self {
        self.public_part = bytes.into();
        self
    }

    /// Keeps preparations in `preparations`, for instance on disk.
    pub fn with_preparations(mut self, preparations: Preparations) -> Self {
        self.preparations = preparations;
        self
    }

    /// Bounds the preparations that clients can cause.
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.ledger = Arc::new(self.ledger.with_budget(budget));
        self
    }

    /// Sets the bytes that all connections may hold, also for each middlebox that shares this one's state. The
    /// default is [`CONNECTION_MEMORY`](crate::limits::CONNECTION_MEMORY), and a total under
    /// [`MIN_CONNECTION_MEMORY`](crate::limits::MIN_CONNECTION_MEMORY) counts as that.
    pub fn set_connection_memory(&self, total: usize) {
        self.memory.resize(total);
    }

    /// The bytes that connections hold of that total.
    pub fn connection_memory_used(&self) -> usize {
        self.memory.used()
    }

    /// Shares the store, the budgets and the recording of `other`, as at a change of bundles.
    pub fn sharing_state_of(mut self, other: &Self) -> Self {
        self.preparations = other.preparations.clone();
        self.in_use = other.in_use.clone();
        self.ledger = other.ledger.clone();
        self.memory = other.memory.clone();
        self.pseudonym_key = other.pseudonym_key;
        self.links.tap = other.links.tap.clone();
        self
    }

    /// Lets clients go on with the bundle of `earlier` until this one's grace period ends. If the change
    /// `is_urgent`, they prepare this one within minutes.
    pub fn with_earlier(mut self, earlier: Self, is_urgent: bool) -> Self {
        self.is_urgent = is_urgent;
        self.earlier = Some(Arc::new(Self { earlier: None, ..earlier.sharing_state_of(&self) }));
        self
    }

    /// The manifest that this middlebox presents.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The set-up of a connection from the client at `address`. Polling it computes, and may block
    /// on the store.
    pub async fn start(
        self,
        client: Port,
        link: LinkInfo,
        address: IpAddr,
        network: Arc<impl Network>,
        now: Timestamp,
    ) -> Result<Relay, Error> {
        let peer = self.peer(address.into());
        let account = self.memory.open(peer);
        client.charge_to(&account);
        let mut server = None;
        let mut setup = setup::Setup {
            middlebox: &self,
            generation: Generation::Current,
            network: &*network,
            client: &client,
            link: &link,
            peer,
            account,
            device: None,
            now,
            reading: Reading::Strict,
        };
        let outcome = setup.run(&mut server).await;
        let account = setup.account;
        match (outcome, server) {
            (Ok(tag_reader), Some(server)) => Ok(Relay::new(client, server, tag_reader, &account)),
            // A client that wanted only to prepare, to enrol or to check in needs no further frame.
            (Ok(_), None) => Err(Error::Cut),
            (outcome, server) => {
                let error = outcome.err().unwrap_or(Error::Cut);
                let linked = server.as_ref().filter(|server| server.link.is_some());
                for port in [&client].into_iter().chain(linked.map(|server| &server.port)) {
                    port.send(Frame::ending(&error));
                }
                Err(error)
            }
        }
    }

    fn hello(&self) -> Frame {
        Frame::Hello((*self.signed).clone())
    }

    /// Names a client for the budgets, without giving its address or its device to a server.
    fn peer(&self, client: ClientId) -> Peer {
        let hash = blake3::keyed_hash(&self.pseudonym_key, client.to_string().as_bytes());
        std::array::from_fn(|at| hash.as_bytes()[at])
    }
}

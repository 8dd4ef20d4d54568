//! The middlebox: its set-up of a connection, and the relay that this ends in.

mod judge;
mod observer;
mod preparing;
mod relay;
mod setup;
mod unlocker;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use bb_dpienc::Kernel;
use bb_manifest::{Entry, Manifest, SecretKey, SignedManifest, Timestamp};
use bb_rule_prep::Input;

pub use judge::{Judge, Ruling};
pub use relay::Relay;

use crate::budget::{Ledger, Peer, network_of};
use crate::net::link::MiddleboxLinks;
use crate::store::InUse;
use crate::wire::Frame;
use crate::{Budget, Error, LinkInfo, Mode, Port, Preparations, Target};

/// What a middlebox needs from the network around it, for one client's connection.
pub trait Network: Send + Sync + 'static {
    /// The mode that the policy fixes for `target`.
    fn mode(&self, target: &Target) -> Mode;

    /// Connects to `target`: over a link if paired, and otherwise bare.
    fn dial(
        &self,
        target: &Target,
        mode: Mode,
    ) -> impl Future<Output = Result<Dialled, Error>> + Send;
}

/// A connection to a server.
pub struct Dialled {
    /// Toward a solo server, it carries only `Tls` and `Cut` frames.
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
    /// The lane of each entry.
    lanes: Arc<[Option<u8>]>,
    /// The number of each suspicious entry, and that of its cause twin.
    twins: Arc<[(u32, usize)]>,
    input: Arc<Input>,
    kernel: Kernel,
    preparations: Preparations,
    in_use: InUse<observer::Keys>,
    ledger: Arc<Ledger>,
    pseudonym_key: [u8; 32],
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
        Self {
            twins: tokens
                .filter_map(|(number, entry)| Some((number, *numbers.get(&entry.cause())?)))
                .collect(),
            signed: signed.into(),
            manifest: manifest.into(),
            lanes: entries.iter().map(Entry::lane).collect(),
            input: input.into(),
            kernel: Kernel::best(),
            preparations: Preparations::default(),
            in_use: InUse::default(),
            ledger: Arc::default(),
            pseudonym_key: bb_manifest::random(),
            links: MiddleboxLinks::new(key),
        }
    }

    /// Keeps preparations in `preparations`, for instance on disk.
    pub fn with_preparations(mut self, preparations: Preparations) -> Self {
        self.preparations = preparations;
        self
    }

    /// Bounds the preparations that clients can cause.
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.ledger = Arc::new(Ledger::new(budget));
        self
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
        let mut server = None;
        let setup = setup::Setup {
            middlebox: &self,
            client: &client,
            link: &link,
            peer: self.peer(address),
            now,
        };
        match (setup.run(&*network, &mut server).await, server) {
            (Ok(inspection), Some(server)) => Ok(Relay::new(client, server, inspection)),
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

    /// Names a client for the budgets, without giving its address to a server.
    fn peer(&self, address: IpAddr) -> Peer {
        let hash =
            blake3::keyed_hash(&self.pseudonym_key, network_of(address).to_string().as_bytes());
        std::array::from_fn(|at| hash.as_bytes()[at])
    }
}

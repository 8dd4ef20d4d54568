//! The client and the server: their set-ups, and the connection that both end in.

mod agreeing;
mod ahead;
mod answering;
mod client;
mod connection;
pub(crate) mod direct;
mod established;
mod inbound;
mod key_catcher;
mod pairing;
mod preparing;
pub(crate) mod previews;
mod public_part;
mod reporting;
mod requests;
mod server;
mod tagging;
mod tls;
mod versions;
pub(crate) mod work;

use std::sync::Arc;
use std::time::Duration;

use bb_dpienc::{EntryKeys, Kernel};
use bb_manifest::{Manifest, Previewing, Privacy, Profile, SignedManifest, Timestamp, Trust};
use bb_rule_prep::{Plan, Seed};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

pub use ahead::Readiness;
pub use answering::{AskKind, Asked};
pub use client::Client;
pub use connection::EndpointConnection;
pub use reporting::Reported;
pub use requests::{Delivery, Interruption};
pub use server::Server;

use crate::store::{Blocks, InUse};
use crate::wire::{Digest, Frame, PreparationId};
use crate::{Error, LinkInfo, Mode, Port, Preparations, Reason, StoreKey, limits};

/// How far a preparation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Bytes done. The first report has 0, and the last has `total`.
    pub done: u64,
    /// Bytes in the whole preparation.
    pub total: u64,
    /// Whether another preparation serves meanwhile, so that no connection waits for this one.
    pub is_ahead: bool,
}

/// What a connection's set-up established.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Details {
    /// Which endpoints run BlindBox.
    pub mode: Mode,
    /// Whether this connection had to prepare the rules.
    pub prepared: bool,
    /// The version of the rules that the connection is under.
    pub rules_version: u64,
    /// The application protocol that the endpoints agreed on.
    pub alpn: Option<Vec<u8>>,
    /// The other endpoint's certificates, if it gave any.
    pub peer_certificates: Vec<CertificateDer<'static>>,
}

/// The rules that an endpoint has accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RulesInForce {
    /// The name of the deployment that the rules belong to.
    pub deployment: String,
    /// The rules' version in that deployment.
    pub version: u64,
    /// How the rules are decided.
    pub profile: Profile,
    /// The most that the rules let the middlebox learn.
    pub privacy: Privacy,
    /// The hash of the rules' manifest, as `bb-rules verify` shows it.
    pub manifest: [u8; 32],
    /// When the rules expire.
    pub expires: Timestamp,
    /// Whether any secret rule reads the traffic. If none does, there is no preparation, no tag and no ask.
    pub has_secret_rules: bool,
}

/// The settings that a client and a server share.
#[derive(Clone)]
struct Settings {
    trust: Trust,
    preparations: Preparations,
    in_use: InUse<EntryKeys>,
    kernel: Kernel,
    on_progress: Arc<dyn Fn(Progress) + Send + Sync>,
    on_ask: answering::OnAsk,
    public_parts: Arc<public_part::PublicParts>,
    on_report: reporting::OnReport,
    offloads_writes: bool,
    /// Whether the application previews each upload itself.
    has_own_previews: bool,
}

impl Settings {
    fn new(trust: Trust) -> Self {
        Self {
            trust,
            preparations: Preparations::default(),
            in_use: InUse::default(),
            kernel: Kernel::best(),
            on_progress: Arc::new(drop),
            on_ask: Arc::new(|_| ()),
            public_parts: Arc::default(),
            on_report: Arc::new(|_| ()),
            offloads_writes: false,
            has_own_previews: false,
        }
    }

    /// Whether a stream must keep its uploads, to preview them as they end.
    fn keeps_uploads(&self, previewing: Previewing) -> bool {
        previewing != Previewing::Never
            && !(self.has_own_previews && previewing == Previewing::Held)
    }
}

/// One connection's set-up, from the point where its manifest is accepted.
struct Setup<'a> {
    settings: &'a Settings,
    port: &'a Port,
    link: &'a LinkInfo,
    now: Timestamp,
    signed: SignedManifest,
    manifest: Manifest,
    digest: Digest,
    /// The connection's name in the middlebox's log, if a client has been told it.
    reference: Option<u64>,
}

impl<'a> Setup<'a> {
    fn accept(
        settings: &'a Settings,
        port: &'a Port,
        link: &'a LinkInfo,
        signed: SignedManifest,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let (manifest, records) = settings.trust.accept(&signed, &link.middlebox, now)?;
        settings.preparations.admit_version(&records, &manifest, now)?;
        Ok(Self {
            settings,
            port,
            link,
            now,
            manifest,
            digest: signed.digest(),
            signed,
            reference: None,
        })
    }

    fn rules(&self) -> RulesInForce {
        let Manifest { version, profile, privacy, expires, .. } = self.manifest;
        let deployment = self.manifest.deployment.clone();
        RulesInForce {
            deployment,
            version,
            profile,
            privacy,
            manifest: self.digest,
            expires,
            has_secret_rules: self.manifest.is_tagged,
        }
    }

    fn load(&self, key: &StoreKey) -> Option<Arc<Record>> {
        self.settings
            .preparations
            .load(key, self.now, |stored, expires| self.ready(stored, expires))
    }

    fn save(&self, key: &StoreKey, stored: Stored) -> Result<Arc<Record>, Error> {
        let expires = self.settings.preparations.save(key, &stored, &self.manifest, self.now);
        Ok(self.ready(stored, expires).ok_or(Reason::Storage)?)
    }

    fn ready(&self, Stored { id, seed, cells }: Stored, expires: Timestamp) -> Option<Arc<Record>> {
        // The middlebox picks ids, so the seed is in the name too.
        let name = StoreKey::new("keys", &(id, seed.derive::<32>("name", &self.digest)));
        let make = || seed.keys(self.settings.kernel, self.manifest.suite, cells.0);
        let keys = self.settings.in_use.get_or_make(name, make)?;
        Some(Record { keys, id, seed, expires }.into())
    }

    fn plan(&self) -> Plan {
        Plan::new(&self.manifest, self.digest)
    }
}

/// The time for waiting on a preparation, or on a public part, of so many bytes.
pub(crate) fn transfer_time(bytes: u64) -> Duration {
    limits::SETUP_TIMEOUT + Duration::from_secs(bytes / limits::MIN_PREPARATION_RATE)
}

/// An endpoint's side of a preparation.
struct Record {
    id: PreparationId,
    seed: Seed,
    keys: Arc<EntryKeys>,
    expires: Timestamp,
}

/// A [`Record`] in the form that is stored.
#[derive(Serialize, Deserialize)]
struct Stored {
    id: PreparationId,
    seed: Seed,
    cells: Blocks,
}

/// Tells the middlebox why a set-up failed.
fn close_on_error<T>(port: &Port, outcome: Result<T, Error>) -> Result<T, Error> {
    outcome.inspect_err(|error| port.send(Frame::Close(error.reason())))
}

//! The last stage of an endpoint's set-up, and what it hands to the connection.

use std::sync::Arc;

use bb_asks::Respondent;
use bb_dpienc::{Nonce, canary_tag};
use bb_manifest::{
    Buffer, Direction, Entry, Field, Manifest, PerDirection, Previewing, Profile, Reading, random,
};
use bb_public::PublicRules;

use super::answering::Answering;
use super::inbound::{Inbound, Verifier};
use super::previews::{MakeBlind, Previews};
use super::reporting::{Accepted, Reporting};
use super::tagging::{Blind, Tagging};
use super::tls::{Carrier, Tls};
use super::work::WorkBudgets;
use super::{Record, Setup};
use crate::budget::Peer;
use crate::digest::{PayloadMacs, RunningDigest};
use crate::escrow::EscrowKey;
use crate::wire::{self, Frame, Start};
use crate::{Error, Mode, Port, limits};

pub struct Established {
    pub mode: Mode,
    pub prepared: bool,
    pub rules_version: u64,
    pub sends: Direction,
    pub tls: Carrier,
    pub tagging: Tagging,
    pub previews: Previews,
    pub offloads_writes: bool,
    pub inbound: Inbound,
    /// The MACs for the batches that this endpoint sends.
    pub macs: Option<PayloadMacs>,
    /// A solo client's escrow key, held until its handshake gives it traffic keys to seal.
    pub escrow: Option<EscrowKey>,
}

/// What an endpoint has settled with the other parties.
pub struct Terms {
    pub mode: Mode,
    pub sends: Direction,
    /// The server as the transparency log names it, and the port that the client dialled.
    pub site: String,
    pub dialled_port: u16,
    pub reading: Reading,
    /// `None` if the bundle has no tags.
    pub keys: Option<TagKeys>,
    pub public_rules: Option<Arc<PublicRules>>,
    /// A paired server's budgets for public rules, and the client that pays.
    pub budget: Option<(WorkBudgets, Peer)>,
}

/// What a connection's tags are made with.
pub struct TagKeys {
    pub record: Arc<Record>,
    /// Whether `record` was prepared for this connection.
    pub prepared: bool,
    pub nonces: PerDirection<Nonce>,
}

impl TagKeys {
    pub fn start(&self, direction: Direction) -> Start {
        let master = &self.record.keys;
        let nonce = self.nonces[direction];
        let mut key = [Entry::CANARY.block()];
        master.derive(&mut key);
        Start { direction, nonce, canary: canary_tag(master.kernel(), key[0], nonce) }
    }
}

impl Established {
    /// Sends any canaries, and waits for the middlebox to be ready.
    pub async fn start(setup: Setup<'_>, mut tls: Tls, terms: Terms) -> Result<Self, Error> {
        let (port, is_paired) = (setup.port, terms.mode == Mode::Paired);
        port.allow(limits::SETUP_TIMEOUT);
        let mut escrow = None;
        if is_paired && setup.manifest.escrows_keys() {
            let key = escrow.insert(EscrowKey::new(tls.export("escrow", &setup.digest)?));
            port.send(Frame::Escrow(key.seal(&tls.take_keys()?)));
        }
        if let Some(keys) = &terms.keys {
            let tagged = Direction::BOTH.into_iter().filter(|&d| d == terms.sends || !is_paired);
            tagged.for_each(|direction| port.send(Frame::Start(keys.start(direction))));
        }
        Self::new(setup, tls, terms, escrow, receive_ready(port).await?)
    }

    /// Finishes the set-up with the middlebox's `ready` frame. `escrow` is a paired connection's key; a
    /// solo client draws its own.
    pub fn new(
        setup: Setup<'_>,
        tls: Tls,
        terms: Terms,
        escrow: Option<EscrowKey>,
        (previewing, ready): (Previewing, Frame),
    ) -> Result<Self, Error> {
        let Terms { mode, sends, site, dialled_port, reading, keys, public_rules, budget } = terms;
        let reporting = match ready {
            Frame::Ready => None,
            Frame::ReadyWith(terms) if setup.manifest.has_reports() => {
                let rules = public_rules.unwrap_or_else(PublicRules::none);
                let server = (site.clone(), dialled_port);
                let Setup { digest, reference, .. } = setup;
                let accepted = Accepted { manifest: &setup.manifest, digest, reference };
                Some(Reporting::new(
                    setup.settings,
                    accepted,
                    (rules, terms),
                    server,
                    tls.hello_name(),
                    budget,
                ))
            }
            _ => return Err(wire::UNEXPECTED),
        };
        let is_paired = mode == Mode::Paired;
        let escrow =
            escrow.or_else(|| setup.manifest.escrows_keys().then(|| EscrowKey::new(random())));
        let receives = sends.reverse();
        let macs = |direction: Direction| {
            let key =
                || tls.export(&format!("mac-{direction}"), &setup.digest).map(PayloadMacs::new);
            (is_paired && escrow.is_some()).then(key).transpose()
        };
        let digest = keys.as_ref().map(|keys| {
            RunningDigest::new(
                &setup.digest,
                receives,
                keys.nonces[receives],
                dialled_port,
                reading,
            )
        });
        let prepared = keys.as_ref().is_some_and(|keys| keys.prepared);
        let (on_ask, manifest_digest) = (setup.settings.on_ask.clone(), setup.digest);
        let make_blind = move |manifest: &Manifest,
                               master: &Arc<_>,
                               nonces: PerDirection<Nonce>,
                               escrow: Option<&EscrowKey>| {
            let respondents = PerDirection::new(|direction| {
                let (asking, nonce) = (manifest.asking.clone(), nonces[direction]);
                Respondent::new(
                    asking,
                    &manifest.lanes,
                    direction,
                    nonce,
                    dialled_port,
                    Arc::clone(master),
                )
            });
            let answering =
                Answering::new(respondents, on_ask.clone(), site.clone(), manifest_digest);
            Blind::new(manifest, dialled_port, Arc::clone(master), nonces, escrow, answering)
        };
        let blind = keys.as_ref().map(|keys| {
            make_blind(&setup.manifest, &keys.record.keys, keys.nonces, escrow.as_ref())
        });
        // The middlebox's word is not enough, as a preview tells it what could not be opened.
        let text = Field { direction: Direction::ToServer, buffer: Buffer::Text };
        let is_signed = setup.manifest.asking.fields.contains(&text)
            || reporting.as_ref().is_some_and(Reporting::reads_previews);
        let previewing = if is_signed { previewing } else { Previewing::Never };
        let has_previews = previewing != Previewing::Never;
        let for_previews = keys
            .filter(|_| has_previews && setup.manifest.profile == Profile::Screened)
            .map(|keys| -> MakeBlind {
                let manifest = setup.manifest.clone();
                Box::new(move |nonce| {
                    make_blind(&manifest, &keys.record.keys, [nonce; 2].into(), None)
                })
            });
        let keeps_uploads = setup.settings.keeps_uploads(previewing);
        Ok(Self {
            mode,
            prepared,
            rules_version: setup.manifest.version,
            sends,
            inbound: Inbound::new(
                receives,
                is_paired.then_some(Verifier::new(digest, macs(receives)?)),
            ),
            macs: macs(sends)?,
            tagging: Tagging::new(&setup.manifest, reading, blind, reporting, keeps_uploads),
            previews: Previews::new(previewing, for_previews),
            offloads_writes: setup.settings.offloads_writes,
            tls: Carrier::Tls(tls.into()),
            escrow: escrow.filter(|_| !is_paired),
        })
    }

    /// A client's connection with no TLS of its own, and no tags.
    pub fn bare(mode: Mode, rules_version: u64, previewing: Previewing) -> Self {
        Self {
            mode,
            prepared: false,
            rules_version,
            sends: Direction::ToServer,
            tls: Carrier::Cleartext { peer_has_closed: false },
            tagging: Tagging::Cleartext,
            previews: Previews::new(previewing, None),
            offloads_writes: false,
            inbound: Inbound::new(Direction::ToClient, None),
            macs: None,
            escrow: None,
        }
    }
}

/// Waits for the middlebox's next frame, which it may precede by how uploads are previewed.
pub async fn receive_ready(port: &Port) -> Result<(Previewing, Frame), Error> {
    match port.recv().await? {
        Frame::Block(block) => Err(Error::Blocked(block)),
        Frame::Previewing(previewing) => Ok((previewing, port.recv().await?)),
        frame => Ok((Previewing::Never, frame)),
    }
}

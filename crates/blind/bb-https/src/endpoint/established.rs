//! The last stage of an endpoint's set-up, and what it hands to the connection.

use std::sync::Arc;

use bb_asks::Respondent;
use bb_dpienc::{Nonce, canary_tag};
use bb_manifest::{Direction, Entry, PerDirection, random};

use super::answering::Answering;
use super::inbound::{Inbound, Verifier};
use super::tagging::Tagging;
use super::tls::{Carrier, Tls};
use super::{Record, Setup};
use crate::digest::{PayloadMacs, RunningDigest};
use crate::escrow::EscrowKey;
use crate::wire::{Frame, Start, receive};
use crate::{Error, Mode, limits};

pub struct Established {
    pub mode: Mode,
    pub prepared: bool,
    pub rules_version: u64,
    pub sends: Direction,
    pub tls: Carrier,
    pub tagging: Tagging,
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
    pub record: Arc<Record>,
    /// Whether `record` was prepared for this connection.
    pub prepared: bool,
    pub nonces: PerDirection<Nonce>,
}

impl Terms {
    pub fn start(&self, direction: Direction) -> Start {
        let (master, nonce, mut key) =
            (&self.record.keys, self.nonces[direction], [Entry::CANARY.block()]);
        master.derive(&mut key);
        Start { direction, nonce, canary: canary_tag(master.kernel(), key[0], nonce) }
    }
}

impl Established {
    /// Sends the canaries, and waits for the middlebox to be ready.
    pub async fn start(setup: Setup<'_>, mut tls: Tls, terms: Terms) -> Result<Self, Error> {
        let (port, is_paired) = (setup.port, terms.mode == Mode::Paired);
        port.allow(limits::SETUP_TIMEOUT);
        let mut escrow = None;
        if is_paired && setup.manifest.escrows_keys() {
            let key = escrow.insert(EscrowKey::new(tls.export("escrow", &setup.digest)?));
            port.send(Frame::Escrow(key.seal(&tls.take_keys()?)));
        }
        for direction in Direction::BOTH.into_iter().filter(|&d| d == terms.sends || !is_paired) {
            port.send(Frame::Start(terms.start(direction)));
        }
        receive!(port, Frame::Ready => Self::new(setup, tls, terms, escrow))
    }

    /// Finishes the set-up. `escrow` is a paired connection's key; a solo client draws its own.
    pub fn new(
        setup: Setup<'_>,
        tls: Tls,
        terms: Terms,
        escrow: Option<EscrowKey>,
    ) -> Result<Self, Error> {
        let Terms { mode, sends, site, dialled_port, record, prepared, nonces } = terms;
        let (master, is_paired) = (record.keys.clone(), mode == Mode::Paired);
        let escrow =
            escrow.or_else(|| setup.manifest.escrows_keys().then(|| EscrowKey::new(random())));
        let receives = sends.reverse();
        let macs = |direction: Direction| {
            let key =
                || tls.export(&format!("mac-{direction}"), &setup.digest).map(PayloadMacs::new);
            (is_paired && escrow.is_some()).then(key).transpose()
        };
        let digest = RunningDigest::new(&setup.digest, receives, nonces[receives], dialled_port);
        let respondents = PerDirection::new(|direction| {
            Respondent::new(
                setup.manifest.asking.clone(),
                direction,
                nonces[direction],
                dialled_port,
                master.clone(),
            )
        });
        let answering =
            Answering::new(respondents, setup.settings.on_ask.clone(), site, setup.digest);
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
            tagging: Tagging::new(
                &setup.manifest,
                dialled_port,
                master,
                nonces,
                escrow.as_ref(),
                answering,
            ),
            tls: Carrier::Tls(tls.into()),
            escrow: escrow.filter(|_| !is_paired),
        })
    }

    /// A client's connection with no TLS of its own, and no tags.
    pub fn bare(mode: Mode, rules_version: u64) -> Self {
        Self {
            mode,
            prepared: false,
            rules_version,
            sends: Direction::ToServer,
            tls: Carrier::Cleartext { peer_has_closed: false },
            tagging: Tagging::Cleartext,
            inbound: Inbound::new(Direction::ToClient, None),
            macs: None,
            escrow: None,
        }
    }
}

//! The last stage of an endpoint's set-up, and what it hands to the session.

use std::sync::Arc;

use bb_asks::Respondent;
use bb_dpienc::{Nonce, canary_tag};
use bb_manifest::{Direction, Entry, PerDirection, random};

use super::answering::Answering;
use super::inbound::{Inbound, Verifier};
use super::tagging::Tagging;
use super::tls::{Carrier, Tls};
use super::{Record, Setup};
use crate::digest::{CargoMacs, RunningDigest};
use crate::escrow::EscrowKey;
use crate::wire::{Frame, receive};
use crate::{Error, Mode, limits};

pub struct Established {
    pub mode: Mode,
    pub prepared: bool,
    pub sends: Direction,
    pub tls: Carrier,
    pub tagging: Tagging,
    pub inbound: Inbound,
    /// For what it sends.
    pub macs: Option<CargoMacs>,
    /// A solo client's, until its handshake gives it keys to seal.
    pub escrow: Option<EscrowKey>,
}

impl Established {
    /// Sends the canaries, and waits for the middlebox to be ready.
    pub async fn start(
        setup: Setup<'_>,
        mut tls: Tls,
        mode: Mode,
        sends: Direction,
        (site, dialled_port): (String, u16),
        (record, prepared): (Arc<Record>, bool),
        nonces: PerDirection<Nonce>,
    ) -> Result<Self, Error> {
        let (port, kernel, is_paired) = (setup.port, setup.settings.kernel, mode == Mode::Paired);
        port.allow(limits::SETUP_TIMEOUT);
        let escrow_key =
            || if is_paired { tls.export("escrow", &setup.digest) } else { Ok(random()) };
        let escrow =
            setup.manifest.escrows_keys().then(escrow_key).transpose()?.map(EscrowKey::new);
        if let Some(key) = escrow.as_ref().filter(|_| is_paired) {
            port.send(Frame::Escrow(key.seal(&tls.take_keys()?)));
        }
        let (master, mut canary_key) = (record.keys.clone(), [Entry::CANARY.block()]);
        master.derive(&mut canary_key);
        for direction in Direction::BOTH.into_iter().filter(|&d| d == sends || !is_paired) {
            let nonce = nonces[direction];
            port.send(Frame::Start(direction, nonce, canary_tag(kernel, canary_key[0], nonce)));
        }
        receive!(port, Frame::Ready => ());

        let receives = sends.reverse();
        let macs = |direction: Direction| {
            let key = || tls.export(&format!("mac-{direction}"), &setup.digest).map(CargoMacs::new);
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
            sends,
            inbound: Inbound::new(
                receives,
                is_paired.then_some(Verifier::new(digest, macs(receives)?)),
            ),
            macs: macs(sends)?,
            tagging: Tagging::new(
                setup.manifest.for_port(dialled_port),
                master,
                nonces,
                escrow.as_ref(),
                answering,
            ),
            tls: Carrier::Tls(tls.into()),
            escrow: escrow.filter(|_| !is_paired),
        })
    }

    /// A client's connection with no TLS.
    pub fn cleartext() -> Self {
        Self {
            mode: Mode::Cleartext,
            prepared: false,
            sends: Direction::ToServer,
            tls: Carrier::Cleartext { peer_has_closed: false },
            tagging: Tagging::Cleartext,
            inbound: Inbound::new(Direction::ToClient, None),
            macs: None,
            escrow: None,
        }
    }
}

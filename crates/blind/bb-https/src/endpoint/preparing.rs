//! An endpoint's side of one run of a preparation.

use bb_rule_prep::{Offered, Seed};

use super::pairing::Pairing;
use super::{Progress, Setup, Stored};
use crate::store::Blocks;
use crate::wire::{Digest, Frame, receive};
use crate::{Error, Port, digest, limits};

/// How an endpoint takes part.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Solo,
    /// A solo client that prepares in advance, while another preparation is still in use.
    SoloAhead,
    /// A paired client, which sends each message.
    PairedClient(&'a Pairing),
    /// A paired server, which computes the same messages and sends their digests.
    PairedServer(&'a Pairing),
}

impl Role<'_> {
    async fn send(self, port: &Port, message: Vec<u8>) -> Result<(), Error> {
        port.allow(limits::PREPARATION_STEP_TIMEOUT);
        port.send_bulk(match self {
            Self::PairedServer(_) => Frame::PreparationDigest(digest::preparation(&message)),
            _ => Frame::Preparation(message),
        })
        .await
    }

    /// Checks that paired endpoints have the same transcript. Two endpoints with one seed must act as
    /// one. If the middlebox could send them different messages, it would get two runs to compare.
    async fn confirm(self, port: &Port, stage: &str, transcript: Digest) -> Result<(), Error> {
        match self {
            Self::Solo | Self::SoloAhead => Ok(()),
            Self::PairedClient(pairing) | Self::PairedServer(pairing) => {
                pairing.confirm(port, stage, &transcript).await
            }
        }
    }
}

async fn message(port: &Port) -> Result<Vec<u8>, Error> {
    port.allow(limits::PREPARATION_STEP_TIMEOUT);
    Ok(receive!(port, Frame::Preparation(message) => message))
}

/// Runs a preparation from a seed that has served no other.
pub async fn prepare(setup: &Setup<'_>, role: Role<'_>, seed: Seed) -> Result<Stored, Error> {
    let (port, plan) = (setup.port, setup.plan());
    let (total, is_ahead) = (plan.bytes(), matches!(role, Role::SoloAhead));
    let report = |done| (setup.settings.on_progress)(Progress { done, total, is_ahead });
    report(0);
    let mut done = 0;
    let mut count = |message: &[u8]| {
        done += message.len() as u64;
        report(done.min(total - 1));
    };

    let (offered, request) = Offered::new(setup.settings.kernel, plan, seed.clone());
    role.send(port, request).await?;
    let mut extending = offered.accept(&message(port).await?)?;
    while extending.wants_more() {
        let corrections = message(port).await?;
        extending.correct(&corrections)?;
        count(&corrections);
    }

    let (challenged, challenge) = extending.challenge()?;
    role.confirm(port, "choices", challenged.transcript()).await?;
    role.send(port, challenge).await?;
    let (sampling, columns) = challenged.check(&message(port).await?)?;
    role.confirm(port, "consistent", sampling.transcript()).await?;
    role.send(port, columns).await?;

    let sample = message(port).await?;
    let mut sharing = sampling.accept(&sample)?;
    count(&sample);
    role.confirm(port, "sampled", sharing.transcript()).await?;
    while let Some(shares) = sharing.next_shares() {
        count(&shares);
        role.send(port, shares).await?;
    }

    // The equality test is bound to the link, so each endpoint runs its own. One endpoint's answer
    // lets the middlebox search for α, so both must have passed before either goes on.
    let answer = sharing.answer(&setup.link.exporter, &message(port).await?)?;
    port.send(Frame::Preparation(answer));
    let transcript = sharing.transcript();
    let garbler = sharing.authorise(&message(port).await?)?;
    role.confirm(port, "authorised", transcript).await?;

    for circuits in garbler.circuits() {
        count(&circuits);
        role.send(port, circuits).await?;
    }
    let cells = Blocks(garbler.into_cells());
    // A paired server's digests can be far ahead of the client's circuits.
    port.allow(super::transfer_time(plan.bytes()));
    let id = receive!(port, Frame::Prepared(id) => id);
    report(plan.bytes());
    Ok(Stored { id, seed, cells })
}

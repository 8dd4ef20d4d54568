//! The middlebox's side of one run of a preparation.

use bb_dpienc::{Block, Kernel};
use bb_rule_prep::{Evaluator, Input, Plan};
use zeroize::Zeroizing;

use crate::wire::{Frame, receive};
use crate::{Error, LinkInfo, Port, Reason, digest, limits};

/// The endpoints of a connection, each with its link.
#[derive(Clone, Copy)]
pub struct Endpoints<'a> {
    pub client: (&'a Port, &'a LinkInfo),
    /// The server, if the connection is paired.
    pub server: Option<(&'a Port, &'a LinkInfo)>,
}

impl<'a> Endpoints<'a> {
    fn each(self) -> impl Iterator<Item = (&'a Port, &'a LinkInfo)> {
        [self.client].into_iter().chain(self.server)
    }

    pub fn tell(self, frame: &Frame) {
        self.each().for_each(|(port, _)| port.send(frame.clone()));
    }

    async fn send(self, message: Vec<u8>) -> Result<(), Error> {
        self.client.0.allow(limits::PREPARATION_STEP_TIMEOUT);
        for (port, _) in self.each() {
            port.send_bulk(Frame::Preparation(message.clone())).await?;
        }
        Ok(())
    }

    /// The client's next message. One endpoint is honest, so if the server computed the same, it
    /// is right. Nothing may react to it before that is known.
    async fn receive(self) -> Result<Vec<u8>, Error> {
        self.client.0.allow(limits::PREPARATION_STEP_TIMEOUT);
        let message = receive!(self.client.0, Frame::Preparation(message) => message);
        if let Some((server, _)) = self.server {
            let theirs = receive!(server, Frame::PreparationDigest(digest) => digest);
            if !digest::equal(&digest::preparation(&message), &theirs) {
                return Err(Reason::PreparationMismatch.into());
            }
        }
        Ok(message)
    }

    async fn relay_confirmations(self) -> Result<(), Error> {
        if let Some((server, _)) = self.server {
            for (from, to) in [(self.client.0, server), (server, self.client.0)] {
                to.send(Frame::Confirm(receive!(from, Frame::Confirm(mac) => mac)));
            }
        }
        Ok(())
    }
}

/// Runs a preparation, and returns the key of each entry.
pub async fn prepare(
    endpoints: Endpoints<'_>,
    kernel: Kernel,
    plan: Plan,
    input: &Input,
) -> Result<Zeroizing<Vec<Block>>, Error> {
    let (mut evaluator, reply) = Evaluator::new(kernel, plan, input, &endpoints.receive().await?)?;
    endpoints.send(reply).await?;
    while let Some(corrections) = evaluator.next_corrections() {
        endpoints.send(corrections).await?;
    }

    endpoints.relay_confirmations().await?;
    let (responded, response) = evaluator.respond(&endpoints.receive().await?)?;
    endpoints.send(response).await?;
    endpoints.relay_confirmations().await?;
    let (mut chosen, sample) = responded.sample(&endpoints.receive().await?)?;
    endpoints.send(sample).await?;
    endpoints.relay_confirmations().await?;
    while chosen.wants_more() {
        chosen.receive_shares(&endpoints.receive().await?)?;
    }

    let mut tests = Vec::new();
    for (port, link) in endpoints.each() {
        let (test, commitment) = chosen.commit(&link.exporter);
        port.send(Frame::Preparation(commitment));
        tests.push((port, test));
    }
    for (port, test) in tests {
        let opening = test.open(&receive!(port, Frame::Preparation(answer) => answer))?;
        port.send(Frame::Preparation(opening));
    }
    endpoints.relay_confirmations().await?;

    let mut authorised = chosen.finish();
    while authorised.wants_more() {
        authorised.evaluate(&endpoints.receive().await?)?;
    }
    Ok(authorised.into_keys())
}

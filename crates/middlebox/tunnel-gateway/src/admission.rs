//! The admission channel, on which a client is attested at first and then periodically.

use std::io;
use std::net::SocketAddr;

use bb_key_sharing::attestation::{Identity, Rejection};
use bb_manifest::Timestamp;
use bb_net::{ConnectionLimiter, Transport, channel};
use bb_tunnel::limits;
use bb_tunnel::wire::{self, Admission, TunnelKey};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::Tunnels;

impl Tunnels {
    /// Accepts admission channels on `listener`, and admits each client whose quote is valid.
    pub async fn admit(self, listener: TcpListener, limiter: ConnectionLimiter) {
        limiter
            .run(listener, |socket, peer| {
                let tunnels = self.clone();
                async move { _ = tunnels.serve(socket, peer).await }
            })
            .await;
    }

    async fn serve(&self, socket: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let stream = channel::accept(socket, &self.0.key, wire::ALPN).await?;
        let stream = &mut channel::framed(stream, limits::MAX_ADMISSION_LEN);
        let Admission::Hello(identity, key) = receive(stream).await? else { return Ok(()) };
        loop {
            let (answer, period) = match self.attest(stream, &identity, key).await? {
                Ok(admitted) => (admitted, Some(self.0.clients.lock().terms.period)),
                Err(cause) => {
                    self.0.clients.lock().log_refusal(peer, None, "attestation_refused", &cause);
                    (Admission::Refused(cause), None)
                }
            };
            channel::send(stream.get_mut(), &wire::encode(&answer)).await?;
            // A client says nothing until it is challenged, so this ends early only if it goes.
            let Some(period) = period else { return Ok(()) };
            if timeout(period, stream.get_mut().read_u8()).await.is_ok() {
                return Ok(());
            }
        }
    }

    async fn attest(
        &self,
        stream: &mut channel::Framed<impl Transport>,
        identity: &Identity,
        key: TunnelKey,
    ) -> io::Result<Result<Admission, String>> {
        let (terms, text) =
            (self.0.clients.lock().terms.clone(), |cause: Rejection| cause.to_string());
        let (challenge, pending) = match terms.appraisal.challenge(identity.clone()) {
            Ok(made) => made,
            Err(cause) => return Ok(Err(text(cause))),
        };
        channel::send(stream.get_mut(), &wire::encode(&Admission::Challenge(challenge))).await?;
        let Admission::Quote(quote) = receive(stream).await? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let binding = wire::binding(&key);
        let attested =
            terms.appraisal.verify(pending, &quote, &binding, Timestamp::now()).map_err(text);
        Ok(attested.and_then(|attested| self.0.clients.lock().admit(key, attested)))
    }
}

async fn receive(stream: &mut channel::Framed<impl Transport>) -> io::Result<Admission> {
    let bytes = timeout(limits::CLIENT_TIMEOUT, channel::receive(stream)).await??;
    wire::decode(&bytes).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

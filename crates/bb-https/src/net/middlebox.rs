use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bb_manifest::Timestamp;
use tokio::time::timeout;

use super::link::{self, Side};
use super::offload::set_up;
use super::{Transport, pump};
use crate::{Dialled, Error, Judge, Middlebox, Mode, Network, Quiet, Reason, limits};

impl Middlebox {
    /// Serves the client at `address` until its connection ends.
    pub async fn serve(
        &self,
        io: impl Transport,
        address: IpAddr,
        network: Arc<impl Network>,
    ) -> Result<(), Error> {
        let side = Side::Accept(self.links.toward_client.clone());
        let (port, link) = link::open(io, side, Some(&self.links)).await?;
        let wire = port.wire();
        let setup = self.clone().start(port, link, address, network.clone(), Timestamp::now());
        let mut relay = set_up(wire, setup).await?;
        let mut time = Duration::ZERO;
        loop {
            if let Ok(outcome) = timeout(limits::QUIET, poll_fn(|cx| relay.poll(cx))).await {
                return outcome;
            }
            time = if relay.rest_if_quiet() { time + limits::QUIET } else { Duration::ZERO };
            let quiet = Quiet { time, is_between_messages: relay.is_between_messages() };
            if !time.is_zero() && network.dismisses(quiet) {
                return Err(relay.fail(Reason::Dismissed.into()));
            }
        }
    }

    /// Takes over a connection to a server, for [`Network::dial`].
    pub async fn attach(
        &self,
        io: impl Transport,
        mode: Mode,
        judge: Box<dyn Judge>,
    ) -> Result<Dialled, Error> {
        if mode != Mode::Paired {
            return Ok(Dialled { port: pump::bare(io, self.links.tap.clone()), link: None, judge });
        }
        let opened =
            link::open(io, Side::Connect(self.links.toward_server.clone()), Some(&self.links))
                .await;
        let (port, link) = opened.map_err(|_| Reason::ServerHasNoLink)?;
        Ok(Dialled { port, link: Some(link), judge })
    }

    /// Shows `record` all that this middlebox receives, after each link's decryption, for audits.
    ///
    /// Recorded tags and an endpoint's stolen preparation together give up the plaintext.
    pub fn danger_record_input(mut self, record: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        self.links.tap = Some(Arc::new(record));
        self
    }
}

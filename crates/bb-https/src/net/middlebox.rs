use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;

use bb_manifest::Timestamp;

use super::link::{self, Side};
use super::offload::set_up;
use super::{Transport, pump};
use crate::{Dialled, Error, Judge, Middlebox, Mode, Network, Reason};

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
        let mut relay =
            set_up(wire, self.clone().start(port, link, address, network, Timestamp::now()))
                .await?;
        poll_fn(|cx| relay.poll(cx)).await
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

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bb_manifest::Timestamp;
use bb_net::Transport;
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::link::{self, Side};
use super::offload::set_up;
use super::pump;
use crate::{Dialled, Error, IdleState, Judge, Middlebox, Mode, Network, Reason, Relay, limits};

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
        let relay = set_up(wire, setup).await?;
        run(relay, network.outdated(), |quiet| network.dismissal(quiet)).await
    }

    /// Wraps a connection to a server, for [`Network::dial`].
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
        let (port, link) = opened.map_err(|error| match error {
            Error::Aborted(reason) => reason,
            _ => Reason::ServerHasNoLink,
        })?;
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

/// Drives a relay to its end. `outdated` and `dismissal` are as in [`Network`].
pub async fn run(
    mut relay: Relay,
    outdated: impl Future<Output = ()>,
    dismissal: impl Fn(IdleState) -> Option<Reason>,
) -> Result<(), Error> {
    let mut outdated = pin!(outdated.fuse());
    let mut quiet_time = Duration::ZERO;
    let mut stopped_time = Duration::ZERO;
    let mut ended_at = None;
    loop {
        let relaying = poll_fn(|cx| {
            if outdated.as_mut().poll(cx).is_ready() {
                relay.announce_outdated();
            }
            relay.poll(cx)
        });
        if let Ok(outcome) = timeout(limits::QUIET, relaying).await {
            return outcome;
        }
        quiet_time =
            if relay.rest_if_quiet() { quiet_time + limits::QUIET } else { Duration::ZERO };
        if let Some(outcome) = relay.outcome() {
            // After a clean end, a receiver on a slow link may still have a window of data to get.
            let is_silent = outcome.is_err() && quiet_time >= limits::LAST_REPORTS_TIMEOUT;
            if ended_at.is_none() {
                quiet_time = Duration::ZERO;
                ended_at = Some(Instant::now());
            } else if is_silent || ended_at.is_some_and(|at| at.elapsed() >= limits::LINGER) {
                relay.stop_waiting();
            }
            continue;
        }
        if relay.is_stopped() {
            stopped_time += limits::QUIET;
        }
        let quiet =
            IdleState { time: quiet_time, is_between_messages: relay.is_between_messages() };
        let is_late = stopped_time >= limits::RESPONSE_TIMEOUT;
        let has_stalled = relay.has_stalled_others(!quiet_time.is_zero());
        let own = is_late.then_some(Reason::TimedOut).or(has_stalled.then_some(Reason::Busy));
        if let Some(reason) = dismissal(quiet).or(own) {
            relay.fail(reason.into());
        }
    }
}

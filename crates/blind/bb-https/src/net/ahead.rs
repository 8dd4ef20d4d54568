//! Preparing before a connection has to wait for it.

use std::time::Duration;

use bb_manifest::Timestamp;
use tokio::time::{sleep, timeout};

use super::endpoints::open;
use super::offload::set_up;
use crate::{Client, Error, Readiness};

/// How often an idle client looks for new rules. With the spread of an urgent change, that is under 5 minutes.
const CHECK_INTERVAL: Duration = Duration::from_secs(3 * 60);

/// The wait after a failure. It doubles, up to [`CHECK_INTERVAL`].
const FIRST_RETRY: Duration = Duration::from_secs(5);

impl Client {
    /// Prepares for solo connections through the middlebox at `middlebox`, if that is due.
    ///
    /// Preparation is due at once if no stored one is usable. Otherwise each client picks a random
    /// moment: within 90 seconds of seeing a bundle that changes what is blocked, in the first half
    /// of any other bundle's grace period, or in the last quarter of the preparation's life. So a
    /// network's clients don't all come together.
    pub async fn prepare(&self, middlebox: &str) -> Result<Readiness, Error> {
        let (port, link) = open(middlebox.into()).await?;
        set_up(port.wire(), self.clone().start_ahead(port, link, Timestamp::now())).await
    }

    /// Checks that a link can be made to `middlebox`.
    pub async fn reach(&self, middlebox: &str) -> Result<(), Error> {
        open(middlebox.into()).await.map(drop)
    }

    /// Calls [`prepare`](Self::prepare) whenever it is due, and gives each outcome to `report`,
    /// until it is dropped. A connection that meets new rules brings the next call forward.
    pub async fn keep_prepared(&self, middlebox: &str, report: impl Fn(Result<Readiness, Error>)) {
        let _preparer = self.versions.add_preparer();
        let mut retry = FIRST_RETRY;
        loop {
            let outcome = self.prepare(middlebox).await;
            let wait = match &outcome {
                Ok(readiness) => {
                    retry = FIRST_RETRY;
                    readiness.next_due.after(Timestamp::now()).min(CHECK_INTERVAL)
                }
                Err(_) => {
                    let later = CHECK_INTERVAL.min(2 * retry);
                    std::mem::replace(&mut retry, later)
                }
            };
            report(outcome);
            sleep(Duration::from_secs(1)).await;
            _ = timeout(
                wait.saturating_sub(Duration::from_secs(1)),
                self.versions.changed.notified(),
            )
            .await;
        }
    }
}

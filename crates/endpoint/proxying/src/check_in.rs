//! Keeps a proxy that may go directly ready for that, and reports its absences.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bb_https::Client;
use tokio::sync::Mutex;

/// The age at which the middlebox's instructions are asked for again.
const PERIOD: Duration = Duration::from_secs(3 * 60);

/// The least time between two tries.
const PAUSE: Duration = Duration::from_secs(2);

/// Checks in with the middlebox, one time at once.
pub struct CheckIns {
    client: Client,
    /// When the last try began, and whether it succeeded.
    last: Arc<Mutex<Option<(Instant, bool)>>>,
}

impl CheckIns {
    pub fn new(client: Client) -> Self {
        Self { client, last: Arc::default() }
    }

    /// Checks in, in the background, if that is due. The middlebox at `address` has just answered.
    pub fn note_contact(&self, address: &str) {
        let Ok(mut last) = self.last.clone().try_lock_owned() else { return };
        let is_urgent = self.client.is_check_in_due();
        if last.is_some_and(|(time, has_succeeded)| {
            has_succeeded && !is_urgent && time.elapsed() < PERIOD
        }) {
            return;
        }
        let (client, address) = (self.client.clone(), address.to_owned());
        tokio::spawn(async move {
            if let Some((time, _)) = *last {
                tokio::time::sleep(PAUSE.saturating_sub(time.elapsed())).await;
            }
            let (start, outcome) = (Instant::now(), client.check_in(&address).await);
            if let (Err(error), None | Some((_, true))) = (&outcome, *last) {
                tracing::warn!(
                    "cannot get the rules for direct connections, or report those: {error}"
                );
            }
            *last = Some((start, outcome.is_ok()));
        });
    }
}

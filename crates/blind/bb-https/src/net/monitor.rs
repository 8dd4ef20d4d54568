//! What the owner of a stream can still learn after it has given the stream to an HTTP library.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::watch;

use crate::{EndpointConnection, Error, Interruption};

/// Tells why a [`Stream`](crate::Stream) failed, after it was given to a library that hides the error.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Observed>);

#[derive(Debug, Default)]
struct Observed {
    error: OnceLock<Error>,
    state: watch::Sender<State>,
    /// How many batches have been sent, and in `passed` how many have their verdict.
    sent: AtomicU64,
    passed: watch::Sender<u64>,
}

#[derive(Debug, Default)]
struct State {
    interruption: Option<Arc<Interruption>>,
    is_outdated: bool,
    /// Whether nothing more will be learnt, as the stream has failed or been dropped.
    is_over: bool,
}

impl Monitor {
    /// The error that ended the stream, if one has.
    pub fn error(&self) -> Option<&Error> {
        self.0.error.get()
    }

    /// Whether a client may put another request on the stream. It should not, once the middlebox
    /// has stopped forwarding, or has other rules.
    pub fn takes_requests(&self) -> bool {
        let state = self.0.state.borrow();
        !state.is_over && !state.is_outdated && state.interruption.is_none()
    }

    /// What became of a client's requests, if the middlebox has stopped forwarding them.
    pub fn interruption(&self) -> Option<Arc<Interruption>> {
        self.0.state.borrow().interruption.clone()
    }

    /// Waits until the middlebox stops forwarding a client's requests, and tells what became of them.
    /// It gives `None` if the stream ends in another way.
    pub async fn interrupted(&self) -> Option<Arc<Interruption>> {
        let is_known = |state: &State| state.is_over || state.interruption.is_some();
        self.0.state.subscribe().wait_for(is_known).await.ok()?.interruption.clone()
    }

    /// Like [`interrupted`](Self::interrupted), but it also gives `None` once all that has been written so
    /// far has passed. Call it before sending a failed request again: a block may still be on its way.
    pub async fn verdict(&self) -> Option<Arc<Interruption>> {
        let sent = self.0.sent.load(Ordering::Relaxed);
        let mut passed = self.0.passed.subscribe();
        tokio::select! {
            biased;
            interruption = self.interrupted() => interruption,
            _ = passed.wait_for(|&passed| passed >= sent) => None,
        }
    }

    pub(super) fn note_sent(&self, batches: u64) {
        self.0.sent.store(batches, Ordering::Relaxed);
    }

    pub(super) fn observe(&self, connection: &EndpointConnection) {
        if let Some(error) = connection.error() {
            self.0.error.get_or_init(|| error.clone());
        }
        self.0.state.send_if_modified(|state| {
            let new = State {
                interruption: connection.interruption().cloned(),
                is_outdated: connection.is_outdated(),
                is_over: connection.error().is_some(),
            };
            let old = std::mem::replace(state, new);
            old.is_over != state.is_over
                || old.interruption.is_some() != state.interruption.is_some()
        });
        self.0.passed.send_if_modified(|passed| {
            *passed = connection.passed();
            self.0.passed.receiver_count() > 0
        });
    }

    pub(super) fn close(&self) {
        self.0.state.send_modify(|state| state.is_over = true);
    }
}

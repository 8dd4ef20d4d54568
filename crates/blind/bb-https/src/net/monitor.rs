//! What the owner of a stream can still learn after it has given the stream to an HTTP library.

use std::fmt;
use std::io::{BufReader, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use std::task::Waker;

use bb_fields::Upload;
use bb_manifest::Previewing;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::endpoint::previews::{Job, Source};
use crate::wire::Waiting;
use crate::{EndpointConnection, Error, Interruption, Mode, Reason};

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
    previewing: Previewing,
    is_cleartext: bool,
    queue: Mutex<Queue>,
}

/// The previews that the stream's task has yet to take, and that task.
#[derive(Default)]
struct Queue(Vec<Job>, Option<Waker>);

/// Wakes the stream's task, and does so again when it is dropped.
struct WakeDriver<'a>(&'a Monitor);

impl WakeDriver<'_> {
    fn wake(&self) {
        let driver = self.0.0.queue.lock().1.take();
        driver.into_iter().for_each(Waker::wake);
    }
}

impl Drop for WakeDriver<'_> {
    fn drop(&mut self) {
        self.wake();
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.0.len()).finish()
    }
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

    /// Whether rules read the text of the stream's uploads, and whether they block.
    pub fn previewing(&self) -> Previewing {
        self.0.previewing
    }

    /// Has the rules judge the text of an upload before any of it is sent. `request` reads as one whole
    /// HTTP/1.1 request, whichever version the stream carries. It is read on tokio's blocking pool.
    ///
    /// [`Error::Blocked`] means that the upload must not be sent, and leaves the stream usable.
    pub async fn preview(&self, request: impl Read + Send + 'static) -> Result<(), Error> {
        self.preview_with(request, Waiting::All).await
    }

    /// Like [`preview`](Self::preview), for an upload of which all but the end has been sent.
    pub async fn preview_sent(&self, request: impl Read + Send + 'static) -> Result<(), Error> {
        self.preview_with(request, Waiting::End).await
    }

    async fn preview_with(
        &self,
        request: impl Read + Send + 'static,
        waiting: Waiting,
    ) -> Result<(), Error> {
        if self.0.previewing == Previewing::Never {
            return Ok(());
        }
        // The task is woken last, however this ends, to drop a job that is no longer wanted.
        let driver = WakeDriver(self);
        let ((reply, verdict), (give_source, source)) = (oneshot::channel(), oneshot::channel());
        self.0.queue.lock().0.push(Job { source, waiting, reply });
        driver.wake();
        _ = give_source.send(if self.0.is_cleartext {
            Source::Request(Box::new(request))
        } else {
            let extract = || {
                Upload::read(BufReader::with_capacity(64 << 10, request))
                    .map(|own| own.map(Upload::extract))
            };
            let extracted = tokio::task::spawn_blocking(extract).await.map_err(|_| Error::Cut)?;
            let Some(preview) = extracted.map_err(|_| Reason::Storage)? else { return Ok(()) };
            Source::Text(preview.into())
        });
        driver.wake();
        tokio::select! {
            biased;
            Ok(verdict) = verdict => verdict,
            // A block that ends the stream meanwhile is for another request.
            _ = self.interrupted() => Err(self.error().filter(|own| !matches!(own, Error::Blocked(_))).cloned().unwrap_or(Error::Cut)),
        }
    }

    pub(super) fn of(connection: &EndpointConnection) -> Self {
        let is_cleartext = connection.details().mode == Mode::Cleartext;
        Self(
            Observed { previewing: connection.previewing(), is_cleartext, ..Observed::default() }
                .into(),
        )
    }

    /// Removes the previews that are waiting, and has the next one wake the `driver`.
    pub(super) fn take_previews(&self, driver: &Waker) -> impl Iterator<Item = Job> + use<> {
        let queue = (self.0.previewing != Previewing::Never).then(|| {
            std::mem::replace(&mut *self.0.queue.lock(), Queue(Vec::new(), Some(driver.clone())))
        });
        queue.unwrap_or_default().0.into_iter()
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

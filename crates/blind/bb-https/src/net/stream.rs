use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use super::Monitor;
use crate::endpoint::work::{blocking, offloading};
use crate::{Details, EndpointConnection, Error, limits};

/// Steps of the connection, each a batch's work at most, before other tasks run. Their frames then
/// leave in one write.
const STEPS_PER_TURN: usize = 12;

/// An inspected TLS connection.
///
/// - A write returns before its verdict, so a block shows in a later call. `shutdown` waits for the
///   last verdict, and leaves the other direction open.
/// - A read returns 0 only at the peer's clean end. A cut connection is an error, and so is a
///   stream that the peer dropped without `shutdown`.
/// - [`Error::find`] gets the typed error out of an [`io::Error`].
pub struct Stream {
    shared: Arc<Mutex<Shared>>,
    details: Details,
    monitor: Monitor,
    offloads: bool,
}

struct Shared {
    connection: EndpointConnection,
    is_dropped: bool,
    driver: Option<Waker>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// Locks a connection. A long pattern may hold the lock, and waiting for that must stall no other task.
fn lock(shared: &Mutex<Shared>, offloads: bool) -> MutexGuard<'_, Shared> {
    let wait = || offloading(offloads, || blocking(|| shared.lock()));
    shared.try_lock_for(4 * limits::INLINE_WORK).unwrap_or_else(wait)
}

/// Handles verdicts, credit and asks even while the application is idle, until `is_done`.
async fn drive(shared: &Mutex<Shared>, monitor: &Monitor, is_done: impl Fn(&Shared) -> bool) {
    poll_fn(|cx| {
        let mut shared = lock(shared, true);
        monitor.take_previews(cx.waker()).for_each(|job| shared.connection.add_preview(job));
        let turn = || (0..STEPS_PER_TURN).all(|_| shared.connection.advance(cx.waker()));
        let has_more = offloading(true, turn);
        monitor.observe(&shared.connection);
        if is_done(&shared) {
            return Poll::Ready(());
        }
        shared.driver = Some(cx.waker().clone());
        let waiting = [shared.reader.take(), shared.writer.take()];
        drop(shared);
        waiting.into_iter().flatten().for_each(Waker::wake);
        if has_more {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

impl Stream {
    pub(super) fn new(connection: EndpointConnection) -> Self {
        let (details, monitor) = (connection.details(), Monitor::of(&connection));
        monitor.observe(&connection);
        let offloads = connection.offloads_writes();
        let shared =
            Shared { connection, is_dropped: false, driver: None, reader: None, writer: None };
        let stream =
            Self { shared: Arc::new(shared.into()), details, monitor: monitor.clone(), offloads };
        let shared = stream.shared.clone();
        tokio::spawn(async move {
            drive(&shared, &monitor, |shared| {
                shared.is_dropped && !shared.connection.is_previewing()
            })
            .await;
            // What was written is still judged, so that the monitor can tell of a block.
            let judging = drive(&shared, &monitor, |shared| shared.connection.is_judged());
            _ = timeout(limits::DRAIN, judging).await;
            monitor.close();
            // Dropping the connection judges its unfinished messages.
            offloading(true, || drop(shared));
        });
        stream
    }

    /// What the set-up established.
    pub fn details(&self) -> &Details {
        &self.details
    }

    /// A monitor for this stream, which can outlive it.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Runs a write-side operation, whose `None` means "not yet".
    fn poll_send<T>(
        &self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(&mut EndpointConnection) -> Result<Option<T>, Error>,
    ) -> Poll<io::Result<T>> {
        let mut shared = lock(&self.shared, self.offloads);
        let outcome = offloading(self.offloads, || operation(&mut shared.connection))?;
        self.monitor.note_sent(shared.connection.sent());
        if shared.connection.awaits_preview()
            && let Some(driver) = shared.driver.take()
        {
            driver.wake();
        }
        if outcome.is_none() {
            shared.writer = Some(cx.waker().clone());
        }
        outcome.map_or(Poll::Pending, |value| Poll::Ready(Ok(value)))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let mut shared = lock(&self.shared, self.offloads);
        let was_full = shared.connection.is_full();
        let read = shared.connection.read_into(buffer)?;
        if was_full
            && !shared.connection.is_full()
            && let Some(driver) = shared.driver.take()
        {
            driver.wake();
        }
        if read.is_none() {
            shared.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        text: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |connection| {
            Ok(Some(connection.write(text)?).filter(|&len| len > 0 || text.is_empty()))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx, |connection| Ok(connection.is_flushed()?.then_some(())))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx, |connection| Ok(connection.finish()?.then_some(())))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut shared = lock(&self.shared, self.offloads);
        shared.is_dropped = true;
        shared.connection.cut_uploads();
        if let Some(driver) = shared.driver.take() {
            driver.wake();
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("mode", &self.details.mode).finish_non_exhaustive()
    }
}

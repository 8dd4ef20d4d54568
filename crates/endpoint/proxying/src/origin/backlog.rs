//! Tells whether a connection has yet to take a short upload that was given to it.
//!
//! While a connection takes nothing, h2 queues requests, and then writes all their heads before any body.
//! A block of one would leave the others half sent, and a POST could then not be repeated.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

#[derive(Clone, Default)]
pub struct Backlog(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The bytes of the last upload, less all that have been written since.
    owed: usize,
    /// Whether the last write had to wait.
    is_blocked: bool,
}

/// A connection whose writes a [`Backlog`] follows.
pub struct Followed<T>(T, Backlog);

impl Backlog {
    pub fn follow<T>(&self, io: T) -> Followed<T> {
        Followed(io, self.clone())
    }

    pub fn expect(&self, len: usize) {
        self.0.lock().owed = len;
    }

    /// An upload that waits for the site's window counts as taken, so that it holds up no other request.
    pub fn is_clear(&self) -> bool {
        let state = self.0.lock();
        state.owed == 0 || !state.is_blocked
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Followed<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Followed<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.0).poll_write(cx, bytes);
        let mut state = self.1.0.lock();
        state.is_blocked = outcome.is_pending();
        if let Poll::Ready(Ok(len)) = outcome {
            state.owed = state.owed.saturating_sub(len);
        }
        outcome
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.0).poll_flush(cx);
        self.1.0.lock().is_blocked = outcome.is_pending();
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

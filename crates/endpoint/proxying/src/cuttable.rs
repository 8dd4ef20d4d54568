//! A connection that another task can end.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bb_net::Transport;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Its reads and writes fail once its token is cancelled.
pub struct Cuttable {
    io: Box<dyn Transport>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Cuttable {
    /// Leaves `io` as it is if there is no `token`.
    pub fn wrap(io: Box<dyn Transport>, token: Option<CancellationToken>) -> Box<dyn Transport> {
        match token {
            Some(token) => Box::new(Self { io, cut: Box::pin(token.cancelled_owned()) }),
            None => io,
        }
    }

    fn open(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut Box<dyn Transport>>> {
        match self.cut.as_mut().poll(cx) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.io)),
        }
    }
}

impl AsyncRead for Cuttable {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Cuttable {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.open(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_shutdown(cx)
    }
}

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A connection to a server that can still be read after a write has failed.
///
/// A server may refuse an upload and close without reading it. Its answer must not be lost to the
/// write's error, so later writes are discarded, and the error takes the place of the stream's end.
pub struct DeferWriteError<T> {
    io: T,
    write_error: Option<io::Error>,
    has_failed: bool,
}

impl<T: Unpin> DeferWriteError<T> {
    /// Wraps a connection.
    pub fn new(io: T) -> Self {
        Self { io, write_error: None, has_failed: false }
    }

    fn poll_output<R>(
        &mut self,
        discarded: R,
        operation: impl FnOnce(Pin<&mut T>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        if !self.has_failed {
            match ready!(operation(Pin::new(&mut self.io))) {
                Ok(value) => return Poll::Ready(Ok(value)),
                Err(error) => (self.write_error, self.has_failed) = (Some(error), true),
            }
        }
        Poll::Ready(Ok(discarded))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for DeferWriteError<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        let is_end = room > 0 && buffer.remaining() == room;
        Poll::Ready(self.write_error.take_if(|_| is_end).map_or(Ok(()), Err))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for DeferWriteError<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_output(bytes.len(), |io| io.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_output((), |io| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_output((), |io| io.poll_shutdown(cx))
    }
}

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A socket to an unmodified program, on which a failure never looks like a clean end.
///
/// Dropped without a shutdown, it resets. After a shutdown, it discards input for up to `drain`, as
/// closing with unread input would reset away the end of the reply.
pub struct LocalSocket {
    socket: Option<TcpStream>,
    drain: Duration,
    is_shut_down: bool,
}

impl LocalSocket {
    /// Wraps a connection.
    pub fn new(socket: TcpStream, drain: Duration) -> Self {
        Self { socket: Some(socket), drain, is_shut_down: false }
    }

    fn socket(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.socket.as_mut().expect("only drop takes the socket"))
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        let Some(mut socket) = self.socket.take() else { return };
        if !self.is_shut_down {
            _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let drain = self.drain;
            runtime.spawn(async move {
                let mut sink = tokio::io::sink();
                _ = tokio::time::timeout(drain, tokio::io::copy(&mut socket, &mut sink)).await;
            });
        }
    }
}

impl AsyncRead for LocalSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.socket().poll_read(cx, buffer)
    }
}

impl AsyncWrite for LocalSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket().poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.socket().poll_shutdown(cx))?;
        self.is_shut_down = true;
        Poll::Ready(Ok(()))
    }
}

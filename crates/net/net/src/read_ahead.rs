use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const CHUNK_LEN: usize = 256 * 1024;

/// A stream, with bytes that were read from it ahead of its user.
pub struct ReadAhead<T> {
    io: T,
    unread: Bytes,
    is_buffering: bool,
}

impl<T> ReadAhead<T> {
    /// Reads all that has come in one system call, where rustls would make one for each 4 kB. Unlike a
    /// `BufReader`, it holds no memory while the connection is idle.
    pub fn buffering(io: T) -> Self {
        Self { io, unread: Bytes::new(), is_buffering: true }
    }

    /// A stream that gives `start` first, and then reads from `io` with no buffering.
    pub fn rewound(start: Vec<u8>, io: T) -> Self {
        Self { io, unread: start.into(), is_buffering: false }
    }

    /// The underlying stream.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.io
    }
}

/// Reads up to `max_len` bytes into memory that is about their size.
pub fn poll_read_chunk(
    io: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    max_len: usize,
) -> Poll<io::Result<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(max_len);
    ready!(pin!(io.read_buf(&mut bytes)).poll(cx))?;
    Poll::Ready(Ok(shrink(bytes)))
}

/// Trims bytes that will wait in a queue, so that they take at most twice their length in memory.
pub fn shrink(bytes: Vec<u8>) -> Vec<u8> {
    if bytes.len() < bytes.capacity() / 2 { bytes.clone() } else { bytes }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = Bytes::new();
            if !self.is_buffering {
                return Pin::new(&mut self.io).poll_read(cx, buffer);
            }
            self.unread = ready!(poll_read_chunk(&mut self.io, cx, CHUNK_LEN))?.into();
        }
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..len]);
        self.unread.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ReadAhead<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

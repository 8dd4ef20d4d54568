//! HTTP's `CONNECT`, and streams whose start has been looked at.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bb_https::Target;
use bytes::{Buf, Bytes};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf,
};

use crate::{MAX_HEAD_LEN, Page};

/// Reads the headers of a `CONNECT`, and answers it. `request` is its first line after the method.
pub async fn accept(
    client: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    request: &[u8],
    bad_request: fn(&str) -> Page,
) -> io::Result<Option<Target>> {
    let (mut head, mut line) = ((&mut *client).take(MAX_HEAD_LEN.into()), Vec::new());
    while line != b"\r\n" && line != b"\n" {
        line.clear();
        if head.read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
    }
    let request = String::from_utf8_lossy(request);
    let target = request.split_whitespace().next().and_then(|authority| authority.parse().ok());
    client.write_all(&reply(target.as_ref(), bad_request)).await.map(|()| target)
}

/// The answer to a `CONNECT` that names `target`, or nothing valid.
pub fn reply(target: Option<&Target>, bad_request: fn(&str) -> Page) -> Vec<u8> {
    match target {
        Some(_) => b"HTTP/1.1 200 Connection established\r\n\r\n".to_vec(),
        None => {
            bad_request("CONNECT needs a host and a port, such as example.com:443 or [::1]:443.")
                .to_http()
        }
    }
}

/// A stream, with bytes that were taken from it still to be read.
pub struct Rewound<T> {
    start: Bytes,
    io: T,
}

impl<T> Rewound<T> {
    /// Puts `start` back.
    pub fn new(start: Vec<u8>, io: T) -> Self {
        Self { start: start.into(), io }
    }

    /// The stream itself.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.io
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Rewound<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.start.is_empty() {
            self.start = Bytes::new();
            return Pin::new(&mut self.io).poll_read(cx, buffer);
        }
        let len = self.start.len().min(buffer.remaining());
        buffer.put_slice(&self.start[..len]);
        self.start.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Rewound<T> {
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

//! A program's connection as hyper sees it, with each request's [target](crate::target) escaped.

mod http2;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bb_fields::RequestLines;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::target;
use http2::HeaderBlocks;

/// How a client starts HTTP/2 (RFC 9113, section 3.4).
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub struct ProgramStream<T> {
    io: T,
    protocol: Protocol,
    unread: Bytes,
}

enum Protocol {
    /// So many bytes have come, and they start the preface.
    Unknown(usize),
    Http1(Box<RequestLines>),
    Http2(Box<HeaderBlocks>),
    /// The connection has been upgraded.
    Other,
}

impl<T> ProgramStream<T> {
    pub fn new(io: T) -> Self {
        Self { io, protocol: Protocol::Unknown(0), unread: Bytes::new() }
    }
}

impl Protocol {
    /// What hyper is to read in place of `bytes`, unless that is the same.
    fn escape(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Unknown(seen) => {
                let (start, rest) = bytes.split_at(bytes.len().min(PREFACE.len() - *seen));
                if !PREFACE[*seen..].starts_with(start) {
                    let mut lines = Box::<RequestLines>::default();
                    lines.find(&PREFACE[..*seen]);
                    *self = Self::Http1(lines);
                    return self.escape(bytes);
                }
                *seen += start.len();
                (*seen == PREFACE.len()).then_some(())?;
                *self = Self::Http2(Box::default());
                self.escape(rest).map(|rest| [start, &rest].concat())
            }
            Self::Http1(lines) => {
                let mut lines = lines.find(bytes);
                lines.retain(|line| bytes[line.clone()].iter().any(target::needs_escape));
                lines.first()?;
                let (mut escaped, mut done) = (Vec::new(), 0);
                for line in lines {
                    escaped.extend_from_slice(&bytes[done..line.start]);
                    done = line.end;
                    escaped.extend(target::escape(&bytes[line]).bytes());
                }
                escaped.extend_from_slice(&bytes[done..]);
                Some(escaped)
            }
            Self::Http2(blocks) => blocks.escape(bytes),
            Self::Other => None,
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ProgramStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        while self.unread.is_empty() {
            ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
            let bytes = Some(&buffer.filled()[start..]).filter(|bytes| !bytes.is_empty());
            let Some(escaped) = bytes.and_then(|bytes| self.protocol.escape(bytes)) else {
                return Poll::Ready(Ok(()));
            };
            self.unread = escaped.into();
            buffer.set_filled(start);
        }
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ProgramStream<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let switches = parts.first().is_some_and(|first| first.starts_with(b"HTTP/1.1 101 "));
        if switches
            && matches!(&self.protocol, Protocol::Http1(lines) if lines.has_asked_to_switch())
        {
            self.protocol = Protocol::Other;
        }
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

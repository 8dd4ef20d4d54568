//! An HTTP/1 connection to a site as hyper sees it: responses come in clean form, and targets leave exact.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bb_fields::{Cleaner, Refusal};
use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::target;

pub struct SiteStream<T> {
    io: T,
    cleaner: Cleaner,
    unread: Bytes,
    /// A request line whose target has been restored.
    unwritten: Bytes,
    has_ended: bool,
    has_written: bool,
    /// A reader that waits for the first request, since hyper refuses a response before it.
    reader: Option<Waker>,
}

impl<T: Unpin> SiteStream<T> {
    pub fn new(io: T) -> Self {
        Self {
            io,
            cleaner: Cleaner::default(),
            unread: Bytes::new(),
            unwritten: Bytes::new(),
            has_ended: false,
            has_written: false,
            reader: None,
        }
    }

    fn note_sent(&mut self, bytes: &[u8]) -> usize {
        self.cleaner.note_sent(bytes);
        self.has_written = true;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        bytes.len()
    }

    fn poll_unwritten(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>
    where
        T: AsyncWrite,
    {
        while !self.unwritten.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => self.unwritten.advance(len),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for SiteStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        while self.unread.is_empty() {
            match self.cleaner.refusal() {
                Some(Refusal::Unrequested) => return Poll::Ready(Ok(())),
                Some(refusal) => {
                    return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, refusal)));
                }
                None if self.has_ended || buffer.remaining() == 0 => return Poll::Ready(Ok(())),
                None => {}
            }
            match ready!(Pin::new(&mut self.io).poll_read(cx, buffer)) {
                // This is how rustls tells of a FIN with no `close_notify`.
                Err(error)
                    if error.kind() == io::ErrorKind::UnexpectedEof
                        && self.cleaner.ends_at_close() => {}
                read => read?,
            }
            let bytes = &buffer.filled()[start..];
            self.has_ended = bytes.is_empty();
            let clean = if self.has_ended {
                Some(self.cleaner.finish())
            } else {
                self.cleaner.clean(bytes)
            };
            let Some(clean) = clean else { return Poll::Ready(Ok(())) };
            self.unread = clean.into();
            buffer.set_filled(start);
        }
        if !self.has_written {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for SiteStream<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unwritten(cx))?;
        if self.cleaner.expects_request()
            && let Some(line) = bytes.split_inclusive(|&byte| byte == b'\n').next()
            && let Some(restored) = str::from_utf8(line).ok().and_then(target::restore)
        {
            self.note_sent(&restored);
            self.unwritten = restored.into();
            return Poll::Ready(Ok(line.len()));
        }
        let len = ready!(Pin::new(&mut self.io).poll_write(cx, bytes))?;
        Poll::Ready(Ok(self.note_sent(&bytes[..len])))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unwritten(cx))?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unwritten(cx))?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

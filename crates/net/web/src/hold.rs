//! Holds an upload until its end, so that none of it goes on before its verdict. This is done for each
//! request and not for the connection, or flow control and `Expect` could wait for each other.

use std::error::Error;
use std::io::BufRead;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bb_extract::limits::MAX_UPLOAD_LEN;
use bb_extract::{Spool, SpoolReader};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::timeout;

/// A body of unknown length is let go after a pause this long, as its sender may be waiting for an answer.
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// Bytes of a held body in one frame.
const FRAME_LEN: usize = 64 << 10;

type BoxError = Box<dyn Error + Send + Sync>;

/// A body that has been read as far as it can be held, and that gives all its frames again.
pub struct Held<B> {
    spool: Arc<Spool>,
    reader: SpoolReader<Arc<Spool>>,
    /// Trailers, or the frame for which there was no room.
    next: Option<Frame<Bytes>>,
    rest: Option<B>,
    has_length: bool,
}

impl<B: Body<Data = Bytes> + Unpin> Held<B> {
    /// Reads `body` until it ends, pauses with no stated length, or has no more room.
    pub async fn read(mut body: B) -> Result<Self, B::Error> {
        let (mut spool, stated) = (Spool::default(), body.size_hint().exact());
        let pause = if stated.is_some() { Duration::MAX } else { MAX_PAUSE };
        let (next, is_whole) = loop {
            if stated > Some(MAX_UPLOAD_LEN) || spool.len() > MAX_UPLOAD_LEN {
                break (None, false);
            }
            let Ok(frame) = timeout(pause, body.frame()).await else { break (None, false) };
            let Some(frame) = frame.transpose()? else { break (None, true) };
            if frame.data_ref().is_none_or(|data| spool.push(data).is_err()) {
                let is_whole = frame.is_trailers();
                break (Some(frame), is_whole);
            }
        };
        let spool = Arc::new(spool);
        let (reader, rest) = (SpoolReader::new(spool.clone()), (!is_whole).then_some(body));
        Ok(Self { spool, reader, next, rest, has_length: stated.is_some() })
    }

    /// A body that passes as it comes.
    pub fn none_of(body: B) -> Self {
        let spool = Arc::<Spool>::default();
        let has_length = body.size_hint().exact().is_some();
        Self {
            reader: SpoolReader::new(spool.clone()),
            spool,
            next: None,
            rest: Some(body),
            has_length,
        }
    }

    /// The whole body, if all of it is held.
    pub fn whole(&self) -> Option<Arc<Spool>> {
        self.rest.is_none().then(|| self.spool.clone())
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Held<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let kept = self.reader.fill_buf()?;
        let data = Bytes::copy_from_slice(&kept[..kept.len().min(FRAME_LEN)]);
        self.reader.consume(data.len());
        let frame = if data.is_empty() { self.next.take() } else { Some(Frame::data(data)) };
        match (frame, &mut self.rest) {
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx).map_err(Into::into),
            (frame, _) => Poll::Ready(frame.map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.reader.left() == 0
            && self.next.is_none()
            && self.rest.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let next = self.next.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        let len = rest.filter(|_| self.has_length || self.is_end_stream());
        len.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(self.reader.left() + next + rest)
        })
    }
}

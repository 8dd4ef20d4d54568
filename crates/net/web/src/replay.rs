//! A streamed upload whose start is kept until the site has answered, as the site may refuse it unread.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The memory that a kept part takes besides its bytes.
const PART_COST: usize = 64;

/// How long a body of unknown length has to show that it is empty. Some sites refuse an empty one in chunks.
const EMPTY_WAIT: Duration = Duration::from_millis(50);

/// How long a body waits for `100 Continue`, which not every site sends. curl waits as long.
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

/// How long the rest of a refused upload is read.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// One attempt at sending the upload.
pub struct Replay<B: Body> {
    source: Source<B>,
    attempt: usize,
    /// The index of the next kept part.
    next: usize,
    /// Trailers or an error that [`await_start`](Self::await_start) has read.
    last: Option<Result<Frame<Bytes>, B::Error>>,
    /// What the first byte waits for.
    permission: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

/// The upload, from which another attempt can be made.
pub struct Source<B>(Arc<Mutex<State<B>>>);

struct State<B> {
    body: B,
    has_ended: bool,
    /// The parts that have been read, or that are still to be sent again.
    kept: Vec<Bytes>,
    /// How many more bytes may be kept.
    room: usize,
    /// Whether `kept` has all that has been read.
    is_whole: bool,
    attempts: usize,
}

impl<B: Body<Data = Bytes, Error: Unpin> + Unpin> Replay<B> {
    /// Makes the first attempt. Others are possible until more than `max_kept` bytes have been read.
    pub fn new(body: B, max_kept: usize) -> Self {
        let state = State {
            body,
            has_ended: false,
            kept: Vec::new(),
            room: max_kept,
            is_whole: true,
            attempts: 0,
        };
        Self {
            source: Source(Arc::new(state.into())),
            attempt: 0,
            next: 0,
            last: None,
            permission: None,
        }
    }

    /// Waits briefly for the first bytes of a body of unknown length, so that an empty one gets a length.
    pub async fn await_start(&mut self) {
        while self.size_hint().exact().is_none() {
            match tokio::time::timeout(EMPTY_WAIT, self.frame()).await {
                Ok(Some(Ok(frame))) if frame.data_ref().is_some_and(Bytes::is_empty) => continue,
                Ok(Some(Ok(frame))) if frame.is_data() => {}
                other => self.last = other.ok().flatten(),
            }
            break;
        }
        self.next = 0;
    }

    /// Holds the body back until the site has said `100 Continue`, for which the result must be notified. A site
    /// that refuses the request and closes would otherwise reset the connection, and its answer be lost.
    pub fn await_continue(&mut self) -> Arc<Notify> {
        let said = Arc::<Notify>::default();
        let heard = said.clone();
        self.permission = Some(Box::pin(async move {
            _ = tokio::time::timeout(CONTINUE_WAIT, heard.notified()).await;
        }));
        said
    }

    /// Returns the upload, for further attempts.
    pub fn source(&self) -> Source<B> {
        Source(self.source.0.clone())
    }
}

impl<B: Body> Source<B> {
    /// Starts another attempt, if nothing is lost. Earlier ones then send no more.
    pub fn rewind(&self) -> Option<Replay<B>> {
        let mut state = self.0.lock();
        state.is_whole.then_some(())?;
        state.attempts += 1;
        Some(Replay {
            source: Self(self.0.clone()),
            attempt: state.attempts,
            next: 0,
            last: None,
            permission: None,
        })
    }

    /// Stops every attempt, and reads and discards the rest of the upload for a while.
    pub async fn drain(&self)
    where
        B: Unpin,
    {
        self.0.lock().attempts += 1;
        let next = || {
            poll_fn(|cx| {
                Pin::new(&mut self.0.lock().body)
                    .poll_frame(cx)
                    .map(|frame| matches!(frame, Some(Ok(_))))
            })
        };
        _ = tokio::time::timeout(DRAIN_TIME, async { while next().await {} }).await;
    }

    /// Keeps no more, as no other attempt will be made.
    pub fn settle(&self) {
        self.0.lock().is_whole = false;
    }
}

impl<B: Body<Data = Bytes, Error: Unpin> + Unpin> Body for Replay<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { source, attempt, next, last, permission } = self.get_mut();
        if let Some(awaited) = permission {
            ready!(awaited.as_mut().poll(cx));
            *permission = None;
        }
        let mut state = source.0.lock();
        if state.attempts != *attempt {
            // The site has refused this attempt, and must not take it for a whole one.
            return Poll::Pending;
        } else if let Some(part) = state.kept.get(*next) {
            *next += 1;
            return Poll::Ready(Some(Ok(Frame::data(part.clone()))));
        } else if state.has_ended || last.is_some() {
            return Poll::Ready(last.take());
        }
        let frame = ready!(Pin::new(&mut state.body).poll_frame(cx));
        match frame.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref)) {
            None => state.has_ended = true,
            Some(Some(part)) if state.is_whole && part.len() + PART_COST <= state.room => {
                state.room -= part.len() + PART_COST;
                // A clone would keep the whole buffer that the part was read into.
                state.kept.push(Bytes::copy_from_slice(part));
                *next += 1;
            }
            Some(_) => (state.is_whole, state.kept) = (false, Vec::new()),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let state = self.source.0.lock();
        self.last.is_none()
            && self.next >= state.kept.len()
            && (state.has_ended || state.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let state = self.source.0.lock();
        let kept: usize = state.kept.iter().skip(self.next).map(Bytes::len).sum();
        let rest = state
            .body
            .size_hint()
            .exact()
            .or(state.has_ended.then_some(0))
            .filter(|_| self.last.is_none());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(kept as u64 + rest))
    }
}

//! Bodies on their way, and the start of one that is held.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::limits::{MAX_HELD, MAX_HOLD};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Request = hyper::Request<Body>;
pub type Response = hyper::Response<Body>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    of_page(Full::new(bytes.into()))
}

pub fn of_page(page: Full<Bytes>) -> Body {
    page.map_err(|never| match never {}).boxed_unsync()
}

pub fn incoming(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// A body whose frames `next` makes, one at a time.
pub fn unfold<S: Send + 'static, F>(state: S, next: impl FnMut(S) -> F + Send + 'static) -> Body
where
    F: Future<Output = io::Result<Option<(Frame<Bytes>, S)>>> + Send + 'static,
{
    StreamBody::new(stream::try_unfold(state, next).fuse()).boxed_unsync()
}

/// A body of which the start has been read.
pub struct Held {
    pub start: Bytes,
    trailers: Option<HeaderMap>,
    rest: Option<Body>,
}

impl Held {
    /// Reads to its end, or to a limit.
    pub async fn gather(mut body: Body) -> io::Result<Self> {
        let (mut start, mut trailers) = (BytesMut::new(), None);
        let deadline = Instant::now() + MAX_HOLD;
        while !body.is_end_stream() && trailers.is_none() {
            let next =
                async { if start.len() < MAX_HELD { Some(body.frame().await) } else { None } };
            let Ok(Some(frame)) = timeout_at(deadline, next).await else {
                return Ok(Self { start: start.freeze(), trailers, rest: Some(body) });
            };
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => start.extend_from_slice(&data),
                Some(Err(frame)) => trailers = frame.into_trailers().ok(),
                None => break,
            }
        }
        Ok(Self { start: start.freeze(), trailers, rest: None })
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.is_whole() && self.start.is_empty()
    }

    /// A copy, if it is whole.
    pub fn spare(&self) -> Option<Self> {
        let copy =
            || Self { start: self.start.clone(), trailers: self.trailers.clone(), rest: None };
        self.is_whole().then(copy)
    }

    pub fn into_body(self) -> Body {
        if self.is_whole() && self.trailers.is_none() {
            return full(self.start);
        }
        let start = (!self.start.is_empty()).then(|| Frame::data(self.start));
        let held =
            stream::iter(start.into_iter().chain(self.trailers.map(Frame::trailers)).map(Ok));
        let rest = BodyStream::new(self.rest.unwrap_or_else(|| full("")));
        StreamBody::new(held.chain(rest)).boxed_unsync()
    }
}

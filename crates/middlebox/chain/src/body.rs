//! Helpers for streamed HTTP bodies, and for buffering the start of one.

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

/// Makes `body` fail before its last frame unless it has `len` bytes. hyper would truncate it.
pub fn of_length(body: Body, len: u64) -> Body {
    let cause =
        "it changed an upload's length; if it rewrites bodies, declare it with changes_content=yes";
    let wrong = move || io::Error::other(cause);
    let size = |frame: &Frame<Bytes>| frame.data_ref().map_or(0, |data| data.len() as u64);
    unfold((body, len), move |(mut body, left)| async move {
        if left == 0 {
            return Ok(None);
        }
        let frame = body.frame().await.ok_or_else(wrong)??;
        let left = left.checked_sub(size(&frame)).ok_or_else(wrong)?;
        while left == 0
            && let Some(more) = body.frame().await
        {
            (size(&more?) == 0).then_some(()).ok_or_else(wrong)?;
        }
        Ok(Some((frame, (body, left))))
    })
}

/// A body of which the start has been read.
pub struct Held {
    pub start: Bytes,
    trailers: Option<HeaderMap>,
    rest: Option<Body>,
}

impl Held {
    /// Buffers `body` until it ends, or reaches [`MAX_HELD`] or [`MAX_HOLD`].
    pub async fn gather(mut body: Body) -> io::Result<Self> {
        let mut start = BytesMut::new();
        let mut trailers = None;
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

    /// Copies the body, if all of it is buffered.
    pub fn try_clone(&self) -> Option<Self> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_of_another_length_never_looks_whole() {
        for (len, passed) in [(2, ""), (3, "ab"), (4, "abcd"), (5, "abcd")] {
            let parts = stream::iter(["ab", "cd"].map(|part| Ok(Frame::data(Bytes::from(part)))));
            let mut body = of_length(StreamBody::new(parts).boxed_unsync(), len);
            let mut got = vec![];
            let has_failed = loop {
                match body.frame().await {
                    Some(Ok(frame)) => got.extend(frame.into_data().unwrap()),
                    end => break end.is_some(),
                }
            };
            assert_eq!((&got[..], has_failed), (passed.as_bytes(), len != 4));
        }
    }
}

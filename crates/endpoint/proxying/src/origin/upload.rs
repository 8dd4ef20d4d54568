//! A request's body on its way to the site.

use std::pin::Pin;
use std::task::{Context, Poll};

use bb_web::replay::Replay;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request};

use super::preview::Previewed;
use super::{NextFrame, SiteError};

/// A body with a declared length up to this is held in memory, so that it can be sent again.
const MAX_HELD_LEN: u64 = 64 * 1024;

/// The most bytes of a longer body that are kept. A site gets no more than its window before it refuses
/// a request, and few offer this much.
const MAX_KEPT_LEN: usize = 8 << 20;

pub enum Upload {
    /// The whole body, in memory.
    Held { data: Bytes, trailers: Option<HeaderMap> },
    /// A body that is long or of unknown length. It is sent again only if the site has not read it.
    Streamed(Replay<Previewed>),
}

/// A request that can be sent more than once.
pub struct Repeatable {
    head: Parts,
    data: Bytes,
    trailers: Option<HeaderMap>,
}

impl Upload {
    /// Reads a short body whole, and leaves any other to be streamed. Reading would tell a program that expects
    /// `100 Continue` to send it, which is for the site to say.
    pub async fn read(head: &Parts, body: Previewed) -> Result<Self, SiteError> {
        let is_short = body.size_hint().upper().is_some_and(|len| len <= MAX_HELD_LEN);
        if (!is_short || head.headers.contains_key(EXPECT)) && !body.is_end_stream() {
            return Ok(Self::Streamed(Replay::new(body, MAX_KEPT_LEN)));
        }
        let whole = body.collect().await?;
        Ok(Self::Held { trailers: whole.trailers().cloned(), data: whole.to_bytes() })
    }
}

impl Repeatable {
    /// Copies a request, if its body is held.
    pub fn of(head: &Parts, body: &Upload) -> Option<Self> {
        let Upload::Held { data, trailers } = body else { return None };
        Some(Self { head: head.clone(), data: data.clone(), trailers: trailers.clone() })
    }

    pub fn request(&self) -> Request<Upload> {
        let body = Upload::Held { data: self.data.clone(), trailers: self.trailers.clone() };
        Request::from_parts(self.head.clone(), body)
    }

    /// Whether the site may safely receive the request twice.
    pub fn is_idempotent(&self) -> bool {
        self.head.method.is_idempotent()
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = SiteError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        match self.get_mut() {
            Self::Held { data, trailers } if data.is_empty() => {
                Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
            }
            Self::Held { data, .. } => Poll::Ready(Some(Ok(Frame::data(std::mem::take(data))))),
            Self::Streamed(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Held { data, trailers } => data.is_empty() && trailers.is_none(),
            Self::Streamed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Held { data, .. } => SizeHint::with_exact(data.len() as u64),
            Self::Streamed(body) => body.size_hint(),
        }
    }
}

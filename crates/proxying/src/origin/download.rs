//! A response's body on its way to the program.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bb_https::Error;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use super::pool::Ticket;
use super::{Origin, Repeatable};

/// A response's head waits this long for the start of its body. If that is blocked, the program then
/// gets the block page, rather than a broken download.
const HEAD_DELAY: Duration = Duration::from_millis(100);

/// If a block for another request cuts it, it asks again, and goes on if the new body starts the same.
pub struct Download {
    body: Incoming,
    ticket: Ticket,
    origin: Arc<Origin>,
    start: Option<Box<Start>>,
    first: Option<Result<Frame<Bytes>, hyper::Error>>,
    resuming: Option<(Resuming, hyper::Error)>,
}

/// Gives the new body, and the part of it that was read past what the program has.
type Resuming = Pin<Box<dyn Future<Output = Option<(Incoming, Ticket, Bytes)>> + Send>>;

/// A request, and what the program has had of its response.
struct Start {
    request: Repeatable,
    identity: Identity,
    given: blake3::Hasher,
}

/// What must be the same in a response that takes another's place.
type Identity = (StatusCode, [Option<HeaderValue>; 4]);

fn identity<B>(response: &Response<B>) -> Identity {
    let names =
        [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::ETAG, header::LAST_MODIFIED];
    (response.status(), names.map(|name| response.headers().get(name).cloned()))
}

impl Download {
    pub(super) fn wrap(
        response: Response<Incoming>,
        ticket: Ticket,
        origin: Arc<Origin>,
        again: Option<Repeatable>,
    ) -> Response<Self> {
        // Hashing the body takes time, and only a shared connection is ever cut for another request.
        let start = again.filter(|_| ticket.may_share()).map(|request| {
            Box::new(Start { request, identity: identity(&response), given: blake3::Hasher::new() })
        });
        response.map(|body| Self { body, ticket, origin, start, first: None, resuming: None })
    }

    /// Waits briefly for the body's first part, and says if that was blocked.
    pub(super) async fn early_block(&mut self) -> Option<Error> {
        self.first = tokio::time::timeout(HEAD_DELAY, self.frame()).await.ok()?;
        let failure = self.first.as_ref()?.as_ref().err()?;
        self.ticket
            .error()
            .or(Error::find(failure))
            .filter(|error| matches!(error, Error::Blocked(_)))
            .cloned()
    }
}

impl Start {
    async fn resume(self: Box<Self>, origin: Arc<Origin>) -> Option<(Incoming, Ticket, Bytes)> {
        let (response, ticket) =
            origin.pool.send(self.request.request(), true, &Default::default()).await.ok()?.ok()?;
        let mut body =
            Some(response).filter(|response| identity(response) == self.identity)?.into_body();
        let (mut skipped, mut rest) = (blake3::Hasher::new(), Bytes::new());
        while let missing @ 1.. = self.given.count() - skipped.count() {
            rest = body.frame().await?.ok()?.into_data().ok()?;
            skipped.update(&rest.split_to(missing.min(rest.len() as u64) as usize));
        }
        (skipped.finalize() == self.given.finalize()).then_some((body, ticket, rest))
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        if self.first.is_some() {
            return Poll::Ready(self.first.take());
        }
        if let Some((resuming, _)) = &mut self.resuming {
            let resumed = ready!(resuming.as_mut().poll(cx));
            let failure = self.resuming.take().map(|(_, failure)| failure);
            let Some((body, ticket, rest)) = resumed else { return Poll::Ready(failure.map(Err)) };
            (self.body, self.ticket) = (body, ticket);
            return Poll::Ready(Some(Ok(Frame::data(rest))));
        }
        let failure = match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Err(failure)) => failure,
            other => {
                if let (Some(start), Some(Ok(frame))) = (&mut self.start, &other) {
                    start.given.update(frame.data_ref().map_or(&[], |data| data));
                }
                return Poll::Ready(other);
            }
        };
        let error = self.ticket.error().or(Error::find(&failure));
        error.into_iter().for_each(|error| self.origin.log(error));
        let may_be_innocent = matches!(error, Some(Error::Blocked(_))) && self.ticket.was_shared();
        let Some(start) = self.start.take_if(|_| may_be_innocent) else {
            return Poll::Ready(Some(Err(failure)));
        };
        self.resuming = Some((Box::pin(start.resume(self.origin.clone())), failure));
        self.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.resuming.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let held = self
            .first
            .iter()
            .flatten()
            .filter_map(Frame::data_ref)
            .map(|data| data.len() as u64)
            .sum::<u64>();
        let rest = self
            .body
            .size_hint()
            .exact()
            .filter(|_| self.resuming.is_none() && !matches!(self.first, Some(Err(_))));
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(held + rest))
    }
}

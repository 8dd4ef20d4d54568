//! A response's body on its way to the program.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bb_https::{Error, Monitor};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use hyper::Response;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep, timeout};

use super::in_flight::{InFlight, Stopped};
use super::preview::IsBlocked;
use super::resumption::{Resumed, Resumption};
use super::upstream::SiteBody;
use super::{NextFrame, Origin, SiteError};
use crate::evidence::RequestLine;

/// A response's head waits this long for the start of its body. If that is blocked, the program then
/// gets the block page, rather than a broken download.
const HEAD_DELAY: Duration = Duration::from_millis(100);

/// A response that stalls this long is requested again, if it is [worth
/// resuming](InFlight::is_worth_resuming).
const STALL_TIME: Duration = Duration::from_secs(2);

/// A response body. If another request's block cuts it, it is [resumed](Resumption) where that is safe.
pub struct Download {
    source: Source,
    origin: Arc<Origin>,
    /// What was asked for, as evidence of a block that cuts the body.
    pub(super) request: Option<Box<RequestLine>>,
    resumption: Option<Box<Resumption>>,
    /// The frame that was read during [`HEAD_DELAY`].
    first: NextFrame,
    /// After a failure: the same response on another connection, or the error for the program.
    recovery: Option<BoxFuture<'static, Result<Resumed, SiteError>>>,
}

/// The site's body, made to fail once the middlebox will not let it finish.
struct Source {
    body: SiteBody,
    /// `None` once the body has failed.
    in_flight: Option<InFlight>,
    /// See [`InFlight::survives`].
    survives: Option<MaybeDone<BoxFuture<'static, bool>>>,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Download {
    /// Waits briefly for the start of the body. Fails if the middlebox stops the request meanwhile,
    /// since the program has then received nothing of this response.
    pub(super) async fn begin(
        response: Response<SiteBody>,
        in_flight: InFlight,
        origin: &Arc<Origin>,
    ) -> Result<Response<Self>, Stopped> {
        let (head, body) = response.into_parts();
        let mut source = Source::new(body, in_flight);
        let first = std::future::poll_fn(|cx| source.poll_frame(cx, false));
        let first = timeout(HEAD_DELAY, first).await.ok().flatten();
        if let (Some(Err(_)), Some(in_flight)) = (&first, &source.in_flight)
            && let Some(stopped) = in_flight.stopped().await
        {
            return Err(stopped);
        }
        let download = Self {
            source,
            origin: origin.clone(),
            request: None,
            resumption: None,
            first,
            recovery: None,
        };
        Ok(Response::from_parts(head, download))
    }

    /// Whether another request's block can cut this download. Only then is the body worth hashing.
    pub(super) fn may_be_bystander(&self) -> bool {
        self.source.survives.is_some()
    }

    /// The monitor of the response's connection, if any rule runs on that.
    pub(super) fn monitor(&self) -> Option<Monitor> {
        self.source.in_flight.as_ref()?.monitor().cloned()
    }

    /// Tells later whether the request or its response has been blocked.
    pub(super) fn is_blocked(&self) -> IsBlocked {
        let request = self.monitor().zip(self.source.in_flight.as_ref().map(|own| own.number));
        Box::new(|| {
            request.and_then(|(monitor, number)| monitor.interruption()?.involves(number))
                == Some(true)
        })
    }

    pub(super) fn allow_resumption(&mut self, resumption: Resumption) {
        self.resumption = Some(resumption.into());
    }

    fn recover(&mut self, error: SiteError) -> BoxFuture<'static, Result<Resumed, SiteError>> {
        let in_flight = self.source.in_flight.take();
        let resumption = self.resumption.take();
        let (origin, request) = (self.origin.clone(), self.request.clone());
        Box::pin(async move {
            let Some(in_flight) = in_flight else { return Err(error) };
            let cause = match (in_flight.stopped().await, resumption) {
                (Some(Stopped::Bystander(bystander)), Some(resumption)) if bystander.may_repeat => {
                    match resumption.resume(&origin.upstream).await {
                        Some(resumed) => return Ok(resumed),
                        None => bystander.cause.into(),
                    }
                }
                (Some(Stopped::Bystander(bystander)), _) => {
                    origin.record(bystander.suspected_block(), request.as_deref());
                    bystander.cause.into()
                }
                (Some(Stopped::Blocked(cause)), _) => {
                    if let Error::Blocked(block) = cause {
                        origin.record(Some(block), request.as_deref());
                    }
                    cause.into()
                }
                (None, _) => in_flight.error().cloned().map_or(error, SiteError::from),
            };
            origin.log(&format_args!("a response was cut: {cause}"));
            Err(cause)
        })
    }
}

impl Source {
    fn new(body: SiteBody, in_flight: InFlight) -> Self {
        let survives =
            in_flight.may_be_bystander().then(|| maybe_done(in_flight.survives().boxed()));
        Self { body, in_flight: Some(in_flight), survives, stall: None }
    }

    /// Polls the body. With `may_stall`, also fails if the body stalls after uploads were stopped.
    fn poll_frame(&mut self, cx: &mut Context<'_>, may_stall: bool) -> Poll<NextFrame> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            self.stall = None;
            if let (Some(in_flight), Some(Ok(frame))) = (&self.in_flight, &frame) {
                in_flight.count_read(frame.data_ref().map_or(0, Bytes::len));
            }
            return Poll::Ready(frame);
        }
        let Some(survives) = &mut self.survives else { return Poll::Pending };
        ready!(survives.poll_unpin(cx));
        if Pin::new(survives).output_mut() == Some(&mut true) {
            if !may_stall {
                return Poll::Pending;
            }
            loop {
                ready!(
                    self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_TIME))).poll_unpin(cx)
                );
                self.stall = None;
                if self.in_flight.as_ref().is_none_or(InFlight::is_worth_resuming) {
                    break;
                }
            }
        }
        Poll::Ready(Some(Err(Error::Cut.into())))
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = SiteError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let next = if let Some(recovery) = &mut self.recovery {
            let recovered = ready!(recovery.poll_unpin(cx));
            self.recovery = None;
            let Resumed { body, in_flight, rest, resumption } = recovered?;
            self.source = Source::new(body, in_flight);
            self.resumption = Some(resumption);
            Some(Ok(Frame::data(rest)))
        } else if self.first.is_some() {
            self.first.take()
        } else {
            let may_stall = self.resumption.is_some();
            ready!(self.source.poll_frame(cx, may_stall))
        };
        match next {
            Some(Err(error)) => {
                self.recovery = Some(self.recover(error));
                self.poll_frame(cx)
            }
            next => {
                if let (Some(resumption), Some(Ok(frame))) = (&mut self.resumption, &next) {
                    resumption.record_delivered(frame.data_ref().map_or(&[], |data| data));
                }
                Poll::Ready(next)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.recovery.is_none() && self.source.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let held = match &self.first {
            Some(Err(_)) => return SizeHint::default(),
            Some(Ok(frame)) => frame.data_ref().map_or(0, Bytes::len),
            None => 0,
        };
        let rest = self.source.body.size_hint().exact().filter(|_| self.recovery.is_none());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(held as u64 + rest))
    }
}

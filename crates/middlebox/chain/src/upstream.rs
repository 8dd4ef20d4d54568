//! Connections to one proxy or site: one that HTTP/2 requests share, or any number for HTTP/1.

use std::sync::Arc;

use bb_web::http::Sender;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Method, Uri};
use parking_lot::Mutex;

use crate::Channel;
use crate::body::{self, Body, Held, Request, Response};
use crate::limits::MAX_IDLE;

#[derive(Default)]
pub struct Upstream(Arc<Mutex<Vec<Sender<Body>>>>);

pub enum Failure<E> {
    Unconnected(E),
    Unanswered(hyper::Error),
}

impl Upstream {
    /// Adds an unused connection to the pool.
    pub async fn adopt(&self, channel: Channel) -> hyper::Result<()> {
        let sender = Sender::start(channel.io, channel.is_http2).await?;
        self.0.lock().push(sender);
        Ok(())
    }

    /// Sends a request. If a pooled connection fails, retries on a new one when that is safe: the
    /// request never left, or `spare` has its body and the peer ignored it or `may_repeat` agrees.
    pub async fn send<E>(
        &self,
        (mut head, body): (Parts, Body),
        (spare, may_repeat): (Option<Held>, impl FnOnce() -> bool),
        connect: impl Future<Output = Result<Channel, E>>,
    ) -> Result<Response, Failure<E>> {
        set_framing(&mut head, &body);
        let mut request = Request::from_parts(head.clone(), body);
        if let Some(sender) = self.checkout() {
            let (error, unsent) = match self.try_on(sender, request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let body = unsent.or_else(|| {
                spare.filter(|_| is_unprocessed(&error) || may_repeat()).map(Held::into_body)
            });
            request = Request::from_parts(head, body.ok_or(Failure::Unanswered(error))?);
        }
        let Channel { io, is_http2 } = connect.await.map_err(Failure::Unconnected)?;
        let sender = Sender::start(io, is_http2).await.map_err(Failure::Unanswered)?;
        if let Sender::Http2(shared) = &sender {
            *self.0.lock() = vec![Sender::Http2(shared.clone())];
        }
        self.try_on(sender, request).await.map_err(|(error, _)| Failure::Unanswered(error))
    }

    fn checkout(&self) -> Option<Sender<Body>> {
        let mut open = self.0.lock();
        open.retain(|sender| match sender {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) => !sender.is_closed(),
        });
        match open.last()? {
            Sender::Http2(shared) => Some(Sender::Http2(shared.clone())),
            Sender::Http1(_) => open.pop(),
        }
    }

    async fn try_on(
        &self,
        sender: Sender<Body>,
        mut request: Request,
    ) -> Result<Response, (hyper::Error, Option<Body>)> {
        let sent = match sender {
            Sender::Http2(mut sender) => {
                for_http2(&mut request);
                sender.try_send_request(request).await
            }
            Sender::Http1(mut sender) => {
                let sent = sender.try_send_request(request).await;
                let open = Arc::downgrade(&self.0);
                tokio::spawn(async move {
                    if let (Ok(()), Some(open)) = (sender.ready().await, open.upgrade()) {
                        let mut open = open.lock();
                        open.truncate(MAX_IDLE - 1);
                        open.push(Sender::Http1(sender));
                    }
                });
                sent
            }
        };
        sent.map(|response| response.map(body::incoming)).map_err(|mut failure| {
            let unsent = failure.take_message().map(Request::into_body);
            (failure.into_error(), unsent)
        })
    }
}

/// Whether the site has said that it did nothing with the request (RFC 9113, section 8.7).
fn is_unprocessed(error: &hyper::Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

/// Sets the framing headers. hyper omits a length of 0, which proxies want, and drops a `GET`'s
/// body of unknown length.
fn set_framing(head: &mut Parts, body: &Body) {
    let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&head.method);
    match hyper::body::Body::size_hint(body).exact() {
        _ if head.headers.contains_key(CONTENT_LENGTH) => None,
        Some(0) if !expects_body => None,
        Some(len) => head.headers.insert(CONTENT_LENGTH, len.into()),
        None => head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
}

/// Moves the host from its header to the target.
fn for_http2(request: &mut Request) {
    let host = request.headers_mut().remove(HOST);
    let mut parts = request.uri().clone().into_parts();
    parts.scheme = Some(hyper::http::uri::Scheme::HTTPS);
    parts.authority = host.and_then(|host| host.as_bytes().try_into().ok());
    if let Ok(uri) = Uri::from_parts(parts) {
        *request.uri_mut() = uri;
    }
}

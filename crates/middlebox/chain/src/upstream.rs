//! Sends requests to one proxy or site, and retries those that a reused connection has lost.

use bb_web::http::{start_http1, start_http2};
use bb_web::pool::{Pool, Sender};
use hyper::client::conn::http2::SendRequest;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Method, Uri};

use crate::Channel;
use crate::body::{self, Body, Held, Request, Response};

#[derive(Default)]
pub struct Upstream(Pool<Body, SendRequest<Body>, ()>);

type Connection = Sender<Body, SendRequest<Body>>;

pub enum Failure<E> {
    Unconnected(E),
    Unanswered(hyper::Error),
}

impl Upstream {
    /// Adds an unused connection to the pool.
    pub async fn adopt(&self, channel: Channel) -> hyper::Result<()> {
        self.0.insert(start(channel).await?, ());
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
        let pooled = self.0.http2(|sender, ()| !sender.is_closed()).or_else(|| self.0.take_http1());
        if let Some((sender, ())) = pooled {
            let (error, unsent) = match self.try_on(sender, request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let body = unsent.or_else(|| {
                spare.filter(|_| is_unprocessed(&error) || may_repeat()).map(Held::into_body)
            });
            request = Request::from_parts(head, body.ok_or(Failure::Unanswered(error))?);
        }
        let channel = connect.await.map_err(Failure::Unconnected)?;
        let sender = start(channel).await.map_err(Failure::Unanswered)?;
        if let Sender::Http2(shared) = &sender {
            self.0.insert(Sender::Http2(shared.clone()), ());
        }
        self.try_on(sender, request).await.map_err(|(error, _)| Failure::Unanswered(error))
    }

    async fn try_on(
        &self,
        sender: Connection,
        mut request: Request,
    ) -> Result<Response, (hyper::Error, Option<Body>)> {
        let sent = match sender {
            Sender::Http2(mut sender) => {
                for_http2(&mut request);
                sender.try_send_request(request).await
            }
            Sender::Http1(sender) => self.0.send_http1(sender, (), request).await,
        };
        sent.map(|response| response.map(body::incoming)).map_err(|mut failure| {
            let unsent = failure.take_message().map(Request::into_body);
            (failure.into_error(), unsent)
        })
    }
}

async fn start(Channel { io, is_http2 }: Channel) -> hyper::Result<Connection> {
    match is_http2 {
        true => start_http2(io).await.map(Sender::Http2),
        false => start_http1(io).await.map(Sender::Http1),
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

//! Sends requests to one proxy or site, and retries those that a reused connection has lost.

use std::sync::atomic::{AtomicBool, Ordering};

use bb_web::holding_relay::start;
use bb_web::http::Unprocessed;
use bb_web::pool::{Pool, Sender};
use bb_web::rewrite;
use hyper::Uri;
use hyper::client::conn::http2::SendRequest;
use hyper::header::HOST;
use hyper::http::request::Parts;

use crate::Channel;
use crate::body::{self, Body, Request, Response};

/// How often a request is sent again, each time on a new connection.
const MAX_REPEATS: usize = 2;

#[derive(Default)]
pub struct Upstream {
    pool: Pool<Body, SendRequest<Body>, ()>,
    /// Whether the site has said over HTTP/2 that it wants HTTP/1.1.
    needs_http1: AtomicBool,
}

type Connection = Sender<Body, SendRequest<Body>>;

pub enum Failure<E> {
    Unconnected(E),
    Unanswered(hyper::Error),
}

impl Upstream {
    /// Adds an unused connection to the pool.
    pub async fn adopt(&self, channel: Channel) -> hyper::Result<()> {
        self.pool.insert(start(channel).await?, ());
        Ok(())
    }

    /// Sends a request. If a pooled connection fails, retries on a new one when that is safe: the
    /// request never left, or `spare` gives its body again and the peer ignored it or `may_repeat` agrees.
    /// `connect` is told whether it may choose HTTP/2.
    pub async fn send<E, F: Future<Output = Result<Channel, E>>>(
        &self,
        (head, mut body): (Parts, Body),
        (spare, may_repeat): (impl Fn() -> Option<Body>, impl Fn() -> bool),
        connect: impl Fn(bool) -> F,
    ) -> Result<Response, Failure<E>> {
        let allows_http2 = || !self.needs_http1.load(Ordering::Relaxed);
        let mut pooled = self.pool.take(|sender| !sender.is_closed() && allows_http2()).await;
        let mut repeats = 0..MAX_REPEATS;
        loop {
            let is_reuse = pooled.is_some();
            let sender = match pooled.take() {
                Some(sender) => sender,
                None => self
                    .open(connect(allows_http2()).await.map_err(Failure::Unconnected)?)
                    .await
                    .map_err(Failure::Unanswered)?,
            };
            let mut request = Request::from_parts(head.clone(), body);
            rewrite::set_framing(&mut request);
            let (error, unsent) = match self.try_on(sender, request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let unprocessed = Unprocessed::by(&error);
            self.needs_http1
                .fetch_or(unprocessed == Some(Unprocessed::NeedsHttp1), Ordering::Relaxed);
            let is_safe = unprocessed.is_some() || (is_reuse && may_repeat());
            let copy = || is_safe.then(&spare)?;
            let again =
                unsent.filter(|_| is_reuse).or_else(copy).filter(|_| repeats.next().is_some());
            body = again.ok_or(Failure::Unanswered(error))?;
        }
    }

    async fn open(&self, channel: Channel) -> hyper::Result<Connection> {
        let sender = start(channel).await?;
        if let Sender::Http2(shared) = &sender {
            self.pool.insert(Sender::Http2(shared.clone()), ());
        }
        Ok(sender)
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
            Sender::Http1(sender) => self.pool.send_http1(sender, (), request).await,
        };
        sent.map(|response| response.map(body::incoming)).map_err(|mut failure| {
            let unsent = failure.take_message().map(Request::into_body);
            (failure.into_error(), unsent)
        })
    }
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

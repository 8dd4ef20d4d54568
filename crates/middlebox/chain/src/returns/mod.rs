//! The return port, where proxies hand requests back.
//!
//! A request's token is 128 random bits. It is good for one return, while its proxy has not answered.

#[cfg_attr(not(target_os = "linux"), path = "siblings_elsewhere.rs")]
mod siblings;

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bb_net::{ConnectionLimiter, Transport};
use bb_page::Page;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::body::{self, Request, Response};
use crate::limits::RETURN_TIMEOUT;
use crate::sanitation::headers::{self, TOKEN};

type Token = [u8; 16];

/// Names the process that has issued a token. It follows the token in its header.
type Issuer = [u8; 8];

/// The requests that proxies have not yet handed back, by token. Clones share them.
#[derive(Clone, Default)]
pub struct Returns(Arc<Shared>);

struct Shared {
    pending: Mutex<HashMap<Token, OnReturn>>,
    issuer: Issuer,
    limiter: ConnectionLimiter,
    is_closing: watch::Sender<bool>,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            pending: Mutex::default(),
            issuer: bb_manifest::random(),
            limiter: ConnectionLimiter::default(),
            is_closing: watch::Sender::new(false),
        }
    }
}

/// What to do when a token comes back: answer a health check, or continue along the chain.
pub enum OnReturn {
    Probe,
    Request(Box<dyn FnOnce(Request) -> BoxFuture<'static, Response> + Send>),
}

/// Keeps a token valid until this is dropped.
pub struct TokenGuard {
    returns: Returns,
    token: Token,
}

impl Returns {
    /// Serves the return port, which refuses any request without a valid token.
    pub async fn serve(self, listener: TcpListener) {
        let limiter = self.0.limiter.clone();
        let answer = move |socket, _| {
            let mut is_closing = self.0.is_closing.subscribe();
            let closing = async move { _ = is_closing.wait_for(|&is_closing| is_closing).await };
            // A response that fails must not look whole, even to a proxy that speaks HTTP/1.0.
            self.clone().answer(bb_web::LocalSocket::new(socket, Duration::ZERO), closing)
        };
        limiter.run(listener, answer).await;
    }

    /// Also takes this process's requests from others that share its return port, as during a restart.
    pub fn serve_siblings(&self) -> std::io::Result<()> {
        siblings::listen(self)
    }

    /// Closes each connection to the return port once it is between requests. Ready when none is left.
    pub async fn close(&self) {
        self.0.is_closing.send_replace(true);
        while self.0.limiter.count() > 0 {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Writes a new token into `headers`.
    pub(crate) fn issue(&self, on_return: OnReturn, headers: &mut HeaderMap) -> TokenGuard {
        let token = bb_manifest::random();
        self.0.pending.lock().insert(token, on_return);
        let text = hex::encode(token) + &hex::encode(self.0.issuer);
        headers.extend(HeaderValue::try_from(text).map(|value| (TOKEN, value)));
        TokenGuard { returns: self.clone(), token }
    }

    /// Serves one connection, which takes no further request once `closing` is ready.
    async fn answer(self, socket: impl Transport, closing: impl Future<Output = ()>) {
        let service = service_fn(move |request| {
            let returns = self.clone();
            async move { Ok::<_, Infallible>(returns.respond(request).await) }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(RETURN_TIMEOUT);
        server.preserve_header_case(true).title_case_headers(true);
        server.max_headers(bb_web::MAX_HEADERS);
        let mut serving = pin!(server.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            _ = &mut serving => return,
            () = closing => serving.as_mut().graceful_shutdown(),
        }
        _ = serving.await;
    }

    async fn respond(&self, request: hyper::Request<Incoming>) -> Response {
        let request = request.map(body::incoming);
        let Some((token, issuer)) = read_token(request.headers()) else { return refusal() };
        if issuer != self.0.issuer {
            return siblings::forward(issuer, request).await.unwrap_or_else(refusal);
        }
        let on_return = self.0.pending.lock().remove(&token);
        match on_return {
            Some(OnReturn::Probe) => {
                let mut response = Response::new(body::full("back\n"));
                headers::set(response.headers_mut(), CACHE_CONTROL, "no-store");
                response
            }
            Some(OnReturn::Request(resume)) => resume(request).await,
            None => refusal(),
        }
    }
}

impl TokenGuard {
    pub fn has_returned(&self) -> bool {
        !self.returns.0.pending.lock().contains_key(&self.token)
    }

    /// Invalidates the token, and returns whether it had already come back.
    pub fn revoke(&self) -> bool {
        let on_return = self.returns.0.pending.lock().remove(&self.token);
        on_return.is_none()
    }
}

impl Drop for TokenGuard {
    fn drop(&mut self) {
        self.revoke();
    }
}

fn read_token(headers: &HeaderMap) -> Option<(Token, Issuer)> {
    let bytes = hex::decode(headers.get(TOKEN)?).ok()?;
    let (token, issuer) = bytes.split_first_chunk()?;
    Some((*token, issuer.try_into().ok()?))
}

fn refusal() -> Response {
    let cause =
        "This port takes only requests that the gateway has handed to a function, each once.";
    let page = Page::of_gateway(StatusCode::FORBIDDEN, "This is not a proxy", cause);
    page.to_response(false).map(body::of_page)
}

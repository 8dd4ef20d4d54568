//! The return port, where proxies hand requests back.
//!
//! A request's token is 128 random bits. It is good for one return, while its proxy has not answered.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use bb_net::ConnectionLimiter;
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

use crate::body::{self, Request, Response};
use crate::limits::RETURN_TIMEOUT;
use crate::sanitation::headers::{self, TOKEN};

type Token = [u8; 16];

/// The requests that proxies have not yet handed back, by token. Clones share them.
#[derive(Clone, Default)]
pub struct Returns(Arc<Mutex<HashMap<Token, OnReturn>>>);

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
        let service = service_fn(move |request| {
            let returns = self.clone();
            async move { Ok::<_, Infallible>(returns.respond(request).await) }
        });
        let answer = move |socket, _| {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(RETURN_TIMEOUT);
            server.preserve_header_case(true).title_case_headers(true);
            server.max_headers(bb_web::MAX_HEADERS);
            // A response that fails must not look whole, even to a proxy that speaks HTTP/1.0.
            let socket = bb_web::LocalSocket::new(socket, std::time::Duration::ZERO);
            let serving = server.serve_connection(TokioIo::new(socket), service.clone());
            async { _ = serving.await }
        };
        ConnectionLimiter::default().run(listener, answer).await;
    }

    /// Writes a new token into `headers`.
    pub(crate) fn issue(&self, on_return: OnReturn, headers: &mut HeaderMap) -> TokenGuard {
        let token = bb_manifest::random();
        self.0.lock().insert(token, on_return);
        headers.extend(HeaderValue::try_from(hex::encode(token)).map(|value| (TOKEN, value)));
        TokenGuard { returns: self.clone(), token }
    }

    async fn respond(&self, request: hyper::Request<Incoming>) -> Response {
        let token = request.headers().get(TOKEN).and_then(|text| hex::FromHex::from_hex(text).ok());
        let on_return = token.and_then(|token: Token| self.0.lock().remove(&token));
        match on_return {
            Some(OnReturn::Probe) => {
                let mut response = Response::new(body::full("back\n"));
                headers::set(response.headers_mut(), CACHE_CONTROL, "no-store");
                response
            }
            Some(OnReturn::Request(resume)) => resume(request.map(body::incoming)).await,
            None => {
                let cause = "This port takes only requests that the gateway has handed to a function, each once.";
                let page = Page::of_gateway(StatusCode::FORBIDDEN, "This is not a proxy", cause);
                page.to_response(false).map(body::of_page)
            }
        }
    }
}

impl TokenGuard {
    pub fn has_returned(&self) -> bool {
        !self.returns.0.lock().contains_key(&self.token)
    }

    /// Invalidates the token, and returns whether it had already come back.
    pub fn revoke(&self) -> bool {
        let on_return = self.returns.0.lock().remove(&self.token);
        on_return.is_none()
    }
}

impl Drop for TokenGuard {
    fn drop(&mut self) {
        self.revoke();
    }
}

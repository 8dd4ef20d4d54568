//! The last hop of a chain, which sends the request to the site.

use std::sync::Arc;

use bb_page::Page;
use bb_web::replay::Replay;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, StatusCode, header};
use parking_lot::Mutex;

use super::{Exchange, cut_short, not_loaded};
use crate::body::{self, Held, Request, Response};
use crate::limits::MAX_REPLAYED;
use crate::sanitation::{coding, headers, integrity};
use crate::upstream::{Failure, Upstream};
use crate::{Channel, ClientConnection, Site};

/// The site of one client connection. Connections to it serve no other client.
pub struct Origin {
    pub site: Site,
    pub client: Arc<dyn ClientConnection>,
    /// The two sides of a WebSocket, once the client has been told of it.
    pub upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
    upstream: Upstream,
}

/// The parts of the site's response that bypass the functions on their way to the client.
#[derive(Default)]
pub struct Bypassed {
    /// The site's own headers of the kinds that proxies add, such as `Via`.
    pub site_proxy_headers: HeaderMap,
    /// The site's 101 response to a WebSocket upgrade, which few functions could pass on.
    pub switched: Option<Response>,
}

impl Origin {
    pub async fn new(site: Site, first: Channel, client: Arc<dyn ClientConnection>) -> Self {
        let upstream = Upstream::default();
        // If it has failed already, the first request makes another.
        _ = upstream.adopt(first).await;
        Self { site, client, upgrade: Mutex::default(), upstream }
    }

    pub async fn send(&self, exchange: &Exchange, request: Request) -> Result<Response, Page> {
        let (mut head, body) = request.into_parts();
        headers::clean(&mut head.headers);
        coding::ask_for_decodable(&mut head.headers);
        if exchange.wants_websocket {
            headers::set(&mut head.headers, header::CONNECTION, "Upgrade");
            headers::set(&mut head.headers, header::UPGRADE, "websocket");
        }
        let (is_head, is_idempotent) = (head.method == Method::HEAD, head.method.is_idempotent());
        let held = Held::gather(body).await.map_err(|_| cut_short())?;
        let upload = Replay::new(held.into_body(), MAX_REPLAYED);
        let source = upload.source();
        let again = (|| source.rewind().map(Replay::boxed_unsync), || is_idempotent);
        let connect = |allows_http2| self.client.connect(allows_http2);
        let sent = self.upstream.send((head, upload.boxed_unsync()), again, connect).await;
        source.settle();
        let mut response = sent.map_err(|failure| match failure {
            Failure::Unconnected(page) => page,
            Failure::Unanswered(cause) => self.no_response(bb_web::http::root_cause(&cause)),
        })?;

        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            if !exchange.wants_websocket {
                return Err(self.no_response(&"it changed to another protocol unasked"));
            }
            exchange.bypassed.lock().switched = Some(response);
            response = Response::new(body::full(""));
            *response.status_mut() = StatusCode::NO_CONTENT;
            headers::set(response.headers_mut(), header::CACHE_CONTROL, "no-store");
            return Ok(response);
        }
        exchange.bypassed.lock().site_proxy_headers = headers::clean(response.headers_mut());
        headers::remove_pins(response.headers_mut());
        *response.version_mut() = hyper::Version::HTTP_11;
        if exchange.chain.functions.is_empty() {
            return Ok(response);
        }
        let response = coding::decode(response, is_head, &[])?;
        Ok(if exchange.chain.changes_content() { integrity::remove(response) } else { response })
    }

    fn no_response(&self, cause: &dyn std::fmt::Display) -> Page {
        not_loaded(format!("{} gave no valid HTTP response: {cause}.", self.site.target))
    }
}

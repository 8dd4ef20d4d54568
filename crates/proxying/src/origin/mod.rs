//! Sends a program's requests on to one site.

mod download;
mod pool;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bb_https::{Error, Progress, Target};
use bb_web::{Page, rewrite};
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Version};

use crate::page;
use crate::proxy::Running;
use download::Download;
use pool::{Pool, Ticket};

/// An idempotent request's body is held, so that it can be sent again, if it states no more than this.
const MAX_HELD_UPLOAD: u64 = 64 * 1024;

/// How long a browser waits for a preparation before it is shown the progress.
const PATIENCE: Duration = Duration::from_secs(2);

type Upload = Either<Incoming, Full<Bytes>>;

pub type Reply = Response<Either<Download, Full<Bytes>>>;

/// Where a program is going.
#[derive(Clone, PartialEq)]
pub struct Site {
    pub target: Target,
    /// The name that its certificate must have, or `None` for no TLS.
    pub name: Option<String>,
    /// Whether it is on this machine, and reached directly.
    pub is_local: bool,
}

pub struct Origin {
    pool: Pool,
}

/// A request that may be sent more than once.
struct Repeatable {
    head: Parts,
    body: Bytes,
}

impl Origin {
    pub fn new(proxy: Arc<Running>, site: Site) -> Self {
        Self { pool: Pool::new(proxy, site) }
    }

    pub fn site(&self) -> &Site {
        &self.pool.site
    }

    pub async fn respond(self: Arc<Self>, mut request: Request<Incoming>) -> Reply {
        let wants_html = rewrite::wants_html(request.headers());
        let upgrade = hyper::upgrade::on(&mut request);
        rewrite::keep_inspectable(request.headers_mut());
        let (may_wait, has_left) =
            (wants_html && request.method() == Method::GET, AtomicBool::new(false));
        let sent = tokio::select! {
            sent = self.send(request, &has_left) => sent,
            progress = self.held_up(&has_left), if may_wait => {
                return page::preparing(progress).map(Either::Right);
            }
        };
        let (mut response, ticket, again) = match sent {
            Ok(answered) => answered,
            Err(page) => return page.to_response(wants_html).map(Either::Right),
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(bb_web::http::splice(upgrade, hyper::upgrade::on(&mut response)));
        }
        // Then hyper chunks a body of unknown length, so that the program can see a cut.
        *response.version_mut() = Version::HTTP_11;
        let mut response = Download::wrap(response, ticket, self.clone(), again);
        match response.body_mut().early_block().await {
            Some(block) => {
                page::for_error(&block, self.site(), self.pool.proxy.router.client().privacy())
                    .to_response(wants_html)
                    .map(Either::Right)
            }
            None => response.map(Either::Left),
        }
    }

    /// Ready if a request waits long for a preparation. One that has left must not be made again.
    async fn held_up(&self, has_left: &AtomicBool) -> Progress {
        loop {
            tokio::time::sleep(PATIENCE).await;
            if has_left.load(Ordering::Relaxed) || self.site().name.is_none() {
                return std::future::pending().await;
            }
            if let Some(progress) = self.pool.proxy.preparing.awaited() {
                return progress;
            }
        }
    }

    async fn send(
        &self,
        request: Request<Incoming>,
        has_left: &AtomicBool,
    ) -> Result<(Response<Incoming>, Ticket, Option<Repeatable>), Page> {
        let (head, body) = request.into_parts();
        let is_held = head.method.is_idempotent()
            && (body.is_end_stream()
                || body.size_hint().upper().is_some_and(|len| len <= MAX_HELD_UPLOAD));
        let (mut request, again) = if is_held {
            let body = body
                .collect()
                .await
                .map_err(|_| page::bad_request("Its body was cut short."))?
                .to_bytes();
            let again = Repeatable { head, body };
            (again.request(), Some(again))
        } else {
            (Request::from_parts(head, Either::Left(body)), None)
        };
        let mut is_alone = false;
        loop {
            let failure = match self
                .pool
                .send(request, is_alone, has_left)
                .await
                .map_err(|error| self.page(&error))?
            {
                Ok((response, ticket)) => return Ok((response, ticket, again)),
                Err(failure) => failure,
            };
            let error = failure.ticket.error().or(Error::find(&failure.error));
            let is_blocked = matches!(error, Some(Error::Blocked(_)));
            // A block ends all of a connection's requests, and doesn't say for which it was. Or the
            // site may have closed an idle connection just as the request left.
            let may_retry =
                if is_blocked { failure.ticket.was_shared() } else { failure.ticket.is_reuse };
            request = match (failure.unsent, &again, error) {
                (Some(unsent), ..) if failure.ticket.is_reuse => unsent,
                (_, Some(again), _) if may_retry => again.request(),
                (.., Some(error)) => {
                    return Err(page::shared(self.page(error), is_blocked && may_retry));
                }
                (.., None) => return Err(page::bad_response(&failure.error, &self.site().target)),
            };
            // A connection of its own is neither shared nor reused, so this is the last try.
            is_alone = true;
        }
    }

    fn page(&self, error: &Error) -> Page {
        self.log(error);
        page::for_error(error, self.site(), self.pool.proxy.router.client().privacy())
    }

    fn log(&self, error: &Error) {
        tracing::warn!(
            "{}: {}",
            self.site().target,
            error.to_string().replace(char::is_control, " ")
        );
    }
}

impl Repeatable {
    fn request(&self) -> Request<Upload> {
        Request::from_parts(self.head.clone(), Either::Right(self.body.clone().into()))
    }
}

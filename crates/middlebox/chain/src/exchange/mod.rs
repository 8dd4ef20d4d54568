//! Passes one request along its chain, and its response back. Each hop calls `Exchange::advance`
//! for the rest of the chain, so the response returns through the same functions in reverse.

mod icap;
mod origin;
mod proxy;
mod timer;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bb_classifier::Kind;
use bb_inspector::Error;
use bb_page::Page;
use futures_util::future::BoxFuture;
use hyper::StatusCode;
use parking_lot::Mutex;

use crate::body::{self, Request, Response};
use crate::icap::{Service, SharedValues};
use crate::{Chain, Event, Function};
pub use origin::{Bypassed, Origin};
pub use proxy::has_mark;
use timer::Timer;

pub struct Exchange {
    pub origin: Arc<Origin>,
    pub chain: Arc<Chain>,
    pub wants_html: bool,
    pub wants_websocket: bool,
    pub bypassed: Mutex<Bypassed>,
    pub icap_values: Mutex<SharedValues>,
    /// Whether a body broke off on its way to a function.
    pub is_cut: AtomicBool,
}

/// A function failed. `kept` is the original message, if that can still go on without it.
pub struct HopError<T> {
    pub cause: String,
    pub kept: Option<T>,
}

impl<T> HopError<T> {
    pub fn new(cause: impl Display, kept: Option<T>) -> Self {
        Self { cause: cause.to_string(), kept }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> HopError<U> {
        HopError { cause: self.cause, kept: self.kept.map(change) }
    }
}

impl Exchange {
    /// Passes a request to the `nth` function, or past the last one to the site. Between two hops,
    /// a request has only a path as its target, and neither message has hop-by-hop headers.
    pub fn advance(self: Arc<Self>, nth: usize, request: Request) -> BoxFuture<'static, Response> {
        Box::pin(async move {
            let Some(function) = self.chain.functions.get(nth) else {
                let sent = self.origin.send(&self, request).await;
                return sent.unwrap_or_else(|page| self.page_response(&page));
            };
            let outcome = match (function.health().await, &function.declared.kind) {
                (Err(cause), _) => Err(HopError::new(cause, Some(request))),
                (Ok(options), Kind::Icap(address, path)) => {
                    let service = Service { address, path };
                    let hop = icap::Hop { exchange: &self, function, service, options };
                    hop.pass(nth + 1, request).await
                }
                (Ok(_), _) => proxy::pass(&self, function, nth + 1, request).await,
            };
            match outcome.map_err(|error| self.recover(function, error)) {
                Ok(response) => response,
                Err(Ok(request)) => self.advance(nth + 1, request).await,
                Err(Err(page)) => self.page_response(&page),
            }
        })
    }

    /// Logs a function's failure. Returns the message if it may go on, or else an error page.
    pub fn recover<T>(&self, function: &Function, error: HopError<T>) -> Result<T, Page> {
        let HopError { cause, kept } = error;
        if self.is_cut.load(Ordering::Relaxed) {
            return Err(cut_short());
        }
        let kept = kept.filter(|_| function.may_be_skipped());
        let event = if kept.is_some() { Event::Skipped(&cause) } else { Event::Failed(&cause) };
        let is_logged = self.report(&function.declared.name, event).is_ok();
        kept.filter(|_| is_logged).ok_or_else(check_failed)
    }

    /// The page for a body that failed on its way back from a function.
    pub fn failure_response(&self) -> Response {
        let is_cut = self.is_cut.load(Ordering::Relaxed);
        self.page_response(&if is_cut { cut_short() } else { check_failed() })
    }

    pub fn report(&self, function: &str, event: Event<'_>) -> Result<(), Error> {
        self.origin.client.report(function, event)
    }

    pub fn page_response(&self, page: &Page) -> Response {
        if page.status == StatusCode::BAD_GATEWAY {
            self.origin.client.report_bad_gateway(&page.paragraphs.join(" "));
        }
        page.to_response(self.wants_html).map(body::of_page)
    }
}

fn check_failed() -> Page {
    let cause = "This network checks traffic to this site, and one of its checks is not working. Try again later, or tell the network's operator.";
    Page::of_gateway(StatusCode::SERVICE_UNAVAILABLE, "Blocked, as it could not be checked", cause)
}

pub fn cut_short() -> Page {
    not_loaded("A message broke off before its end, or its encoding is damaged.")
}

fn not_loaded(cause: impl Into<String>) -> Page {
    Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause)
}

//! Tracks one request on a connection, and works out what the middlebox's verdict means for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bb_address::Target;
use bb_https::{Block, Delivery, Error, Interruption, Monitor};
use bb_page::Page;

use super::http2::STREAM_WINDOW;
use crate::error_pages;
use crate::routing::Route;

/// What the requests on one connection share.
pub struct Usage {
    /// `None` if no rule runs on the connection.
    pub monitor: Option<Monitor>,
    /// The version of the connection's rules, unless it is direct.
    pub rules_version: Option<u64>,
    pub route: Option<Route>,
    pub made: Instant,
    started: AtomicU64,
    ended: AtomicU64,
    /// Bytes of responses that have been read since the connection stopped taking requests.
    read_late: AtomicU64,
}

/// A request on a connection, until its response has ended.
pub struct InFlight {
    usage: Arc<Usage>,
    /// The number by which a block names the request.
    pub number: u64,
    /// How many requests on the connection had ended when this one began. `None` in HTTP/1.
    ended_before: Option<u64>,
}

/// Why the middlebox did not let a request finish.
pub enum Stopped {
    /// The block is for this request or its response.
    Blocked(Error),
    /// The block is for another request on its connection, or the rules have changed.
    Bystander(Bystander),
}

pub struct Bystander {
    pub cause: Error,
    pub delivery: Delivery,
    /// See [`Interruption::allows_repeat`].
    pub may_repeat: bool,
    /// Whether the middlebox could not tell which request the block is for.
    pub is_suspect: bool,
}

impl Bystander {
    /// The page for a bystander that could not be sent again.
    pub fn page(&self, may_have_arrived: bool, site: &Target) -> Page {
        let cause = match &self.cause {
            Error::Blocked(block) if self.is_suspect => format!(
                "The network stopped the connection to {site}, for this request or for another one on it (reference {}).",
                block.reference
            ),
            Error::Blocked(block) => format!(
                "The network stopped the connection to {site}, because of another request on it (reference {}).",
                block.reference
            ),
            _ => format!(
                "The connection to {site} was closed, because the network's rules have changed."
            ),
        };
        Page {
            block: self.suspected_block().map(Box::new),
            ..error_pages::interrupted(cause, may_have_arrived)
        }
    }

    /// The block, if it may be for this request after all.
    pub fn suspected_block(&self) -> Option<Block> {
        if let (Error::Blocked(block), true) = (&self.cause, self.is_suspect) {
            Some(*block)
        } else {
            None
        }
    }
}

impl Usage {
    pub fn new(
        monitor: Option<Monitor>,
        rules_version: Option<u64>,
        route: Option<Route>,
    ) -> Arc<Self> {
        let made = Instant::now();
        Arc::new(Self {
            monitor,
            rules_version,
            route,
            made,
            started: 0.into(),
            ended: 0.into(),
            read_late: 0.into(),
        })
    }
}

impl InFlight {
    /// Starts to track the next request on an HTTP/1 connection.
    pub fn http1(usage: &Arc<Usage>) -> Self {
        let number = usage.started.fetch_add(1, Ordering::Relaxed);
        Self { usage: usage.clone(), number, ended_before: None }
    }

    /// Starts to track request `number` on an HTTP/2 connection.
    pub fn http2(usage: &Arc<Usage>, number: u64) -> Self {
        usage.started.fetch_add(1, Ordering::Relaxed);
        let ended_before = Some(usage.ended.load(Ordering::Relaxed));
        Self { usage: usage.clone(), number, ended_before }
    }

    /// Whether an earlier request has been on the connection.
    pub fn is_reuse(&self) -> bool {
        self.number > 0
    }

    /// Whether the connection has been cut, as its middlebox was silent.
    pub fn is_cut(&self) -> bool {
        self.usage.route.as_ref().is_some_and(Route::is_cut)
    }

    /// Whether a block of another request on the connection can stop this one.
    pub fn may_be_bystander(&self) -> bool {
        self.ended_before.is_some() && self.usage.monitor.is_some()
    }

    pub fn monitor(&self) -> Option<&Monitor> {
        self.usage.monitor.as_ref()
    }

    /// What ended the connection, if anything has.
    pub fn error(&self) -> Option<&Error> {
        self.usage.monitor.as_ref()?.error()
    }

    /// Waits until the middlebox stops forwarding the connection's requests, which may be never. Returns
    /// whether this one's response can still come.
    pub fn survives(&self) -> impl Future<Output = bool> + Send + use<> {
        let (monitor, number) = (self.usage.monitor.clone(), self.number);
        async move {
            if let Some(monitor) = monitor
                && let Some(interruption) = monitor.interrupted().await
            {
                return interruption.involves(number) == Some(false)
                    && interruption.delivery(number) == Delivery::Whole;
            }
            std::future::pending().await
        }
    }

    /// Counts response bytes that are read after the connection has stopped accepting requests.
    pub fn count_read(&self, len: usize) {
        if self.usage.monitor.as_ref().is_some_and(|monitor| !monitor.takes_requests()) {
            self.usage.read_late.fetch_add(len as u64, Ordering::Relaxed);
        }
    }

    /// Whether the request may be repeated, and the site may have used up its flow-control window. It
    /// gets no window updates once uploads are stopped, when it has at least half a stream's window.
    pub fn is_worth_resuming(&self) -> bool {
        let interruption = self.usage.monitor.as_ref().and_then(Monitor::interruption);
        interruption.is_some_and(|interruption| interruption.allows_repeat(self.number))
            && self.usage.read_late.load(Ordering::Relaxed) >= u64::from(STREAM_WINDOW / 2)
    }

    /// Returns how the middlebox stopped this failed request, if it did. Waits for the verdict on all
    /// that was sent, so that no other failure hides a block.
    pub async fn stopped(&self) -> Option<Stopped> {
        let interruption = self.usage.monitor.as_ref()?.verdict().await?;
        Some(self.outcome(&interruption))
    }

    fn outcome(&self, interruption: &Interruption) -> Stopped {
        let involved = interruption.involves(self.number);
        let delivery = interruption.delivery(self.number);
        // On HTTP/2, a request may have been put on the connection just after the block.
        let is_late = self.ended_before.is_some() && self.is_reuse() && delivery == Delivery::None;
        if involved.unwrap_or(!self.was_shared() && !is_late) {
            return Stopped::Blocked(interruption.cause());
        }
        Stopped::Bystander(Bystander {
            cause: interruption.cause(),
            delivery,
            may_repeat: interruption.allows_repeat(self.number),
            is_suspect: involved.is_none(),
        })
    }

    /// Whether another request has been on the connection during this one.
    fn was_shared(&self) -> bool {
        self.ended_before
            .is_some_and(|ended| self.usage.started.load(Ordering::Relaxed) > ended + 1)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.usage.ended.fetch_add(1, Ordering::Relaxed);
    }
}

//! The connections to one site: one that HTTP/2 requests share, or any number for HTTP/1.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bb_https::{Error, Monitor};
use bb_web::http::Sender;
use bb_web::rewrite;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Request, Response, Version};
use tokio::task::AbortHandle;

use super::{Site, Upload};
use crate::proxy::Running;
use crate::routing::{Channel, Place};

/// HTTP/1 connections that are kept for later requests.
const MAX_IDLE: usize = 8;

/// An inline gateway's return shows only to a new connection.
const DIRECT_LIFETIME: Duration = Duration::from_secs(30);

pub struct Pool {
    pub proxy: Arc<Running>,
    pub site: Site,
    /// Locked while it is being made, so that a page's requests don't each make their own.
    shared: tokio::sync::Mutex<Shared>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

enum Shared {
    Unknown,
    Open(http2::SendRequest<Upload>, Arc<Usage>),
    /// The requests that waited for this attempt fail with it.
    Failed(Instant, Error),
    /// The site speaks only HTTP/1.
    Never,
}

struct Connection {
    sender: Sender<Upload>,
    usage: Arc<Usage>,
}

struct Usage {
    /// `None` if the connection is direct.
    monitor: Option<Monitor>,
    made: Instant,
    started: AtomicU64,
    ended: AtomicU64,
}

/// One request's place on a connection, until its response has ended.
pub struct Ticket {
    usage: Arc<Usage>,
    /// `None` if the connection carries one request at a time.
    ended_before: Option<u64>,
    pub is_reuse: bool,
}

/// Ends a set-up that no request waits for, unless it may be running the preparation.
struct Attempt<'a>(AbortHandle, &'a Running);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.1.preparing.awaited().is_none() {
            self.0.abort();
        }
    }
}

pub struct Failure {
    pub error: hyper::Error,
    pub unsent: Option<Request<Upload>>,
    pub ticket: Ticket,
}

pub type Outcome = Result<(Response<Incoming>, Ticket), Box<Failure>>;

impl Pool {
    pub fn new(proxy: Arc<Running>, site: Site) -> Self {
        Self { proxy, site, shared: Shared::Unknown.into(), idle: Arc::default() }
    }

    /// Sends a request, if `is_alone` on a new connection that carries no other. The outer error is
    /// a connection that could not be made.
    pub async fn send(
        &self,
        mut request: Request<Upload>,
        is_alone: bool,
        has_left: &AtomicBool,
    ) -> Result<Outcome, Error> {
        // Rules are written for the headers that a program sends, so HTTP/1 stays HTTP/1.
        let wants_http2 = request.version() == Version::HTTP_2;
        let connection = if is_alone {
            self.connect(wants_http2).await?
        } else {
            self.pick(wants_http2).await?
        };
        has_left.store(true, Ordering::Relaxed);
        let Connection { sender, usage } = connection;
        let ticket = Ticket::new(&usage, matches!(sender, Sender::Http2(_)));
        let sent = match sender {
            Sender::Http2(mut sender) => sender.try_send_request(request).await,
            Sender::Http1(mut sender) => {
                rewrite::for_http1(&mut request);
                let sent = sender.try_send_request(request).await;
                let idle = self.idle.clone();
                tokio::spawn(async move {
                    if sender.ready().await.is_ok() {
                        let mut idle = idle.lock().unwrap_or_else(PoisonError::into_inner);
                        idle.truncate(MAX_IDLE - 1);
                        idle.push(Connection { sender: Sender::Http1(sender), usage });
                    }
                });
                sent
            }
        };
        Ok(match sent {
            Ok(response) => Ok((response, ticket)),
            Err(mut failure) => Err(Box::new(Failure {
                unsent: failure.take_message(),
                error: failure.into_error(),
                ticket,
            })),
        })
    }

    async fn pick(&self, wants_http2: bool) -> Result<Connection, Error> {
        if wants_http2 {
            let asked = Instant::now();
            let mut shared = self.shared.lock().await;
            match &*shared {
                Shared::Open(sender, usage) if !sender.is_closed() && self.may_reuse(usage) => {
                    return Ok(Connection {
                        sender: Sender::Http2(sender.clone()),
                        usage: usage.clone(),
                    });
                }
                Shared::Failed(when, error) if *when > asked => return Err(error.clone()),
                Shared::Never => {}
                _ => {
                    let connection = self.connect(true).await;
                    let connection = connection.inspect_err(|error| {
                        *shared = Shared::Failed(Instant::now(), error.clone())
                    })?;
                    *shared = match &connection.sender {
                        Sender::Http2(sender) => {
                            Shared::Open(sender.clone(), connection.usage.clone())
                        }
                        Sender::Http1(_) => Shared::Never,
                    };
                    return Ok(connection);
                }
            }
        }
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        match idle.filter(|connection| self.may_reuse(&connection.usage)) {
            Some(connection) => Ok(connection),
            None => self.connect(false).await,
        }
    }

    /// A connection that went round the middlebox takes no more requests once that may be back.
    fn may_reuse(&self, usage: &Usage) -> bool {
        match (&usage.monitor, &self.proxy.router.routing.middlebox) {
            (Some(monitor), _) => monitor.error().is_none(),
            _ if self.site.is_local => true,
            (None, Place::At(_)) => self.proxy.router.is_away(),
            (None, Place::Inline(_)) => usage.made.elapsed() < DIRECT_LIFETIME,
        }
    }

    async fn connect(&self, wants_http2: bool) -> Result<Connection, Error> {
        let (proxy, site) = (self.proxy.clone(), self.site.clone());
        let task = tokio::spawn(async move { proxy.router.connect(&site, wants_http2).await });
        let _attempt = Attempt(task.abort_handle(), &self.proxy);
        let Channel { io, is_http2, monitor } = task.await.map_err(|_| Error::Cut)??;
        let failed = |_| monitor.as_ref().and_then(Monitor::error).cloned().unwrap_or(Error::Cut);
        let sender = Sender::start(io, is_http2).await.map_err(failed)?;
        Ok(Connection {
            sender,
            usage: Arc::new(Usage {
                monitor,
                made: Instant::now(),
                started: 0.into(),
                ended: 0.into(),
            }),
        })
    }
}

impl Ticket {
    fn new(usage: &Arc<Usage>, may_share: bool) -> Self {
        let ended_before = may_share.then(|| usage.ended.load(Ordering::Relaxed));
        Self {
            usage: usage.clone(),
            ended_before,
            is_reuse: usage.started.fetch_add(1, Ordering::Relaxed) > 0,
        }
    }

    /// What ended the connection, if anything has.
    pub fn error(&self) -> Option<&Error> {
        self.usage.monitor.as_ref()?.error()
    }

    /// Whether its connection can carry several requests at once.
    pub fn may_share(&self) -> bool {
        self.ended_before.is_some()
    }

    /// Whether another request has been on the connection during this one.
    pub fn was_shared(&self) -> bool {
        self.ended_before
            .is_some_and(|ended| self.usage.started.load(Ordering::Relaxed) > ended + 1)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.usage.ended.fetch_add(1, Ordering::Relaxed);
    }
}

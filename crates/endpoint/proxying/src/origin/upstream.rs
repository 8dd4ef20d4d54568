//! Picks or opens a connection to one site, and sends a request on it once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bb_https::{Client, Error, Monitor};
use bb_web::http::Unprocessed;
use bb_web::pool::{Pool, Sender};
use bb_web::{rewrite, target};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{Request, Response, Uri, Version};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::in_flight::{InFlight, Usage};
use super::upload::Upload;
use super::{SiteError, http2};
use crate::evidence::Recorder;
use crate::routing::{Channel, Location, Router, Site};
use crate::status::Preparing;

/// How long a direct connection is reused. Only a new one can find that an inline gateway is back.
const DIRECT_LIFETIME: Duration = Duration::from_secs(30);

pub struct Upstream {
    pub router: Arc<Router>,
    pub preparing: Arc<Preparing>,
    pub site: Site,
    pub evidence: Option<Arc<Recorder>>,
    pool: Pool<Upload, http2::Sender, Arc<Usage>>,
    /// Locked while connecting for HTTP/2, so that a page's requests don't each open a connection.
    http2: tokio::sync::Mutex<Http2State>,
    /// Whether the site has said over HTTP/2 that it wants HTTP/1.1.
    needs_http1: AtomicBool,
    /// The records with the program's own TLS hello, until the middlebox has passed a link that had them.
    hello: Mutex<Arc<[u8]>>,
}

enum Http2State {
    Possible,
    /// The requests that waited for this attempt fail with it.
    Failed(Instant, Error),
    /// The site speaks only HTTP/1.
    Never,
}

type Connection = (Sender<Upload, http2::Sender>, Arc<Usage>);

/// Aborts a connection attempt that no request waits for, unless it may be running the preparation.
struct Attempt<'a>(AbortHandle, &'a Preparing);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.1.awaited().is_none() {
            self.0.abort();
        }
    }
}

/// A response's body as it comes from the site.
pub type SiteBody = Either<Incoming, http2::ResponseBody>;

/// Why a request got no response.
pub enum Failure {
    /// No connection could be made.
    Unconnected(Error),
    /// The connection had closed, or HTTP/2 cannot carry the request. Nothing was sent.
    Unsent(Box<Request<Upload>>, SiteError),
    /// The request was sent, or may have been.
    Unanswered(InFlight, SiteError),
}

pub type Outcome = Result<(Response<SiteBody>, InFlight), Failure>;

impl Upstream {
    pub fn new(
        router: Arc<Router>,
        preparing: Arc<Preparing>,
        site: Site,
        hello: Arc<[u8]>,
        evidence: Option<Recorder>,
    ) -> Self {
        Self {
            router,
            preparing,
            site,
            evidence: evidence.map(Arc::new),
            pool: Pool::default(),
            http2: Http2State::Possible.into(),
            needs_http1: false.into(),
            hello: hello.into(),
        }
    }

    /// Sends a request, on a new connection if `needs_new`. Sets `is_sent` once it has a connection.
    pub async fn send(
        &self,
        request: Request<Upload>,
        needs_new: bool,
        is_sent: &AtomicBool,
    ) -> Outcome {
        let wants_http2 = self.wants_http2(request.version(), request.uri());
        let connection =
            if needs_new { self.connect(wants_http2).await } else { self.pick(wants_http2).await };
        let (sender, usage) = connection.map_err(Failure::Unconnected)?;
        is_sent.store(true, Ordering::Relaxed);
        let sending = async {
            match sender {
                Sender::Http1(sender) => self.send_http1(request, sender, usage.clone()).await,
                Sender::Http2(sender) => self.send_http2(request, sender, usage.clone()).await,
            }
        };
        tokio::select! {
            biased;
            outcome = sending => outcome,
            never = self.router.cut_if_silent(usage.route.as_ref(), usage.monitor.as_ref()) => match never {},
        }
    }

    /// The monitor of the connection that a request would now be sent on, if any rule runs on that.
    pub async fn monitor(&self, head: &Parts) -> Result<Option<Monitor>, Error> {
        let (sender, usage) = self.pick(self.wants_http2(head.version, &head.uri)).await?;
        let monitor = usage.monitor.clone();
        if let Sender::Http1(_) = sender {
            self.pool.insert(sender, usage);
        }
        Ok(monitor)
    }

    /// Rules are written for the headers that a program sends, so HTTP/1 stays HTTP/1.
    fn wants_http2(&self, version: Version, uri: &Uri) -> bool {
        version == Version::HTTP_2
            && !target::is_escaped(uri)
            && !self.needs_http1.load(Ordering::Relaxed)
    }

    async fn send_http1(
        &self,
        mut request: Request<Upload>,
        sender: http1::SendRequest<Upload>,
        usage: Arc<Usage>,
    ) -> Outcome {
        let in_flight = InFlight::http1(&usage);
        let version = request.version();
        let uri = request.uri().clone();
        rewrite::for_http1(&mut request);
        let expects_continue = request.headers().contains_key(EXPECT);
        match request.body_mut() {
            Upload::Streamed(body) if expects_continue => {
                let said = body.await_continue();
                hyper::ext::on_informational(&mut request, move |_| said.notify_one());
            }
            Upload::Streamed(body) if version == Version::HTTP_2 => body.await_start().await,
            _ => {}
        }
        if version == Version::HTTP_2 {
            rewrite::set_framing(&mut request);
        }
        let mut failure = match self.pool.send_http1(sender, usage, request).await {
            Ok(response) => return Ok((response.map(Either::Left), in_flight)),
            Err(failure) => failure,
        };
        let Some(mut request) = failure.take_message().filter(|_| in_flight.is_reuse()) else {
            return Err(Failure::Unanswered(in_flight, failure.into_error().into()));
        };
        (*request.version_mut(), *request.uri_mut()) = (version, uri);
        if version == Version::HTTP_2 {
            rewrite::remove(request.headers_mut(), &["transfer-encoding"]);
        }
        Err(Failure::Unsent(request.into(), failure.into_error().into()))
    }

    async fn send_http2(
        &self,
        request: Request<Upload>,
        sender: http2::Sender,
        usage: Arc<Usage>,
    ) -> Outcome {
        let (head, body) = request.into_parts();
        let response = match sender.open(Request::from_parts(head.clone(), body)).await {
            Ok(response) => response,
            Err((error, body)) => {
                // After a GOAWAY the connection stays open for its old streams, and takes no new one.
                self.pool.http2(|_, pooled| !Arc::ptr_eq(pooled, &usage));
                return Err(Failure::Unsent(Request::from_parts(head, body).into(), error.into()));
            }
        };
        drop(sender);
        let in_flight = InFlight::http2(&usage, http2::request_number(&response));
        let answered = tokio::select! {
            biased;
            false = in_flight.survives() => Err(Error::Cut.into()),
            response = response => response.map_err(SiteError::from),
        };
        match answered {
            Ok(response) => Ok((response.map(http2::ResponseBody).map(Either::Right), in_flight)),
            Err(error) => {
                if Unprocessed::by(&*error) == Some(Unprocessed::NeedsHttp1) {
                    self.needs_http1.store(true, Ordering::Relaxed);
                }
                Err(Failure::Unanswered(in_flight, error))
            }
        }
    }

    async fn pick(&self, wants_http2: bool) -> Result<Connection, Error> {
        if wants_http2 {
            let asked = Instant::now();
            let mut state = self.http2.lock().await;
            let pooled =
                self.pool.http2(|sender, usage| !sender.is_closed() && self.may_reuse(usage));
            match (pooled, &*state) {
                (Some(connection), _) => return Ok(connection),
                (None, Http2State::Failed(when, error)) if *when > asked => {
                    return Err(error.clone());
                }
                (None, Http2State::Never) => {}
                (None, _) => {
                    let connection = self.connect(true).await;
                    *state = match &connection {
                        Ok((Sender::Http2(sender), usage)) => {
                            self.pool.insert(Sender::Http2(sender.clone()), usage.clone());
                            Http2State::Possible
                        }
                        Ok((Sender::Http1(_), _)) => Http2State::Never,
                        Err(error) => Http2State::Failed(Instant::now(), error.clone()),
                    };
                    return connection;
                }
            }
        }
        match self.pool.take_http1().await.filter(|(_, usage)| self.may_reuse(usage)) {
            Some(connection) => Ok(connection),
            None => self.connect(false).await,
        }
    }

    /// Whether a connection may carry another request. It may not once newer rules are in force or its
    /// middlebox has been left, or if it is direct and the middlebox may be back.
    fn may_reuse(&self, usage: &Usage) -> bool {
        match (usage.rules_version, &self.router.routing.middlebox) {
            _ if usage.monitor.as_ref().is_some_and(|monitor| !monitor.takes_requests()) => false,
            (Some(_), _) => {
                let in_force = self.router.client().rules_in_force();
                !usage.route.as_ref().is_some_and(|route| self.router.has_left(route))
                    && usage.rules_version >= in_force.map(|rules| rules.version)
            }
            _ if self.site.is_local => true,
            (None, Location::At(_)) => self.router.is_direct(),
            (None, Location::Inline(_)) => usage.made.elapsed() < DIRECT_LIFETIME,
        }
    }

    async fn connect(&self, wants_http2: bool) -> Result<Connection, Error> {
        let router = self.router.clone();
        let site = self.site.clone();
        let hello = self.hello.lock().clone();
        let evidence = self.evidence.clone();
        let adjust = move |client: Client| {
            let client = client.with_program_hello(hello.clone());
            let Some(evidence) = evidence.clone() else { return client };
            client.on_report(move |reported| evidence.add_report(reported))
        };
        let task = tokio::spawn(async move { router.connect(&site, wants_http2, &adjust).await });
        let _attempt = Attempt(task.abort_handle(), &self.preparing);
        let Channel { io, is_http2, monitor, rules_version, route } =
            task.await.map_err(|_| Error::Cut)??;
        if monitor.is_some() {
            *self.hello.lock() = Arc::default();
        }
        let sender = match is_http2 {
            true => http2::Sender::start(io).await.map(Sender::Http2).ok(),
            false => bb_web::http::start_http1(io).await.map(Sender::Http1).ok(),
        };
        let failure = || monitor.as_ref().and_then(Monitor::error).cloned().unwrap_or(Error::Cut);
        Ok((sender.ok_or_else(failure)?, Usage::new(monitor, rules_version, route)))
    }
}

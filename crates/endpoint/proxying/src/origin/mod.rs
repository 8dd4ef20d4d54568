//! Sends a program's requests on to one site.
//!
//! A block ends a whole connection, so it can stop other requests that share it: the *bystanders*. A
//! bystander is sent again if the middlebox allows that, and it is idempotent or never reached the
//! site. When a request fails for good, the program gets a page that says why.

mod backlog;
mod download;
mod http2;
mod in_flight;
mod preview;
mod resumption;
mod upload;
mod upstream;

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bb_extract::Spool;
use bb_https::{Block, Delivery, Error, Monitor, Progress};
use bb_manifest::Previewing;
use bb_page::Page;
use bb_web::hold::Held;
use bb_web::http::Unprocessed;
use bb_web::{Refusal, rewrite, target};
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::CONTENT_LENGTH;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Version};
use tokio::sync::oneshot;

use crate::error_pages;
use crate::evidence::{Recorder, RequestLine};
use crate::routing::{Router, Site};
use crate::status::Preparing;
use download::Download;
use in_flight::{InFlight, Stopped};
use preview::{IsBlocked, Previewed};
use resumption::Resumption;
use upload::{Repeatable, Upload};
use upstream::{Failure, Upstream};

/// How often a request is sent again because blocks of other requests have stopped it.
const MAX_REPEATS: usize = 16;

/// How often a request is retried when its connection closes before it is sent, or the site refuses it unread.
const MAX_UNSENT: usize = 3;

/// How long a browser waits for a preparation before it is shown the progress.
const PROGRESS_PAGE_DELAY: Duration = Duration::from_secs(2);

pub type Reply = Response<Either<Download, Full<Bytes>>>;

/// An error of either HTTP library.
type SiteError = Box<dyn std::error::Error + Send + Sync>;

type NextFrame = Option<Result<Frame<Bytes>, SiteError>>;

pub struct Origin {
    upstream: Upstream,
}

/// How often one request has been tried again, for each cause.
#[derive(Default)]
struct Tries {
    unsent: usize,
    repeats: usize,
    /// Whether this is the last try, which uses a new connection.
    is_last: bool,
    /// Whether any try so far may have reached the site.
    may_have_arrived: bool,
}

impl Tries {
    /// Counts a try that the site has not read, and says whether another may follow.
    fn count_unsent(&mut self) -> bool {
        self.unsent += 1;
        self.is_last |= self.unsent == MAX_UNSENT;
        self.unsent <= MAX_UNSENT
    }
}

impl Origin {
    pub fn new(
        router: Arc<Router>,
        preparing: Arc<Preparing>,
        site: Site,
        hello: Arc<[u8]>,
        evidence: Option<Recorder>,
    ) -> Self {
        Self { upstream: Upstream::new(router, preparing, site, hello, evidence) }
    }

    pub fn site(&self) -> &Site {
        &self.upstream.site
    }

    pub async fn respond(self: Arc<Self>, mut request: Request<Incoming>) -> Reply {
        let wants_html = rewrite::wants_html(request.headers());
        let upgrade = hyper::upgrade::on(&mut request);
        rewrite::keep_inspectable(request.headers_mut());
        target::restore_if_valid(request.uri_mut());
        let may_wait = wants_html && request.method() == Method::GET;
        let line = (request.method().clone(), request.uri().clone());
        let is_sent = AtomicBool::new(false);
        let sent = tokio::select! {
            sent = self.send(request, &is_sent) => sent,
            progress = self.awaiting_preparation(&is_sent), if may_wait => {
                return error_pages::preparing(progress).map(Either::Right);
            }
        };
        let mut response = match sent {
            Ok(response) => response,
            Err(page) => {
                let text = page.paragraphs.join(" ");
                self.log(&format_args!("{}: {}", page.status, text.trim_end()));
                self.record(page.block.as_deref().copied(), Some(&line));
                return page.to_response(wants_html).map(Either::Right);
            }
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let splicing = bb_web::http::splice(upgrade, hyper::upgrade::on(&mut response));
            let (monitor, line) = (response.body().monitor(), line.clone());
            let evidence = self.upstream.evidence.clone();
            tokio::spawn(async move {
                splicing.await;
                if let (Some(evidence), Some(&Error::Blocked(block))) =
                    (evidence, monitor.as_ref().and_then(Monitor::error))
                {
                    evidence.add_block(block, Some(&line));
                }
            });
        }
        response.body_mut().request = Some(line.into());
        rewrite::clean_encodings(response.headers_mut());
        // With HTTP/1.1, hyper chunks a body of unknown length, so the program can detect a cut.
        *response.version_mut() = Version::HTTP_11;
        response.map(Either::Left)
    }

    /// Completes if a request is kept waiting by a preparation. Never completes once the request is
    /// sent, because the progress page would make the browser repeat it.
    async fn awaiting_preparation(&self, is_sent: &AtomicBool) -> Progress {
        loop {
            tokio::time::sleep(PROGRESS_PAGE_DELAY).await;
            if is_sent.load(Ordering::Relaxed) || self.site().name.is_none() {
                return std::future::pending().await;
            }
            if let Some(progress) = self.upstream.preparing.awaited() {
                return progress;
            }
        }
    }

    async fn send(
        self: &Arc<Self>,
        request: Request<Incoming>,
        is_sent: &AtomicBool,
    ) -> Result<Response<Download>, Page> {
        let (head, body) = request.into_parts();
        let failure = Arc::default();
        let (tell, is_blocked) = oneshot::channel();
        let body = self.preview(&head, body, is_blocked, &failure).await?;
        let sent = self.send_previewed(head, body, is_sent).await;
        _ = match &sent {
            Ok(response) => tell.send(response.body().is_blocked()),
            Err(Page { block: Some(_), .. }) => tell.send(Box::new(|| true)),
            Err(_) => Ok(()),
        };
        failure.get().map_or(sent, |error| Err(self.page(error)))
    }

    /// Has the text of an upload judged, if a rule reads that. One that is not held whole is judged at its
    /// end, and puts the cause in `failure` if it is stopped there.
    async fn preview(
        self: &Arc<Self>,
        head: &Parts,
        body: Incoming,
        is_blocked: oneshot::Receiver<IsBlocked>,
        failure: &Arc<OnceLock<Error>>,
    ) -> Result<Previewed, Page> {
        if body.is_end_stream()
            || self.holding_monitor(head).await.map_err(|error| self.page(&error))?.is_none()
        {
            return Ok(Previewed::free(Held::none_of(body)));
        }
        let body = Held::read(body).await.map_err(|_| cut_short())?;
        if let Some(whole) = body.whole() {
            self.judge(head, whole, None).await.map_err(|error| self.page(&error))?;
            return Ok(Previewed::free(body));
        }
        let (origin, head, failure) = (self.clone(), head.clone(), failure.clone());
        Ok(Previewed::at_end(body, is_blocked, move |copy, len| {
            Box::pin(async move {
                let verdict = origin.judge(&head, copy.into(), Some(len)).await;
                verdict.inspect_err(|error| _ = failure.set(error.clone()))
            })
        }))
    }

    /// The monitor of a connection for the request, if its rules want uploads held. Otherwise the stream
    /// previews them itself.
    async fn holding_monitor(&self, head: &Parts) -> Result<Option<Monitor>, Error> {
        Ok(self
            .upstream
            .monitor(head)
            .await?
            .filter(|monitor| monitor.previewing() == Previewing::Held))
    }

    /// Previews a request with this `body`, of which so many bytes may have been `sent` already.
    async fn judge(&self, head: &Parts, body: Arc<Spool>, sent: Option<u64>) -> Result<(), Error> {
        let mut tries = Tries::default();
        while let Some(monitor) = self.holding_monitor(head).await? {
            let request = preview::as_http1(head, body.clone(), sent.unwrap_or(body.len()));
            let verdict = match sent {
                Some(_) => monitor.preview_sent(request).await,
                None => monitor.preview(request).await,
            };
            match verdict {
                // The site may have closed the connection meanwhile, or another request have been blocked.
                Err(error) if !matches!(error, Error::Blocked(_)) && tries.count_unsent() => {}
                verdict => return verdict,
            }
        }
        Ok(())
    }

    async fn send_previewed(
        self: &Arc<Self>,
        head: Parts,
        body: Previewed,
        is_sent: &AtomicBool,
    ) -> Result<Response<Download>, Page> {
        let body = Upload::read(&head, body).await.map_err(|_| cut_short())?;
        let copy = Repeatable::of(&head, &body);
        let streamed = match &body {
            Upload::Streamed(body) => Some((head.clone(), body.source())),
            Upload::Held { .. } => None,
        };
        let unread = || match &streamed {
            Some((head, source)) => {
                Some(Request::from_parts(head.clone(), Upload::Streamed(source.rewind()?)))
            }
            None => copy.as_ref().map(Repeatable::request),
        };
        let mut request = Request::from_parts(head, body);
        let mut tries = Tries::default();
        loop {
            request = match self.upstream.send(request, tries.is_last, is_sent).await {
                Ok((response, in_flight)) => match Download::begin(response, in_flight, self).await
                {
                    Ok(response) => {
                        if let Some((head, source)) = &streamed {
                            source.settle();
                            if is_lost_if_early(head, response.status()) {
                                source.drain().await;
                            }
                        }
                        return Ok(resumable(response, copy));
                    }
                    Err(stopped) => self.after_stop(stopped, copy.as_ref(), &mut tries)?,
                },
                Err(Failure::Unconnected(error)) if tries.may_have_arrived => {
                    return Err(error_pages::not_repeated(&error, &self.site().target));
                }
                Err(Failure::Unconnected(error)) => return Err(self.page(&error)),
                Err(Failure::Unsent(request, _)) if tries.count_unsent() => *request,
                Err(Failure::Unsent(_, error)) => {
                    return Err(error_pages::bad_response(&*error, &self.site().target));
                }
                Err(Failure::Unanswered(in_flight, error)) => match in_flight.stopped().await {
                    Some(stopped) => self.after_stop(stopped, copy.as_ref(), &mut tries)?,
                    None if Unprocessed::by(&*error).is_some()
                        && tries.count_unsent()
                        && let Some(request) = unread() =>
                    {
                        request
                    }
                    None => self.after_failure(&in_flight, &error, copy.as_ref(), &mut tries)?,
                },
            };
        }
    }

    /// The request to send again after the middlebox has stopped it, or the page that says why not.
    fn after_stop(
        &self,
        stopped: Stopped,
        copy: Option<&Repeatable>,
        tries: &mut Tries,
    ) -> Result<Request<Upload>, Page> {
        let bystander = match stopped {
            Stopped::Blocked(block) => return Err(self.page(&block)),
            Stopped::Bystander(bystander) => bystander,
        };
        tries.repeats += 1;
        tries.may_have_arrived |= bystander.delivery != Delivery::None;
        copy.filter(|copy| bystander.delivery == Delivery::None || copy.is_idempotent())
            .filter(|_| bystander.may_repeat && tries.repeats <= MAX_REPEATS)
            .map(Repeatable::request)
            .ok_or_else(|| bystander.page(tries.may_have_arrived, &self.site().target))
    }

    /// The request to retry after a site has closed an idle connection, or else the error page.
    fn after_failure(
        &self,
        in_flight: &InFlight,
        error: &SiteError,
        copy: Option<&Repeatable>,
        tries: &mut Tries,
    ) -> Result<Request<Upload>, Page> {
        let root = bb_web::http::root_cause(&**error);
        // Refusing a response also cuts its connection.
        let cause = in_flight.error().or(Error::find(&**error));
        let cause =
            cause.filter(|cause| !root.is::<Refusal>() || matches!(cause, Error::Blocked(_)));
        let may_retry = (in_flight.is_reuse() || in_flight.is_cut())
            && !tries.is_last
            && !matches!(cause, Some(Error::Blocked(_)));
        tries.is_last = true;
        tries.may_have_arrived = true;
        match (copy.filter(|copy| may_retry && copy.is_idempotent()), cause) {
            (Some(copy), _) => Ok(copy.request()),
            (None, Some(cause)) => Err(self.page(cause)),
            (None, None) => Err(match root.downcast_ref::<rustls::Error>() {
                Some(cause) => self.page(&Error::Tls(cause.clone())),
                None => error_pages::bad_response(&**error, &self.site().target),
            }),
        }
    }

    fn page(&self, error: &Error) -> Page {
        let router = &self.upstream.router;
        let mut page = error_pages::for_error(error, self.site(), router.client());
        if page.block.is_some() && router.is_direct() {
            page.note = error_pages::AWAY_NOTE;
        }
        if error.is_unreachable() && router.portal_on_offer().is_some() {
            page.paragraphs.push(error_pages::PORTAL_HINT.into());
        }
        page
    }

    fn record(&self, block: Option<Block>, request: Option<&RequestLine>) {
        if let (Some(evidence), Some(block)) = (&self.upstream.evidence, block) {
            evidence.add_block(block, request);
        }
    }

    fn log(&self, what: &dyn Display) {
        let what = what.to_string().replace(char::is_control, " ");
        tracing::warn!("{}: {what}", self.site().target);
    }
}

/// Whether a program may lose a response that comes before its upload's end. Over HTTP/2 curl then stops
/// short of the stated length, for which its stream is reset.
fn is_lost_if_early(request: &Parts, status: StatusCode) -> bool {
    request.version == Version::HTTP_2
        && request.headers.contains_key(CONTENT_LENGTH)
        && status >= StatusCode::MULTIPLE_CHOICES
}

fn cut_short() -> Page {
    error_pages::bad_request("Its body was cut short.")
}

fn resumable(mut response: Response<Download>, copy: Option<Repeatable>) -> Response<Download> {
    if let Some(copy) =
        copy.filter(|copy| copy.is_idempotent() && response.body().may_be_bystander())
    {
        let resumption = Resumption::new(copy, &response);
        response.body_mut().allow_resumption(resumption);
    }
    response
}

//! Relays a client's HTTP to one server, and sends each upload on only once all of it has come.
//!
//! Whatever inspects the client's side keeps back the byte that completes a blocked upload, so the server
//! gets none of that. Messages are otherwise changed as little as hyper allows.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bb_net::Transport;
use bb_page::Page;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http2::SendRequest;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use parking_lot::Mutex;

use crate::hold::Held;
use crate::http::{self, Unprocessed};
use crate::pool::{Pool, Sender};
use crate::{Refusal, rewrite, target};

type BoxError = Box<dyn Error + Send + Sync>;
type Upload = Held<Incoming>;
type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// A connection to a server, past any TLS handshake.
pub struct Channel {
    /// The connection.
    pub io: Box<dyn Transport>,
    /// Whether the server has chosen HTTP/2.
    pub is_http2: bool,
}

struct Relay<C> {
    pool: Pool<Upload, SendRequest<Upload>, ()>,
    connect: C,
    is_held: Arc<AtomicBool>,
    /// The two sides of an upgraded connection.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

/// Serves `client` from the `first` connection to its server. A server may close that during a long upload,
/// so `connect` makes others, and is told whether they may be HTTP/2. `is_held` is cleared once an upload has gone on before its end.
///
/// After an error, the client must not be given a clean end.
pub async fn run<C, F>(
    client: impl Transport,
    first: Channel,
    connect: C,
    is_held: Arc<AtomicBool>,
) -> Result<(), BoxError>
where
    C: Fn(bool) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Channel, Page>> + Send + 'static,
{
    let relay =
        Arc::new(Relay { pool: Pool::default(), connect, is_held, upgrade: Mutex::default() });
    if let Ok(sender) = start(first).await {
        relay.pool.insert(sender, ());
    }
    let shared = relay.clone();
    let service = service_fn(move |request| shared.clone().respond(request));
    http::server().serve_connection_with_upgrades(http::client_io(client), service).await?;
    let upgrade = relay.upgrade.lock().take();
    if let Some((client, server)) = upgrade {
        http::splice(client, server).await;
    }
    Ok(())
}

impl<C: Fn(bool) -> F, F: Future<Output = Result<Channel, Page>>> Relay<C> {
    async fn respond(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Reply, BoxError> {
        let (upgrade, is_connect) =
            (hyper::upgrade::on(&mut request), request.method() == Method::CONNECT);
        let (wants_html, is_http2) =
            (rewrite::wants_html(request.headers()), request.version() == Version::HTTP_2);
        let (mut head, body) = request.into_parts();
        target::restore_if_valid(&mut head.uri);
        let body =
            if body.is_end_stream() { Held::none_of(body) } else { Held::read(body).await? };
        self.is_held.fetch_and(body.whole().is_some() || body.is_end_stream(), Ordering::Relaxed);
        let mut response = match self.send(Request::from_parts(head, body)).await {
            Ok(Ok(response)) => response,
            Err(page) => return Ok(page.to_response(wants_html).map(Either::Right)),
            Ok(Err(error)) => match page_for(&error) {
                Some(page) => return Ok(page.to_response(wants_html).map(Either::Right)),
                None => return Err(passed_on(error)),
            },
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            || (is_connect && response.status().is_success())
        {
            self.is_held.store(false, Ordering::Relaxed);
            *self.upgrade.lock() = Some((upgrade, hyper::upgrade::on(&mut response)));
        }
        rewrite::clean_encodings(response.headers_mut());
        if is_http2 && http::needs_http1(response.headers()) {
            return Err(h2::Error::from(h2::Reason::HTTP_1_1_REQUIRED).into());
        }
        // Then hyper chunks a body of unknown length, so that the client can see a cut.
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }

    /// Sends a request on a connection that is still open, or else on a new one.
    async fn send(
        &self,
        mut request: Request<Upload>,
    ) -> Result<hyper::Result<Response<Incoming>>, Page> {
        // Only HTTP/1 can carry an odd target exactly.
        let is_http2 = request.version() == Version::HTTP_2 && !target::is_escaped(request.uri());
        let pooled = match is_http2 {
            true => self.pool.take(|sender| !sender.is_closed()).await,
            false => self.pool.take_http1().await.map(|(sender, ())| sender),
        };
        if let Some(sender) = pooled {
            match self.send_on(sender, request).await {
                Ok(response) => return Ok(Ok(response)),
                Err((_, Some(unsent))) => request = unsent,
                Err((error, None)) => return Ok(Err(error)),
            }
        }
        let sender = match start((self.connect)(is_http2).await?).await {
            Ok(sender) => sender,
            Err(error) => return Ok(Err(error)),
        };
        if let Sender::Http2(shared) = &sender {
            self.pool.insert(Sender::Http2(shared.clone()), ());
        }
        Ok(self.send_on(sender, request).await.map_err(|(error, _)| error))
    }

    async fn send_on(
        &self,
        sender: Sender<Upload, SendRequest<Upload>>,
        mut request: Request<Upload>,
    ) -> Result<Response<Incoming>, (hyper::Error, Option<Request<Upload>>)> {
        let sent = match sender {
            Sender::Http2(mut sender) => sender.try_send_request(request).await,
            Sender::Http1(sender) => {
                if request.version() == Version::HTTP_2 {
                    rewrite::for_http1(&mut request);
                    rewrite::set_framing(&mut request);
                }
                self.pool.send_http1(sender, (), request).await
            }
        };
        if sent.as_ref().is_err_and(|failure| {
            Unprocessed::by(failure.error()).is_some() || failure.message().is_some()
        }) {
            // After a GOAWAY the connection stays open for its old streams, and takes no new one.
            self.pool.http2(|_, ()| false);
        }
        sent.map_err(|mut failure| {
            let unsent = failure.take_message();
            (failure.into_error(), unsent)
        })
    }
}

/// Starts HTTP on a connection.
pub async fn start<B>(Channel { io, is_http2 }: Channel) -> hyper::Result<Sender<B, SendRequest<B>>>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    match is_http2 {
        true => http::start_http2(io).await.map(Sender::Http2),
        false => http::start_http1(io).await.map(Sender::Http1),
    }
}

/// The page for a failure whose cause the client could not tell from a reset.
fn page_for(error: &hyper::Error) -> Option<Page> {
    let root = http::root_cause(error);
    let cause = match root.downcast_ref::<rustls::Error>() {
        Some(tls) => {
            format!(
                "The site has ended its connection: {tls}. {} The network's operator can exempt the site, with pass_through or the mode metadata.",
                crate::unsupported_tls(tls)?
            )
        }
        None => {
            format!("The site gave no valid HTTP response: {}.", root.downcast_ref::<Refusal>()?)
        }
    };
    Some(Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause))
}

/// The error that resets the client's stream. It says that a request may be repeated only if the server did.
fn passed_on(error: hyper::Error) -> BoxError {
    let reason = match Unprocessed::by(&error) {
        Some(Unprocessed::Refused) => h2::Reason::REFUSED_STREAM,
        Some(Unprocessed::NeedsHttp1) => h2::Reason::HTTP_1_1_REQUIRED,
        None => h2::Reason::INTERNAL_ERROR,
    };
    h2::Error::from(reason).into()
}

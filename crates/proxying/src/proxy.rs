use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bb_https::{Client, Door, Target, Transport};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::origin::{Origin, Site};
use crate::page::Page;
use crate::socket::LocalSocket;
use crate::tunnel::{self, Opening, Program};
use crate::{
    Authority, HANDSHAKE_TIMEOUT, MAX_HEAD_LEN, MAX_HEADERS, TransparencyLog, tls, transparency,
};

/// A browser sends its whole upload before it reads the page that says it was blocked.
const DRAIN: Duration = Duration::from_secs(30);

/// Bytes that go to a program in one system call.
const WRITE_LEN: usize = 256 * 1024;

/// A program's requests at one time on one connection. Each may take a connection to its site.
const MAX_STREAMS: u32 = 100;

/// A forward proxy on the user's own machine. It ends each program's TLS under a local
/// [`Authority`], and sends its requests on through the middlebox.
pub struct Proxy {
    /// One that offers sites only HTTP/1.1, and one that offers HTTP/2 too.
    pub(crate) clients: [Client; 2],
    pub(crate) middlebox: String,
    authority: Authority,
    transparency: Option<TransparencyLog>,
}

impl Proxy {
    /// A proxy that reaches sites as `client`, through the middlebox at `middlebox`.
    pub fn new(client: Client, middlebox: String, authority: Authority) -> Self {
        let clients = [false, true]
            .map(|with_http2| client.clone().with_protocols(tls::protocols(with_http2)));
        Self { clients, middlebox, authority, transparency: None }
    }

    /// Records the middlebox's asks in `log`. If the proxy listens on loopback, it shows them to a
    /// browser that opens its address.
    pub fn with_transparency(mut self, log: TransparencyLog) -> Self {
        self.clients = self.clients.map(|client| {
            let log = log.clone();
            client.on_ask(move |asked| log.record(asked))
        });
        Self { transparency: Some(log), ..self }
    }

    /// Serves HTTP proxy requests and SOCKS5 until it is dropped.
    pub async fn run(mut self, listener: TcpListener) {
        self.transparency
            .take_if(|_| !listener.local_addr().is_ok_and(|address| address.ip().is_loopback()));
        let proxy = Arc::new(self);
        let serve = |socket, _| proxy.clone().serve(Program::new(LocalSocket::new(socket, DRAIN)));
        Door::default().run(listener, serve).await;
    }

    async fn serve(self: Arc<Self>, program: Program) {
        let Ok(Ok(Some((io, tunnel)))) = timeout(HANDSHAKE_TIMEOUT, self.open(program)).await
        else {
            return;
        };
        let last = Mutex::new(None::<Arc<Origin>>);
        let service = service_fn(move |request: Request<Incoming>| {
            let own_page = (self.transparency.as_ref())
                .filter(|_| tunnel.is_none() && request.uri().host().is_none())
                .map(|log| transparency::respond(log, self.clients[0].rules_in_force(), &request));
            let origin = site_of(&request, tunnel.as_ref()).map(|site| {
                let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
                last.take_if(|origin| *origin.site() != site);
                last.get_or_insert_with(|| Arc::new(Origin::new(self.clone(), site))).clone()
            });
            async move {
                Ok::<_, Infallible>(match (own_page, origin) {
                    (Some(page), _) => page.map(Either::Right),
                    (_, Ok(origin)) => origin.respond(request).await,
                    (_, Err(page)) => page.to_response(false).map(Either::Right),
                })
            }
        });
        // If a body fails, hyper resets its HTTP/2 stream, or drops the socket, which resets that.
        let mut server = auto::Builder::new(TokioExecutor::new());
        server
            .http1()
            .preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true)
            .max_headers(MAX_HEADERS);
        server
            .http2()
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_LEN);
        _ = server.serve_connection_with_upgrades(TokioIo::new(io), service).await;
    }

    /// Returns the stream of the program's requests, and where they go if it is a tunnel.
    async fn open(
        &self,
        mut program: Program,
    ) -> io::Result<Option<(Box<dyn Transport>, Option<Site>)>> {
        let target = match tunnel::negotiate(&mut program).await? {
            Opening::Refused => return Ok(None),
            Opening::Requests(start) => {
                return Ok(Some((Box::new(tunnel::rewind(start, program)), None)));
            }
            Opening::Cleartext(target) => {
                return Ok(Some((Box::new(program), Some(Site { target, name: None }))));
            }
            Opening::Tls(target) => target,
        };
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), program).await?;
        // The origin is checked for the very name that the program is given a certificate for.
        let hello = start.client_hello();
        let name = Target::new(hello.server_name().unwrap_or(target.host()), target.port())?
            .host()
            .to_owned();
        let config = self.authority.server_for(&name).map_err(io::Error::other)?;
        let tls = start
            .into_stream_with(config, |tls| tls.set_buffer_limit(Some(WRITE_LEN)))
            .await
            .inspect_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData {
                    let ca = self.authority.certificate_path().display();
                    tracing::warn!("a program gave up on {name} ({error}); does it trust {ca}?");
                }
            })?;
        Ok(Some((Box::new(tls), Some(Site { target, name: Some(name) }))))
    }
}

/// Outside a tunnel, each request names its site.
fn site_of(request: &Request<Incoming>, tunnel: Option<&Site>) -> Result<Site, Page> {
    let uri = request.uri();
    match (tunnel, uri.scheme_str(), uri.host()) {
        _ if request.method() == Method::CONNECT => {
            Err(Page::bad_request("CONNECT must be a connection's first request."))
        }
        (Some(site), ..) => Ok(site.clone()),
        (None, Some("http"), Some(host)) => match Target::new(host, uri.port_u16().unwrap_or(80)) {
            Ok(target) => Ok(Site { target, name: None }),
            Err(_) => Err(Page::bad_request("Its host is not a name or an IP address.")),
        },
        _ => Err(Page::not_a_site()),
    }
}

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bb_https::{Client, Door, Target};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::origin::Origin;
use crate::socket::LocalSocket;
use crate::tunnel::{self, Program};
use crate::{Authority, HANDSHAKE_TIMEOUT};

/// A browser sends its whole upload before it reads the page that says it was blocked.
const DRAIN: Duration = Duration::from_secs(30);

/// A forward proxy on the user's own machine. It ends each program's TLS under a local
/// [`Authority`], and sends its requests on through the middlebox.
pub struct Proxy {
    pub(crate) client: Client,
    pub(crate) middlebox: String,
    authority: Authority,
}

impl Proxy {
    /// A proxy that reaches sites as `client`, through the middlebox at `middlebox`.
    pub fn new(client: Client, middlebox: String, authority: Authority) -> Self {
        Self { client, middlebox, authority }
    }

    /// Serves HTTP `CONNECT` and SOCKS5 until it is dropped.
    pub async fn run(self, listener: TcpListener) {
        let proxy = Arc::new(self);
        let serve = |socket, _| proxy.clone().serve(Program::new(LocalSocket::new(socket, DRAIN)));
        Door::default().run(listener, serve).await;
    }

    async fn serve(self: Arc<Self>, program: Program) {
        let Ok(Ok(Some((tls, target, name)))) =
            timeout(HANDSHAKE_TIMEOUT, self.open(program)).await
        else {
            return;
        };
        let origin = Arc::new(Origin::new(self, target, name));
        let service = service_fn(move |request| {
            let origin = origin.clone();
            async move { Ok::<_, Infallible>(origin.respond(request).await) }
        });
        // If a body fails, hyper drops the socket, which resets it.
        let mut server = http1::Builder::new();
        server.preserve_header_case(true).auto_date_header(false);
        _ = server.serve_connection(TokioIo::new(tls), service).with_upgrades().await;
    }

    /// Returns the program's TLS stream, where it is going, and the name that it expects there.
    async fn open(
        &self,
        mut program: Program,
    ) -> io::Result<Option<(TlsStream<Program>, Target, String)>> {
        let Some(target) = tunnel::negotiate(&mut program).await? else { return Ok(None) };
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), program).await?;
        // The origin is checked for the very name that the program is given a certificate for.
        let hello = start.client_hello();
        let name = Target::new(hello.server_name().unwrap_or(target.host()), target.port())?
            .host()
            .to_owned();
        let config = self.authority.server_for(&name).map_err(io::Error::other)?;
        let tls = start.into_stream(config).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                let ca = self.authority.certificate_path().display();
                tracing::warn!("a program gave up on {name} ({error}); does it trust {ca}?");
            }
        })?;
        Ok(Some((tls, target, name)))
    }
}

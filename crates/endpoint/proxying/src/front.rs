use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bb_address::Target;
use bb_https::{Error, Reason, Server, Stream};
use bb_manifest::Previewing;
use bb_net::{ConnectionLimiter, Transport};
use bb_page::Page;
use bb_web::holding_relay::{self, Channel};
use bb_web::{DeferWriteError, LocalSocket};
use hyper::StatusCode;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::{HANDSHAKE_TIMEOUT, tls};

const BUFFER_LEN: usize = 64 * 1024;

/// An unmodified server.
pub struct Backend {
    /// The server's address.
    pub target: Target,
    /// The TLS settings for connecting to the server, or `None` for plaintext.
    pub tls: Option<Arc<ClientConfig>>,
}

/// Stands in front of a [`Backend`] and makes it a paired endpoint. Bytes pass unchanged, unless a rule
/// that blocks reads the text of uploads. HTTP is then relayed a message at a time, so that each upload is held.
pub struct Front {
    server: Server,
    backend: Backend,
}

impl Front {
    /// Creates a front that accepts connections as `server`, and relays them to `backend`.
    pub fn new(server: Server, backend: Backend) -> Self {
        Self { server: server.offloading_writes(), backend }
    }

    /// Serves middleboxes' connections until the future is dropped.
    pub async fn run(self, listener: TcpListener) {
        let front = Arc::new(self);
        ConnectionLimiter::default()
            .run(listener, |socket, peer| front.clone().serve(socket, peer))
            .await;
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let Err(error) = self.relay(socket).await else { return };
        match Error::find(&error) {
            Some(Error::Cut | Error::Ended(Reason::PeerLost)) => {}
            Some(Error::NoLink(_)) => tracing::warn!(
                "{peer} made no link; only a middlebox that lists this server with --paired can connect"
            ),
            // Many servers close with no `close_notify`. The client is told of the cut.
            None if error.kind() == io::ErrorKind::UnexpectedEof => {}
            _ => tracing::warn!("{peer}: {error}"),
        }
    }

    async fn relay(self: &Arc<Self>, socket: TcpStream) -> io::Result<()> {
        let mut stream = self.server.accept(socket).await?;
        let is_http2 = stream.details().alpn.as_deref() == Some(tls::HTTP2);
        let backend = timeout(HANDSHAKE_TIMEOUT, self.backend.connect(is_http2)).await;
        let name = |cause: io::Error| match Error::find(&cause) {
            Some(_) => cause,
            None => io::Error::new(
                cause.kind(),
                format!("the backend {}: {cause}", self.backend.target),
            ),
        };
        let mut backend =
            DeferWriteError::new(backend.unwrap_or_else(|late| Err(late.into())).map_err(name)?);
        if stream.monitor().previewing() == Previewing::Held {
            let (mut client, mut server) = (BufReader::new(stream), BufReader::new(backend));
            // In some other protocols, the server speaks first.
            let is_http = tokio::select! {
                start = client.fill_buf() => starts_as_http(start?),
                _ = server.fill_buf(), if !is_http2 => false,
            };
            return match is_http {
                true => self.hold_uploads(client, Channel { io: Box::new(server), is_http2 }).await,
                false => {
                    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_LEN, BUFFER_LEN)
                        .await
                        .map(drop)
                        .map_err(name)
                }
            };
        }
        copy_bidirectional_with_sizes(&mut stream, &mut backend, BUFFER_LEN, BUFFER_LEN)
            .await
            .map(drop)
            .map_err(name)
    }

    async fn hold_uploads(
        self: &Arc<Self>,
        client: BufReader<Stream>,
        first: Channel,
    ) -> io::Result<()> {
        let (front, monitor) = (self.clone(), client.get_ref().monitor());
        let connect = move |is_http2| {
            let front = front.clone();
            async move {
                let connected = timeout(HANDSHAKE_TIMEOUT, front.backend.connect(is_http2)).await;
                let io = connected.unwrap_or_else(|late| Err(late.into())).map_err(|cause| {
                    tracing::warn!("the backend {}: {cause}", front.backend.target);
                    Page::of_gateway(
                        StatusCode::BAD_GATEWAY,
                        "The site could not be loaded",
                        "Its server does not answer.",
                    )
                })?;
                Ok(Channel { io, is_http2 })
            }
        };
        let relayed = holding_relay::run(client, first, connect, Arc::default()).await;
        relayed.map_err(|cause| {
            monitor.error().cloned().map_or_else(|| io::Error::other(cause), Into::into)
        })
    }
}

/// Whether a client's first bytes may be those of a request, in either version.
fn starts_as_http(start: &[u8]) -> bool {
    let line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let method = line.split(|&byte| byte == b' ').next().unwrap_or_default();
    let version = line.trim_ascii_end().rsplit(|&byte| byte == b' ').next().unwrap_or_default();
    let is_unfinished = line.len() == start.len()
        && !method.is_empty()
        && method.iter().all(u8::is_ascii_uppercase);
    version.starts_with(b"HTTP/") || is_unfinished
}

impl Backend {
    async fn connect(&self, is_http2: bool) -> io::Result<Box<dyn Transport>> {
        let advise = |advice| move |cause| io::Error::other(format!("{cause}; {advice}"));
        let socket = TcpStream::connect((self.target.host(), self.target.port())).await;
        let socket = socket.map_err(advise("is it running?"))?;
        bb_net::tune(&socket);
        // Once the client has gone, whatever the backend still sends should stop.
        let socket = LocalSocket::new(socket, Duration::ZERO);
        let Some(config) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.target.host().to_owned()).map_err(io::Error::other)?;
        let protocol = tls::protocols(is_http2).swap_remove(0);
        let stream = TlsConnector::from(config.clone())
            .with_alpn(vec![protocol])
            .connect(name, socket)
            .await;
        Ok(Box::new(
            stream.map_err(advise("does it speak TLS, and is its authority in --backend-ca?"))?,
        ))
    }
}

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_https::{Door, Error, Reason, Server, Target, Transport};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::HANDSHAKE_TIMEOUT;
use crate::socket::LocalSocket;

const BUFFER_LEN: usize = 64 * 1024;

/// An unmodified server.
pub struct Backend {
    /// Where it listens.
    pub target: Target,
    /// How to check it, if it speaks TLS.
    pub tls: Option<Arc<ClientConfig>>,
}

/// Stands in front of a [`Backend`] and makes it a paired endpoint. Bytes pass unchanged.
pub struct Front {
    server: Server,
    backend: Backend,
}

impl Front {
    /// A front that accepts connections as `server`.
    pub fn new(server: Server, backend: Backend) -> Self {
        Self { server, backend }
    }

    /// Serves middleboxes until it is dropped.
    pub async fn run(self, listener: TcpListener) {
        let front = Arc::new(self);
        Door::default().run(listener, |socket, peer| front.clone().serve(socket, peer)).await;
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let Err(error) = self.relay(socket).await else { return };
        match Error::find(&error) {
            Some(Error::Cut | Error::Ended(Reason::PeerLost)) => {}
            Some(Error::NoLink(_)) => tracing::warn!(
                "{peer} made no link; only a middlebox that lists this server with --paired can connect"
            ),
            _ => tracing::warn!("{peer}: {error}"),
        }
    }

    async fn relay(&self, socket: TcpStream) -> io::Result<()> {
        let mut stream = self.server.accept(socket).await?;
        let backend = timeout(HANDSHAKE_TIMEOUT, self.backend.connect())
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let mut backend = backend.map_err(|cause| {
            io::Error::other(format!(
                "cannot reach the backend at {}: {cause}; is it running?",
                self.backend.target
            ))
        })?;
        copy_bidirectional_with_sizes(&mut stream, &mut backend, BUFFER_LEN, BUFFER_LEN)
            .await
            .map(drop)
    }
}

impl Backend {
    async fn connect(&self) -> io::Result<Box<dyn Transport>> {
        let socket = TcpStream::connect((self.target.host(), self.target.port())).await?;
        bb_https::tune(&socket);
        let socket = LocalSocket::new(socket);
        let Some(config) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.target.host().to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(name, socket).await?))
    }
}

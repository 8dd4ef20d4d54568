use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bb_gateway::{Entrance, Gateway, Policy};
use bb_https::{Client, Error, Mode, Server, Stream};
use bb_net::{ConnectionLimiter, Transport};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::Lab;

/// A listener on a free port of the loopback address.
pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Gives `serve` each connection to a free loopback port, and returns that address.
pub async fn serve_tcp<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(ConnectionLimiter::default().run(listener, move |socket, _| serve(socket)));
    address
}

/// Polls `condition` until it holds. Panics after a minute.
pub async fn wait_until(condition: impl Fn() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(std::time::Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A gateway and a server for `localhost`, which run until the runtime ends.
pub struct Loopback {
    /// The gateway's address.
    pub middlebox: String,
    /// The server's port.
    pub port: u16,
    /// A client that trusts the gateway and the server.
    pub client: Client,
    /// The gateway itself.
    pub gateway: Gateway,
}

impl Loopback {
    /// Starts the gateway and the server. `serve` is given each connection that the server accepts.
    pub async fn start<F: Future<Output = ()> + Send + 'static>(
        lab: &Lab,
        mode: Mode,
        serve: impl Fn(Box<dyn Transport>) -> F + Clone + Send + 'static,
    ) -> Self {
        let ((origin, address), (listener, middlebox)) = (listen().await, listen().await);
        let paired = (mode == Mode::Paired).then(|| "localhost".parse().unwrap());
        let mut policy = Policy::default();
        policy.paired.extend(paired);
        let gateway = Gateway::new(lab.deployment().with_policy(policy));
        tokio::spawn(gateway.serve(listener, Entrance::Explicit));

        let server = Server::new(lab.trust.clone(), lab.site.server.clone(), address.port());
        let plain = TlsAcceptor::from(Arc::new(lab.site.server.clone()));
        tokio::spawn(ConnectionLimiter::default().run(origin, move |socket, _| {
            let (server, plain, serve) = (server.clone(), plain.clone(), serve.clone());
            async move {
                let stream: Option<Box<dyn Transport>> = match mode {
                    Mode::Solo => plain.accept(socket).await.ok().map(|tls| Box::new(tls) as _),
                    Mode::Paired => server.accept(socket).await.ok().map(|tls| Box::new(tls) as _),
                    _ => Some(Box::new(socket)),
                };
                if let Some(stream) = stream {
                    serve(stream).await;
                }
            }
        }));
        let middlebox = middlebox.to_string();
        Self { middlebox, port: address.port(), client: lab.client.clone(), gateway }
    }

    /// Connects to the server through the gateway.
    pub async fn connect(&self) -> Result<Stream, Error> {
        self.client.connect(&self.middlebox, "localhost", self.port).await
    }

    /// Opens a link that carries no end-to-end TLS to the server.
    pub async fn connect_cleartext(&self) -> Result<Stream, Error> {
        let target = format!("localhost:{}", self.port).parse().unwrap();
        self.client.connect_cleartext(&self.middlebox, target).await
    }
}

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_gateway::{Deployment, Entrance, Gateway, Policy};
use bb_https::{Client, Error, Mode, Server, Stream};
use bb_net::{ConnectionLimiter, Transport};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::Lab;

/// A listener on a free port of the loopback address.
pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A gateway and a server for `localhost`, which run until the runtime ends.
pub struct Loopback {
    /// The gateway's address.
    pub middlebox: String,
    /// The server's port.
    pub port: u16,
    /// A client that trusts both.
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
        let deployment =
            Deployment::new(lab.middlebox.clone(), lab.inspector.clone()).with_policy(policy);
        let gateway = Gateway::new(deployment);
        tokio::spawn(gateway.serve(listener, Entrance::Explicit));

        let server = Server::new(lab.trust.clone(), lab.site.server.clone(), address.port());
        let plain = TlsAcceptor::from(Arc::new(lab.site.server.clone()));
        tokio::spawn(ConnectionLimiter::default().run(origin, move |socket, _| {
            let (server, plain, serve) = (server.clone(), plain.clone(), serve.clone());
            async move {
                let stream: io::Result<Box<dyn Transport>> = match mode {
                    Mode::Solo => plain.accept(socket).await.map(|stream| Box::new(stream) as _),
                    Mode::Paired => server
                        .accept(socket)
                        .await
                        .map(|stream| Box::new(stream) as _)
                        .map_err(Into::into),
                    _ => Ok(Box::new(socket)),
                };
                if let Ok(stream) = stream {
                    serve(stream).await;
                }
            }
        }));
        Self {
            middlebox: middlebox.to_string(),
            port: address.port(),
            client: lab.client.clone(),
            gateway,
        }
    }

    /// Connects to the server through the gateway.
    pub async fn connect(&self) -> Result<Stream, Error> {
        self.client.connect(&self.middlebox, "localhost", self.port).await
    }
}

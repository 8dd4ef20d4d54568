//! A browser and a site that know nothing of BlindBox.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use blindbox::rustls::ServerConfig;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[derive(Clone)]
pub struct Origin {
    pub address: SocketAddr,
    /// The targets and bodies that have arrived, whole or not.
    seen: Arc<Mutex<String>>,
}

impl Origin {
    pub async fn start(tls: ServerConfig) -> Self {
        let (listener, address) = bb_harness::listen().await;
        let origin = Self { address, seen: Arc::default() };
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let serving = origin.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let Ok(stream) = acceptor.accept(socket).await else { continue };
                let origin = serving.clone();
                let service = service_fn(move |request| origin.clone().respond(request));
                let http = server::conn::http1::Builder::new();
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
        });
        origin
    }

    pub fn has_seen(&self, text: &str) -> bool {
        self.seen.lock().contains(text)
    }

    async fn respond(
        self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        self.seen.lock().push_str(&request.uri().to_string());
        while let Some(Ok(frame)) = request.frame().await {
            self.seen
                .lock()
                .push_str(&String::from_utf8_lossy(&frame.into_data().unwrap_or_default()));
        }
        Ok(Response::new("<h1>Welcome</h1>".into()))
    }
}

pub struct Browser {
    proxy: SocketAddr,
    tls: TlsConnector,
}

impl Browser {
    pub fn new(proxy: SocketAddr, authority: &Path) -> Result<Self> {
        Ok(Self { proxy, tls: Arc::new(bb_proxying::client_config(&[authority.into()])?).into() })
    }

    pub async fn send(&self, port: u16, target: &str, body: &'static str) -> Result<StatusCode> {
        let site = format!("localhost:{port}");
        let connect = Request::connect(&site).body(Full::default())?;
        let tunnel =
            hyper::upgrade::on(exchange(TcpStream::connect(self.proxy).await?, connect).await?)
                .await?;
        let stream = self.tls.connect("localhost".try_into()?, TokioIo::new(tunnel)).await?;
        let request = if body.is_empty() { Request::get(target) } else { Request::post(target) };
        Ok(exchange(stream, request.header("host", site).body(body.into())?).await?.status())
    }
}

async fn exchange(
    io: impl blindbox::Transport,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>> {
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

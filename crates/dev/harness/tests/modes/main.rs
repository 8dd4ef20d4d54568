//! A gateway with a classifier, on loopback, with functions and clients that misbehave.

mod classifying;
mod forwarding;
mod granting;
mod home;
mod icap;
mod proxies;
mod quic;
mod splitting;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_chain::{Chains, Fixtures};
use bb_classifier::Classifier;
use bb_gateway::{Deployment, Entrance, Gateway, Splitter, Steering};
use bb_harness::{Lab, listen};
use bb_manifest::Privacy;
use bb_net::{ConnectionLimiter, Transport};
use bb_web::Authority;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const RULES: &str = r#"drop tcp any any -> any any (content:"forbidden-word"; sid:1;)"#;

/// More than a chain holds whole.
const UPLOAD_LEN: usize = 400_000;

struct Rig {
    lab: Lab,
    gateway: Gateway,
    address: SocketAddr,
    returns: SocketAddr,
    fixtures: Fixtures,
    folder: tempfile::TempDir,
}

impl Rig {
    async fn new() -> Self {
        Self::of(Lab::screened(RULES, Privacy::ExactMatch)).await
    }

    async fn of(lab: Lab) -> Self {
        let ((clients, address), (functions, returns)) = (listen().await, listen().await);
        let gateway = Gateway::new(Deployment::new(lab.middlebox.clone(), lab.inspector.clone()));
        let fixtures = Fixtures::default();
        tokio::spawn(gateway.serve(clients, Entrance::Explicit));
        tokio::spawn(fixtures.returns.clone().serve(functions));
        Self { lab, gateway, address, returns, fixtures, folder: tempfile::tempdir().unwrap() }
    }

    fn steer(&self, policy: &str) {
        let path = self.folder.path().join("policy");
        std::fs::write(&path, policy).unwrap();
        let mut steering = Steering::default();
        steering.classifier = Classifier::load(&path).unwrap();
        steering.chains = Chains::start(&steering.classifier, &self.fixtures).unwrap();
        let authority = Authority::open(self.folder.path()).unwrap();
        steering.splitter = Some(Splitter::new(authority, self.lab.site.client.clone()));
        let deployment = Deployment::new(self.lab.middlebox.clone(), self.lab.inspector.clone());
        self.gateway.replace(deployment.with_steering(steering));
    }

    /// Splits everything, through this one function.
    fn through(&self, function: &str) {
        self.steer(&format!("function lone {function}\nchain one lone\nsplit chain=one"));
    }

    /// The port of a TLS server for `localhost`.
    async fn site<F: Future<Output = ()> + Send + 'static>(
        &self,
        serve: impl Fn(Box<dyn Transport>) -> F + Clone + Send + 'static,
    ) -> u16 {
        let acceptor = TlsAcceptor::from(Arc::new(self.lab.site.server.clone()));
        let answer = move |socket| {
            let (acceptor, serve) = (acceptor.clone(), serve.clone());
            async move {
                if let Ok(stream) = acceptor.accept(socket).await {
                    serve(Box::new(stream)).await;
                }
            }
        };
        server(answer).await.port()
    }

    async fn tunnel(&self, target: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        socket.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        assert!(until(&mut socket, "\r\n\r\n").await.contains(" 200 "));
        socket
    }

    /// TLS from a client that trusts the gateway's authority.
    async fn split(&self, port: u16) -> io::Result<impl Transport + use<>> {
        let mut config = bb_web::tls::client(&[self.folder.path().join("ca.pem")]).unwrap();
        config.alpn_protocols.clear();
        secure(config, self.tunnel(&format!("localhost:{port}")).await).await
    }

    async fn get(&self, port: u16, path: &str) -> io::Result<String> {
        let head =
            format!("GET {path} HTTP/1.1\r\nHost: localhost:{port}\r\nConnection: close\r\n\r\n");
        ask(self.split(port).await?, &head).await
    }

    /// Sends [`UPLOAD_LEN`] bytes.
    async fn upload(&self, port: u16, is_chunked: bool) -> io::Result<String> {
        let body = "x".repeat(UPLOAD_LEN);
        let framed = match is_chunked {
            true => {
                format!("Transfer-Encoding: chunked\r\n\r\n{UPLOAD_LEN:x}\r\n{body}\r\n0\r\n\r\n")
            }
            false => format!("Content-Length: {UPLOAD_LEN}\r\n\r\n{body}"),
        };
        ask(self.split(port).await?, &format!("PUT / HTTP/1.1\r\nConnection: close\r\n{framed}"))
            .await
    }

    #[track_caller]
    fn assert_logged(&self, texts: &[&str]) {
        let log = self.lab.events.take_text();
        assert!(texts.iter().all(|text| log.contains(text)), "{log}");
    }
}

async fn server<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(ConnectionLimiter::default().run(listener, move |socket, _| serve(socket)));
    address
}

async fn secure(config: rustls::ClientConfig, io: impl Transport) -> io::Result<impl Transport> {
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), io).await
}

/// Reads up to `end`, or to the stream's.
async fn until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end)
        && let Ok(byte) = stream.read_u8().await
    {
        text.push(byte.into());
    }
    text
}

async fn ask(mut stream: impl Transport, request: &str) -> io::Result<String> {
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.map(|_| reply)
}

/// Answers one request by its path, or else with its own head.
async fn web(mut stream: Box<dyn Transport>) {
    let head = until(&mut stream, "\r\n\r\n").await;
    let sized = |kind: &str, body: &str| {
        format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\n{kind}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let reply = match head.split(' ').nth(1).unwrap_or_default() {
        "/cut" => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nstart\r\n".into(),
        "/large" => sized("", &"x".repeat(1 << 20)),
        "/unsized" => format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(1 << 20)),
        "/odd" => sized("Content-Encoding: lzma\r\n", "?"),
        "/page" => sized(
            "Content-Type: text/html\r\n",
            "<p>integrity=a<SCRIPT src=b INTEGRITY='c'></SCRIPT>",
        ),
        "/late" => {
            let reply = sized("", "late body");
            let (start, rest) = reply.split_at(reply.len() - 7);
            _ = stream.write_all(start.as_bytes()).await;
            _ = stream.flush().await;
            tokio::time::sleep(2 * bb_chain::limits::MAX_HOLD).await;
            rest.into()
        }
        _ => sized("", &head),
    };
    let reply = match head.split(' ').nth(1).unwrap_or_default() {
        path @ ("/zipped" | "/half-zipped" | "/bomb") => {
            let text = if path == "/bomb" {
                vec![0; 40 << 20]
            } else {
                format!("{:?}", Vec::from_iter(0..999)).into()
            };
            let mut zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
            io::Write::write_all(&mut zipper, &text).unwrap();
            let mut body = zipper.finish().unwrap();
            body.truncate(if path == "/half-zipped" { body.len() / 2 } else { body.len() });
            [b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", &body[..]].concat()
        }
        _ => reply.into_bytes(),
    };
    _ = stream.write_all(&reply).await;
    _ = stream.shutdown().await;
}

/// Answers 200 to an upload that looks whole, and nothing to any other.
async fn upload_sink(stream: Box<dyn Transport>) {
    let mut stream = tokio::io::BufReader::new(stream);
    let head = until(&mut stream, "\r\n\r\n").await.to_lowercase();
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let is_whole = match len {
        Some(len) => stream.read_exact(&mut vec![0; len]).await.is_ok(),
        None => until(&mut stream, "\r\n0\r\n\r\n").await.ends_with("\r\n0\r\n\r\n"),
    };
    if is_whole {
        _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await;
        _ = stream.shutdown().await;
    }
}

/// Requires an error page, or a connection that fails.
#[track_caller]
fn assert_not_whole(reply: io::Result<String>) {
    if let Ok(reply) = reply {
        assert!(reply.starts_with("HTTP/1.1 50"), "{reply:.300}");
    }
}

#[track_caller]
fn assert_reply(reply: io::Result<String>, status: u16, text: &str) {
    let reply = reply.unwrap();
    assert!(
        reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(text),
        "{reply:.2000}"
    );
}

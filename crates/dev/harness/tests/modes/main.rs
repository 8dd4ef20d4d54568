//! A gateway with a classifier, on loopback, with functions and clients that misbehave.

mod classifying;
mod devices;
mod filtering;
mod forwarding;
mod granting;
mod home;
mod icap;
mod proxies;
mod quic;
mod splitting;
mod upstream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bb_chain::{Chains, Fixtures};
use bb_classifier::Classifier;
use bb_gateway::{Deployment, Gateway, Splitter, Steering};
use bb_harness::http::{self, assert_reply, read_head, read_until, round_trip, start_tls};
use bb_harness::{Lab, Loopback, assert_contains, listen, serve_tcp};
use bb_manifest::Privacy;
use bb_net::Transport;
use bb_web::Authority;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// More than a chain holds whole.
const UPLOAD_LEN: usize = 400_000;

/// A gateway that can split TLS and run functions, and one site behind it.
struct Rig {
    lab: Lab,
    network: Loopback,
    /// Where functions hand requests back.
    returns: SocketAddr,
    fixtures: Fixtures,
    folder: tempfile::TempDir,
}

impl Rig {
    async fn new() -> Self {
        Self::start(Lab::default(), web).await
    }

    async fn start<F: Future<Output = ()> + Send + 'static>(
        lab: Lab,
        site: impl Fn(Box<dyn Transport>) -> F + Clone + Send + 'static,
    ) -> Self {
        let network = Loopback::start(&lab, bb_https::Mode::Solo, site).await;
        let (functions, returns) = listen().await;
        let fixtures = Fixtures::default();
        tokio::spawn(fixtures.returns.clone().serve(functions));
        Self { lab, network, returns, fixtures, folder: tempfile::tempdir().unwrap() }
    }

    fn set_policy(&self, policy: &str) {
        self.network.gateway.replace(self.deployment(policy));
    }

    fn deployment(&self, policy: &str) -> Deployment {
        let path = self.folder.path().join("policy");
        std::fs::write(&path, policy).unwrap();
        let mut steering = Steering::default();
        steering.classifier = Classifier::load(&path).unwrap();
        steering.chains = Chains::start(&steering.classifier, &self.fixtures).unwrap();
        let authority = Authority::open(self.folder.path()).unwrap();
        steering.splitter = Some(Splitter::new(authority, self.lab.site.client.clone()));
        self.lab.deployment().with_steering(steering)
    }

    /// Splits everything, through this one function.
    fn set_function(&self, function: &str) {
        self.set_policy(&format!("function lone {function}\nchain one lone\nsplit chain=one"));
    }

    /// The site's name and port.
    fn target(&self) -> String {
        format!("localhost:{}", self.network.port)
    }

    async fn tunnel(&self, target: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.network.middlebox).await.unwrap();
        socket.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        assert!(read_head(&mut socket).await.contains(" 200 "));
        socket
    }

    /// TLS from a client that trusts the gateway's authority.
    async fn split(&self) -> io::Result<impl Transport + use<>> {
        let mut config = bb_web::client_config(&[self.folder.path().join("ca.pem")]).unwrap();
        config.alpn_protocols.clear();
        start_tls(config, self.tunnel(&self.target()).await).await
    }

    /// Sends `request` on a new split connection.
    async fn send(&self, request: &str) -> io::Result<String> {
        round_trip(self.split().await?, request).await
    }

    async fn get(&self, path: &str) -> io::Result<String> {
        let host = self.target();
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"))
            .await
    }

    /// Sends [`UPLOAD_LEN`] bytes.
    async fn upload(&self, is_chunked: bool) -> io::Result<String> {
        let body = "x".repeat(UPLOAD_LEN);
        let chunks = format!("{UPLOAD_LEN:x}\r\n{body}\r\n0\r\n\r\n");
        let framed = match is_chunked {
            true => format!("Transfer-Encoding: chunked\r\n\r\n{chunks}"),
            false => format!("Content-Length: {UPLOAD_LEN}\r\n\r\n{body}"),
        };
        self.send(&format!("PUT / HTTP/1.1\r\nConnection: close\r\n{framed}")).await
    }

    #[track_caller]
    fn assert_logged(&self, texts: &[&str]) {
        assert_contains(&self.lab.events.take_text(), texts);
    }
}

/// Answers one request by its path, or else with its own head.
async fn web(mut stream: Box<dyn Transport>) {
    let head = read_head(&mut stream).await;
    let sized = |header: &str, body: &str| {
        let headers = format!("\r\nConnection: close\r\n{header}");
        http::ok(body).replacen("\r\n", &headers, 1).into_bytes()
    };
    let gzipped = |text: &[u8]| {
        let mut reply = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n".to_vec();
        let mut encoder = flate2::read::GzEncoder::new(text, flate2::Compression::best());
        io::Read::read_to_end(&mut encoder, &mut reply).unwrap();
        reply
    };
    let page = "<p>integrity=a<SCRIPT src=b INTEGRITY='c'></SCRIPT>";
    let numbers = || gzipped(format!("{:?}", Vec::from_iter(0..999)).as_bytes());
    let reply = match head.split(' ').nth(1).unwrap_or_default() {
        "/cut" => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nstart\r\n".into(),
        "/large" => sized("", &"x".repeat(1 << 20)),
        "/unsized" => format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(1 << 20)).into(),
        "/odd" => sized("Content-Encoding: lzma\r\n", "?"),
        "/page" => sized("Content-Type: text/html\r\n", page),
        "/late" => {
            let reply = sized("", "late body");
            let (start, rest) = reply.split_at(reply.len() - 7);
            _ = stream.write_all(start).await;
            _ = stream.flush().await;
            tokio::time::sleep(2 * bb_chain::limits::MAX_HOLD).await;
            rest.into()
        }
        "/zipped" => numbers(),
        "/half-zipped" => numbers()[..numbers().len() / 2].into(),
        "/bomb" => {
            let head = b"HTTP/1.1 200 OK\r\nContent-Encoding: zstd\r\n\r\n";
            [&head[..], &zstd::encode_all(&vec![0; 40 << 20][..], 3).unwrap()].concat()
        }
        _ => sized("", &head),
    };
    _ = stream.write_all(&reply).await;
    _ = stream.shutdown().await;
}

/// Answers 200 to an upload that looks whole, and nothing to any other.
async fn upload_sink(stream: Box<dyn Transport>) {
    let mut stream = tokio::io::BufReader::new(stream);
    let head = read_head(&mut stream).await.to_lowercase();
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let is_whole = match len {
        Some(len) => stream.read_exact(&mut vec![0; len]).await.is_ok(),
        None => read_until(&mut stream, "\r\n0\r\n\r\n").await.ends_with("\r\n0\r\n\r\n"),
    };
    if is_whole {
        _ = stream.write_all(http::ok("").as_bytes()).await;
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

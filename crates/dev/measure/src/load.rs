//! An HTTP/1.1 client that costs little, as it shares the cores with what it measures.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// What a browser sends besides the path and the host. A head's bytes cost more than a body's.
const HEADERS: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 \
    (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n\
    Accept: */*\r\nAccept-Language: en-US,en;q=0.9\r\n\
    Accept-Encoding: gzip, deflate, br\r\nConnection: keep-alive\r\n";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to connect
    #[arg(long)]
    address: SocketAddr,
    /// The address is a proxy's, so ask it for a tunnel
    #[arg(long)]
    tunnel: bool,
    /// The site's name
    #[arg(long)]
    host: String,
    /// The authority of the certificate that will be shown
    #[arg(long)]
    ca: PathBuf,
    /// Connections at one time
    #[arg(long, default_value_t = 1)]
    connections: usize,
    /// Requests in all
    #[arg(long, default_value_t = 1)]
    requests: u64,
    /// Make a connection for each request, and wait so many milliseconds before it
    #[arg(long)]
    reconnect: Option<u64>,
    /// Ask for ranges of so many bytes, one after another
    #[arg(long)]
    range: Option<u64>,
    /// Have each connection fetch all of the first path before the timed part, and not one byte
    #[arg(long)]
    warm_whole: bool,
    /// Fetched in turn
    #[arg(required = true)]
    paths: Vec<String>,
}

struct Load {
    arguments: Arguments,
    tls: TlsConnector,
    started: AtomicU64,
}

type Connection = TlsStream<BufReader<TcpStream>>;

/// A response's time to its first byte, and the bytes of its body.
type Fetched = (Duration, u64);

pub fn run(arguments: Arguments) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&arguments.ca)?)?;
    let mut config = tls_config(roots)?;
    config.resumption = Resumption::disabled();
    config.key_log = Arc::new(rustls::KeyLogFile::new());
    let load = Arc::new(Load { arguments, tls: Arc::new(config).into(), started: 0.into() });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, load.measure()).await? })
}

/// A client's TLS configuration that trusts only `roots`.
pub fn tls_config(roots: RootCertStore) -> Result<ClientConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

impl Load {
    async fn measure(self: Arc<Self>) -> Result<()> {
        let mut open = Vec::new();
        for _ in 0..self.arguments.connections {
            let is_kept = self.arguments.reconnect.is_none();
            open.push(if is_kept { Some(self.warm_connection().await?) } else { None });
        }
        pause(&json!("connected"))?;
        let start = Instant::now();
        let workers = JoinSet::from_iter(open.into_iter().map(|open| self.clone().work(open)));
        let fetched = workers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let (seconds, mut fetched) = (start.elapsed().as_secs_f64(), fetched.concat());
        fetched.sort();
        pause(&json!({
            "seconds": seconds,
            "requests": fetched.len(),
            "bytes": fetched.iter().map(|(_, len)| len).sum::<u64>(),
            "first_byte": fetched[fetched.len() / 2].0.as_secs_f64(),
        }))
    }

    /// Some proxies reach the site only at the first request.
    async fn warm_connection(&self) -> Result<Connection> {
        let mut connection = self.connect().await?;
        let range = (!self.arguments.warm_whole).then_some((0, 1));
        self.fetch(&mut connection, &self.arguments.paths[0], range, Instant::now()).await?;
        Ok(connection)
    }

    async fn work(self: Arc<Self>, mut open: Option<Connection>) -> Result<Vec<Fetched>> {
        let Arguments { requests, reconnect, range, paths, .. } = &self.arguments;
        let mut fetched = Vec::new();
        loop {
            let nth = self.started.fetch_add(1, Ordering::Relaxed);
            if nth >= *requests {
                return Ok(fetched);
            }
            if let Some(rest) = reconnect {
                if let Some(mut used) = open.take() {
                    used.shutdown().await?;
                }
                tokio::time::sleep(Duration::from_millis(*rest)).await;
            }
            let start = Instant::now();
            let connection = match &mut open {
                Some(connection) => connection,
                None => open.insert(self.connect().await?),
            };
            let path = &paths[nth as usize % paths.len()];
            let range = range.map(|len| (nth * len, len));
            fetched.push(self.fetch(connection, path, range, start).await.context(path.clone())?);
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let Arguments { address, tunnel, host, .. } = &self.arguments;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut socket = BufReader::with_capacity(256 << 10, socket);
        if *tunnel {
            let request = format!("CONNECT {host}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n");
            socket.write_all(request.as_bytes()).await?;
            read_head(&mut socket).await?;
        }
        Ok(self.tls.connect(ServerName::try_from(host.clone())?, socket).await?)
    }

    async fn fetch(
        &self,
        connection: &mut Connection,
        path: &str,
        range: Option<(u64, u64)>,
        start: Instant,
    ) -> Result<Fetched> {
        let range = range.map(|(from, len)| format!("Range: bytes={from}-{}\r\n", from + len - 1));
        let (host, range) = (&self.arguments.host, range.unwrap_or_default());
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{HEADERS}{range}\r\n");
        connection.write_all(request.as_bytes()).await?;
        connection.flush().await?;
        connection.fill_buf().await?;
        let first_byte = start.elapsed();
        let len = read_head(connection).await?.context("the response states no length")?;
        let read = tokio::io::copy_buf(&mut connection.take(len), &mut tokio::io::sink()).await?;
        ensure!(read == len, "the body ended after {read} of {len} bytes");
        Ok((first_byte, len))
    }
}

/// Prints a line and waits for one, so that CPU clocks can be read just around the timed part.
fn pause(line: &Value) -> Result<()> {
    println!("{line}");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

/// Reads a response's head, which must be a success, and returns the length that it states.
async fn read_head(input: &mut (impl AsyncBufReadExt + Unpin)) -> Result<Option<u64>> {
    let mut head = Vec::with_capacity(512);
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(input.read_until(b'\n', &mut head).await? > 0, "the connection ended");
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(&head)?;
    ensure!(matches!(response.code, Some(200 | 206)), "{}", String::from_utf8_lossy(&head));
    let stated =
        response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    stated.map(|header| Ok(str::from_utf8(header.value)?.parse()?)).transpose()
}

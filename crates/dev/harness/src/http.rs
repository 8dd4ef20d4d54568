//! HTTP/1 as raw text, for tests that must control each byte.

use std::io;
use std::sync::Arc;

use bb_net::Transport;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

/// A successful response with this body and its length.
pub fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Starts TLS for `localhost` on `stream`.
pub async fn start_tls(config: ClientConfig, stream: impl Transport) -> io::Result<impl Transport> {
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream).await
}

/// Reads up to and including `end`, or until the stream ends.
pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end)
        && let Ok(byte) = stream.read_u8().await
    {
        text.push(byte.into());
    }
    text
}

/// Reads a message's head, or as much of it as comes.
pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    read_until(stream, "\r\n\r\n").await
}

/// Writes `request`, and reads until the stream ends.
pub async fn round_trip(mut stream: impl Transport, request: &str) -> io::Result<String> {
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.map(|_| reply)
}

/// Asserts that `reply` has this status, and has `text` in it.
#[track_caller]
pub fn assert_reply(reply: io::Result<String>, status: u16, text: &str) {
    let reply = reply.unwrap();
    let start = format!("HTTP/1.1 {status} ");
    assert!(reply.starts_with(&start) && reply.contains(text), "{reply:.2000}");
}

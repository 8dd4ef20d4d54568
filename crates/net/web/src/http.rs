//! HTTP clients and servers on hyper, within the limits of what `bb-fields` decodes.

use bb_net::Transport;
use bytes::Bytes;
use hyper::body::Body;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;

use crate::{DeferWriteError, MAX_HEAD_LEN, MAX_HEADERS};

/// A client's requests at one time on one connection. Each may take a connection to its site.
const MAX_STREAMS: u32 = 100;

/// Starts HTTP/2 on a connection, which a task of its own then drives.
pub async fn start_http2<B>(io: impl Transport) -> hyper::Result<http2::SendRequest<B>>
where
    B: Body<Data = Bytes> + Send + Unpin + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let io = TokioIo::new(DeferWriteError::new(io));
    let (sender, driver) = builder.max_header_list_size(MAX_HEAD_LEN).handshake(io).await?;
    tokio::spawn(driver);
    Ok(sender)
}

/// Starts HTTP/1 on a connection, which a task of its own then drives.
pub async fn start_http1<B>(io: impl Transport) -> hyper::Result<http1::SendRequest<B>>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_headers(MAX_HEADERS);
    let (sender, driver) = builder.handshake(TokioIo::new(DeferWriteError::new(io))).await?;
    tokio::spawn(driver.with_upgrades());
    Ok(sender)
}

/// A server for either version, which adds nothing to a response.
///
/// If a body fails, it resets its HTTP/2 stream, or drops the connection.
pub fn server() -> auto::Builder<TokioExecutor> {
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().preserve_header_case(true).auto_date_header(false);
    server.http1().half_close(true).max_headers(MAX_HEADERS);
    server.http2().auto_date_header(false);
    server.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_LEN);
    server
}

/// Joins the two sides of an upgraded connection.
pub async fn splice(client: OnUpgrade, site: OnUpgrade) {
    if let Ok((client, site)) = tokio::try_join!(client, site) {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(site)).await;
    }
}

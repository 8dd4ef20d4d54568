//! HTTP clients and servers on hyper, within the limits of what `bb-fields` decodes.

use std::error::Error;

use bb_net::Transport;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::Body;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;

use crate::program_stream::ProgramStream;
use crate::site_stream::SiteStream;
use crate::{DeferWriteError, MAX_HEAD_LEN, MAX_HEADERS};

/// A client's requests at one time on one connection. Each may take a connection to its site.
const MAX_STREAMS: u32 = 100;

/// The receive window of a stream from a client, which is on the same machine or network.
const CLIENT_WINDOW: u32 = 256 << 10;

/// The receive window of a stream from a site, in the gateway. It fills a 100 Mbit/s path of 80 ms.
const SITE_WINDOW: u32 = 1 << 20;

/// The largest head that every program takes over HTTP/2, counted as that protocol does. They take more over HTTP/1.1.
const MAX_HTTP2_HEAD_LEN: usize = 64 * 1024;

/// A connection's window for streams with this one. It covers them all, so that paused ones stall no other.
pub const fn connection_window(stream_window: u32) -> u32 {
    MAX_STREAMS * stream_window
}

/// Starts HTTP/2 on a connection, which a task of its own then drives.
pub async fn start_http2<B>(io: impl Transport) -> hyper::Result<http2::SendRequest<B>>
where
    B: Body<Data = Bytes> + Send + Unpin + 'static,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(SITE_WINDOW);
    builder.initial_connection_window_size(connection_window(SITE_WINDOW));
    let io = TokioIo::new(DeferWriteError::new(io));
    let (sender, driver) = builder.max_header_list_size(MAX_HEAD_LEN).handshake(io).await?;
    tokio::spawn(driver);
    Ok(sender)
}

/// Starts HTTP/1 on a connection, which a task of its own then drives. Its responses are read leniently.
pub async fn start_http1<B>(io: impl Transport) -> hyper::Result<http1::SendRequest<B>>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_headers(MAX_HEADERS);
    let io = TokioIo::new(SiteStream::new(DeferWriteError::new(io)));
    let (sender, driver) = builder.handshake(io).await?;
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
    server.http2().initial_stream_window_size(CLIENT_WINDOW);
    server.http2().initial_connection_window_size(connection_window(CLIENT_WINDOW));
    server
}

/// A client's connection, for a [`server`]. The [targets](crate::target) of its requests are escaped.
pub fn client_io(io: impl Transport) -> TokioIo<impl Transport> {
    TokioIo::new(ProgramStream::new(io))
}

/// Whether a program that has used HTTP/2 may be unable to read a response's `headers`, and should ask again
/// over HTTP/1.1.
pub fn needs_http1(headers: &HeaderMap) -> bool {
    const LINE_COST: usize = 32;
    let lens = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + LINE_COST);
    lens.sum::<usize>() > MAX_HTTP2_HEAD_LEN
}

/// How a site has said that it did nothing with a request, which is then safe to repeat (RFC 9113, section 8.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unprocessed {
    /// It has refused the stream, or has ended the connection before it.
    Refused,
    /// It serves the request only over HTTP/1.1.
    NeedsHttp1,
}

impl Unprocessed {
    /// What `error`, or one of its sources, says of its request.
    pub fn by(error: &(dyn Error + 'static)) -> Option<Self> {
        let cause = sources(error).find_map(|cause| cause.downcast_ref::<h2::Error>())?;
        match cause.reason().filter(|_| cause.is_remote())? {
            h2::Reason::HTTP_1_1_REQUIRED => Some(Self::NeedsHttp1),
            h2::Reason::REFUSED_STREAM => Some(Self::Refused),
            // h2 gives a stream the error of a GOAWAY that leaves it out. But it gives an error code to the
            // earlier streams too, once the connection ends.
            h2::Reason::NO_ERROR if cause.is_go_away() => Some(Self::Refused),
            _ => None,
        }
    }
}

/// The last source of `error`. hyper's own errors say only at which step they came.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    let last = sources(error).last().unwrap_or(error);
    let inner = last.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
    inner.map_or(last, |inner| inner)
}

fn sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Joins the two sides of an upgraded connection.
pub async fn splice(client: OnUpgrade, site: OnUpgrade) {
    if let Ok((client, site)) = tokio::try_join!(client, site) {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(site)).await;
    }
}

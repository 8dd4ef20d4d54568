//! The client side of an HTTP/2 connection. It uses h2 directly, because hyper hides stream ids, and a
//! block identifies its requests by those.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bb_net::Transport;
use bb_web::replay::Replay;
use bb_web::{DeferWriteError, MAX_HEAD_LEN};
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::{Body, Frame};
use tokio::sync::{mpsc, oneshot};

use super::backlog::Backlog;
use super::preview::Previewed;
use super::upload::Upload;

/// The receive window of a stream. It fills a 100 Mbit/s path of 160 ms.
pub const STREAM_WINDOW: u32 = 2 << 20;

/// Streams that are opened before the site has stated its limit. RFC 9113 recommends no lower one.
const INITIAL_STREAMS: usize = 100;

/// The most bytes of one upload that are buffered for the site.
const SEND_BUFFER_LEN: usize = 1 << 20;

/// Sends requests on one connection. Clones share it, and it closes after the last one's responses.
#[derive(Clone)]
pub struct Sender(mpsc::UnboundedSender<(Request<Upload>, oneshot::Sender<StreamStart>)>);

/// The response to wait for, or why no stream was opened. The body is then returned unread.
pub type StreamStart = Result<ResponseFuture, (h2::Error, Upload)>;

impl Sender {
    /// Starts HTTP/2 on a connection, which a task of its own then drives.
    pub async fn start(io: impl Transport) -> Result<Self, h2::Error> {
        let backlog = Backlog::default();
        let (opener, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(bb_web::http::connection_window(STREAM_WINDOW))
            .initial_max_send_streams(INITIAL_STREAMS)
            .max_send_buffer_size(SEND_BUFFER_LEN)
            .max_header_list_size(MAX_HEAD_LEN)
            .enable_push(false)
            .handshake(backlog.follow(DeferWriteError::new(io)))
            .await?;
        let (sender, mut requests) =
            mpsc::unbounded_channel::<(Request<Upload>, oneshot::Sender<_>)>();
        tokio::spawn(async move {
            // The connection is polled between requests, so each is written before the next is opened.
            // Blocking one request then cannot cut a small neighbouring request in half.
            let mut is_open = true;
            loop {
                let next = tokio::select! {
                    biased;
                    _ = &mut connection, if is_open => {
                        is_open = false;
                        requests.close();
                        continue;
                    }
                    // The backlog clears only while the connection is polled, which is just before.
                    next = poll_fn(|cx| match backlog.is_clear() || requests.is_closed() {
                        true => requests.poll_recv(cx),
                        false => Poll::Pending,
                    }) => next,
                };
                let Some((request, reply)) = next else { break };
                if let Upload::Held { data, .. } = request.body() {
                    backlog.expect(data.len());
                }
                _ = reply.send(open(opener.clone(), request));
            }
            drop(opener);
            if is_open {
                _ = connection.await;
            }
        });
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Opens a stream for a request, and starts to send its body.
    pub async fn open(&self, request: Request<Upload>) -> StreamStart {
        let closed = || h2::Error::from(Reason::REFUSED_STREAM);
        let (reply, opening) = oneshot::channel();
        if let Err(mpsc::error::SendError((request, _))) = self.0.send((request, reply)) {
            return Err((closed(), request.into_body()));
        }
        match opening.await {
            Ok(opening) => opening,
            // Only a runtime that is stopping drops the task.
            Err(_) => std::future::pending().await,
        }
    }
}

/// The number by which a block names the request of `response`.
pub fn request_number(response: &ResponseFuture) -> u64 {
    u64::from(response.stream_id().as_u32() / 2)
}

/// A response's body, which opens the stream's window as it is read.
pub struct ResponseBody(pub RecvStream);

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let body = &mut self.0;
        Poll::Ready(match ready!(body.poll_data(cx)) {
            Some(Ok(data)) => {
                // This fails only if more is released than was received.
                _ = body.flow_control().release_capacity(data.len());
                Some(Ok(Frame::data(data)))
            }
            Some(Err(error)) => Some(Err(error)),
            None => ready!(body.poll_trailers(cx))
                .map(|trailers| trailers.map(Frame::trailers))
                .transpose(),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

#[expect(clippy::result_large_err, reason = "the body goes back to be sent again")]
fn open(mut opener: SendRequest<Bytes>, request: Request<Upload>) -> StreamStart {
    let (head, body) = request.into_parts();
    let is_empty = body.is_end_stream();
    let (response, mut stream) = match opener.send_request(Request::from_parts(head, ()), is_empty)
    {
        Ok(opened) => opened,
        Err(error) => return Err((error, body)),
    };
    // A stream that fails says why in its response.
    match body {
        _ if is_empty => {}
        Upload::Held { data, trailers } => {
            _ = stream.send_data(data, trailers.is_none());
            if let Some(trailers) = trailers {
                _ = stream.send_trailers(trailers);
            }
        }
        Upload::Streamed(body) => drop(tokio::spawn(async move {
            if send_body(body, &mut stream).await.is_none() {
                stream.send_reset(Reason::CANCEL);
            }
        })),
    }
    Ok(response)
}

/// Forwards an upload as fast as the site accepts it. Returns `None` if either side gives up.
async fn send_body(mut body: Replay<Previewed>, stream: &mut SendStream<Bytes>) -> Option<()> {
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
        };
        let mut data = match frame.transpose().ok()?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(frame)) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            None => return stream.send_data(Bytes::new(), true).ok(),
        };
        while !data.is_empty() {
            stream.reserve_capacity(data.len());
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
            }
            let part = data.split_to(stream.capacity().min(data.len()));
            let is_last = data.is_empty() && body.is_end_stream();
            stream.send_data(part, is_last).ok()?;
            if is_last {
                return Some(());
            }
        }
    }
}

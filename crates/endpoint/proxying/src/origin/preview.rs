//! Has the rules judge the text of an upload before it is sent, or else before its end is.

use std::io::{Cursor, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bb_extract::limits::MAX_UPLOAD_LEN;
use bb_extract::{Spool, SpoolReader};
use bb_https::Error;
use bb_web::hold::Held;
use bb_web::{rewrite, target};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::Request;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::http::request::Parts;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::{NextFrame, SiteError};

/// A program's upload, whose end waits for a preview if all of it could not.
pub struct Previewed {
    body: Held<Incoming>,
    state: State,
    /// Tells whether the request has been blocked on its connection.
    is_blocked: Option<oneshot::Receiver<IsBlocked>>,
}

pub type IsBlocked = Box<dyn FnOnce() -> bool + Send>;

enum State {
    Free,
    Copying(Box<Unjudged>),
    /// The verdict, and the frame that waits for it.
    Waiting(Verdict, Option<Frame<Bytes>>),
}

type Verdict = BoxFuture<'static, Result<(), Error>>;

struct Unjudged {
    /// It is given the copy and `len`.
    judge: Box<dyn FnOnce(Spool, u64) -> Verdict + Send>,
    copy: Spool,
    /// The bytes that have passed, which are more than the copy has once that is full.
    len: u64,
}

/// A request as HTTP/1.1, with a `body` that should have `len` bytes.
pub fn as_http1(head: &Parts, body: Arc<Spool>, len: u64) -> impl Read + Send + use<> {
    let mut request = Request::from_parts(head.clone(), ());
    rewrite::for_http1(&mut request);
    target::percent_encode(request.uri_mut());
    rewrite::remove(request.headers_mut(), &["content-length", "transfer-encoding"]);
    let mut text = format!("{} {} HTTP/1.1\r\n", request.method(), request.uri()).into_bytes();
    for (name, value) in request.headers() {
        // Rules are written for the usual spelling of a name.
        let mut is_first = true;
        text.extend(name.as_str().bytes().map(|byte| {
            if std::mem::replace(&mut is_first, byte == b'-') {
                byte.to_ascii_uppercase()
            } else {
                byte
            }
        }));
        text.extend([b": ", value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(format!("Content-Length: {len}\r\n\r\n").bytes());
    Cursor::new(text).chain(SpoolReader::new(body))
}

impl Previewed {
    /// An upload that has passed its preview, or needs none.
    pub fn free(body: Held<Incoming>) -> Self {
        Self { body, state: State::Free, is_blocked: None }
    }

    /// An upload whose end waits for the verdict that `judge` gives on a copy of it and its length.
    pub fn at_end(
        body: Held<Incoming>,
        is_blocked: oneshot::Receiver<IsBlocked>,
        judge: impl FnOnce(Spool, u64) -> Verdict + Send + 'static,
    ) -> Self {
        let unjudged = Unjudged { judge: Box::new(judge), copy: Spool::default(), len: 0 };
        Self { body, state: State::Copying(unjudged.into()), is_blocked: Some(is_blocked) }
    }
}

/// The site may act on an upload that is cut, so that is judged too, for the log. One that a block has cut
/// is in the log already.
impl Drop for Previewed {
    fn drop(&mut self) {
        let verdict = match std::mem::replace(&mut self.state, State::Free) {
            State::Copying(unjudged) if unjudged.len > 0 => unjudged.judge(),
            State::Waiting(verdict, _) => verdict,
            _ => return,
        };
        if let (Ok(runtime), Some(is_blocked)) = (Handle::try_current(), self.is_blocked.take()) {
            runtime.spawn(async move {
                if !is_blocked.await.is_ok_and(|is_blocked| is_blocked()) {
                    _ = verdict.await;
                }
            });
        }
    }
}

impl Unjudged {
    fn add(&mut self, data: &[u8]) {
        if self.copy.len() == self.len && self.len <= MAX_UPLOAD_LEN {
            _ = self.copy.push(data);
        }
        self.len += data.len() as u64;
    }

    fn judge(self) -> Verdict {
        (self.judge)(self.copy, self.len)
    }
}

impl Body for Previewed {
    type Data = Bytes;
    type Error = SiteError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let Self { body, state, .. } = self.get_mut();
        if let State::Copying(unjudged) = state {
            let frame = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()?;
            let data = frame.as_ref().and_then(Frame::data_ref);
            data.into_iter().for_each(|data| unjudged.add(data));
            // Over HTTP/2, the end of a body may follow its last byte.
            let is_last = body.is_end_stream() || body.size_hint().exact() == Some(0);
            if data.is_some() && !is_last {
                return Poll::Ready(frame.map(Ok));
            } else if let State::Copying(unjudged) = std::mem::replace(state, State::Free) {
                *state = State::Waiting(unjudged.judge(), frame);
            }
        }
        let State::Waiting(verdict, frame) = state else { return Pin::new(body).poll_frame(cx) };
        let outcome = ready!(verdict.as_mut().poll(cx)).map(|()| frame.take());
        *state = State::Free;
        Poll::Ready(outcome.map_err(SiteError::from).transpose())
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Free) && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.state, self.body.size_hint().exact()) {
            (State::Waiting(_, frame), Some(rest)) => SizeHint::with_exact(
                rest + frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64,
            ),
            _ => self.body.size_hint(),
        }
    }
}

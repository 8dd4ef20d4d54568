//! Notices a body that a function has ended early.
//!
//! ICAP's chunks end cleanly whatever length the HTTP head stated. A scanner that sends the start of a
//! download ahead, and then finds a virus, simply stops there.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body as _, Frame};
use hyper::header::CONTENT_LENGTH;
use parking_lot::Mutex;

use crate::Function;
use crate::body::{self, Body};
use crate::limits::COMPARED_LEN;

/// What is known of a body that has been given to a function.
#[derive(Clone)]
pub struct Original {
    stated_len: Option<u64>,
    progress: Arc<Mutex<Progress>>,
}

/// How much of a body has passed.
#[derive(Default)]
struct Progress {
    start: Vec<u8>,
    len: u64,
    has_ended: bool,
}

/// The conditions under which a body that a function returns counts as complete.
pub struct Expectation {
    /// `None` if the function has put another message in the original's place.
    original: Option<Original>,
    stated_len: Option<u64>,
    changes_content: bool,
}

/// The `Content-Length` in `headers`.
pub fn stated(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

impl Original {
    /// Follows `body` on its way to a function.
    pub fn follow(headers: &HeaderMap, body: Body) -> (Self, Body) {
        let progress = Progress { has_ended: body.is_end_stream(), ..Progress::default() };
        let original = Self { stated_len: stated(headers), progress: Arc::new(progress.into()) };
        if body.is_end_stream() {
            return (original, body);
        }
        let state = (body, original.progress.clone());
        let followed = body::unfold(state, |(mut body, progress)| async move {
            let frame = body.frame().await.transpose()?;
            progress.lock().count(frame.as_ref());
            Ok(frame.map(|frame| (frame, (body, progress))))
        });
        (original, followed)
    }

    fn starts_like(&self, returned: &Progress) -> bool {
        self.progress.lock().start.starts_with(&returned.start)
    }

    fn is_longer_than(&self, len: u64) -> bool {
        let progress = self.progress.lock();
        len < progress.len || !(progress.has_ended || self.stated_len == Some(progress.len))
    }
}

impl Progress {
    fn count(&mut self, frame: Option<&Frame<Bytes>>) {
        match frame.and_then(Frame::data_ref) {
            Some(data) => {
                let room = COMPARED_LEN - self.start.len();
                self.start.extend_from_slice(&data[..data.len().min(room)]);
                self.len += data.len() as u64;
            }
            // Nothing follows trailers.
            None => self.has_ended = true,
        }
    }
}

impl Expectation {
    /// Makes the expectation for the message that `function` has returned with `headers`.
    pub fn new(function: &Function, headers: &HeaderMap, original: Option<Original>) -> Self {
        let changes_content = function.declared.changes_content;
        Self { original, stated_len: stated(headers), changes_content }
    }

    /// Returns `body`, changed to fail at its end if the function has cut it.
    pub fn enforce(self, body: Body) -> Body {
        let state = (body, Progress::default(), self);
        body::unfold(state, |(mut body, mut returned, expectation)| async move {
            let frame = body.frame().await.transpose()?;
            returned.count(frame.as_ref());
            if returned.has_ended {
                expectation.check(&returned).map_err(io::Error::other)?;
            }
            Ok(frame.map(|frame| (frame, (body, returned, expectation))))
        })
    }

    fn check(&self, returned: &Progress) -> Result<(), String> {
        let len = returned.len;
        match (self.stated_len, &self.original) {
            (Some(stated_len), _) if len >= stated_len => Ok(()),
            // A function that rewrites a body may leave the head as it was, with the old length.
            (Some(stated_len), Some(original))
                if self.changes_content
                    && original.stated_len == Some(stated_len)
                    && !original.starts_like(returned) =>
            {
                Ok(())
            }
            (Some(stated_len), _) => {
                Err(format!("it ended a body after {len} of the {stated_len} bytes that it stated"))
            }
            (None, Some(original))
                if !self.changes_content
                    && original.starts_like(returned)
                    && original.is_longer_than(len) =>
            {
                Err(format!("it returned only the first {len} bytes of a body"))
            }
            (None, _) => Ok(()),
        }
    }
}

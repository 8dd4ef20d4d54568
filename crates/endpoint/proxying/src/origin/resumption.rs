//! Resumes a response that another request's block has cut, by requesting it again.
//!
//! The rules inspect the second response, but the program already has the head and start of the first.
//! So the download continues only if those match: otherwise the program would get bytes that no rule
//! has read.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::header::{DATE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};

use super::pool::{Pool, SiteBody};
use super::ticket::Ticket;
use super::upload::Repeatable;

/// A `Date` this close to the clock is the time of the response, and says nothing that a rule could name.
const DATE_TOLERANCE: Duration = Duration::from_secs(120);

/// A request, with the head and a hash of the body bytes that the program has received.
pub struct Resumption {
    request: Repeatable,
    head: Head,
    given: blake3::Hasher,
}

/// The second response, past the bytes that the program has.
pub struct Resumed {
    pub body: SiteBody,
    pub ticket: Ticket,
    /// Bytes that have been read from `body`, and that the program does not have yet.
    pub rest: Bytes,
    pub resumption: Box<Resumption>,
}

/// A response's head, with a `Date` that is the present time left empty.
struct Head {
    status: StatusCode,
    headers: HeaderMap,
}

impl Resumption {
    pub fn new<B>(request: Repeatable, response: &Response<B>) -> Self {
        Self { request, head: Head::of(response), given: blake3::Hasher::new() }
    }

    pub fn note_given(&mut self, data: &[u8]) {
        self.given.update(data);
    }

    /// Requests the response again. Returns `None` if that fails, or the response differs.
    pub async fn resume(self: Box<Self>, pool: &Pool) -> Option<Resumed> {
        let (response, ticket) =
            pool.send(self.request.request(), false, &Default::default()).await.ok()?;
        if Head::of(&response) != self.head {
            return None;
        }
        let mut body = response.into_body();
        let mut skipped = blake3::Hasher::new();
        let mut rest = Bytes::new();
        while let missing @ 1.. = self.given.count() - skipped.count() {
            rest = body.frame().await?.ok()?.into_data().ok()?;
            skipped.update(&rest.split_to(missing.min(rest.len() as u64) as usize));
        }
        (skipped.finalize() == self.given.finalize()).then_some(Resumed {
            body,
            ticket,
            rest,
            resumption: self,
        })
    }
}

impl Head {
    fn of<B>(response: &Response<B>) -> Self {
        let mut headers = response.headers().clone();
        if let Some(date) = headers.get_mut(DATE).filter(|date| is_now(date)) {
            *date = HeaderValue::from_static("");
        }
        Self { status: response.status(), headers }
    }
}

/// Rules read the order of headers too, which a `HeaderMap` does not compare.
impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.status == other.status && self.headers.iter().eq(&other.headers)
    }
}

/// Whether `date` is the present time, in the one form that HTTP allows a sender.
fn is_now(date: &HeaderValue) -> bool {
    let Some(time) = date.to_str().ok().and_then(|text| httpdate::parse_http_date(text).ok())
    else {
        return false;
    };
    let distance = SystemTime::now().duration_since(time).unwrap_or_else(|ahead| ahead.duration());
    distance <= DATE_TOLERANCE && *date == httpdate::fmt_http_date(time)
}

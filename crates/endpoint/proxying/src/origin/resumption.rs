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

use super::in_flight::{InFlight, Stopped};
use super::upload::Repeatable;
use super::upstream::{Failure, SiteBody, Upstream};
use super::{MAX_REPEATS, SiteError};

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
    pub in_flight: InFlight,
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

    pub fn record_delivered(&mut self, data: &[u8]) {
        self.given.update(data);
    }

    /// Requests the response again, and once more whenever yet another request's block stops that.
    /// Returns `None` if it fails otherwise, or the response differs.
    pub async fn resume(self: Box<Self>, upstream: &Upstream) -> Option<Resumed> {
        for _ in 0..MAX_REPEATS {
            let sent = upstream.send(self.request.request(), false, &Default::default()).await;
            let in_flight = match sent {
                Ok((response, _)) if Head::of(&response) != self.head => return None,
                Ok((response, in_flight)) => {
                    let mut body = response.into_body();
                    if let Ok(rest) = self.skip_given(&mut body).await {
                        return Some(Resumed { body, in_flight, rest: rest?, resumption: self });
                    }
                    in_flight
                }
                Err(Failure::Unanswered(in_flight, _)) => in_flight,
                Err(Failure::Unsent(..)) => continue,
                Err(Failure::Unconnected(_)) => return None,
            };
            if !matches!(in_flight.stopped().await?, Stopped::Bystander(bystander) if bystander.may_repeat)
            {
                return None;
            }
        }
        None
    }

    /// Reads past the bytes that the program has, and returns what was read beyond them. `None` if `body`
    /// does not start with those bytes.
    async fn skip_given(&self, body: &mut SiteBody) -> Result<Option<Bytes>, SiteError> {
        let mut skipped = blake3::Hasher::new();
        let mut rest = Bytes::new();
        while let missing @ 1.. = self.given.count() - skipped.count() {
            let frame = body.frame().await.transpose()?;
            let Some(data) = frame.and_then(|frame| frame.into_data().ok()) else {
                return Ok(None);
            };
            rest = data;
            skipped.update(&rest.split_to(missing.min(rest.len() as u64) as usize));
        }
        Ok((skipped.finalize() == self.given.finalize()).then_some(rest))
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

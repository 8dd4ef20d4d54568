//! Functions are given bodies with no content encoding, and a client only one that it accepts.

use std::io;

use bb_fields::{Coder, Coding, ExpansionBudget, Progress};
use bb_manifest::Reading;
use bb_page::Page;
use bb_web::rewrite::{self, elements};
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::headers;
use crate::body::{self, Body, Response};
use crate::limits::MAX_LARGE_DECODERS;

const CHUNK_LEN: usize = 64 << 10;

/// The encodings that a request accepts, in lower case.
pub fn accepted(headers: &HeaderMap) -> Vec<String> {
    let taken = elements(headers, &header::ACCEPT_ENCODING).filter_map(|element| {
        let (name, weight) = element.split_once(';').unwrap_or((element, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0));
        (!is_refused).then(|| name.trim().to_ascii_lowercase())
    });
    taken.collect()
}

/// Asks only for gzip or identity. Others need megabytes to decode, and a range cannot be decoded.
pub fn ask_for_decodable(headers: &mut HeaderMap) {
    let accepts_gzip =
        accepted(headers).iter().any(|name| name == "gzip") && !headers.contains_key(header::RANGE);
    headers::set(headers, header::ACCEPT_ENCODING, if accepts_gzip { "gzip" } else { "identity" });
}

/// Undoes a response's encoding, unless it is `accepted`.
pub fn decode(
    mut response: Response,
    is_head: bool,
    accepted: &[String],
) -> Result<Response, Page> {
    rewrite::clean_encodings(response.headers_mut());
    let values = response.headers().get_all(header::CONTENT_ENCODING);
    let names = bb_fields::Listed::new(values.iter().map(HeaderValue::as_bytes)).names;
    if names.iter().all(|name| accepted.iter().any(|own| own.as_bytes() == name)) {
        return Ok(response);
    }
    let is_decodable = names.len() == 1 && response.status() != StatusCode::PARTIAL_CONTENT;
    let coding = Coding::named(&names[0]).filter(|_| is_decodable).ok_or_else(|| {
        let cause = "The site's response has an encoding that this network's checks cannot undo.";
        Page::of_gateway(StatusCode::BAD_GATEWAY, "Blocked, as it could not be checked", cause)
    })?;
    remove_byte_metadata(response.headers_mut());
    response.headers_mut().remove(header::CONTENT_ENCODING);
    if is_head || hyper::body::Body::is_end_stream(response.body()) {
        return Ok(response);
    }
    Ok(response.map(|body| decoded(body, coding)))
}

/// Removes what describes a body's exact bytes.
pub fn remove_byte_metadata(headers: &mut HeaderMap) {
    headers::remove_digests(headers);
    rewrite::remove(headers, &["content-length", "accept-ranges"]);
    if let Some(tag) = headers.get_mut(header::ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""))
        && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
}

struct Decoding {
    body: Body,
    coder: Coder,
    input: Bytes,
    budget: ExpansionBudget,
    needs_window: bool,
    _window: Option<SemaphorePermit<'static>>,
}

fn decoded(body: Body, coding: Coding) -> Body {
    let decoding = Decoding {
        body,
        coder: Coder::new(coding, Reading::Lenient),
        input: Bytes::new(),
        budget: ExpansionBudget::cumulative(),
        needs_window: coding.window_len() > CHUNK_LEN as u64,
        _window: None,
    };
    body::unfold(decoding, |mut decoding| async move {
        Ok(decoding.next().await?.map(|frame| (frame, decoding)))
    })
}

impl Decoding {
    async fn next(&mut self) -> io::Result<Option<Frame<Bytes>>> {
        static WINDOWS: Semaphore = Semaphore::const_new(MAX_LARGE_DECODERS);
        if std::mem::take(&mut self.needs_window) {
            self._window = WINDOWS.acquire().await.ok();
        }
        let corrupt =
            || io::Error::other("a body's encoding is damaged, cut short or expands too far");
        let mut out = vec![0; CHUNK_LEN];
        loop {
            tokio::task::coop::consume_budget().await;
            let Progress { taken, produced, is_corrupt } = self.coder.run(&self.input, &mut out);
            self.input.advance(taken);
            self.budget.earn(taken as u64);
            if is_corrupt || self.budget.spend(produced) < produced {
                return Err(corrupt());
            } else if produced > 0 && !self.coder.is_past_end() {
                return Ok(Some(Frame::data(Bytes::copy_from_slice(&out[..produced]))));
            } else if taken + produced > 0 {
                continue;
            }
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) if self.input.is_empty() => self.input = data,
                None | Some(Err(_)) if !self.coder.has_ended() => return Err(corrupt()),
                Some(Ok(_)) => return Err(corrupt()),
                Some(Err(trailers)) => return Ok(Some(trailers)),
                None => return Ok(None),
            }
        }
    }
}

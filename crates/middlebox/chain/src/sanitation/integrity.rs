//! Removes subresource integrity, as a browser would refuse a script that a function has changed.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use lol_html::send::{HtmlRewriter, Settings};
use lol_html::{MemorySettings, element};
use parking_lot::Mutex;

use super::{coding, headers};
use crate::body::{self, Body, Response};
use crate::limits::MAX_HTML_TAG;

/// Removes `integrity` from a page, and the hashes from any response's headers.
pub fn remove(mut response: Response) -> Response {
    let is_part = response.status() == StatusCode::PARTIAL_CONTENT;
    let headers = response.headers_mut();
    headers::remove_digests(headers);
    bb_web::rewrite::remove(headers, &["integrity-policy", "integrity-policy-report-only"]);
    // Such a header only has the browser fetch early.
    let has_hash = |link: &HeaderValue| link.to_str().is_ok_and(|link| link.contains("integrity="));
    if headers.get_all(header::LINK).iter().any(has_hash) {
        headers.remove(header::LINK);
    }
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let kind = kind.and_then(|kind| kind.split(';').next()).unwrap_or_default();
    let kind = kind.trim().to_ascii_lowercase();
    if is_part || !["text/html", "application/xhtml+xml"].contains(&&*kind) {
        return response;
    }
    coding::remove_byte_metadata(headers);
    response
        .map(|body| if hyper::body::Body::is_end_stream(&body) { body } else { rewritten(body) })
}

fn rewritten(body: Body) -> Body {
    let strip = element!("script[integrity], link[integrity]", |element| {
        element.remove_attribute("integrity");
        Ok(())
    });
    let settings = Settings::new_send()
        .append_element_content_handler(strip)
        .with_strict(false)
        .with_memory_settings(MemorySettings::new().with_max_allowed_memory_usage(MAX_HTML_TAG));
    let written = Arc::new(Mutex::new(Vec::new()));
    let sink = written.clone();
    let rewriter =
        HtmlRewriter::new(settings, move |bytes: &[u8]| sink.lock().extend_from_slice(bytes));
    body::unfold((body, Some(rewriter), written), |(mut body, mut open, written)| async move {
        while let Some(mut rewriter) = open.take() {
            match body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()) {
                Some(data) => rewriter.write(&data).map(|()| open = Some(rewriter)),
                None => rewriter.end(),
            }
            .map_err(io::Error::other)?;
            let bytes = std::mem::take(&mut *written.lock());
            if !bytes.is_empty() {
                return Ok(Some((Frame::data(bytes.into()), (body, open, written))));
            }
        }
        Ok(None)
    })
}

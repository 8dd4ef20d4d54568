//! The few changes that a message needs on its way.

use hyper::body::Body;
use hyper::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri, Version};

/// The content encodings that `bb-fields` decodes.
const DECODED: [&str; 5] = ["gzip", "deflate", "br", "zstd", "identity"];

/// Whether a request is a browser's for a page.
pub fn wants_html(headers: &HeaderMap) -> bool {
    elements(headers, &header::ACCEPT)
        .any(|kind| kind.to_ascii_lowercase().starts_with("text/html"))
}

/// Rewrites a request's headers so that the site sends nothing that `bb-fields` cannot decode.
pub fn keep_inspectable(headers: &mut HeaderMap) {
    let is_decoded = |element: &&str| {
        let coding = element.split(';').next().unwrap_or_default().trim_end();
        DECODED.iter().any(|known| coding.eq_ignore_ascii_case(known))
    };
    for name in [header::ACCEPT_ENCODING, HeaderName::from_static("grpc-accept-encoding")] {
        if !elements(headers, &name).all(|element| is_decoded(&element)) {
            let kept = elements(headers, &name).filter(is_decoded).collect::<Vec<_>>().join(", ");
            let kept = HeaderValue::try_from(kept).ok().filter(|kept| !kept.is_empty());
            headers.insert(name, kept.unwrap_or(HeaderValue::from_static("identity")));
        }
    }
    let mut removed = vec![
        // Compression would hide WebSocket messages from rules on the raw stream.
        "sec-websocket-extensions",
        "proxy-connection",
        "proxy-authorization",
    ];
    // After that upgrade, the proxy could no longer tell one request from the next.
    if elements(headers, &header::UPGRADE).any(|protocol| protocol == "h2c") {
        removed.extend(["upgrade", "http2-settings", "connection"]);
    }
    remove(headers, &removed);
}

/// Removes headers, and keeps the others in their order, which rules read. [`HeaderMap::remove`] moves
/// the last header into the gap.
pub fn remove(headers: &mut HeaderMap, names: &[&str]) {
    if names.iter().any(|&name| headers.contains_key(name)) {
        let kept = headers.iter().filter(|(name, _)| !names.contains(&name.as_str()));
        *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
}

/// Moves the host from the target to its header, and undoes what HTTP/2 does to a head.
pub fn for_http1<B>(request: &mut Request<B>) {
    let Some(authority) = request.uri().authority() else { return };
    let host = HeaderValue::from_str(authority.as_str().rsplit('@').next().unwrap_or_default());
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let headers = request.headers_mut();
    if let Ok(host) = host {
        if headers.contains_key(header::HOST) {
            headers.insert(header::HOST, host);
        } else {
            let others = std::mem::replace(headers, HeaderMap::from_iter([(header::HOST, host)]));
            headers.extend(others);
        }
    }
    if let Entry::Occupied(mut cookies) = headers.entry(header::COOKIE) {
        let joined = cookies.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
        if let Ok(joined) = HeaderValue::from_bytes(&joined) {
            cookies.insert(joined);
        }
    }
    if request.version() == Version::HTTP_2 {
        *request.version_mut() = Version::HTTP_11;
    }
}

/// States the framing of a request for HTTP/1. hyper omits a length of 0, which some sites need, and drops a
/// `GET`'s body of unknown length.
pub fn set_framing(request: &mut Request<impl Body>) {
    let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    let (len, headers) = (request.body().size_hint().exact(), request.headers_mut());
    match len {
        _ if headers.contains_key(header::CONTENT_LENGTH) => None,
        Some(0) if !expects_body => None,
        Some(len) => headers.insert(header::CONTENT_LENGTH, len.into()),
        None => headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
}

/// The elements of a comma-separated header. A line that is not text is given as `?`.
pub fn elements<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"));
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// Leaves in a response's `Content-Encoding` only the names that the rules have heeded.
pub fn clean_encodings(headers: &mut HeaderMap) {
    let values = headers.get_all(header::CONTENT_ENCODING).iter().map(HeaderValue::as_bytes);
    if let Some(Ok(value)) = bb_fields::Listed::new(values).clean_value().map(HeaderValue::try_from)
    {
        headers.insert(header::CONTENT_ENCODING, value);
    }
}

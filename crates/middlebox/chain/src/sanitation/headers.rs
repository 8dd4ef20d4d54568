use bb_web::rewrite::{elements, remove};
use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};

use crate::icap::SHARED_HEADER;

pub const TOKEN: HeaderName = HeaderName::from_static("blindbox-token");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Headers that describe one connection.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Headers with which functions name themselves or their client.
const PROXY_HEADERS: [&str; 16] = [
    "via",
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "x-client-ip",
    "x-authenticated-user",
    "x-cache",
    "x-cache-lookup",
    "cache-status",
    "proxy-status",
    "x-squid-error",
    "surrogate-capability",
    "x-infection-found",
    "x-violations-found",
];

/// Removes the chain's own headers, hop-by-hop headers and proxy headers. Returns the proxy headers, as a site
/// may have its own.
pub fn clean(headers: &mut HeaderMap) -> HeaderMap {
    let accepts_trailers = elements(headers, &header::TE).any(|coding| coding == "trailers");
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named = Vec::from_iter(elements(headers, &header::CONNECTION).map(str::to_ascii_lowercase));
    let is_dropped = |name: &HeaderName| {
        let is_named = named.iter().any(|named| name == &**named) && name != header::HOST;
        let is_internal = name == TOKEN || name == SHARED_HEADER;
        is_internal || HOP_BY_HOP.contains(&name.as_str()) || is_named
    };
    // Rebuild the map, as `HeaderMap::remove` would change the order, which rules and sites depend on.
    let all = std::mem::take(headers);
    let mut proxy_headers = HeaderMap::new();
    for (name, value) in all.iter().filter(|(name, _)| !is_dropped(name)) {
        let kept =
            if PROXY_HEADERS.contains(&name.as_str()) { &mut proxy_headers } else { &mut *headers };
        kept.append(name, value.clone());
    }
    headers.extend(accepts_trailers.then_some((header::TE, HeaderValue::from_static("trailers"))));
    proxy_headers
}

pub fn set(headers: &mut HeaderMap, name: HeaderName, value: &'static str) {
    headers.insert(name, HeaderValue::from_static(value));
}

pub fn set_host(headers: &mut HeaderMap, host: Option<HeaderValue>) {
    if let Some(host) = host {
        headers.insert(header::HOST, host);
    }
}

/// Removes pins, which the gateway's certificate would fail, and `Alt-Svc`, which would bypass it.
pub fn remove_pins(headers: &mut HeaderMap) {
    remove(headers, &["public-key-pins", "public-key-pins-report-only", "expect-ct", "alt-svc"]);
}

/// Removes the digests of a body that is about to change.
pub fn remove_digests(headers: &mut HeaderMap) {
    let names = ["content-md5", "digest", "content-digest", "repr-digest", "unencoded-digest"];
    remove(headers, &names);
}

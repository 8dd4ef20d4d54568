use bb_web::rewrite::elements;
use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};

use crate::returns::TOKEN;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Those that are about one connection.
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

/// Those with which functions name themselves or their client.
const MARKS: [&str; 16] = [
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

/// Removes the token, what is about the connection, and the marks of functions. Returns the marks,
/// as a site may have its own.
pub fn clean(headers: &mut HeaderMap) -> HeaderMap {
    let takes_trailers = elements(headers, &header::TE).any(|coding| coding == "trailers");
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named = Vec::from_iter(elements(headers, &header::CONNECTION).map(str::to_ascii_lowercase));
    let is_dropped = |name: &HeaderName| {
        let is_named = named.iter().any(|named| name == &**named) && name != header::HOST;
        name == TOKEN || HOP_BY_HOP.contains(&name.as_str()) || is_named
    };
    // Anew, as `remove` would change the order, which rules and sites go by.
    let (all, mut marks) = (std::mem::take(headers), HeaderMap::new());
    for (name, value) in all.iter().filter(|(name, _)| !is_dropped(name)) {
        let kept = if MARKS.contains(&name.as_str()) { &mut marks } else { &mut *headers };
        kept.append(name, value.clone());
    }
    headers.extend(takes_trailers.then_some((header::TE, HeaderValue::from_static("trailers"))));
    marks
}

pub fn set_host(headers: &mut HeaderMap, host: Option<HeaderValue>) {
    host.into_iter().for_each(|host| _ = headers.insert(header::HOST, host));
}

/// The site's pins would fail on the gateway's certificate, and its other addresses lead round it.
pub fn remove_pins(headers: &mut HeaderMap) {
    remove(headers, &["public-key-pins", "public-key-pins-report-only", "expect-ct", "alt-svc"]);
}

/// For a body that is about to change.
pub fn remove_digests(headers: &mut HeaderMap) {
    remove(
        headers,
        &["content-md5", "digest", "content-digest", "repr-digest", "unencoded-digest"],
    );
}

pub fn remove(headers: &mut HeaderMap, names: &[&str]) {
    names.iter().for_each(|name| _ = headers.remove(*name));
}

//! What is odd about a head, by the names of Suricata's events.

use super::{Head, Length};

type Test = fn(&Head<'_>) -> bool;

/// The events of requests.
const OF_REQUESTS: [(&str, Test); 9] = [
    ("http.missing_host_header", |head| {
        head.protocol == "HTTP/1.1" && head.hosts().next().is_none()
    }),
    ("http.request_auth_unrecognized", |head| !head.values("authorization").all(is_known_scheme)),
    ("http.invalid_transfer_encoding_value_in_request", has_odd_coding),
    ("http.invalid_content_length_field_in_request", |head| head.length() == Length::Invalid),
    ("http.duplicate_content_length_field_in_request", repeats_length),
    ("http.host_header_ambiguous", |head| {
        head.has_other_host_in_target() || head.values("host").count() > 1
    }),
    ("http.request_header_host_invalid", |head| {
        head.values("host").any(|host| host.iter().any(|byte| b" /\\@".contains(byte)))
    }),
    ("http2.userinfo_in_uri", |head| head.values(":authority").any(|own| own.contains(&b'@'))),
    ("http2.authority_host_mismatch", |head| {
        head.values(":authority")
            .any(|own| head.values("host").any(|host| !own.eq_ignore_ascii_case(host)))
    }),
];

/// The events of responses.
const OF_RESPONSES: [(&str, Test); 3] = [
    ("http.invalid_transfer_encoding_value_in_response", has_odd_coding),
    ("http.invalid_content_length_field_in_response", |head| head.length() == Length::Invalid),
    ("http.duplicate_content_length_field_in_response", repeats_length),
];

/// Whether `name` can be in [`Buffer::Oddities`](bb_manifest::Buffer::Oddities).
pub fn is_oddity(name: &str) -> bool {
    OF_REQUESTS.iter().chain(&OF_RESPONSES).any(|(known, _)| *known == name)
}

/// The names of a head's oddities between line feeds, if it has any.
pub fn of(head: &Head<'_>) -> Option<Vec<u8>> {
    let all = if head.is_request() { &OF_REQUESTS[..] } else { &OF_RESPONSES };
    let names = Vec::from_iter(all.iter().filter(|(_, holds)| holds(head)).map(|(name, _)| *name));
    (!names.is_empty()).then(|| format!("\n{}\n", names.join("\n")).into())
}

fn is_known_scheme(value: &[u8]) -> bool {
    let value = value.to_ascii_lowercase();
    [&b"basic"[..], b"digest", b"bearer"].iter().any(|scheme| value.starts_with(scheme))
}

fn has_odd_coding(head: &Head<'_>) -> bool {
    let codings = head.list("transfer-encoding");
    !codings.is_empty() && codings != [b"chunked"]
}

fn repeats_length(head: &Head<'_>) -> bool {
    head.values("content-length").count() > 1
}

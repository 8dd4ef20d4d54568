//! The bodies of the fuzz targets. They are here so that ordinary tests can replay their inputs.

mod http3;
mod parsers;
mod protocol;
mod seeds;
mod sharing;
mod upload;

pub use http3::http3;
pub use parsers::{bundle, capture, classifier, client_hello, fields, frames, icap, rules};
pub use protocol::{connection, preparation};
pub use sharing::{keys, segments, session};
pub use upload::upload;

/// A target's name, its body, and valid inputs to start from.
pub type Target = (&'static str, fn(&[u8]), fn() -> Vec<Vec<u8>>);

/// Every fuzz target.
pub const TARGETS: [Target; 15] = [
    ("bundle", bundle, seeds::bundles),
    ("capture", capture, seeds::captures),
    ("classifier", classifier, seeds::classifiers),
    ("client_hello", client_hello, seeds::handshakes),
    ("connection", connection, seeds::operations),
    ("fields", fields, seeds::exchanges),
    ("frames", frames, seeds::frames),
    ("http3", http3, http3::seeds),
    ("icap", icap, seeds::icap_replies),
    ("keys", keys, sharing::key_seeds),
    ("preparation", preparation, seeds::patches),
    ("rules", rules, seeds::rules),
    ("segments", segments, sharing::segment_seeds),
    ("session", session, sharing::session_seeds),
    ("upload", upload, upload::seeds),
];

/// Separates the parts of an input, for targets that need several.
const SEPARATOR: &[u8] = b"\n~~\n";

/// The bytes of a hash with which a stored file ends.
const CHECKSUM_LEN: usize = 16;

fn with_checksum(input: &[u8]) -> Vec<u8> {
    [input, &blake3::hash(input).as_bytes()[..CHECKSUM_LEN]].concat()
}

fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        parts.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

//! Tokens for lists of URLs.

use bb_manifest::Token;

/// The token of one of the [forms](bb_manifest::forms_of_url) of a URL.
pub fn token(form: &[u8]) -> Token {
    let hash = blake3::keyed_hash(b"blindbox v1 a listed name or URL", form);
    std::array::from_fn(|at| hash.as_bytes()[at])
}

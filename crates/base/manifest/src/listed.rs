//! The forms in which a host or a URL can be on a list.

use crate::Shape;

/// The most bytes in a domain name (RFC 1035).
const MAX_DOMAIN_LEN: usize = 253;

/// Calls `visit` with each form of a field that a list of this shape may hold: in lower case, and
/// for a URL with a line feed before its path.
pub fn listed_forms(shape: Shape, text: &[u8], mut visit: impl FnMut(&[u8])) {
    let text = text.to_ascii_lowercase();
    let (host, path) =
        text.split_at(text.iter().position(|&byte| byte == b'\n').unwrap_or(text.len()));
    let host = host.strip_suffix(b".").unwrap_or(host);
    let starts = (host.len().saturating_sub(MAX_DOMAIN_LEN)..host.len()).rev();
    let domains = starts.filter(|&at| at == 0 || host[at - 1] == b'.').map(|at| &host[at..]);
    // A listed domain has two labels or more, and a listed path more than its slash.
    let Shape::Urls { labels, path_len } = shape else { return domains.skip(1).for_each(visit) };
    for domain in domains.take(labels.into()).skip(1) {
        let url = [domain, &path[..path.len().min(1 + usize::from(path_len))]].concat();
        (domain.len() + 3..=url.len()).for_each(|len| visit(&url[..len]));
    }
}

/// The most forms that a field has.
pub fn most_listed_forms(shape: Shape) -> usize {
    match shape {
        Shape::Urls { labels, path_len } => usize::from(labels) * usize::from(path_len),
        _ => MAX_DOMAIN_LEN,
    }
}

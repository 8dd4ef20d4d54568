//! The forms in which a host or a URL can be on a list.

/// The most bytes in a domain name (RFC 1035).
pub const MAX_DOMAIN_LEN: usize = 253;

/// The domains that a list may hold for `host`: itself and each that it lies under, the shortest first.
pub fn domains_of(host: &[u8]) -> impl Iterator<Item = &[u8]> {
    let host = host.strip_suffix(b".").unwrap_or(host);
    let starts = (host.len().saturating_sub(MAX_DOMAIN_LEN)..host.len()).rev();
    starts.filter(|&at| at == 0 || host[at - 1] == b'.').map(|at| &host[at..])
}

/// Calls `visit` with each form of a [URL](crate::Buffer::Url) that a list may hold, if its hosts have at
/// most so many `labels` and its paths so many bytes. A form is in lower case.
pub fn forms_of_url(url: &[u8], labels: u8, path_len: u16, mut visit: impl FnMut(&[u8])) {
    let url = url.to_ascii_lowercase();
    let (host, path) =
        url.split_at(url.iter().position(|&byte| byte == b'\n').unwrap_or(url.len()));
    // A listed URL's host has two labels or more.
    for domain in domains_of(host).take(labels.into()).skip(1) {
        let form = [domain, &path[..path.len().min(1 + usize::from(path_len))]].concat();
        // A listed path has more than its slash.
        (domain.len() + 3..=form.len()).for_each(|len| visit(&form[..len]));
    }
}

use percent_encoding::percent_decode;

/// Splits a request target into its authority, if it is absolute, and the rest.
pub fn split(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme_len = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(rest) = target[scheme_len..].strip_prefix(b"://") else { return (None, target) };
    let (authority, path) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    (authority.rsplit(|&byte| byte == b'@').next(), path)
}

/// An authority's host in lower case, without its port. As in Suricata, a final dot stays.
pub fn host(authority: &[u8]) -> Vec<u8> {
    let after_brackets = memchr::memchr(b']', authority).unwrap_or(0);
    let port = memchr::memchr(b':', &authority[after_brackets..]);
    let host = &authority[..port.map_or(authority.len(), |at| after_brackets + at)];
    host.to_ascii_lowercase()
}

/// Percent-decodes a path and query once, and removes the path's dot segments (RFC 3986, 5.2.4)
/// and, as Suricata does, its empty ones.
pub fn normalise(target: &[u8]) -> Vec<u8> {
    let (path, query) = target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()));
    let path: Vec<u8> = percent_decode(path).collect();
    let mut segments = path.split(|&byte| byte == b'/').peekable();
    let mut kept = Vec::from_iter(segments.next());
    while let Some(segment) = segments.next() {
        if segment == b".." && kept.len() > 1 {
            kept.pop();
        }
        if !matches!(segment, b"" | b"." | b"..") {
            kept.push(segment);
        } else if segments.peek().is_none() {
            kept.push(b"");
        }
    }
    let mut normalised = kept.join(&b'/');
    normalised.extend(percent_decode(query));
    normalised
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_decoded_once_and_lose_their_dot_segments() {
        for (target, expected) in [
            ("/a/b/../c/./d", "/a/c/d"),
            ("/%2e%2e/%2E%2E/etc/%70asswd", "/etc/passwd"),
            ("/a/..", "/"),
            ("//a//b//?c//", "/a/b/?c//"),
            ("/a%2541?f=../%41+b%zz", "/a%41?f=../A+b%zz"),
            ("*", "*"),
        ] {
            assert_eq!(normalise(target.as_bytes()), expected.as_bytes(), "{target}");
        }
    }

    #[test]
    fn hosts_lose_their_case_port_and_user() {
        assert_eq!(host(b"Example.COM.:8443"), b"example.com.");
        assert_eq!(host(b"[::1]:443"), b"[::1]");
        assert_eq!(split(b"https://u:p@h:1/x?y"), (Some(&b"h:1"[..]), &b"/x?y"[..]));
        assert_eq!(split(b"/go?to=http://h/"), (None, &b"/go?to=http://h/"[..]));
    }
}

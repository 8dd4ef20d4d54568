use percent_encoding::percent_decode;

use super::characters::{decode_escapes, plain_path_characters};

/// Splits a request target into its authority, if it is absolute, and the rest.
pub fn split(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme_len = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(rest) = target[scheme_len..].strip_prefix(b"://") else { return (None, target) };
    let (authority, path) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    (authority.rsplit(|&byte| byte == b'@').next(), path)
}

/// An authority's host in lower case, percent-decoded, and without its port or a final dot.
pub fn host(authority: &[u8]) -> Vec<u8> {
    let after_brackets = memchr::memchr(b']', authority).unwrap_or(0);
    let port = memchr::memchr(b':', &authority[after_brackets..]);
    let host = &authority[..port.map_or(authority.len(), |at| after_brackets + at)];
    let decoded: Vec<u8> = percent_decode(host).collect();
    // A line feed would end the host early in the field that URL lists read.
    let mut host = if decoded.iter().all(u8::is_ascii_graphic) { &decoded[..] } else { host };
    while let Some(rest) = host.strip_suffix(b".") {
        host = rest;
    }
    host.to_ascii_lowercase()
}

/// Decodes the escapes of a path and query once. The path then gets plain characters, and loses its
/// dot segments (RFC 3986, 5.2.4) and, as in Suricata, its empty ones.
pub fn normalise(target: &[u8]) -> Vec<u8> {
    let (path, query) = target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()));
    let path = plain_path_characters(&decode_escapes(path));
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
    normalised.extend(decode_escapes(query));
    normalised
}

/// The normalised path of a request's `target`.
pub fn path_of(target: &[u8]) -> Vec<u8> {
    let rest = split(target).1;
    normalise(&rest[..memchr::memchr(b'?', rest).unwrap_or(rest.len())])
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
            (r"/admin\secret?a\b", r"/admin/secret?a\b"),
            (r"/x\..%5Cadmin%5c%5csecret", "/admin/secret"),
            ("/%u0061dmin%U002fsecret?%u0041", "/admin/secret?A"),
            ("/%uff41dmin%u2215x%u005c..%uFF0Fsecret", "/admin/secret"),
            ("/x/..%c0%af%c1%a1dmin%e0%80%afsecret", "/admin/secret"),
            ("/%C4%81dmin%ef%bc%bcsecret?%C4%81", "/admin/secret?ā"),
            ("/%D0%BC%u0438%D1%80/caf%C3%A9", "/мир/café"),
            ("/%u00/%uzzzz/%u+061/%25u0061/%u002561%ud800", "/%u00/%uzzzz/%u+061/%u0061/%61%ud800"),
        ] {
            assert_eq!(normalise(target.as_bytes()), expected.as_bytes(), "{target}");
        }
    }

    #[test]
    fn hosts_lose_their_case_port_and_user() {
        assert_eq!(host(b"Example.COM.:8443"), b"example.com");
        assert_eq!(host(b"listed%2Etest.."), b"listed.test");
        assert_eq!(host(b"a%0a.test"), b"a%0a.test");
        assert_eq!(host(b"[::1]:443"), b"[::1]");
        assert_eq!(split(b"https://u:p@h:1/x?y"), (Some(&b"h:1"[..]), &b"/x?y"[..]));
        assert_eq!(split(b"/go?to=http://h/"), (None, &b"/go?to=http://h/"[..]));
    }
}

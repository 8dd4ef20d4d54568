use bb_manifest::{Buffer, HeaderName};
use httparse::Header;

/// The buffers that are made of headers. `cookie` names this direction's cookie header.
///
/// As in Suricata, the lines of a repeated header are joined with commas, at the first one's place.
pub fn of_headers(
    start_line: &[u8],
    headers: &[Header<'_>],
    cookie: &str,
    cookie_separator: &[u8],
) -> Vec<(Buffer, Vec<u8>)> {
    let mut joined: Vec<(&str, Vec<u8>)> = Vec::new();
    for header in headers {
        match joined.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(header.name)) {
            Some((name, value)) => {
                let separator = if *name == "cookie" { cookie_separator } else { b", " };
                value.extend([separator, header.value].concat());
            }
            None => joined.push((header.name, header.value.to_vec())),
        }
    }

    let (mut lines, mut start, mut names) =
        (Vec::new(), [start_line, b"\r\n"].concat(), b"\r\n".to_vec());
    let mut fields = Vec::new();
    for (name, value) in joined {
        let line = [name.as_bytes(), b": ", &value, b"\r\n"].concat();
        start.extend(&line);
        names.extend([name.as_bytes(), b"\r\n"].concat());
        if name.eq_ignore_ascii_case(cookie) {
            fields.push((Buffer::Cookie, value));
            continue;
        }
        lines.extend(line);
        let known = HeaderName::ALL.iter().find(|(_, known, _)| name.eq_ignore_ascii_case(known));
        fields.extend(known.map(|&(header, ..)| (Buffer::Value(header), value)));
    }
    start.extend(b"\r\n");
    names.extend(b"\r\n");
    fields.extend([
        (Buffer::Start, start),
        (Buffer::Header, lines),
        (Buffer::HeaderNames, names),
        (Buffer::HeaderLines, lines_of(headers)),
    ]);
    fields
}

pub fn lines_of(headers: &[Header<'_>]) -> Vec<u8> {
    let parts = headers.iter().flat_map(|h| [h.name.as_bytes(), b": ", h.value, b"\r\n"]);
    parts.collect::<Vec<_>>().concat()
}

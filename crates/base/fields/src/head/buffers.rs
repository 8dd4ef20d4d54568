use std::borrow::Cow;

use bb_manifest::{Buffer, HeaderName};
use foldhash::{HashMap, HashMapExt};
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
    let mut joined: Vec<(&str, Cow<'_, [u8]>)> = Vec::with_capacity(headers.len());
    let mut places = HashMap::with_capacity(headers.len());
    for header in headers {
        let place = *places.entry(unicase::Ascii::new(header.name)).or_insert(joined.len());
        match joined.get_mut(place) {
            Some((name, value)) => {
                let separator = if *name == "cookie" { cookie_separator } else { b", " };
                append(value.to_mut(), [separator, header.value]);
            }
            None => joined.push((header.name, header.value.into())),
        }
    }

    let all_lines = lines_of(headers);
    let [mut lines, mut start, mut names] =
        [(); 3].map(|()| Vec::with_capacity(start_line.len() + all_lines.len() + 4));
    append(&mut start, [start_line, b"\r\n"]);
    names.extend(b"\r\n");
    let mut fields = Vec::with_capacity(joined.len() + 16);
    for (name, value) in joined {
        let line = [name.as_bytes(), b": ", &value, b"\r\n"];
        append(&mut start, line);
        append(&mut names, [name.as_bytes(), b"\r\n"]);
        if name.eq_ignore_ascii_case(cookie) {
            fields.push((Buffer::Cookie, value.into()));
            continue;
        }
        append(&mut lines, line);
        let known = HeaderName::ALL.iter().find(|(_, known, _)| name.eq_ignore_ascii_case(known));
        fields.extend(known.map(|&(header, ..)| (Buffer::Value(header), value.into())));
    }
    start.extend(b"\r\n");
    names.extend(b"\r\n");
    fields.extend([
        (Buffer::Start, start),
        (Buffer::Header, lines),
        (Buffer::HeaderNames, names),
        (Buffer::HeaderLines, all_lines),
    ]);
    fields
}

pub fn lines_of(headers: &[Header<'_>]) -> Vec<u8> {
    let mut lines =
        Vec::with_capacity(headers.iter().map(|h| h.name.len() + h.value.len() + 4).sum());
    for header in headers {
        append(&mut lines, [header.name.as_bytes(), b": ", header.value, b"\r\n"]);
    }
    lines
}

fn append<const N: usize>(text: &mut Vec<u8>, parts: [&[u8]; N]) {
    parts.into_iter().for_each(|part| text.extend_from_slice(part));
}

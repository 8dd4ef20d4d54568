use super::lenient;
use crate::head::{Head, Length, Start};

/// Chromium takes what follows a head with this status for the next response, and curl for a body.
const RESET_CONTENT: u16 = 205;

/// The properties of a request that change how its response is framed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RequestTraits {
    pub head: bool,
    pub connect: bool,
    pub upgrade: Option<Upgrade>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upgrade {
    WebSocket,
    Http2,
    Other,
}

/// What follows a head (RFC 9112, section 6.3).
#[derive(Clone, Copy)]
pub enum Framing {
    Sized(u64),
    Chunked,
    UntilClose,
    /// Another response to the same request.
    Interim,
    /// Another protocol.
    Tunnel(Upgrade),
    Ambiguous,
}

impl RequestTraits {
    /// What a request's head asks for. A response asks for nothing.
    pub fn by(head: &Head<'_>) -> Self {
        let Start::Request { method, .. } = head.start else { return Self::default() };
        Self { head: method == b"HEAD", connect: method == b"CONNECT", upgrade: upgrade(head) }
    }
}

impl Framing {
    /// The framing of what follows `head`. For a response, `asked` comes from its request.
    pub fn after(head: &Head<'_>, asked: RequestTraits, is_lenient: bool) -> Self {
        let Start::Response { code, .. } = head.start else {
            let has_one_host = head.hosts().count() <= 1 && !head.has_other_host_in_target();
            let framing = has_one_host.then(|| stated(head).unwrap_or(Self::Sized(0)));
            return framing.unwrap_or(Self::Ambiguous);
        };
        match code {
            // Some clients would skip a 101 that they did not ask for, and read another response.
            101 => asked.upgrade.map_or(Self::Ambiguous, Self::Tunnel),
            100..=199 => Self::Interim,
            200..=299 if asked.connect => Self::Tunnel(Upgrade::Other),
            204 | 304 => Self::Sized(0),
            _ if asked.head => Self::Sized(0),
            RESET_CONTENT if is_lenient => Self::Sized(0),
            RESET_CONTENT if matches!(head.length(), Length::Stated(1..)) => Self::Ambiguous,
            _ if is_lenient => stated_leniently(head).unwrap_or(Self::UntilClose),
            _ => stated(head).unwrap_or(Self::UntilClose),
        }
    }
}

fn upgrade(head: &Head<'_>) -> Option<Upgrade> {
    let protocols = head.list("upgrade");
    let offers = |name: &[u8]| protocols.iter().any(|protocol| protocol == name);
    match protocols.len() {
        0 => None,
        _ if offers(b"websocket") => Some(Upgrade::WebSocket),
        _ if offers(b"h2c") => Some(Upgrade::Http2),
        _ => Some(Upgrade::Other),
    }
}

fn stated(head: &Head<'_>) -> Option<Framing> {
    Some(match (&head.list("transfer-encoding")[..], head.length()) {
        ([], Length::Unstated) => return None,
        ([], Length::Stated(len)) => Framing::Sized(len),
        ([coding], Length::Unstated) if coding == b"chunked" && head.protocol == "HTTP/1.1" => {
            Framing::Chunked
        }
        _ => Framing::Ambiguous,
    })
}

/// The framing that a response's headers state, read leniently. Chunks win over a length, and the last length over others.
fn stated_leniently(head: &Head<'_>) -> Option<Framing> {
    if head.list("transfer-encoding").iter().any(|coding| coding == b"chunked") {
        return Some(Framing::Chunked);
    }
    let last = head.list("content-length").into_iter().rfind(|length| !length.is_empty())?;
    Some(Framing::Sized(lenient::leading_number(last.strip_prefix(b"+").unwrap_or(&last), 10)?.0))
}

/// The `tidied` bytes of `head`, with headers that state its framing and its encodings in just one way.
pub fn with_one_meaning(head: &Head<'_>, tidied: &[u8]) -> Vec<u8> {
    let mut clean = tidied.to_vec();
    if let Some(value) = head.encodings().clean_value() {
        let line = [b"Content-Encoding: ", &value[..], b"\r\n"].concat();
        clean = replacing(&clean, &["content-encoding"], &line);
    }
    let is_reset = matches!(head.start, Start::Response { code: RESET_CONTENT, .. });
    let (codings, lengths) = (head.list("transfer-encoding"), head.list("content-length"));
    let is_clear = match (&codings[..], &lengths[..]) {
        ([], []) => true,
        ([], [_]) => matches!(head.length(), Length::Stated(_)),
        ([coding], []) => coding == b"chunked" && head.protocol == "HTTP/1.1",
        _ => false,
    };
    let line = match stated_leniently(head) {
        _ if is_reset => "Content-Length: 0\r\n".into(),
        _ if is_clear => return clean,
        Some(Framing::Sized(len)) => format!("Content-Length: {len}\r\n"),
        Some(_) => {
            clean[.."HTTP/1.1".len()].copy_from_slice(b"HTTP/1.1");
            "Transfer-Encoding: chunked\r\n".into()
        }
        None => String::new(),
    };
    replacing(&clean, &["transfer-encoding", "content-length"], line.as_bytes())
}

/// A tidied `head` without the headers of these `names`, and with `line` at its end.
fn replacing(head: &[u8], names: &[&str], line: &[u8]) -> Vec<u8> {
    let is_kept = |line: &&[u8]| {
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
        name != b"\r\n" && !names.iter().any(|other| name.eq_ignore_ascii_case(other.as_bytes()))
    };
    let kept = head.split_inclusive(|&byte| byte == b'\n').filter(is_kept);
    kept.chain([line, b"\r\n"]).flatten().copied().collect()
}

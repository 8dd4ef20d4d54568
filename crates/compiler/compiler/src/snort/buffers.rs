//! The names of buffers.

use bb_manifest::Direction::{self, ToClient, ToServer};
use bb_manifest::{Buffer, HeaderName, TlsPart};

/// A buffer as a rule names it.
#[derive(Clone, Copy, PartialEq)]
pub enum Named {
    Any(Buffer),
    Only(Direction, Buffer),
}

impl Named {
    pub const RAW: Self = Self::Any(Buffer::Raw);

    pub fn buffer(self) -> Buffer {
        let (Self::Any(buffer) | Self::Only(_, buffer)) = self;
        buffer
    }
}

/// The names that, but for Snort 3, apply to the content before them. All others are "sticky": they
/// apply to what follows.
const MODIFIERS: [(&str, &str); 13] = [
    ("http_uri", "http.uri"),
    ("http_raw_uri", "http.uri.raw"),
    ("http_host", "http.host"),
    ("http_raw_host", "http.host.raw"),
    ("http_header", "http.header"),
    ("http_raw_header", "http.header.raw"),
    ("http_client_body", "http.request_body"),
    ("http_server_body", "http.response_body"),
    ("http_method", "http.method"),
    ("http_cookie", "http.cookie"),
    ("http_user_agent", "http.user_agent"),
    ("http_stat_code", "http.stat_code"),
    ("http_stat_msg", "http.stat_msg"),
];

/// The buffer that a keyword names, and whether it is sticky.
pub fn lookup(name: &str) -> Option<(Named, bool)> {
    match MODIFIERS.iter().find(|(old, _)| *old == name) {
        Some((_, new)) => Some((sticky(new)?, false)),
        None => Some((sticky(name).or_else(|| sticky(&name.replacen('_', ".", 1)))?, true)),
    }
}

/// The buffer that a script asks for: by a rule's name for it, or by Suricata's for scripts.
pub fn for_script(name: &str) -> Option<Named> {
    match name {
        "payload" | "stream" => Some(Named::RAW),
        "http.request_headers" => Some(Named::Only(ToServer, Buffer::Header)),
        "http.response_headers" => Some(Named::Only(ToClient, Buffer::Header)),
        "http.request_headers.raw" => Some(Named::Only(ToServer, Buffer::RawHeader)),
        "http.response_headers.raw" => Some(Named::Only(ToClient, Buffer::RawHeader)),
        "http.request_cookie" => Some(Named::Only(ToServer, Buffer::Cookie)),
        "http.response_cookie" => Some(Named::Only(ToClient, Buffer::Cookie)),
        "http.request_user_agent" => sticky("http.user_agent"),
        _ => sticky(name),
    }
}

/// The buffer of Snort 3's `http_header: field NAME`.
pub fn for_header(name: &str) -> Option<Named> {
    let known = HeaderName::ALL.iter().find(|(_, known, _)| name.eq_ignore_ascii_case(known));
    known.map(|&(header, ..)| Named::Any(Buffer::Value(header)))
}

pub fn sticky(name: &str) -> Option<Named> {
    Some(match name {
        "pkt_data" | "raw_data" => Named::RAW,
        "file_data" | "file.data" => Named::Any(Buffer::File),
        "file.name" => Named::Any(Buffer::FileName),
        "http.uri" => Named::Only(ToServer, Buffer::Uri),
        "http.uri.raw" => Named::Only(ToServer, Buffer::RawUri),
        "http.host" => Named::Only(ToServer, Buffer::Host),
        "http.host.raw" => Named::Only(ToServer, Buffer::RawHost),
        "http.method" => Named::Only(ToServer, Buffer::Method),
        "http.request_line" => Named::Only(ToServer, Buffer::StartLine),
        "http.request_body" => Named::Only(ToServer, Buffer::Body),
        "http.request_text" => Named::Only(ToServer, Buffer::Text),
        "http.response_line" => Named::Only(ToClient, Buffer::StartLine),
        "http.response_body" => Named::Only(ToClient, Buffer::Body),
        "http.stat_code" => Named::Only(ToClient, Buffer::StatusCode),
        "http.stat_msg" => Named::Only(ToClient, Buffer::StatusMessage),
        "http.header" => Named::Any(Buffer::Header),
        "http.header.raw" => Named::Any(Buffer::RawHeader),
        "http.header_names" => Named::Any(Buffer::HeaderNames),
        "http.cookie" => Named::Any(Buffer::Cookie),
        "http.start" => Named::Any(Buffer::Start),
        "http.protocol" | "http.version" => Named::Any(Buffer::Protocol),
        "http.request_header" => Named::Only(ToServer, Buffer::HeaderLines),
        "http.response_header" => Named::Only(ToClient, Buffer::HeaderLines),
        "websocket.payload" => Named::Any(Buffer::WebSocket),
        "tls.sni" => Named::Only(ToServer, Buffer::Tls(TlsPart::ServerName)),
        "ja3.hash" => Named::Only(ToServer, Buffer::Tls(TlsPart::Ja3Hash)),
        "ja3.string" => Named::Only(ToServer, Buffer::Tls(TlsPart::Ja3Text)),
        "ja3s.hash" => Named::Only(ToClient, Buffer::Tls(TlsPart::Ja3Hash)),
        "ja3s.string" => Named::Only(ToClient, Buffer::Tls(TlsPart::Ja3Text)),
        "ja4.hash" => Named::Only(ToServer, Buffer::Tls(TlsPart::Ja4)),
        "quic.sni" => Named::Only(ToServer, Buffer::Tls(TlsPart::ServerName)),
        "quic.version" => Named::Any(Buffer::Tls(TlsPart::QuicVersion)),
        "tls.random" => Named::Any(Buffer::Tls(TlsPart::Random)),
        "tls.random_time" => Named::Any(Buffer::Tls(TlsPart::RandomTime)),
        "tls.random_bytes" => Named::Any(Buffer::Tls(TlsPart::RandomBytes)),
        "tls.alpn" => Named::Any(Buffer::Tls(TlsPart::Protocols)),
        "tls.subjectaltname" => Named::Any(Buffer::Tls(TlsPart::AlternativeNames)),
        "tls.certs" => Named::Any(Buffer::Tls(TlsPart::Certificates)),
        "tls.cert_subject" => Named::Any(Buffer::Tls(TlsPart::Subject)),
        "tls.cert_issuer" => Named::Any(Buffer::Tls(TlsPart::Issuer)),
        "tls.cert_serial" => Named::Any(Buffer::Tls(TlsPart::Serial)),
        "tls.cert_fingerprint" => Named::Any(Buffer::Tls(TlsPart::Fingerprint)),
        _ => match HeaderName::ALL.iter().find(|(.., known)| *known == name)?.0 {
            either @ (HeaderName::Connection
            | HeaderName::ContentLength
            | HeaderName::ContentType) => Named::Any(Buffer::Value(either)),
            response @ (HeaderName::Location | HeaderName::Server) => {
                Named::Only(ToClient, Buffer::Value(response))
            }
            request => Named::Only(ToServer, Buffer::Value(request)),
        },
    })
}

//! `bb-proxy` ends a program's TLS and HTTP, and makes its own connection to the site. A rule on
//! something that it changes on the way never sees what the program sent.

use bb_manifest::{Buffer, Direction, HeaderName, TlsPart};
use bb_rule::{Condition, Protocol, Rule, Traffic, Variant, Weakness};

use super::names::{self, is_name_byte};
use super::text::{self, Text};

const OWN_HELLO: &str = "the TLS handshake is the proxy's own, and not the program's";
const HIDDEN_CERTIFICATE: &str = "the proxy offers TLS 1.3, which hides the certificate";
const OWN_FRAMES: &str = "the frames of HTTP/2 are the proxy's own, and not the program's";
const CODINGS: &str = "the proxy takes the codings that are not decoded out of `Accept-Encoding`";
const PROXY_REQUEST: &str = "the proxy consumes `CONNECT`, and takes the host out of a target";
const REWRITTEN: &str = "the proxy refuses a malformed request, or writes it anew";

/// The headers that the proxy removes, each with the words by which a rule may look for it.
const REMOVED: [(&str, &[&str]); 4] = [
    ("Proxy-Connection", &["proxy-connection"]),
    ("Proxy-Authorization", &["proxy-authorization"]),
    ("Sec-WebSocket-Extensions", &["sec-websocket-extensions", "permessage-deflate"]),
    ("Upgrade: h2c", &["h2c", "http2-settings"]),
];

/// The codings that the proxy leaves in `Accept-Encoding`.
const KEPT_CODINGS: [&str; 5] = ["gzip", "deflate", "br", "zstd", "identity"];

/// Notes each thing that the rule reads and the proxy changes.
pub fn note_changes(rule: &mut Rule) {
    if rule.protocol == Protocol::Http2
        && rule.conditions.iter().any(|own| matches!(own, Condition::Frame(..)))
    {
        rule.weakened.push(Weakness::missing(Traffic::Proxied, OWN_FRAMES));
    }
    for variant in rule.variants.clone() {
        let changes = match (rule.protocol, variant.direction) {
            (Protocol::Tls, _) => in_handshake(rule, &variant, false),
            (_, Direction::ToServer) => in_request(&variant),
            (_, Direction::ToClient) => Vec::new(),
        };
        for how in changes {
            rule.weaken(variant.direction, Weakness::missing(Traffic::Proxied, &how));
        }
    }
}

/// Notes anew what the proxy changes for a public rule on a handshake. The proxy runs such a rule
/// on the program's own hello and on the site's certificates, so those are as good as unchanged.
pub fn note_changes_to_public_handshake(rule: &mut Rule) {
    if !bb_public::runs_on_clients_handshake(rule) {
        return;
    }
    rule.weakened.retain(|weakness| ![OWN_HELLO, HIDDEN_CERTIFICATE].contains(&&*weakness.how));
    for variant in rule.variants.clone() {
        for how in in_handshake(rule, &variant, true) {
            rule.weaken(variant.direction, Weakness::missing(Traffic::Proxied, &how));
        }
    }
}

fn in_handshake(rule: &Rule, variant: &Variant, is_run_by_proxy: bool) -> Vec<String> {
    let of_buffer = |buffer: Buffer| match buffer {
        Buffer::Tls(TlsPart::ServerName) => None,
        // A server's hello answers the proxy's, so it differs too.
        Buffer::Tls(_) if !buffer.is_of_certificate() => {
            (!is_run_by_proxy || variant.direction == Direction::ToClient).then_some(OWN_HELLO)
        }
        Buffer::Tls(_) => (!is_run_by_proxy).then_some(HIDDEN_CERTIFICATE),
        _ => Some(OWN_HELLO),
    };
    let of_condition = |condition: &Condition| match condition {
        Condition::TlsVersion(_) => Some(OWN_HELLO),
        // Every version has the two hellos, which are the messages 1 and 2.
        Condition::TlsState(states) => states.iter().any(|state| state.0 > 2).then_some(OWN_HELLO),
        _ => None,
    };
    let conditions = rule.conditions.iter().filter_map(of_condition);
    variant.buffers().filter_map(of_buffer).chain(conditions).map(String::from).collect()
}

fn in_request(variant: &Variant) -> Vec<String> {
    let mut changes = Vec::new();
    let mut follows_codings_name = false;
    for text in text::all(variant) {
        let literal = text.literal();
        let removed = REMOVED.iter().filter(|(_, words)| mentions(&text, &literal, words));
        changes.extend(removed.map(|(header, _)| format!("the proxy removes `{header}`")));

        let codings = match text.buffer {
            Buffer::Value(HeaderName::AcceptEncoding) => Some(&literal[..]),
            _ if follows_codings_name && text.is_relative => Some(&literal[..]),
            buffer if names::has_names(buffer) => {
                literal.split_once("accept-encoding:").map(|(_, value)| value)
            }
            _ => None,
        };
        follows_codings_name = literal.trim_end_matches(' ').ends_with("accept-encoding:");
        let other = match text.buffer {
            _ if codings.is_some_and(has_removed_coding) => Some(CODINGS),
            Buffer::Method if literal == "connect" && !text.is_negated => Some(PROXY_REQUEST),
            Buffer::RawUri if text.is_placed && literal.contains("http://") => Some(PROXY_REQUEST),
            Buffer::StartLine | Buffer::Start => {
                let line = literal.split('\n').next().unwrap_or_default();
                (line.starts_with("connect ") || line.contains(" http://")).then_some(PROXY_REQUEST)
            }
            Buffer::Oddities if !literal.contains("auth_unrecognized") => Some(REWRITTEN),
            Buffer::RawHeader if has_odd_spacing(&text, &literal) => Some(REWRITTEN),
            _ => None,
        };
        changes.extend(other.map(String::from));
    }
    changes
}

/// Whether a text has one of `words` where it can be a header's name or value.
fn mentions(text: &Text, literal: &str, words: &[&str]) -> bool {
    let mut own = literal.split(|letter| !is_name_byte(letter as u8));
    match text.buffer {
        Buffer::Raw => words.iter().any(|word| {
            literal.contains(&format!("{word}:")) || literal.contains(&format!(": {word}"))
        }),
        buffer if names::has_names(buffer) || buffer == Buffer::Value(HeaderName::Connection) => {
            own.any(|word| words.contains(&word))
        }
        _ => false,
    }
}

/// Whether the start of a value of `Accept-Encoding` names a coding that the proxy takes out.
fn has_removed_coding(value: &str) -> bool {
    let line = value.split(['\r', '\n']).next().unwrap_or_default();
    let codings = line.split([',', '\0']).filter_map(|element| element.split(';').next());
    codings.map(str::trim).any(|coding| !KEPT_CODINGS.iter().any(|kept| kept.contains(coding)))
}

/// Whether a name is followed by anything but a colon and one space, which is what the proxy writes.
fn has_odd_spacing(text: &Text, literal: &str) -> bool {
    names::find(text).found.iter().any(|name| match literal.as_bytes()[name.at.end..] {
        [b':', b' ', next, ..] => matches!(next, b' ' | b'\t'),
        [b':', next, ..] => !matches!(next, b' ' | 0),
        _ => false,
    })
}

//! The items of lists, whatever their format.

use std::net::IpAddr;

use bb_manifest::limits::MAX_CONTENT_LEN;
use ipnet::IpNet;

use crate::domains::Mark;
use crate::parse_networks;

pub const PATTERN: &str = "this is a pattern, and a list can hold only whole names and the starts of paths; write a rule with `pcre` for it";
pub const REWRITE: &str = "this line sends the name to another server, which may be no block; answer it with 0.0.0.0 to block it";
const NO_NAME: &str =
    "this is not a domain, a URL or an address; write one like example.com or example.com/path";

/// What a line lists, or why it lists nothing.
pub type Entries = Result<Vec<Entry>, &'static str>;

pub enum Entry {
    Domain(String),
    Marked(Mark, String),
    /// A host, and the start of a path.
    Url(String, Vec<u8>),
    Address(IpAddr),
    Network(IpNet),
}

/// Reads an address, a range, a domain or a URL. A top-level domain needs a dot before it.
pub fn word(word: &str) -> Entries {
    if let Ok(address) = word.parse() {
        return Ok(vec![Entry::Address(address)]);
    } else if let Some(networks) = parse_networks(word) {
        return Ok(networks.into_iter().map(Entry::Network).collect());
    }
    let word = word
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .map_or(word, |(_, rest)| rest);
    let (authority, path) = word.split_at(word.find(['/', '?']).unwrap_or(word.len()));
    let host = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let written = host.map_or(authority, |(host, _)| host);
    let path = path.trim_end_matches('*');
    let path = path.strip_prefix('/').unwrap_or(path);
    if written.is_empty() && path.ends_with('/') {
        return Err(PATTERN);
    }
    let host = domain(written)?;
    let is_marked = written.starts_with(['.', '*']) && !word.ends_with('.') && word == written;
    if !(host.contains('.') || is_marked) || word.len() > MAX_CONTENT_LEN {
        return Err(NO_NAME);
    }
    Ok(vec![match path {
        "" => Entry::Domain(host),
        path => Entry::Url(host, bb_fields::normalise_uri(format!("/{path}").as_bytes())),
    }])
}

/// A domain of any number of labels, as hosts are compared: in ASCII and in lower case.
pub fn domain(written: &str) -> Result<String, &'static str> {
    let name = written.trim_start_matches("*.").trim_matches('.');
    let name = match name.is_ascii() {
        _ if name.contains(['*', '^', '\\', '[', '(', '|', '$']) => return Err(PATTERN),
        true => name.to_ascii_lowercase(),
        false => idna::domain_to_ascii(name).map_err(|_| NO_NAME)?,
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.split('.').all(is_label).then_some(()).ok_or(NO_NAME)?;
    let is_numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_numeric && name.parse::<IpAddr>().is_err() {
        return Err("this is not an address; write four numbers up to 255, with no leading zeros");
    }
    Ok(name)
}

/// A domain that a resolver `blocks`, or else answers as usual.
pub fn zone(written: &str, blocks: bool) -> Result<Entry, &'static str> {
    let name = domain(written)?;
    Ok(if blocks { Entry::Domain(name) } else { Entry::Marked(Mark::ExceptClosest, name) })
}

/// Whether a resolver's `answer` leads nowhere.
pub fn is_null(answer: &str) -> bool {
    answer.parse().is_ok_and(|own: IpAddr| own.is_unspecified() || own.is_loopback())
}

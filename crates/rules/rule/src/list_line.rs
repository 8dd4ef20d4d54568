//! Parses the lines of a list of domains or URLs, in the formats of UT1, hosts files and plain lists.

use std::net::IpAddr;

use bb_manifest::limits::MAX_CONTENT_LEN;

/// The names that hosts files give the machine itself.
const OWN_NAMES: [&str; 4] = ["localhost.localdomain", "0.0.0.0", "127.0.0.1", "::1"];

/// The lines that have more than a comment, each with its number and without its comment.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_comment = |line: &str, at: usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    let end = move |line: &str| {
        line.match_indices('#').map(|(at, _)| at).find(|&at| is_comment(line, at))
    };
    let lines = text.lines().map(move |line| line[..end(line).unwrap_or(line.len())].trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// A host, and perhaps the start of a path.
pub type Listed = (String, Option<Vec<u8>>);

/// What a line lists, or why it lists nothing.
pub fn entries(line: &str) -> Result<Vec<Listed>, &'static str> {
    let mut words: Vec<_> = line.split_whitespace().collect();
    if words.len() > 1 {
        let address = words.remove(0).split('%').next().unwrap_or_default();
        address.parse::<IpAddr>().map_err(|_| "put one domain or URL on each line")?;
        words.retain(|name| name.contains('.') && !OWN_NAMES.contains(name));
    }
    words.into_iter().map(entry).collect()
}

fn entry(word: &str) -> Result<Listed, &'static str> {
    let word = word
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .map_or(word, |(_, rest)| rest);
    if word.parse::<ipnet::IpNet>().is_ok() {
        return Err("a list cannot hold a range of addresses; write a `drop ip` rule for it");
    }
    let (authority, path) = word.split_at(word.find(['/', '?']).unwrap_or(word.len()));
    let host = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = host.map_or(authority, |(host, _)| host).trim_start_matches("*.").trim_matches('.');
    if !host.is_ascii() {
        return Err("write an international domain in its ASCII form, which starts with xn--");
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if !host.contains('.') || !host.split('.').all(is_label) || word.len() > MAX_CONTENT_LEN {
        return Err(
            "this is not a domain or a URL; write one like example.com or example.com/path",
        );
    }
    let path = path.trim_end_matches('*');
    let path = Some(path.strip_prefix('/').unwrap_or(path)).filter(|path| !path.is_empty());
    let decode = |path: &str| bb_fields::normalise_uri(format!("/{path}").as_bytes());
    Ok((host.to_ascii_lowercase(), path.map(decode)))
}

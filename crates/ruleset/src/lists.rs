//! Lists of domains and URLs, as UT1, hosts files and plain lists write them.

use std::net::IpAddr;
use std::sync::Arc;

use bb_manifest::Direction::ToServer;
use bb_manifest::{Buffer, TlsPart};
use serde::{Deserialize, Serialize};

use crate::{Content, Keyword, Passage, Place, Protocol, Rule, Test, Unsupported, Variant, limits};

/// The group of all lists' rules, which no public rule set uses.
const GID: u32 = 901;

/// What hosts files say of the machine itself.
const OWN_NAMES: [&str; 4] = ["localhost.localdomain", "0.0.0.0", "127.0.0.1", "::1"];

/// A set of host names. They are sorted and end in line feeds, so millions take little room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domains(Arc<str>);

impl Domains {
    fn new(mut names: Vec<String>) -> Self {
        names.sort_unstable();
        names.dedup();
        Self((names.join("\n") + "\n").into())
    }

    /// Whether `host`, or a domain that it lies under, is in the set.
    pub fn covers(&self, host: &[u8]) -> bool {
        let host = host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase();
        let starts = (0..host.len()).filter(|&at| at == 0 || host[at - 1] == b'.');
        starts.map(|at| &host[at..]).any(|domain| self.contains(domain))
    }

    fn contains(&self, name: &[u8]) -> bool {
        let mut lines = self.0.as_bytes();
        while !lines.is_empty() {
            let is_feed = |byte: &u8| *byte == b'\n';
            let start = lines[..lines.len() / 2].iter().rposition(is_feed).map_or(0, |at| at + 1);
            let len = lines[start..].iter().position(is_feed).unwrap_or(lines.len() - start);
            lines = match name.cmp(&lines[start..start + len]) {
                std::cmp::Ordering::Equal => return true,
                std::cmp::Ordering::Less => &lines[..start],
                std::cmp::Ordering::Greater => lines.get(start + len + 1..).unwrap_or_default(),
            };
        }
        false
    }
}

/// A list's rules, and the number, text and fault of each line that gave none.
pub struct List<'a> {
    pub rules: Vec<Result<Rule, Unsupported>>,
    pub bad_lines: Vec<(usize, &'a str, &'static str)>,
}

/// Whether `text` is such a list, rather than rules: half of its first lines name hosts.
pub fn is_list(text: &str) -> bool {
    let first: Vec<_> = lines(text).take(20).map(|(_, line)| entries(line).is_ok()).collect();
    2 * first.iter().filter(|&&is_entry| is_entry).count() >= first.len().max(1)
}

/// Reads a list. `last_sid` counts the rules of all lists.
pub fn read<'a>(file: &str, text: &'a str, last_sid: &mut u32) -> List<'a> {
    let mut rule = |line, what: &str| {
        *last_sid += 1;
        let place = Place { file: file.into(), line };
        Rule::of_list(place, (GID, *last_sid), |list| format!("{what} listed in {list}"))
    };
    let (mut list, mut domains) = (List { rules: Vec::new(), bad_lines: Vec::new() }, Vec::new());
    for (number, line) in lines(text) {
        match entries(line) {
            Err(cause) => list.bad_lines.push((number, line, cause)),
            Ok(found) => found.into_iter().for_each(|(host, path)| match path {
                None => domains.push(host),
                Some(_) if line.contains('#') => {
                    list.rules
                        .push(Err(rule(number, "URL")
                            .unsupported("no request carries what follows a `#`")))
                }
                Some(path) => {
                    list.rules.push(Ok(for_url(rule(number, &format!("URL {line}")), &host, &path)))
                }
            }),
        }
    }
    if !domains.is_empty() {
        let domains = Domains::new(domains);
        for (what, protocol, buffer) in [
            ("Server name", Protocol::Tls, Buffer::Tls(TlsPart::ServerName)),
            ("Host", Protocol::Http, Buffer::Host),
        ] {
            let passages = vec![Passage::of(buffer, vec![Test::Listed(domains.clone())])];
            let variants = vec![Variant { passages, ..Variant::of(ToServer, Vec::new()) }];
            list.rules.push(Ok(Rule { protocol, variants, ..rule(1, what) }));
        }
    }
    list
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_comment = |line: &str, at: usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    let end = move |line: &str| {
        line.match_indices('#').map(|(at, _)| at).find(|&at| is_comment(line, at))
    };
    let lines = text.lines().map(move |line| line[..end(line).unwrap_or(line.len())].trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// A host, and perhaps the start of a path.
type Listed = (String, Option<Vec<u8>>);

fn entries(line: &str) -> Result<Vec<Listed>, &'static str> {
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
    if !host.contains('.') || !host.split('.').all(is_label) || word.len() > limits::MAX_CONTENT_LEN
    {
        return Err(
            "this is not a domain or a URL; write one like example.com or example.com/path",
        );
    }
    let path = Some(path.strip_prefix('/').unwrap_or(path)).filter(|path| !path.is_empty());
    let decode = |path: &str| bb_fields::normalise_uri(format!("/{path}").as_bytes());
    Ok((host.to_ascii_lowercase(), path.map(decode)))
}

/// It matches where the path starts so, in any case, on the host or one under it.
fn for_url(rule: Rule, host: &str, path: &[u8]) -> Rule {
    let content = |buffer, text: &[u8]| {
        Content::anywhere(Keyword { text: text.to_ascii_lowercase(), fold: true }, buffer)
    };
    let at_start =
        |content: Content| Content { span: Some(content.keyword.text.len() as u32), ..content };
    let hosts = [host.to_owned(), format!("{host}.")].into_iter().flat_map(|host| {
        [
            at_start(content(Buffer::Host, host.as_bytes())),
            content(Buffer::Host, format!(".{host}").as_bytes()),
        ]
    });
    let variant = |host| {
        Variant::of(
            ToServer,
            vec![Content { at_end: true, ..host }, at_start(content(Buffer::Uri, path))],
        )
    };
    Rule { protocol: Protocol::Http, variants: hosts.map(variant).collect(), ..rule }
}

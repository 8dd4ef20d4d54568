//! Lists of domains and URLs, as UT1, hosts files and plain lists write them.

use std::net::IpAddr;
use std::sync::Arc;

use bb_manifest::Direction::ToServer;
use bb_manifest::limits::{MAX_URL_LABELS, MAX_URL_PATH};
use bb_manifest::{Buffer, Shape, TlsPart};
use bb_tokenizer::listed;
use serde::{Deserialize, Serialize};

use crate::{Passage, Place, Protocol, Rule, Test, Unsupported, Variant, limits};

/// The group of all lists' rules, which no public rule set uses.
pub const GID: u32 = 901;

/// What hosts files say of the machine itself.
const OWN_NAMES: [&str; 4] = ["localhost.localdomain", "0.0.0.0", "127.0.0.1", "::1"];

/// A set of domains or of URLs, in the [forms](listed::forms) that fields are looked up by. They are
/// sorted and lie end to end, so millions take little room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub(crate) shape: Shape,
    text: Arc<[u8]>,
    spans: Arc<[(u32, u32)]>,
}

impl Listing {
    pub(crate) fn new(shape: Shape, mut items: Vec<Vec<u8>>) -> Self {
        items.sort_unstable();
        items.dedup();
        let spans = items
            .iter()
            .scan(0, |end, item| Some((std::mem::replace(end, *end + item.len() as u32), *end)));
        Self { shape, spans: spans.collect(), text: items.concat().into() }
    }

    /// A set of URLs, each a host, a line feed and a normalised path in lower case.
    pub(crate) fn of_urls(urls: Vec<Vec<u8>>) -> Self {
        let (mut labels, mut path_len) = (0, 0);
        for url in &urls {
            let host_len = url.iter().position(|&byte| byte == b'\n').unwrap_or(url.len());
            labels = labels.max(url[..host_len].split(|&byte| byte == b'.').count() as u8);
            path_len = path_len.max(url.len().saturating_sub(host_len + 1) as u16);
        }
        Self::new(Shape::Urls { labels, path_len }, urls)
    }

    /// The domains of a list, or the number and the fault of a line that is not one.
    pub fn of_domains(text: &str) -> Result<Self, (usize, &'static str)> {
        let mut domains = Vec::new();
        for (number, line) in lines(text) {
            for (host, path) in entries(line).map_err(|cause| (number, cause))? {
                if path.is_some() {
                    return Err((number, "a handshake shows no path; write the domain alone"));
                }
                domains.push(host.into_bytes());
            }
        }
        Ok(Self::new(Shape::Domains, domains))
    }

    /// Whether a host is listed or lies under a listed domain; or whether a URL there starts as a
    /// listed one does.
    pub fn covers(&self, field: &[u8]) -> bool {
        let mut is_listed = false;
        listed::forms(self.shape, field, |form| {
            is_listed |= self.spans.binary_search_by(|span| self.item(span).cmp(form)).is_ok()
        });
        is_listed
    }

    pub(crate) fn items(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| self.item(span))
    }

    fn item(&self, &(start, end): &(u32, u32)) -> &[u8] {
        &self.text[start as usize..end as usize]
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
    let mut list = List { rules: Vec::new(), bad_lines: Vec::new() };
    let (mut domains, mut urls) = (Vec::new(), Vec::new());
    for (number, line) in lines(text) {
        let found = entries(line).inspect_err(|cause| list.bad_lines.push((number, line, cause)));
        for (host, path) in found.unwrap_or_default() {
            let Some(path) = path else {
                domains.push(host.into_bytes());
                continue;
            };
            let size = (host.split('.').count(), path.len());
            let refusal = if line.contains('#') {
                "no request carries what follows a `#`"
            } else if size.0 > MAX_URL_LABELS.into() || size.1 > MAX_URL_PATH.into() {
                "a listed URL can have 16 labels in its host, and 512 bytes after it"
            } else {
                urls.push([host.as_bytes(), b"\n", &path.to_ascii_lowercase()].concat());
                continue;
            };
            list.rules.push(Err(rule(number, "URL").unsupported(refusal)));
        }
    }
    let domains = Listing::new(Shape::Domains, domains);
    let urls = Listing::of_urls(urls);
    for (what, protocol, buffer, listing) in [
        ("Server name", Protocol::Tls, Buffer::Tls(TlsPart::ServerName), &domains),
        ("Host", Protocol::Http, Buffer::Host, &domains),
        ("URL", Protocol::Http, Buffer::Url, &urls),
    ] {
        if !listing.spans.is_empty() {
            let passages = vec![Passage::of(buffer, vec![Test::Listed(listing.clone())])];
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
    let path = path.trim_end_matches('*');
    let path = Some(path.strip_prefix('/').unwrap_or(path)).filter(|path| !path.is_empty());
    let decode = |path: &str| bb_fields::normalise_uri(format!("/{path}").as_bytes());
    Ok((host.to_ascii_lowercase(), path.map(decode)))
}

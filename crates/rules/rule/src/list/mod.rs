//! Reads lists of domains, URLs and networks, for bundles, the middlebox's own lists and the classifier alike.

mod adblock;
mod entry;
mod line;
mod zone;

use ipnet::IpNet;

use crate::{Domains, SetBuilder};
use entry::Entry;
use line::{Reader, lines};

/// How many lines tell what kind of file a text is.
const SAMPLE: usize = 20;

/// What a list holds. Lines are numbered from 1.
pub struct List<'a> {
    /// The listed domains, with their exceptions.
    pub domains: Domains,
    /// The listed URLs: each line's number and text, the host, and the start of the path.
    pub urls: Vec<(usize, &'a str, String, Vec<u8>)>,
    /// The listed networks, each with its line's number.
    pub networks: Vec<(usize, IpNet)>,
    /// The number, the text and the fault of each line that lists nothing.
    pub bad_lines: Vec<(usize, &'a str, &'static str)>,
}

impl<'a> List<'a> {
    /// Whether `text` is a list: none of its first lines is a rule, and half of them may name hosts.
    pub fn is_list(text: &str) -> bool {
        let first = Vec::from_iter(lines(text).take(SAMPLE).map(|(_, line)| line));
        let mut reader = Reader::new(&first);
        let named = first.iter().filter(|line| reader.read(line).is_ok() || line.contains('.'));
        2 * named.count() >= first.len().max(1)
            && !text.trim_start().starts_with("/*")
            && !first
                .iter()
                .any(|line| starts_with_action(line) || line.contains("sid:") && line.contains(';'))
    }

    /// Whether `text` has only comments and blank lines.
    pub fn is_blank(text: &str) -> bool {
        lines(text).next().is_none()
    }

    /// Reads a list, and adds its domains to those in `domains`.
    pub fn read(text: &'a str, mut domains: SetBuilder) -> Self {
        let mut reader = Reader::new(&Vec::from_iter(lines(text).take(SAMPLE).map(|own| own.1)));
        let (mut urls, mut networks, mut bad_lines) = (Vec::new(), Vec::new(), Vec::new());
        let (mut addresses, mut has_names) = (Vec::new(), false);
        for (number, line) in lines(text) {
            let found =
                reader.read(line).inspect_err(|cause| bad_lines.push((number, line, *cause)));
            for entry in found.unwrap_or_default() {
                has_names |= matches!(entry, Entry::Domain(_) | Entry::Marked(..) | Entry::Url(..));
                match entry {
                    Entry::Domain(host) => domains.add(host.as_bytes()),
                    Entry::Marked(mark, host) => domains.add(&mark.on(host.as_bytes())),
                    Entry::Url(host, path) => urls.push((number, line, host, path)),
                    Entry::Network(network) => networks.push((number, network)),
                    Entry::Address(address) => addresses.push((number, address)),
                }
            }
        }
        // Among names, an address stands for the site at it, and others may share its server.
        for (number, address) in addresses {
            domains.add(address.to_string().as_bytes());
            networks.extend((!has_names).then(|| (number, address.into())));
        }
        let domains = Domains::from(domains.finish());
        urls.retain(|(_, _, host, _)| !domains.excepts(host.as_bytes(), 0));
        Self { domains, urls, networks, bad_lines }
    }

    /// Reads a list that may have only domains. An error has a bad line's number, and the reason.
    pub fn read_domains(text: &'a str) -> Result<Domains, (usize, &'static str)> {
        let list = Self::read(text, SetBuilder::default());
        let url = list.urls.first();
        let url = url.map(|url| (url.0, "a handshake shows no path; write the domain alone"));
        let network = list.networks.iter().find(|(_, own)| own.prefix_len() < own.max_prefix_len());
        let network =
            network.map(|own| (own.0, "this list takes names, and no range of addresses"));
        let bad = list.bad_lines.first().map(|&(number, _, cause)| (number, cause));
        [url, network, bad].into_iter().flatten().min().map_or(Ok(list.domains), Err)
    }
}

/// Whether `line` starts as a rule of Snort or Suricata does.
pub fn starts_with_action(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let actions = ["alert", "drop", "block", "pass", "log", "sdrop", "react", "rewrite", "config"];
    let is_action = |word: &str| {
        let word = word.to_ascii_lowercase();
        actions.contains(&&*word) || word.starts_with("reject") && !word.contains('.')
    };
    words.next().is_some_and(is_action) && words.next().is_some()
}

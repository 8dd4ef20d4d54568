//! Reads lists of domains and URLs, for bundles, the middlebox's own lists and the classifier alike.

use crate::list_line::{entries, lines};
use crate::{Domains, DomainsBuilder};

/// What a list holds. Lines are numbered from 1.
pub struct List<'a> {
    /// The listed domains.
    pub domains: Domains,
    /// The listed URLs: each line's number and text, the host, and the start of the path.
    pub urls: Vec<(usize, &'a str, String, Vec<u8>)>,
    /// The number, the text and the fault of each line that lists nothing.
    pub bad_lines: Vec<(usize, &'a str, &'static str)>,
}

impl<'a> List<'a> {
    /// Whether `text` is a list, rather than rules: half of its first lines name hosts.
    pub fn is_list(text: &str) -> bool {
        let first: Vec<_> = lines(text).take(20).map(|(_, line)| entries(line).is_ok()).collect();
        2 * first.iter().filter(|&&is_entry| is_entry).count() >= first.len().max(1)
    }

    /// Whether `text` has only comments and blank lines.
    pub fn is_blank(text: &str) -> bool {
        lines(text).next().is_none()
    }

    /// Reads a list, and adds its domains to those in `domains`.
    pub fn read(text: &'a str, mut domains: DomainsBuilder) -> Self {
        let (mut urls, mut bad_lines) = (Vec::new(), Vec::new());
        for (number, line) in lines(text) {
            let found = entries(line).inspect_err(|cause| bad_lines.push((number, line, *cause)));
            for (host, path) in found.unwrap_or_default() {
                match path {
                    Some(path) => urls.push((number, line, host, path)),
                    None => domains.add(host.as_bytes()),
                }
            }
        }
        Self { domains: domains.finish(), urls, bad_lines }
    }

    /// Reads a list that may have only domains. An error has a bad line's number, and the reason.
    pub fn read_domains(text: &'a str) -> Result<Domains, (usize, &'static str)> {
        let list = Self::read(text, DomainsBuilder::default());
        let url = list.urls.first();
        let url = url.map(|url| (url.0, "a handshake shows no path; write the domain alone"));
        let bad = list.bad_lines.first().map(|&(number, _, cause)| (number, cause));
        url.into_iter().chain(bad).min().map_or(Ok(list.domains), Err)
    }
}

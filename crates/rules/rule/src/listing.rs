use std::sync::Arc;

use bb_manifest::{Shape, listed_forms};
use serde::{Deserialize, Serialize};

use crate::list_line::{entries, lines};

/// A set of domains or of URLs, in the [forms](listed_forms) that fields are looked up by. They are
/// sorted and lie end to end, so millions take little room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// Whether the set holds domains or URLs.
    pub shape: Shape,
    text: Arc<[u8]>,
    spans: Arc<[(u32, u32)]>,
}

impl Listing {
    /// A set of `items`, in any order.
    pub fn new(shape: Shape, mut items: Vec<Vec<u8>>) -> Self {
        items.sort_unstable();
        items.dedup();
        let spans = items
            .iter()
            .scan(0, |end, item| Some((std::mem::replace(end, *end + item.len() as u32), *end)));
        Self { shape, spans: spans.collect(), text: items.concat().into() }
    }

    /// A set of URLs, each a host, a line feed and a normalised path in lower case.
    pub fn of_urls(urls: Vec<Vec<u8>>) -> Self {
        let (mut labels, mut path_len) = (0, 0);
        for url in &urls {
            let host_len = url.iter().position(|&byte| byte == b'\n').unwrap_or(url.len());
            labels = labels.max(url[..host_len].split(|&byte| byte == b'.').count() as u8);
            path_len = path_len.max(url.len().saturating_sub(host_len + 1) as u16);
        }
        Self::new(Shape::Urls { labels, path_len }, urls)
    }

    /// Parses a list of domains. An error has the number of the first bad line, and the reason.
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
        listed_forms(self.shape, field, |form| {
            is_listed |= self.spans.binary_search_by(|span| self.item(span).cmp(form)).is_ok()
        });
        is_listed
    }

    /// The domains or URLs, in order.
    pub fn items(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| self.item(span))
    }

    fn item(&self, &(start, end): &(u32, u32)) -> &[u8] {
        &self.text[start as usize..end as usize]
    }
}

use std::sync::Arc;

use bb_manifest::forms_of_url;
use serde::{Deserialize, Serialize};

/// A set of URLs, in the [forms](forms_of_url) that requests are looked up by. They are sorted and lie end
/// to end, so many take little room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Urls {
    /// The most labels in a host.
    pub labels: u8,
    /// The most bytes in a path.
    pub path_len: u16,
    text: Arc<[u8]>,
    spans: Arc<[(u32, u32)]>,
}

impl Urls {
    /// A set of URLs in any order, each a host, a line feed and a normalised path in lower case.
    pub fn new(mut urls: Vec<Vec<u8>>) -> Self {
        urls.sort_unstable();
        urls.dedup();
        let (mut labels, mut path_len) = (0, 0);
        for url in &urls {
            let host_len = url.iter().position(|&byte| byte == b'\n').unwrap_or(url.len());
            labels = labels.max(url[..host_len].split(|&byte| byte == b'.').count() as u8);
            path_len = path_len.max(url.len().saturating_sub(host_len + 1) as u16);
        }
        let spans = urls
            .iter()
            .scan(0, |end, url| Some((std::mem::replace(end, *end + url.len() as u32), *end)));
        Self { labels, path_len, spans: spans.collect(), text: urls.concat().into() }
    }

    /// Whether `url` starts as a listed one does, on that one's host or under it.
    pub fn covers(&self, url: &[u8]) -> bool {
        let mut is_listed = false;
        forms_of_url(url, self.labels, self.path_len, |form| {
            is_listed |= self.spans.binary_search_by(|span| self.item(span).cmp(form)).is_ok()
        });
        is_listed
    }

    /// The URLs, in order.
    pub fn items(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| self.item(span))
    }

    fn item(&self, &(start, end): &(u32, u32)) -> &[u8] {
        &self.text[start as usize..end as usize]
    }
}

//! Finds the hosts that an endpoint must report, for the lists of domains that the middlebox matches.
//!
//! The middlebox has seen the name in the hello. A request can name another host, which it cannot see.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use bb_manifest::{HostReports, MAX_DOMAIN_LEN};

use crate::limits;

/// Compares the hosts of a connection's requests with the name in its hello.
pub struct HostWatch {
    when: HostReports,
    hello_name: Option<String>,
    reported: HashSet<String>,
}

/// A host that is no name and no address. It could be any text, and so is never sent.
pub(crate) struct InvalidHost;

impl HostWatch {
    /// Starts a connection whose hello has `hello_name`.
    pub fn new(when: HostReports, hello_name: Option<&str>) -> Self {
        let hello_name = hello_name.map(|name| name.trim_end_matches('.').to_ascii_lowercase());
        Self { when, hello_name, reported: HashSet::new() }
    }

    /// What to report for a request's [host](bb_manifest::Buffer::Host), if anything.
    pub(crate) fn check(&mut self, host: &[u8]) -> Option<Result<String, InvalidHost>> {
        let is_known = self.hello_name.as_ref().is_some_and(|name| name.as_bytes() == host);
        if self.when == HostReports::Never || host.is_empty() || is_known {
            return None;
        }
        let Some(host) = str::from_utf8(host).ok().filter(|host| is_valid(host)) else {
            return Some(Err(InvalidHost));
        };
        if self.when == HostReports::Once {
            if self.reported.contains(host) {
                return None;
            }
            if self.reported.len() < limits::MAX_REMEMBERED_HOSTS {
                self.reported.insert(host.into());
            }
        }
        Some(Ok(host.into()))
    }
}

/// Whether `host` is a name in lower case, an IPv4 address, or an IPv6 address in brackets.
pub(crate) fn is_valid(host: &str) -> bool {
    let is_letter = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    let is_label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(is_letter);
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.len() <= MAX_DOMAIN_LEN && host.split('.').all(is_label),
    }
}

//! Response policy zones, in the syntax of zone files (RFC 1035, section 5).

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::entry::{self, Entries, Entry};
use crate::domains::Mark;

/// Names are kept whole and in lower case, each label followed by a dot.
#[derive(Default)]
pub struct Reader {
    origin: String,
    /// The zone's own name, which is no part of the names that it lists.
    apex: Option<String>,
    is_in_parentheses: bool,
}

impl Reader {
    /// `None` if the line's `words` are no record and no directive.
    pub fn read(&mut self, words: &[&str]) -> Option<Entries> {
        let is_type = |word: &&str| {
            ["SOA", "NS", "CNAME", "A", "AAAA", "TXT"]
                .iter()
                .any(|own| word.eq_ignore_ascii_case(own))
        };
        let closes = || words.iter().any(|word| word.contains(')'));
        match *words {
            _ if self.is_in_parentheses => self.is_in_parentheses = !closes(),
            ["$TTL", _] => {}
            ["$ORIGIN", origin] => self.origin = self.whole(origin),
            _ => {
                let at = words[..words.len().checked_sub(1)?.min(4)].iter().position(is_type)?;
                match &*words[at].to_ascii_uppercase() {
                    "SOA" => {
                        self.apex = Some(self.whole(words[0]));
                        self.is_in_parentheses =
                            words.iter().any(|word| word.contains('(')) && !closes();
                    }
                    "NS" | "TXT" => {}
                    // More data for the name of the line before.
                    _ if at == 0 || words[0] == "IN" || words[0] == "@" => {}
                    _ => return Some(self.trigger(words[0], words[at + 1]).map(|own| vec![own])),
                }
            }
        }
        Some(Ok(Vec::new()))
    }

    fn trigger(&self, owner: &str, answer: &str) -> Result<Entry, &'static str> {
        let (whole, apex) = (self.whole(owner), self.apex.as_ref().unwrap_or(&self.origin));
        let name = whole.strip_suffix(apex).filter(|name| name.ends_with('.')).unwrap_or(&whole);
        let blocks = [".", "*.", "rpz-drop."].contains(&answer) || entry::is_null(answer);
        if !blocks && !["rpz-passthru.", "rpz-tcp-only.", name].contains(&answer) {
            return Err(entry::REWRITE);
        }
        let mark = match (blocks, name.starts_with("*.")) {
            (true, false) => Mark::Itself,
            (true, true) => Mark::Below,
            (false, false) => Mark::ExceptItself,
            (false, true) => Mark::ExceptClosest,
        };
        match name.strip_suffix(".rpz-ip.").and_then(network) {
            Some(network) if blocks => Ok(Entry::Network(network.into())),
            _ if name.rsplit('.').nth(1).is_some_and(|last| last.starts_with("rpz-")) => {
                Err("of a zone's triggers, only names and blocked IPv4 networks are supported")
            }
            _ => Ok(Entry::Marked(mark, entry::domain(name)?)),
        }
    }

    fn whole(&self, name: &str) -> String {
        match name {
            "@" => self.origin.clone(),
            "." => String::new(),
            _ if name.ends_with('.') => name.to_lowercase(),
            _ => format!("{}.{}", name.to_lowercase(), self.origin),
        }
    }
}

/// Reads a prefix length, and then an address backwards.
fn network(name: &str) -> Option<Ipv4Net> {
    let (prefix, reversed) = name.split_once('.')?;
    let address = Ipv4Addr::from_bits(reversed.parse::<Ipv4Addr>().ok()?.to_bits().swap_bytes());
    Ipv4Net::new(address, prefix.parse().ok()?).ok()
}

//! Tells the format of each line of a list, and reads those that need no more than the line.

use std::net::IpAddr;

use super::entry::{self, Entries, Entry};
use super::{adblock, zone};

/// The names that hosts files give the machine itself.
const OWN_NAMES: [&str; 4] = ["localhost.localdomain", "0.0.0.0", "127.0.0.1", "::1"];

/// The lines that have more than a comment, each with its number and without its comment.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_comment = |line: &str, at: usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    let end = move |line: &str| {
        line.match_indices(['#', ';']).map(|(at, _)| at).find(|&at| is_comment(line, at))
    };
    let lines = text.lines().map(move |line| line[..end(line).unwrap_or(line.len())].trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !adblock::is_comment(line))
}

pub struct Reader {
    zone: zone::Reader,
    /// Whether the list is one of top-level domains with no dots. In any other, such a word is a slip.
    has_bare_labels: bool,
}

impl Reader {
    /// Starts a list with these `first` lines.
    pub fn new(first: &[&str]) -> Self {
        let is_top_level = |word: &&str| {
            let is_known = |name: String| {
                ["test", "invalid", "example"].contains(&&*name)
                    || psl::suffix(format!("a.{name}").as_bytes()).is_some_and(|own| own.is_known())
            };
            !word.contains('.') && entry::domain(word).is_ok_and(is_known)
        };
        let count = first.iter().copied().filter(is_top_level).count();
        Self { zone: zone::Reader::default(), has_bare_labels: 4 * count > 3 * first.len() }
    }

    pub fn read(&mut self, line: &str) -> Entries {
        if let Some(entries) = adblock::read(line).or_else(|| dnsmasq(line)) {
            return entries;
        }
        let words = Vec::from_iter(line.split_whitespace());
        if let Some(entries) = unbound(line).or_else(|| self.zone.read(&words)) {
            return entries;
        }
        match words[..] {
            [word] if self.has_bare_labels && !word.contains('.') => {
                Ok(vec![entry::zone(word, true)?])
            }
            [word] => entry::word(word),
            [_, "-", _] => entry::word(&words.concat()),
            // DShield's lists have a range, and IPsum's an address and its score.
            [first, last, ..] if is_listed_address(first) && is_address(last) => {
                entry::word(&format!("{first}-{last}"))
            }
            [address, score] if is_listed_address(address) && score.parse::<u32>().is_ok() => {
                entry::word(address)
            }
            [address, ref names @ ..] if is_address(address) => hosts(names),
            _ => Err("put one domain, URL or address on each line"),
        }
    }
}

fn is_address(word: &str) -> bool {
    word.split('%').next().is_some_and(|address| address.parse::<IpAddr>().is_ok())
}

fn is_listed_address(word: &str) -> bool {
    is_address(word) && !entry::is_null(word)
}

fn hosts(names: &[&str]) -> Entries {
    let is_listed = |name: &&&str| name.contains('.') && !OWN_NAMES.contains(name);
    let read = |name: &&str| match entry::domain(name)? {
        name if name.contains('.') => Ok(Entry::Domain(name)),
        _ => Err(
            "a hosts file cannot list a top-level domain; put it on a line by itself, as in .example",
        ),
    };
    names.iter().filter(is_listed).map(read).collect()
}

/// `address=/NAMES/ANSWER`, `server=/NAMES/SERVER` or `local=/NAMES/`.
fn dnsmasq(line: &str) -> Option<Entries> {
    let (option, rest) = line.trim_start_matches("--").split_once("=/")?;
    ["address", "server", "local"].contains(&option).then_some(())?;
    let (names, target) = rest.rsplit_once('/')?;
    let blocks = match (option, target) {
        (_, "" | "0.0.0.0" | "::") | ("address", "#") => true,
        ("address", answer) if entry::is_null(answer) => true,
        ("address", _) => return Some(Err(entry::REWRITE)),
        _ => false,
    };
    Some(names.split('/').map(|name| entry::zone(name, blocks)).collect())
}

fn unbound(line: &str) -> Option<Entries> {
    let (option, rest) = line.split_once(':')?;
    let mut words = rest.split(['"', '\'', ' ', '\t']).filter(|word| !word.is_empty());
    let entry = match (option, words.next()) {
        ("server", None) => return Some(Ok(Vec::new())),
        ("local-data", Some(name)) if words.any(entry::is_null) => entry::zone(name, true),
        ("local-data", Some(_)) => Err(entry::REWRITE),
        ("local-zone", Some(name)) => match words.next()? {
            // Its `local-data` says where to.
            "redirect" => return Some(Ok(Vec::new())),
            "always_transparent" | "nodefault" | "transparent" | "typetransparent" | "inform"
            | "noview" => entry::zone(name, false),
            _ => entry::zone(name, true),
        },
        _ => return None,
    };
    Some(entry.map(|entry| vec![entry]))
}

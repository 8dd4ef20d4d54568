use bb_manifest::domains_of;
use serde::{Deserialize, Serialize};

use crate::HashedSet;

/// A set of domains in lower case, with their exceptions.
///
/// Several rules share one set. So only its id is serialised, and whoever stores the rules stores the
/// [hashes](Self::hashes) once, and makes the set from them again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domains {
    id: [u8; 32],
    #[serde(skip)]
    hashes: HashedSet,
}

/// What else than "it and all under it" a set says of a domain. The domain is then kept after this byte.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Mark {
    /// The name alone is listed.
    Itself = b'=',
    /// Only the names under it are listed.
    Below = b'*',
    /// The name alone is an exception.
    ExceptItself = b'-',
    /// It and all under it are exceptions, as in Adblock's lists.
    ExceptAlways = b'@',
    /// The same, unless a longer domain is listed, as in a resolver.
    ExceptClosest = b'!',
}

impl Mark {
    pub fn on(self, domain: &[u8]) -> Vec<u8> {
        // No host has a line feed.
        [&[b'\n', self as u8], domain].concat()
    }
}

impl Domains {
    /// Whether `host` is listed or lies under a listed domain, and has no exception.
    pub fn covers(&self, host: &[u8]) -> bool {
        let host = host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase();
        let is_listed = |domain: &&[u8]| {
            let mark = if *domain == host { Mark::Itself } else { Mark::Below };
            self.hashes.contains(domain) || self.has(mark, domain)
        };
        domains_of(&host)
            .filter(is_listed)
            .last()
            .is_some_and(|own| !self.excepts(&host, own.len()))
    }

    /// Whether an exception holds for `host`, against a listed domain of `len` bytes.
    pub(crate) fn excepts(&self, host: &[u8], len: usize) -> bool {
        self.has(Mark::ExceptItself, host)
            || domains_of(host).any(|domain| {
                self.has(Mark::ExceptAlways, domain)
                    || (domain.len() >= len && self.has(Mark::ExceptClosest, domain))
            })
    }

    fn has(&self, mark: Mark, domain: &[u8]) -> bool {
        self.hashes.contains(&mark.on(domain))
    }

    /// The number of domains and exceptions.
    pub fn len(&self) -> usize {
        self.hashes.hashes().len()
    }

    /// Whether the set has no domain.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The hash of the set's [hashes](Self::hashes).
    pub fn id(&self) -> [u8; 32] {
        self.id
    }

    /// What the set consists of.
    pub fn hashes(&self) -> &HashedSet {
        &self.hashes
    }
}

impl From<HashedSet> for Domains {
    fn from(hashes: HashedSet) -> Self {
        Self {
            id: blake3::derive_key("blindbox v2 list of domains", hashes.hashes().as_flattened()),
            hashes,
        }
    }
}

impl PartialEq for Domains {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

use std::sync::Arc;

use bb_manifest::domains_of;
use serde::{Deserialize, Serialize};

/// Bytes in a domain's hash. Among five million, a host is listed by chance once in 10^12.
const HASH_LEN: usize = 8;

/// A set of domains, kept as hashes, so that millions take little room.
///
/// Several rules share one set. So only its id is serialised, and whoever stores the rules stores the
/// [hashes](Self::hashes) once, and makes the set from them again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domains {
    id: [u8; 32],
    #[serde(skip)]
    hashes: DomainHashes,
}

/// The sorted hashes of a set of domains, end to end. Clones share them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DomainHashes(Arc<serde_bytes::ByteBuf>);

impl Domains {
    /// Whether `host` is listed, or lies under a listed domain.
    pub fn covers(&self, host: &[u8]) -> bool {
        let hashes = self.hashes.0.as_chunks().0;
        domains_of(&host.to_ascii_lowercase())
            .any(|domain| hashes.binary_search(&hash(domain)).is_ok())
    }

    /// The number of domains.
    pub fn len(&self) -> usize {
        self.hashes.0.len() / HASH_LEN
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
    pub fn hashes(&self) -> &DomainHashes {
        &self.hashes
    }
}

impl From<DomainHashes> for Domains {
    fn from(hashes: DomainHashes) -> Self {
        Self { id: blake3::derive_key("blindbox v2 list of domains", &hashes.0), hashes }
    }
}

impl PartialEq for Domains {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl std::fmt::Debug for DomainHashes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} hashes", self.0.len() / HASH_LEN)
    }
}

/// Gathers the domains of a set, in any order.
#[derive(Default)]
pub struct DomainsBuilder(Vec<[u8; HASH_LEN]>);

impl From<&Domains> for DomainsBuilder {
    fn from(domains: &Domains) -> Self {
        Self(domains.hashes.0.as_chunks().0.to_vec())
    }
}

impl DomainsBuilder {
    /// Adds a domain, which is in lower case.
    pub fn add(&mut self, domain: &[u8]) {
        self.0.push(hash(domain));
    }

    /// The set.
    pub fn finish(mut self) -> Domains {
        self.0.sort_unstable_by_key(|hash| u64::from_be_bytes(*hash));
        self.0.dedup();
        self.0.shrink_to_fit();
        DomainHashes(Arc::new(self.0.into_flattened().into())).into()
    }
}

fn hash(domain: &[u8]) -> [u8; HASH_LEN] {
    let hash = blake3::keyed_hash(b"blindbox v2 a domain on any list", domain);
    std::array::from_fn(|at| hash.as_bytes()[at])
}

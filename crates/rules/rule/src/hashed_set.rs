//! Sets of texts, kept as hashes, so that millions take little room.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Bytes in a hash. Among five million, a text is a member by chance once in 10^12.
const HASH_LEN: usize = 8;

/// The sorted hashes of a set's members, end to end. Clones share them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HashedSet(Arc<serde_bytes::ByteBuf>);

impl HashedSet {
    /// Whether `text` is a member.
    pub fn contains(&self, text: &[u8]) -> bool {
        self.hashes().binary_search(&Self::hash(text)).is_ok()
    }

    /// What a set keeps of `text`.
    pub fn hash(text: &[u8]) -> [u8; HASH_LEN] {
        let hash = blake3::keyed_hash(b"blindbox v2 a domain on any list", text);
        std::array::from_fn(|at| hash.as_bytes()[at])
    }

    pub(crate) fn hashes(&self) -> &[[u8; HASH_LEN]] {
        self.0.as_chunks().0
    }
}

impl std::fmt::Debug for HashedSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} hashes", self.hashes().len())
    }
}

/// Gathers the members of a set, in any order.
#[derive(Default)]
pub struct SetBuilder(Vec<[u8; HASH_LEN]>);

impl From<&HashedSet> for SetBuilder {
    fn from(set: &HashedSet) -> Self {
        Self(set.hashes().to_vec())
    }
}

impl SetBuilder {
    /// Adds a member.
    pub fn add(&mut self, text: &[u8]) {
        self.0.push(HashedSet::hash(text));
    }

    /// The set.
    pub fn finish(mut self) -> HashedSet {
        self.0.sort_unstable_by_key(|hash| u64::from_be_bytes(*hash));
        self.0.dedup();
        self.0.shrink_to_fit();
        HashedSet(Arc::new(self.0.into_flattened().into()))
    }
}

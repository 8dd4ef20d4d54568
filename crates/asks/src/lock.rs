//! The entries of locks, and of the text that a scan can find.

use bb_dpienc::Block;
use bb_manifest::{Buffer, Direction, Entry};

use crate::{Location, Terms, encode};

/// Three independent hashes of one thing. In the `table` suite 2^40 hashes find an entry that was
/// not signed; three at once take 2^120.
pub type Triple = [Entry; 3];

/// The hash of a want's signed part and of the text at an ask's locations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lock([u8; 32]);

/// Hashes the text that scans under one anchor find in one field.
pub struct Finder(blake3::Hasher);

impl Lock {
    /// The lock of an opening under `terms`, or else of an anchor. Offsets are not in it.
    pub fn new<'a>(
        direction: Direction,
        terms: Option<&Terms>,
        texts: impl IntoIterator<Item = (Location, &'a [u8])>,
    ) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("blindbox v1 lock");
        hasher.update(&encode(&(direction, terms)));
        for (Location { buffer, fold, at_start, at_end, .. }, text) in texts {
            hasher.update(&encode(&(buffer, fold, at_start, at_end, text.len())));
            hasher.update(&if fold { text.to_ascii_lowercase() } else { text.to_vec() });
        }
        Self(hasher.finalize().into())
    }

    /// Its entries.
    pub fn entries(&self) -> Triple {
        triple(blake3::Hasher::new_derive_key("blindbox v1 lock entries").update(&self.0))
    }

    /// The entries that let a scan under this anchor find `text`, which is in lower case if `fold`.
    pub fn entries_to_find(&self, buffer: Buffer, fold: bool, text: &[u8]) -> Triple {
        self.finder(buffer, fold).entries(text)
    }

    pub(crate) fn finder(&self, buffer: Buffer, fold: bool) -> Finder {
        let key = blake3::derive_key("blindbox v1 scan entries", &encode(&(self.0, buffer, fold)));
        Finder(blake3::Hasher::new_keyed(&key))
    }
}

impl Finder {
    pub fn entries(&mut self, text: &[u8]) -> Triple {
        triple(self.0.reset().update(text))
    }
}

/// The one key of a triple, from those of its entries.
pub fn joint_key(keys: &[Block; 3]) -> Block {
    let hash = blake3::keyed_hash(b"blindbox v1 key of three entries", keys.as_flattened());
    std::array::from_fn(|at| hash.as_bytes()[at])
}

fn triple(hasher: &blake3::Hasher) -> Triple {
    let mut hashes = [[0; 15]; 3];
    hasher.finalize_xof().fill(hashes.as_flattened_mut());
    hashes.map(Entry::hashed)
}

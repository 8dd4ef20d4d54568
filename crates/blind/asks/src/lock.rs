//! The entries of locks, and of the text that a scan can find.

use std::sync::LazyLock;

use bb_dpienc::{Block, Cipher, Kernel};
use bb_manifest::{Buffer, Direction, Entry};

use crate::windows::{self, Hash, RUN};
use crate::{AnchorKind, Location, Terms, encode};

/// Three independent hashes of one thing. In the `table` suite 2^40 hashes find an entry that was
/// not signed; three at once take 2^120.
pub type Triple = [Entry; 3];

/// The hash of a want's signed part and of the text at an ask's locations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lock([u8; 32]);

/// Hashes the text that scans under one anchor find in one field.
pub struct Finder([u8; 32]);

impl Lock {
    /// The lock of an opening under `terms`, or of a rule's anchor if there are none. Offsets are not hashed.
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

    /// The lock of an anchor whose `text` is at `location`.
    pub fn of_anchor(
        direction: Direction,
        kind: AnchorKind,
        location: Location,
        text: &[u8],
    ) -> Self {
        match kind {
            AnchorKind::Content => Self::new(direction, None, [(location, text)]),
            AnchorKind::Keyword => {
                let mut hasher = blake3::Hasher::new_derive_key("blindbox v1 keyword lock");
                hasher.update(&[direction as u8]).update(&text.to_ascii_lowercase());
                Self(hasher.finalize().into())
            }
        }
    }

    /// The three entries whose keys together open the lock.
    pub fn entries(&self) -> Triple {
        triple(&windows::hash_one(b"blindbox v1 the entries of locks", &self.0))
    }

    /// The entries that let a scan under this anchor find `text`, which is in lower case if `fold`.
    pub fn entries_to_find(&self, buffer: Buffer, fold: bool, text: &[u8]) -> Triple {
        triple(&windows::hash_one(&self.finder(buffer, fold).0, text))
    }

    pub(crate) fn finder(&self, buffer: Buffer, fold: bool) -> Finder {
        Finder(blake3::derive_key("blindbox v1 scan entries", &encode(&(self.0, buffer, fold))))
    }
}

impl Finder {
    /// Writes the first entry of each window of `len` bytes, then each second, then each third.
    /// There are at most a [`RUN`] of windows.
    pub fn entries(&self, kernel: Kernel, text: &[u8], len: usize, entries: &mut [Block]) {
        let count = entries.len() / 3;
        let hashes = &mut [[0; 48]; RUN][..count];
        windows::hash_each(kernel, &self.0, text, len, hashes);
        for (at, hash) in hashes.iter().enumerate() {
            for (nth, entry) in triple(hash).iter().enumerate() {
                entries[nth * count + at] = entry.block();
            }
        }
    }
}

/// Joins each triple's three keys into one. `keys` holds all first keys, then all second, then all
/// third. The later two are each the tweak of a hash, so the result is unknown if any key is.
pub fn join_keys(keys: &mut [Block]) -> &[Block] {
    static JOINING: LazyLock<Cipher> =
        LazyLock::new(|| Cipher::new(Kernel::best(), b"blindbox v1 join"));
    let (firsts, rest) = keys.split_at_mut(keys.len() / 3);
    let (seconds, thirds) = rest.split_at_mut(firsts.len());
    JOINING.hash_tweaked(firsts, seconds);
    JOINING.hash_tweaked(seconds, thirds);
    thirds
}

#[inline]
fn triple(hash: &Hash) -> Triple {
    let entry = |nth: usize| Entry::hashed(*hash[16 * nth..].first_chunk().expect("it has three"));
    [entry(0), entry(1), entry(2)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A bundle stores these entries. If they changed, its rules would silently stop matching.
    #[test]
    fn the_entries_and_keys_of_this_format_are_fixed() {
        let lock = Lock([7; 32]);
        let entries = [lock.entries(), lock.entries_to_find(Buffer::Uri, true, b"text")];
        let mut blocks = Vec::from_iter(entries.as_flattened().iter().map(Entry::block));
        let stored = blake3::hash(blocks.as_flattened());
        let joined = blake3::hash(join_keys(&mut blocks).as_flattened());
        assert_eq!(&stored.to_hex()[..16], "2abbb947e5e305cd");
        assert_eq!(&joined.to_hex()[..16], "e82dd9a40c4e6cfc");
    }

    #[test]
    fn a_joint_key_depends_on_each_of_the_three_and_on_their_order() {
        let all = [[1, 2, 3], [9, 2, 3], [1, 9, 3], [1, 2, 9], [2, 1, 3], [1, 3, 2], [3, 2, 1]];
        let joined = all.map(|keys| join_keys(&mut keys.map(|key| [key; 16]))[0]);
        assert_eq!(std::collections::HashSet::from(joined).len(), all.len());
    }
}

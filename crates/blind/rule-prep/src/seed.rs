use std::sync::LazyLock;

use bb_dpienc::{Block, Cipher, EntryKeys, Kernel, KeyTable};
use bb_manifest::Suite;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// The secret behind one run of a preparation, and behind all tags made under it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seed(Zeroizing<[u8; 32]>);

impl Seed {
    /// A seed from secret, uniformly random bytes.
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    /// A pseudorandom function of `purpose` and `input`.
    pub fn derive<const N: usize>(&self, purpose: &str, input: &[u8]) -> [u8; N] {
        let mut output = [0; N];
        expand(&mut blake3::Hasher::new_keyed(&self.0), purpose, &[input], &mut output);
        output
    }

    /// The secret from which the key of any entry is derived. `None` if `cells` do not fit `suite`.
    pub fn keys(
        &self,
        kernel: Kernel,
        suite: Suite,
        cells: Zeroizing<Vec<Block>>,
    ) -> Option<EntryKeys> {
        Some(match suite {
            Suite::Table(shape) => {
                EntryKeys::Table(KeyTable::new(kernel, shape, cells, &self.delta())?.into())
            }
            _ => EntryKeys::Garbled(Cipher::new(kernel, &self.master_key()).into()),
        })
    }

    pub(crate) fn delta(&self) -> Zeroizing<Block> {
        let mut delta = Zeroizing::new(self.derive::<16>("delta", &[]));
        // A wire's two labels must differ in their lowest bit, which picks a garbled table's rows.
        delta[0] |= 1;
        delta
    }

    pub(crate) fn master_key(&self) -> Zeroizing<Block> {
        Zeroizing::new(self.derive("master key", &[]))
    }
}

/// A hash of `parts`, domain-separated from that of any other purpose or any other division into parts.
pub(crate) fn hash<const N: usize>(purpose: &str, parts: &[&[u8]]) -> [u8; N] {
    let mut output = [0; N];
    hash_into(purpose, parts, &mut output);
    output
}

/// Like [`hash`], for an output of any length.
pub(crate) fn hash_into(purpose: &str, parts: &[&[u8]], output: &mut [u8]) {
    // Hashing the context takes as long as hashing a tree's node.
    static START: LazyLock<blake3::Hasher> =
        LazyLock::new(|| blake3::Hasher::new_derive_key("blindbox v1 rule preparation"));
    expand(&mut START.clone(), purpose, parts, output);
}

fn expand(hasher: &mut blake3::Hasher, purpose: &str, parts: &[&[u8]], output: &mut [u8]) {
    for part in [purpose.as_bytes()].iter().chain(parts) {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize_xof().fill(output);
}

//! Hides names and values from the store.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use bb_manifest::{Middlebox, SecretKey};
use zeroize::Zeroizing;

pub struct Vault {
    naming: Zeroizing<[u8; 32]>,
    sealing: Zeroizing<[u8; 32]>,
}

/// A name in the store. Each has a key of its own, so that values cannot be moved between names.
pub struct Name {
    text: String,
    key: RandomizedNonceKey,
}

impl Vault {
    pub fn new(key: &SecretKey<Middlebox>) -> Self {
        Self {
            naming: key.derive("blindbox v1 fleet names"),
            sealing: key.derive("blindbox v1 fleet values"),
        }
    }

    pub fn name(&self, kind: &str, subject: &str) -> Name {
        let hash = blake3::keyed_hash(&self.naming, subject.as_bytes());
        let text = format!("blindbox:1:{kind}:{}", &hash.to_hex()[..32]);
        let key = Zeroizing::new(*blake3::keyed_hash(&self.sealing, text.as_bytes()).as_bytes());
        let key =
            RandomizedNonceKey::new(&AES_256_GCM, &*key).expect("the key has the right length");
        Name { text, key }
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Encrypts `value`, and appends the tag and the random nonce.
    pub fn seal(&self, value: &[u8]) -> Vec<u8> {
        // Room from the start, so that no copy of the plaintext is left behind.
        let mut sealed = Vec::with_capacity(value.len() + AES_256_GCM.tag_len() + NONCE_LEN);
        sealed.extend(value);
        let nonce = self.key.seal_in_place_append_tag(Aad::empty(), &mut sealed);
        sealed.extend(nonce.expect("a value is far below the cipher's limit").as_ref());
        sealed
    }

    pub fn open(&self, sealed: Vec<u8>) -> Option<Zeroizing<Vec<u8>>> {
        let mut value = Zeroizing::new(sealed);
        let (body, nonce) = value.split_last_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let len = self.key.open_in_place(nonce, Aad::empty(), body).ok()?.len();
        value.truncate(len);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_value_is_found_and_opens() {
        let samples = std::path::Path::new("../../../tests/compatibility/v1");
        let vault = Vault::new(&SecretKey::load(&samples.join("middlebox.key")).unwrap());
        let name = vault.name("bit", "192.0.2.1");
        let stored = std::fs::read(samples.join("fleet.value")).unwrap();
        let sealed = stored.strip_prefix(format!("{}\n", name.as_str()).as_bytes()).unwrap();
        assert_eq!(**name.open(sealed.into()).unwrap(), *b"sample");
    }

    #[test]
    fn a_value_opens_only_whole_under_its_name_and_key() {
        let vault = Vault::new(&SecretKey::generate());
        let other = Vault::new(&SecretKey::generate());
        let name = vault.name("bit", "192.0.2.1");
        let sealed = name.seal(b"a secret value");
        assert_ne!(sealed, name.seal(b"a secret value"));
        assert!(!sealed.windows(6).any(|window| window == b"secret"));
        let again = vault.name("bit", "192.0.2.1");
        assert_eq!(**again.open(sealed.clone()).unwrap(), *b"a secret value");
        for wrong in [
            vault.name("bit", "192.0.2.2"),
            vault.name("other", "192.0.2.1"),
            other.name("bit", "192.0.2.1"),
        ] {
            assert_ne!(wrong.as_str(), name.as_str());
            assert!(wrong.open(sealed.clone()).is_none());
        }
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert!(name.open(altered).is_none() && name.open(sealed[..at].to_vec()).is_none());
        }
    }
}

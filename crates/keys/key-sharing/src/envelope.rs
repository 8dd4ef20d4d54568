//! Encrypts one session's keys under the key in a capsule.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use bb_decrypt::{Keys, Subject};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::abe::{Capsule, SharedKey};
use crate::{Access, encode};

/// An X25519 public key.
pub type Point = [u8; 32];

/// One session's keys, encrypted for the middleboxes that can open the capsule.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub(crate) capsule: Capsule,
    pub(crate) access: Access,
    /// The agent's ephemeral key, if the envelope is also encrypted to an attested middlebox.
    pub(crate) sender: Option<Point>,
    salt: [u8; 16],
    sealed: Vec<u8>,
}

impl Envelope {
    pub(crate) fn seal(
        (key, capsule): &(SharedKey, Capsule),
        subject: Subject,
        access: Access,
        keys: &Keys,
    ) -> Self {
        let salt = bb_manifest::random();
        let text = Zeroizing::new(encode(keys));
        let (cipher, nonce) = cipher(key, subject, access, salt);
        let mut sealed = Vec::with_capacity(text.len() + AES_256_GCM.tag_len());
        sealed.extend_from_slice(&text);
        cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).expect("keys are short");
        Self { capsule: capsule.clone(), access, sender: None, salt, sealed }
    }

    pub(crate) fn open(&self, key: &SharedKey, subject: Subject) -> Option<Keys> {
        let (cipher, nonce) = cipher(key, subject, self.access, self.salt);
        let mut text = Zeroizing::new(self.sealed.clone());
        postcard::from_bytes(cipher.open_in_place(nonce, Aad::empty(), &mut text).ok()?).ok()
    }
}

/// The salt makes each key new, so its one nonce can be fixed.
fn cipher(
    key: &SharedKey,
    subject: Subject,
    access: Access,
    salt: [u8; 16],
) -> (LessSafeKey, Nonce) {
    let context = encode(&("blindbox v1 envelope", subject, access, salt));
    let own = Zeroizing::new(<[u8; 32]>::from(blake3::keyed_hash(key, &context)));
    let own = UnboundKey::new(&AES_256_GCM, &*own).expect("the key has 32 bytes");
    (LessSafeKey::new(own), Nonce::assume_unique_for_key([0; 12]))
}

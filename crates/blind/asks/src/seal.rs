//! Seals each answer under a key of its own, so that answers differ even for equal text.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce as AeadNonce, UnboundKey};
use bb_dpienc::{Block, Nonce};
use zeroize::Zeroizing;

use crate::{Ask, encode};

/// A hash of a direction's nonce, a whole ask, and how many asks about its batch came before it.
pub struct AskContext([u8; 32]);

impl AskContext {
    pub fn new(nonce: Nonce, earlier_asks: usize, ask: &Ask) -> Self {
        Self(blake3::derive_key("blindbox v1 ask", &encode(&(nonce, earlier_asks, ask))))
    }

    /// The `nth` salt for the tags of this ask.
    #[inline]
    pub fn salt(&self, nth: usize) -> Block {
        let first = u128::from_le_bytes(std::array::from_fn(|at| self.0[at]));
        (first ^ nth as u128).to_le_bytes()
    }

    /// Writes the salts of a scan's positions from `start` on.
    pub fn salts(&self, start: usize, salts: &mut [Block]) {
        for (nth, salt) in salts.iter_mut().enumerate() {
            *salt = self.salt(start + nth);
        }
    }

    pub fn seal(&self, lock_key: &Block, mut answer: Vec<u8>) -> Vec<u8> {
        let (key, nonce) = self.key(lock_key);
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut answer).expect("answers are short");
        answer
    }

    pub fn open(&self, lock_key: &Block, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (key, nonce) = self.key(lock_key);
        let len = key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.len();
        sealed.truncate(len);
        Some(sealed)
    }

    /// A key seals one answer, so its nonce can be fixed.
    fn key(&self, lock_key: &Block) -> (LessSafeKey, AeadNonce) {
        let key = Zeroizing::new(<[u8; 32]>::from(blake3::keyed_hash(&self.0, lock_key)));
        let key = UnboundKey::new(&AES_256_GCM, &*key).expect("it has the cipher's length");
        (LessSafeKey::new(key), AeadNonce::assume_unique_for_key([0; 12]))
    }
}

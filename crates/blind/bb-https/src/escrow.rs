//! Protocol III's envelope: a connection's traffic keys, sealed under the key that its tokens carry.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use bb_decrypt::tls::TrafficKeys;
use bb_dpienc::Block;
use zeroize::Zeroizing;

use crate::wire;

/// The paper's `K`. It serves one connection and seals one value, so its nonce is fixed.
pub struct EscrowKey(Zeroizing<Block>);

impl EscrowKey {
    pub fn new(key: Block) -> Self {
        Self(key.into())
    }

    pub fn block(&self) -> Block {
        *self.0
    }

    /// Seals the traffic keys. This is deterministic, so paired endpoints get the same bytes.
    pub fn seal(&self, keys: &TrafficKeys) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(crate::limits::MAX_ESCROW_LEN);
        wire::put(keys, &mut sealed);
        let outcome = self.cipher().seal_in_place_append_tag(nonce(), Aad::empty(), &mut sealed);
        outcome.expect("the keys are short");
        sealed
    }

    pub fn open(&self, sealed: &[u8]) -> Option<TrafficKeys> {
        let mut bytes = Zeroizing::new(sealed.to_vec());
        postcard::from_bytes(self.cipher().open_in_place(nonce(), Aad::empty(), &mut bytes).ok()?)
            .ok()
    }

    fn cipher(&self) -> LessSafeKey {
        let key = Zeroizing::new(blake3::derive_key("blindbox v1 escrow", &*self.0));
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &*key).expect("the key has 32 bytes"))
    }
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

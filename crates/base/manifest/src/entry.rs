use serde::{Deserialize, Serialize};

/// Bytes in a token, as in section 3 of the paper.
pub const TOKEN_LEN: usize = 8;

/// Text cut from a field.
pub type Token = [u8; TOKEN_LEN];

const KIND_CANARY: u8 = 1;
const KIND_TOKEN: u8 = 2;
const KIND_CAUSE: u8 = 3;
const KIND_HASHED: u8 = 4;

/// The block `x` that a key is derived from: text in bytes 0 to 12, then the text's length, the
/// lane and the kind. The last two keep equal text in different roles unrelated.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry([u8; 16]);

impl Entry {
    /// The public entry whose tag starts each connection, so that mismatched keys fail loudly.
    /// It is the first entry of every bundle, and no token can equal it.
    pub const CANARY: Self = Self([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, KIND_CANARY]);

    /// The entry for `token` in a lane.
    #[inline]
    pub fn token(lane: u8, token: Token) -> Self {
        let mut block = [0; 16];
        block[..TOKEN_LEN].copy_from_slice(&token);
        block[13..].copy_from_slice(&[TOKEN_LEN as u8, lane, KIND_TOKEN]);
        Self(block)
    }

    /// One of the three entries of a lock, or of text that a scan can find.
    #[inline]
    pub fn hashed(hash: [u8; 15]) -> Self {
        let mut block = [KIND_HASHED; 16];
        block[..15].copy_from_slice(&hash);
        Self(block)
    }

    /// The twin of a token's entry, whose key masks the escrow key that the token carries. Only
    /// suspicious tokens have theirs signed, so a hit on any other unlocks nothing.
    #[inline]
    pub fn cause(mut self) -> Self {
        self.0[15] = KIND_CAUSE;
        self
    }

    /// The lane whose tags can hit this entry, if any.
    pub fn lane(&self) -> Option<u8> {
        (self.0[15] == KIND_TOKEN).then_some(self.0[14])
    }

    /// The entry's 16 bytes.
    #[inline]
    pub fn block(&self) -> [u8; 16] {
        self.0
    }
}

/// An entry in a field: all that the middlebox learns of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    /// Where the entry's text starts in its field; in a padded lane, where it ends.
    pub offset: u64,
    /// The entry's number in the bundle.
    pub entry: u32,
}

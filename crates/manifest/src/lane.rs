use serde::{Deserialize, Serialize};

use crate::Field;

/// Which tokens an endpoint cuts and tags. A lane is named by its index in the manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    /// The fields that tokens are cut from.
    pub fields: Vec<Field>,
    /// Where they are cut.
    pub shape: Shape,
    /// Whether ASCII letters are put in lower case first.
    pub fold: bool,
    /// Bytes in each tag.
    pub tag_len: u8,
    /// The occurrence counters of a direction reset after this many tokens.
    pub epoch_tokens: u32,
    /// Whether each token also carries the connection's escrow key, masked (Protocol III).
    pub carries_key: bool,
}

impl Lane {
    /// Bytes in a masked escrow key.
    pub const SHARE_LEN: usize = 16;

    /// What each token adds to a batch.
    pub fn bytes_per_token(&self) -> usize {
        usize::from(self.tag_len) + usize::from(self.carries_key) * Self::SHARE_LEN
    }
}

/// Where tokens are cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// At every offset.
    Window,
    /// Where a token starts or ends at the edge of a word, and every 8 bytes of a long word.
    Delimited,
}

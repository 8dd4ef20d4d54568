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
}

/// Where tokens are cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// At every offset.
    Window,
    /// Where a token starts or ends at the edge of a word, and every 8 bytes of a long word.
    Delimited,
}

use serde::{Deserialize, Serialize};

/// The most bytes in a content or keyword.
pub const MAX_CONTENT_LEN: usize = 4096;

/// Text to look for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keyword {
    /// The bytes, in lower case if `fold` is set.
    pub text: Vec<u8>,
    /// Whether ASCII case is ignored.
    pub fold: bool,
}

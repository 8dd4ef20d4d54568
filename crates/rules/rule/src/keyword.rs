use serde::{Deserialize, Serialize};

/// Text to look for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keyword {
    /// The bytes, in lower case if `fold` is set.
    pub text: Vec<u8>,
    /// Whether ASCII case is ignored.
    pub fold: bool,
}

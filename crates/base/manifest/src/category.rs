use std::fmt;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

/// The name of a list of domains or URLs, such as `gambling`. It has up to 32 bytes: letters in lower case,
/// digits, `-`, `_` and `.`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Category(ArrayString<32>);

impl Category {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Any other character becomes `-`, and a longer name is cut.
impl From<&str> for Category {
    fn from(text: &str) -> Self {
        let mut name = ArrayString::new();
        let plain = |letter: char| match letter.is_alphanumeric() || "_.".contains(letter) {
            true => letter,
            false => '-',
        };
        _ = text.to_lowercase().chars().try_for_each(|letter| name.try_push(plain(letter)));
        Self(name)
    }
}

impl From<String> for Category {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

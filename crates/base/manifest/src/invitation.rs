use std::fmt;
use std::str::FromStr;

use bb_files::{Format, FormatError};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::keys::{decode, encode};

const FORMAT: Format = Format { name: "invitation", version: 1 };

/// A secret token with which one device can enrol. As text it is one line, like a key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation(Zeroizing<[u8; 32]>);

impl Invitation {
    /// Makes a new token.
    pub fn generate() -> Self {
        Self(crate::random().into())
    }

    /// The hash that a middlebox keeps in place of the token.
    pub fn digest(&self) -> [u8; 32] {
        blake3::derive_key("blindbox v2 invitation", &*self.0)
    }
}

impl FromStr for Invitation {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        decode(FORMAT, text).map(|(token, _)| Self(token))
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(encode(FORMAT, &self.0, None).trim_end())
    }
}

impl fmt::Debug for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Invitation")
    }
}

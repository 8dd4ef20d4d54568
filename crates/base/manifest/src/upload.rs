use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// Why a part of an upload is not in its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Unopened {
    /// An archive or a document needs a password.
    Encrypted,
    /// An archive or a document breaks its format.
    Damaged,
    /// An archive is of a kind that is not opened, such as 7z.
    UnknownFormat,
    /// The upload, what it decompresses to or its text is over its limit, or the disk is full.
    TooLarge,
    /// Archives and encodings are nested past the limit.
    TooDeep,
    /// Extraction has gone over its time.
    TooSlow,
}

impl From<io::Error> for Unopened {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::StorageFull { Self::TooLarge } else { Self::Damaged }
    }
}

impl fmt::Display for Unopened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Encrypted => "document_encrypted",
            Self::Damaged => "document_damaged",
            Self::UnknownFormat => "document_unknown_format",
            Self::TooLarge => "document_too_large",
            Self::TooDeep => "document_too_deep",
            Self::TooSlow => "document_too_slow",
        })
    }
}

/// How the text of a connection's uploads is judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Previewing {
    /// No rule reads that text.
    #[default]
    Never,
    /// Such rules only alert, so an upload can be judged as it ends.
    AtEnd,
    /// Such a rule blocks, so an upload should wait whole for its verdict.
    Held,
}

use std::fmt;

use serde::{Deserialize, Serialize};

/// Behind an inline gateway, a client opens its link toward this port of the server, whichever port
/// it then asks for.
pub const INLINE_PORT: u16 = 443;

/// Who runs BlindBox on a connection. The middlebox's policy fixes it, with no fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Mode {
    /// The client alone, which is trusted to tag both directions.
    Solo,
    /// Both endpoints, and each checks the other's tags.
    Paired,
    /// Neither endpoint. The client has asked for HTTP with no TLS, which the middlebox reads.
    Cleartext,
    /// Neither endpoint: a program's own TLS, to a host that the middlebox's policy exempts.
    PassThrough,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Solo => "solo",
            Self::Paired => "paired",
            Self::Cleartext => "cleartext",
            Self::PassThrough => "pass_through",
        })
    }
}

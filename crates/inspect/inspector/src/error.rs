use std::fmt;

use bb_https::{Block, Reason};

/// Why a connection must end, in any mode.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The rules blocked the connection.
    Blocked(Block),
    /// The connection is a link, which has failed and told its client why.
    Link(bb_https::Error),
    /// The client's first bytes are malformed.
    Protocol,
    /// What may carry only HTTP carries something else.
    NotHttp,
    /// HTTP responses cannot be matched to their requests.
    Unframed,
    /// The client named another server than the one that it went to.
    WrongName,
    /// The client did not complete split TLS's handshake.
    ClientRefused,
    /// No certificate could be issued for split TLS.
    TlsFailed,
    /// The connection is refused for a cause that is in the log already.
    Forbidden,
    /// A new connection would now be treated differently, which is in the log already.
    Reclassified,
    /// The policy does not allow the server.
    DestinationRefused,
    /// The policy allows only paired connections to the server.
    OnlyPaired,
    /// What passes uninspected is not TLS for an exempted name.
    PassThroughRefused,
    /// The latest bundle has expired.
    ManifestRefused,
    /// The connection's rules have been replaced, or their time is over.
    RulesChanged,
    /// The server's name does not resolve.
    NameNotFound,
    /// The server does not answer.
    ServerUnreachable,
    /// The client or the server went away.
    PeerLost,
    /// The connection's start took too long.
    TimedOut,
    /// The connection was idle.
    Dismissed,
    /// The connection went over a limit.
    Limit,
    /// The log cannot be written.
    Storage,
    /// A function that may not be skipped is not working.
    FunctionFailed,
    /// The client has no identity, and needs one.
    NotEnrolled,
    /// The client's device has been revoked.
    Revoked,
    /// The upstream proxy did not open a tunnel to the server.
    Upstream(UpstreamFailure),
}

/// Why an upstream proxy opened no tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamFailure {
    /// The proxy is down, or gave no valid answer.
    Unreachable,
    /// The proxy wants credentials, or other ones.
    Credentials,
    /// The proxy's policy forbids the server.
    Refused,
    /// The proxy's policy forbids a server on port 80, as Squid's does by default.
    RefusedHttp,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bb_https::Error::from(self.clone()).fmt(f)
    }
}

impl std::error::Error for Error {}

/// What a link's client is told. The log takes its names from this too, so they are the same in every mode.
impl From<Error> for bb_https::Error {
    fn from(error: Error) -> Self {
        Self::Aborted(match error {
            Error::Blocked(block) => return Self::Blocked(block),
            Error::Link(error) => return error,
            Error::Protocol => Reason::Protocol,
            Error::NotHttp => Reason::NotHttp,
            Error::Unframed => Reason::Unframed,
            Error::WrongName => Reason::WrongName,
            Error::ClientRefused => Reason::ClientRefused,
            Error::TlsFailed => Reason::TlsFailed,
            Error::Forbidden => Reason::Forbidden,
            Error::Reclassified => Reason::Reclassified,
            Error::DestinationRefused => Reason::DestinationRefused,
            Error::OnlyPaired => Reason::OnlyPaired,
            Error::PassThroughRefused => Reason::PassThroughRefused,
            Error::ManifestRefused => Reason::ManifestRefused,
            Error::RulesChanged => Reason::RulesChanged,
            Error::NameNotFound => Reason::NameNotFound,
            Error::ServerUnreachable => Reason::ServerUnreachable,
            Error::PeerLost => Reason::PeerLost,
            Error::TimedOut => Reason::TimedOut,
            Error::Dismissed => Reason::Dismissed,
            Error::Limit => Reason::Limit,
            Error::Storage => Reason::Storage,
            Error::FunctionFailed => Reason::FunctionFailed,
            Error::NotEnrolled => Reason::NotEnrolled,
            Error::Revoked => Reason::Revoked,
            Error::Upstream(UpstreamFailure::Unreachable) => Reason::UpstreamUnreachable,
            Error::Upstream(UpstreamFailure::Credentials) => Reason::UpstreamCredentials,
            Error::Upstream(UpstreamFailure::Refused) => Reason::UpstreamRefused,
            Error::Upstream(UpstreamFailure::RefusedHttp) => Reason::UpstreamRefusedHttp,
        })
    }
}

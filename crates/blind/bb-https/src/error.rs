use std::io;
use std::sync::Arc;

use bb_manifest::{Block, ManifestError};
use serde::{Deserialize, Serialize};

/// Why a connection failed.
///
/// A [`Stream`](crate::Stream) reports these inside [`io::Error`]s; [`Error::find`] gets them out.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The middlebox's rules ended the connection.
    #[error("{0}")]
    Blocked(Block),
    /// This endpoint refused the middlebox's manifest.
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    /// This side ended the connection.
    #[error("{0}")]
    Aborted(Reason),
    /// The middlebox, or the other endpoint through it, ended the connection.
    #[error("{0}")]
    Ended(Reason),
    /// A peer broke the protocol.
    #[error("a peer broke the BlindBox protocol: {0}")]
    Protocol(&'static str),
    /// The end-to-end TLS connection failed, for instance on a bad certificate.
    #[error("the TLS connection to the other endpoint failed: {0}")]
    Tls(rustls::Error),
    /// The middlebox could not be reached.
    #[error(
        "cannot reach the middlebox at {address}: {cause}; check the address, and that \
         `bb-mbox run` is listening there"
    )]
    Unreachable {
        /// The address as it was given.
        address: String,
        /// What the system reported.
        cause: Arc<io::Error>,
    },
    /// The peer would not make a link.
    #[error("the peer does not speak BlindBox ({0}); check the address and the port")]
    NoLink(Arc<io::Error>),
    /// The connection ended without a clean close, so data may be missing.
    #[error("the connection was cut before its end")]
    Cut,
    /// A host name cannot be used.
    #[error("{0:?} is not a host name or an IP address")]
    InvalidHost(String),
    /// The record of rule versions that guards against rollback could not be kept.
    #[error("cannot keep the record of rule versions: {0}; repair or remove it")]
    Store(Arc<io::Error>),
    /// This endpoint refused the middlebox's public rules.
    #[error("{0}; the middlebox's operator must load its bundle again")]
    PublicRules(#[from] bb_public::part::PartError),
}

/// Why a party ended a connection, other than for a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Reason {
    #[error("a party broke the BlindBox protocol")]
    Protocol,
    #[error("the other endpoint refused the middlebox's rules; its log says why")]
    ManifestRefused,
    #[error("the other endpoint's TLS handshake or decryption failed")]
    TlsFailed,
    #[error("the sender's tags do not match the data that it sent")]
    TagsMismatch,
    #[error("the endpoint's keys are not those that the middlebox prepared; try again")]
    KeysMismatch,
    #[error("the two endpoints did not send the same preparation")]
    PreparationMismatch,
    #[error("the middlebox asked for keys that the rule generator did not sign")]
    Unauthorised,
    #[error("the two endpoints were not told the same things")]
    EndpointsDisagree,
    #[error(
        "the server must be paired, and the connection is not; the middlebox's operator must list \
         it with --paired"
    )]
    NotPaired,
    #[error("a paired connection needs TLS 1.3 and a BlindBox server")]
    CannotPair,
    #[error(
        "the client dialled a port that the server does not answer for; check the server's --public-port"
    )]
    WrongPort,
    #[error("too many rule preparations are running or have run lately; try again later")]
    Busy,
    #[error("the middlebox does not relay to this destination")]
    DestinationRefused,
    #[error("the middlebox cannot find the server's name; check its spelling")]
    NameNotFound,
    #[error("the middlebox cannot reach the server; check the name and the port")]
    ServerUnreachable,
    #[error(
        "the middlebox expects a paired server, and this one makes no link; is `bb-proxy serve` running?"
    )]
    ServerHasNoLink,
    #[error("the connection was cut before its end")]
    PeerLost,
    #[error("the connection's set-up took too long")]
    TimedOut,
    #[error("the connection went over a limit")]
    Limit,
    #[error("the HTTP responses cannot be matched to their requests")]
    Unframed,
    #[error("a party cannot write its log or its state")]
    Storage,
    #[error("the middlebox passed on data that the other endpoint did not send")]
    Forged,
    #[error("a connection with no TLS may carry only HTTP and WebSocket")]
    NotHttp,
    #[error("the middlebox reaches this server only as a paired one; use its https:// address")]
    OnlyPaired,
    #[error("the middlebox does not let this host pass uninspected; its operator must list it")]
    PassThroughRefused,
    #[error("the middlebox closed the idle connection")]
    Dismissed,
    #[error("the network's policy blocks this destination")]
    Forbidden,
    #[error(
        "the network's policy is to decrypt this site, which BlindBox's proxy never allows; ask its \
         operator"
    )]
    SplitRequired,
    #[error("the network's policy for this destination has just changed; try again")]
    Reclassified,
    #[error("a function that this traffic must pass is not working")]
    FunctionFailed,
    #[error("the handshake names another host than the connection was made for")]
    WrongName,
    #[error(
        "the client did not complete its TLS handshake; does it trust the gateway's authority?"
    )]
    ClientRefused,
    #[error("the middlebox's rules have been replaced or have expired; connect again")]
    RulesChanged,
    #[error("the middlebox runs an older release of BlindBox; its operator must upgrade bb-mbox")]
    OldMiddlebox,
    #[error("the client runs an older release of BlindBox; upgrade its bb-proxy or its library")]
    OldClient,
    #[error(
        "the paired server runs an older release of BlindBox; its operator must upgrade its bb-proxy \
         or its library"
    )]
    OldServer,
    #[error("the middlebox gets no answer from its upstream proxy; tell the network's operator")]
    UpstreamUnreachable,
    #[error(
        "the middlebox's upstream proxy wants other credentials (407); its operator must check \
         upstream_credentials"
    )]
    UpstreamCredentials,
    #[error("the middlebox's upstream proxy forbids this host or port")]
    UpstreamRefused,
    #[error(
        "the middlebox's upstream proxy forbids this host, or all tunnels to port 80 (403); for \
         http:// addresses, Squid needs the line `acl SSL_ports port 80`"
    )]
    UpstreamRefusedHttp,
    #[error("this network serves only enrolled devices; ask its operator for an invitation")]
    NotEnrolled,
    #[error("the middlebox does not know this device's invitation; ask its operator for a new one")]
    UnknownInvitation,
    #[error(
        "another device has used this invitation; tell the network's operator, and ask for a new one"
    )]
    InvitationUsed,
    #[error("this invitation has expired; ask the network's operator for a new one")]
    InvitationExpired,
    #[error("the network's operator has revoked this device; ask for a new invitation")]
    Revoked,
    #[error("this device has too many connections at once; close some, and try again")]
    TooManyConnections,
}

impl Error {
    /// The BlindBox error that `error` is or was caused by, if any.
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        match error.downcast_ref::<io::Error>() {
            Some(error) => Self::find(error.get_ref()?),
            None => error.downcast_ref().or_else(|| Self::find(error.source()?)),
        }
    }

    /// Whether there was no middlebox to talk to, as on another network.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::NoLink(_))
    }

    /// What to tell the peers. A block travels in a frame of its own.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Aborted(reason) | Self::Ended(reason) => *reason,
            Self::Manifest(_) | Self::PublicRules(_) => Reason::ManifestRefused,
            Self::Protocol(_) | Self::InvalidHost(_) => Reason::Protocol,
            Self::Tls(_) => Reason::TlsFailed,
            Self::Store(_) => Reason::Storage,
            Self::Blocked(_) | Self::Unreachable { .. } | Self::NoLink(_) | Self::Cut => {
                Reason::PeerLost
            }
        }
    }
}

impl Reason {
    /// The reason's name in events and metrics. Users' filters depend on these, so they never change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Protocol => "protocol",
            Self::ManifestRefused => "manifest_refused",
            Self::TlsFailed => "tls_failed",
            Self::TagsMismatch => "tags_mismatch",
            Self::KeysMismatch => "keys_mismatch",
            Self::PreparationMismatch => "preparation_mismatch",
            Self::Unauthorised => "unauthorised",
            Self::EndpointsDisagree => "endpoints_disagree",
            Self::NotPaired => "not_paired",
            Self::CannotPair => "cannot_pair",
            Self::WrongPort => "wrong_port",
            Self::Busy => "busy",
            Self::DestinationRefused => "destination_refused",
            Self::NameNotFound => "name_not_found",
            Self::ServerUnreachable => "server_unreachable",
            Self::ServerHasNoLink => "server_has_no_link",
            Self::PeerLost => "peer_lost",
            Self::TimedOut => "timed_out",
            Self::Limit => "limit",
            Self::Unframed => "unframed",
            Self::Storage => "storage",
            Self::Forged => "forged",
            Self::NotHttp => "not_http",
            Self::OnlyPaired => "only_paired",
            Self::PassThroughRefused => "pass_through_refused",
            Self::Dismissed => "dismissed",
            Self::Forbidden => "forbidden",
            Self::SplitRequired => "split_required",
            Self::Reclassified => "reclassified",
            Self::FunctionFailed => "function_failed",
            Self::WrongName => "wrong_name",
            Self::ClientRefused => "client_refused",
            Self::RulesChanged => "rules_changed",
            Self::OldMiddlebox => "old_middlebox",
            Self::OldClient => "old_client",
            Self::OldServer => "old_server",
            Self::UpstreamUnreachable => "upstream_unreachable",
            Self::UpstreamCredentials => "upstream_credentials",
            Self::UpstreamRefused => "upstream_refused",
            Self::UpstreamRefusedHttp => "upstream_refused_http",
            Self::NotEnrolled => "not_enrolled",
            Self::UnknownInvitation => "unknown_invitation",
            Self::InvitationUsed => "invitation_used",
            Self::InvitationExpired => "invitation_expired",
            Self::Revoked => "revoked",
            Self::TooManyConnections => "too_many",
        }
    }

    /// Whether the middlebox refuses the device itself, whatever its destination.
    pub fn is_about_enrolment(self) -> bool {
        use Reason::*;
        matches!(
            self,
            NotEnrolled | UnknownInvitation | InvitationUsed | InvitationExpired | Revoked
        )
    }
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        Self::Tls(error)
    }
}

impl From<bb_address::InvalidHost> for Error {
    fn from(error: bb_address::InvalidHost) -> Self {
        Self::InvalidHost(error.0)
    }
}

impl From<Reason> for Error {
    fn from(reason: Reason) -> Self {
        Self::Aborted(reason)
    }
}

impl From<bb_rule_prep::Error> for Error {
    fn from(error: bb_rule_prep::Error) -> Self {
        match error {
            bb_rule_prep::Error::Malformed => Self::Protocol("a preparation message is malformed"),
            _ => Reason::Unauthorised.into(),
        }
    }
}

impl From<bb_dpienc::Exhausted> for Error {
    fn from(_: bb_dpienc::Exhausted) -> Self {
        Reason::Limit.into()
    }
}

impl From<bb_asks::Misuse> for Error {
    fn from(_: bb_asks::Misuse) -> Self {
        Self::Protocol("an ask came out of turn, or far over its budget")
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Blocked(_) => io::ErrorKind::PermissionDenied,
            // Not `UnexpectedEof`, which some HTTP libraries take for a clean end.
            Error::Cut | Error::Ended(Reason::PeerLost) => io::ErrorKind::ConnectionReset,
            Error::Aborted(Reason::TimedOut) => io::ErrorKind::TimedOut,
            Error::Unreachable { cause, .. } => cause.kind(),
            Error::InvalidHost(_) => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::ConnectionAborted,
        };
        Self::new(kind, error)
    }
}

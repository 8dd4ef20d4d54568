//! The frames on a link. Each is a 32-bit big-endian length, then a [`Frame`] in postcard's format.

use std::sync::LazyLock;

use bb_dpienc::Nonce;
use bb_manifest::{Direction, Operator, Previewing, Reading, SignedManifest};
use serde::{Deserialize, Serialize};

pub use bb_asks::{Answer, Ask};
pub use bb_public::{Absence, Report, ReportTerms, Subject};

use crate::{Block, DeviceProof, Error, Mode, Reason, limits};
use bb_address::{EnrolledDevice, Target};

/// A link's ALPN protocol, which is the wire format's version.
pub const ALPN: &[u8] = b"bb/2";

/// The first release's ALPN protocol, accepted only so that both sides can say which to upgrade.
pub const OLD_ALPN: &[u8] = b"bb/1";

/// The name that a middlebox gives a finished preparation.
pub type PreparationId = [u8; 16];

/// A hash, or a MAC between the endpoints.
pub type Digest = [u8; 32];

/// One message on a link. "Relayed" frames pass between paired endpoints through the middlebox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    /// Ends the connection.
    Close(Reason),
    /// From the middlebox: ends the connection.
    Block(Block),

    /// From the middlebox, first: its signed manifest.
    Hello(SignedManifest),
    /// From a client that accepts the manifest: the server to connect to.
    Open(Target),
    /// An `Open` from a client that holds a solo preparation, with its id and each direction's `Start`.
    /// If the middlebox has it too, the reply is `Ready`. Otherwise it counts as a plain `Open`.
    Reopen(Target, PreparationId, [Start; 2]),
    /// An `Open` for HTTP with no TLS. The set-up ends here, and "TLS bytes" are then plaintext.
    OpenCleartext(Target),
    /// To a paired server: a pseudonym of the client's address, for its budget.
    Incoming([u8; 16]),
    /// From a paired server: it accepts the manifest, or has stored a preparation.
    Accept,
    /// To the client: the mode that the policy fixes for its target.
    Mode(Mode),
    /// A paired handshake, relayed; or what a solo server sent, for credit.
    Tls(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Relayed: the port that the client dialled and how it reads, with a MAC on those and the manifest.
    Statement(u16, Reading, Digest),

    /// From an endpoint: the preparation that it holds, and if paired its proof to the other.
    Offer(Option<(PreparationId, Option<Digest>)>),
    /// To the client: another party lacks the offered preparation.
    Unknown,
    /// To an endpoint: all hold the offered preparation. A paired client gets the server's proof.
    Reuse(Option<Digest>),
    /// To an endpoint: run a preparation.
    Prepare,
    /// A message of the preparation.
    Preparation(#[serde(with = "serde_bytes")] Vec<u8>),
    /// From a paired server: the hash of the message that the client must be sending.
    PreparationDigest(Digest),
    /// Relayed: a MAC on all that the middlebox has sent.
    Confirm(Digest),
    /// To an endpoint: the preparation is done.
    Prepared(PreparationId),

    /// Under Protocol III, the sealed traffic keys: from each paired endpoint before its `Start`,
    /// and from a solo client once its handshake is done.
    Escrow(#[serde(with = "serde_bytes")] Vec<u8>),
    /// From an endpoint: the nonce and canary of a direction that it tags.
    Start(Start),
    /// To an endpoint: data may flow.
    Ready,

    /// From an endpoint: tags, and any TLS bytes. It needs credit if it holds TLS bytes.
    Batch(Batch),
    /// To the endpoint that tagged the batch with this number: it passed.
    Verdict(Direction, u64),
    /// To the endpoint that tagged a batch: an ask about it, before its verdict.
    Ask(Ask),
    /// The answer to the oldest open ask about this direction.
    Answer(Direction, Answer),
    /// To a paired receiver: a batch that passed.
    Forward(Forward),
    /// From whoever receives a direction's data: it has taken this much.
    Credit(u32),
    /// Before a `Cut`: the server closed its TCP connection, rather than losing it.
    Fin,
    /// A solo server's TCP connection has ended in this direction.
    Cut(Direction),

    /// To a client, before `Hello`: the previous manifest, while its grace period lasts, and
    /// whether the new rules differ in what they block.
    Earlier(SignedManifest, bool),
    /// From a client, before it opens: the connection is under the `Earlier` manifest.
    UseEarlier,
    /// An `Open` for a program's own TLS, of which only the handshake is inspected. The set-up ends here.
    OpenPassThrough(Target),
    /// From a client that wants only a solo preparation. Its offers follow, and then the link ends.
    OpenNothing,

    /// To a client: no more of its batches will be forwarded. Responses may still come, and then the
    /// `Block` or `Close`. If a response is blocked meanwhile, a second one names it.
    Stop(Stop),
    /// To a client: the middlebox has other rules or settings now, so new requests belong on a new connection.
    Outdated,
    /// From an endpoint, before it opens or accepts: it lacks the manifest's public part.
    WantPublicPart,
    /// The public part's next bytes. The manifest says how many there are.
    PublicPart(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A `Ready` for a connection on which the endpoint must run the public rules.
    ReadyWith(ReportTerms),
    /// From an endpoint: what its public rules have found.
    Reports(Timing, Vec<Report>),
    /// To an endpoint: its `Reports` frame with this number, among those of [`Timing::Alone`], has passed.
    Cleared(u64),
    /// From an endpoint: it has judged all that it sent and received, and makes no more reports.
    Judged,
    /// From a client, just before it opens: it reads responses [leniently](Reading::Lenient).
    Lenient,

    /// To an endpoint, just before it is told that data may flow: rules read the text of uploads.
    Previewing(Previewing),
    /// From an endpoint: it starts the preview of an upload. It has one at a time.
    PreviewStart(PreviewStart),
    /// From an endpoint: what its public rules have found in the preview's next batch.
    PreviewReports(Vec<Report>),
    /// From an endpoint: a batch of the preview, as [`Batch::tags`]. On a link in cleartext, it is the next
    /// bytes of the request.
    PreviewBatch(#[serde(with = "serde_bytes")] Vec<u8>),
    /// To an endpoint: an ask about a batch of its preview.
    PreviewAsk(Ask),
    /// The answer to the oldest open ask about the preview.
    PreviewAnswer(Answer),
    /// To an endpoint: the preview's oldest batch has passed, or the upload is blocked. After a block, the
    /// middlebox ignores the rest of the preview, and the connection goes on.
    PreviewVerdict(Option<Block>),
    /// From an endpoint: all of its preview has passed.
    PreviewEnd,

    /// To a client, before `Earlier` and `Hello`: what its user should know of the network.
    Welcome(Box<Welcome>),
    /// From a client, first, and only once it has accepted a manifest: who it is.
    Introduction(Box<Introduction>),
    /// From a client that wants only to enrol, in place of an `Open`.
    Enrol,
    /// The answer to `Enrol`. The link then ends.
    Enrolled(Box<EnrolledDevice>),

    /// From a client that may go directly, in place of an `Open`: its last absence, if that is not yet reported.
    CheckIn(Option<Box<Absence>>),
    /// The answer to `CheckIn`, once the absence is logged: how to run the public rules during the next one, if
    /// at all. The link then ends.
    CheckedIn(Option<Box<AwayTerms>>),
}

/// How a client runs the public rules while it cannot reach its middlebox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwayTerms {
    /// The terms of each direct connection, but for its addresses.
    pub reports: ReportTerms,
    /// How the text of uploads is judged.
    pub previewing: Previewing,
    /// Whether an upload is blocked if it has a file that cannot be opened.
    pub blocks_unopened: bool,
}

/// What a middlebox tells a client's user of the network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// What the block page says.
    pub operator: Operator,
    /// Whether the middlebox logs each connection, with its site. Only its own word says so.
    pub logs_connections: bool,
    /// This connection's `flow_id` in the operator's log.
    pub reference: u64,
}

/// What a client tells the middlebox of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduction {
    /// The version of BlindBox that the client runs.
    pub release: String,
    /// The client's identity, if it has one.
    pub device: Option<DeviceProof>,
}

/// The terms of one preview.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewStart {
    /// The nonce of the preview's tags, if it has any. It is random, or equal text would give equal tags.
    pub nonce: Option<Nonce>,
    /// What waits for the verdict.
    pub waiting: Waiting,
}

/// What an endpoint keeps back of an upload until its preview has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Waiting {
    /// All of it.
    All,
    /// Its last bytes, which its sender can do without.
    End,
    /// The batch that ends the stream's message with this number. A block then ends the connection.
    Batch(u64),
}

/// When reports are judged, and how their endpoint learns that they have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    /// With the endpoint's next batch of their direction, after its secret rules. They share its verdict.
    WithBatch,
    /// At once. The endpoint holds what it has received until they are `Cleared`. A paired receiver names
    /// the batch that they are about.
    Alone(Option<u64>),
    /// At once, with no answer. They are about messages that a cut has left unfinished.
    AfterCut,
}

/// Why a client's batches are no longer forwarded, and what that means for its requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// The block, or `None` if a message has begun after the bundle's time was over.
    pub block: Option<Block>,
    /// How many of the client's batches were forwarded.
    pub forwarded: u64,
    /// The messages that the block involves. It is empty if the middlebox cannot tell.
    pub messages: Vec<u64>,
    /// Whether this connection has set a bit that a rule tests. A new connection would escape it.
    pub has_bits: bool,
}

impl Stop {
    /// What the stream's writer is told.
    pub(crate) fn error(&self) -> Error {
        self.block.map_or(Error::Ended(Reason::RulesChanged), Error::Blocked)
    }
}

/// What the middlebox needs to read a direction's tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The direction that the tags are for.
    pub direction: Direction,
    /// The direction's nonce.
    pub nonce: Nonce,
    /// The canary's tag, which shows that the keys agree.
    pub canary: [u8; 16],
}

/// The next part of a direction's stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The direction that the batch belongs to.
    pub direction: Direction,
    /// What goes on to the receiver.
    pub payload: BatchPayload,
    /// Each [`Step`](bb_manifest::Step) that the manifest shows. A piece is followed, for
    /// each of its lanes in order, by its bitmap, its tags and any masked keys.
    #[serde(with = "serde_bytes")]
    pub tags: Vec<u8>,
}

/// The part of a batch that is for its receiver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchPayload {
    /// The end-to-end TLS bytes. Empty for what a solo client has received.
    #[serde(with = "serde_bytes")]
    pub tls: Vec<u8>,
    /// Whether the stream ends here.
    pub end: bool,
    /// Whether the bytes so far decompress to more than one batch can tag. They are then held
    /// until the batches with the rest have passed too.
    pub continues: bool,
    /// A MAC between paired endpoints under Protocol III, where the middlebox may get TLS's keys.
    pub mac: Option<Digest>,
}

/// A batch without its tags.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    /// The batch's payload, as its sender made it.
    pub payload: BatchPayload,
    /// What the middlebox asked about the batch.
    pub asks: Vec<Ask>,
    /// The running digest of all that the verdicts used. It is zero on a connection with no tags.
    pub digest: Digest,
}

impl Forward {
    pub(crate) fn ask_weight(&self) -> usize {
        self.asks.iter().map(Ask::weight).sum()
    }
}

pub(crate) const TOO_LONG: Error = Error::Protocol("a frame is too long");

/// The first byte of each frame that may be large, with its limit.
static BULK_KINDS: LazyLock<[(u8, usize); 6]> = LazyLock::new(|| {
    let (direction, payload) = (Direction::ToServer, BatchPayload::default);
    let forward = Forward { payload: payload(), asks: vec![], digest: Digest::default() };
    [
        (Frame::Preparation(vec![]), limits::MAX_FRAME_LEN),
        (
            Frame::Batch(Batch { direction, payload: payload(), tags: vec![] }),
            limits::MAX_FRAME_LEN,
        ),
        (Frame::Answer(direction, Answer::Refused), limits::MAX_FRAME_LEN),
        (Frame::PreviewBatch(vec![]), limits::MAX_FRAME_LEN),
        (Frame::PreviewAnswer(Answer::Refused), limits::MAX_FRAME_LEN),
        (Frame::Forward(forward), limits::MAX_FORWARD_LEN),
    ]
    .map(|(frame, most)| {
        let mut bytes = Vec::new();
        put(&frame, &mut bytes);
        (bytes[0], most)
    })
});

impl Frame {
    /// Appends the frame, with its length, to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.weight());
        bb_files::frames::push(out, self);
    }

    /// Decodes what follows a length.
    pub fn decode(body: &[u8]) -> Result<Self, Error> {
        // A list of asks takes many times its encoded size, so the length is checked first.
        let is_allowed = |&(kind, most): &(u8, usize)| kind == body[0] && body.len() <= most;
        if body.len() > limits::MAX_SMALL_FRAME_LEN && !BULK_KINDS.iter().any(is_allowed) {
            return Err(TOO_LONG);
        }
        match postcard::take_from_bytes(body) {
            Ok((
                Self::Tls(tls)
                | Self::Batch(Batch { payload: BatchPayload { tls, .. }, .. })
                | Self::Forward(Forward { payload: BatchPayload { tls, .. }, .. }),
                _,
            )) if tls.len() > limits::MAX_TLS_LEN => {
                Err(Error::Protocol("a frame holds too many TLS bytes"))
            }
            Ok((Self::Escrow(sealed), _)) if sealed.len() > limits::MAX_ESCROW_LEN => Err(TOO_LONG),
            Ok((Self::Reports(_, reports) | Self::PreviewReports(reports), _))
                if reports.len() > limits::MAX_FRAME_REPORTS =>
            {
                Err(TOO_LONG)
            }
            Ok((Self::CheckIn(Some(absence)), _))
                if absence.matches.len() > bb_public::limits::MAX_AWAY_MATCHES =>
            {
                Err(TOO_LONG)
            }
            Ok((Self::Welcome(welcome), _)) if !welcome.operator.is_within_limits() => {
                Err(TOO_LONG)
            }
            Ok((frame, [])) => Ok(frame),
            _ => Err(Error::Protocol("a frame is malformed")),
        }
    }

    /// What the middlebox tells the endpoints of a failure.
    pub(crate) fn ending(error: &Error) -> Self {
        match error {
            Error::Blocked(block) => Self::Block(*block),
            other => Self::Close(other.reason()),
        }
    }

    /// About how much memory the frame takes.
    pub(crate) fn weight(&self) -> usize {
        let payload = match self {
            Self::Hello(manifest) | Self::Earlier(manifest, _) => manifest.body.len(),
            Self::Introduction(own) => {
                own.release.len() + own.device.as_ref().map_or(0, |proof| proof.name.len())
            }
            Self::Enrolled(device) => device.name.len() + device.user.len() + device.group.len(),
            Self::Welcome(welcome) => welcome.operator.message.len(),
            Self::Stop(stop) => size_of_val(&stop.messages[..]),
            Self::ReadyWith(terms) => size_of_val(&terms.overrides[..]),
            Self::CheckedIn(Some(terms)) => size_of_val(&terms.reports.overrides[..]),
            Self::CheckIn(Some(absence)) => {
                let hosts = absence.matches.iter().map(|found| found.site.host().len());
                size_of_val(&absence.matches[..]) + hosts.sum::<usize>()
            }
            Self::Reports(_, reports) | Self::PreviewReports(reports) => {
                let host = |report: &Report| report.host.as_ref().map_or(0, String::len);
                let len = |report: &Report| size_of_val(&report.involved[..]) + host(report);
                size_of_val(&reports[..]) + reports.iter().map(len).sum::<usize>()
            }
            Self::Tls(bytes)
            | Self::PublicPart(bytes)
            | Self::Preparation(bytes)
            | Self::Escrow(bytes)
            | Self::PreviewBatch(bytes)
            | Self::PreviewAnswer(Answer::Sealed(bytes))
            | Self::Answer(_, Answer::Sealed(bytes)) => bytes.len(),
            Self::Batch(batch) => batch.payload.tls.len() + batch.tags.len(),
            Self::Ask(ask) | Self::PreviewAsk(ask) => len_of(ask),
            Self::Forward(forward) => {
                forward.payload.tls.len() + forward.asks.iter().map(len_of).sum::<usize>()
            }
            _ => 0,
        };
        size_of::<Self>() + payload
    }
}

/// About how many bytes `ask` takes.
fn len_of(ask: &Ask) -> usize {
    ask.weight() * limits::LEN_PER_ASK_WEIGHT + ask.locations.len() * limits::LEN_PER_LOCATION
}

/// The credit that a data frame with these TLS bytes takes.
pub(crate) fn cost(tls: &[u8]) -> usize {
    limits::FRAME_COST + tls.len()
}

/// Appends `value` in postcard's format.
pub(crate) fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a Vec takes any length");
}

pub(crate) const UNEXPECTED: Error = Error::Protocol("a frame came out of turn");

/// Waits for the next frame on a port, which must match a pattern.
macro_rules! receive {
    ($port:expr, $pattern:pat => $value:expr) => {
        match $port.recv().await? {
            $pattern => $value,
            _ => return Err($crate::wire::UNEXPECTED),
        }
    };
}
pub(crate) use receive;

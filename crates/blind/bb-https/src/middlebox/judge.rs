use bb_asks::{Question, Reply};
use bb_manifest::{Direction, Hit, Previewing, Reading, Step};
use bb_public::Position;

use crate::wire::{Report, ReportTerms, Waiting};
use crate::{Error, TrafficKeys};

/// Decides on one connection. Its arguments, with its [`TagJudge`]'s and its [`ReportJudge`]'s, are
/// all that the middlebox learns.
pub trait Judge: Send + Sync {
    /// Handles a direction's next bytes as they are relayed, and whether its sender `ends` it
    /// there. They come before their tags. An error ends the connection.
    fn handle_bytes(&mut self, direction: Direction, bytes: &[u8], ends: bool)
    -> Result<(), Error>;

    /// Learns how the client reads responses, before any byte. It matters to a judge that decodes them.
    fn set_reading(&mut self, _: Reading) {}

    /// The judge of the connection's tags. With none, each well-formed batch passes.
    fn tag_judge(&mut self) -> Option<&mut dyn TagJudge>;

    /// The judge of the endpoints' reports. With none, they do not run the public rules.
    fn report_judge(&mut self) -> Option<&mut dyn ReportJudge> {
        None
    }

    /// How the endpoints are to preview uploads.
    fn previewing(&self) -> Previewing {
        Previewing::Never
    }

    /// The judge of one preview by the endpoint that `sends` in that direction. If it has no judge of tags,
    /// it is given the request's own bytes.
    #[allow(unused_variables, reason = "by default there is none")]
    fn preview_judge(&self, sends: Direction, waiting: Waiting) -> Option<Box<dyn Judge>> {
        None
    }

    /// Handles the connection's failure, other than by a block. What was passed of an unfinished
    /// message may have been delivered.
    fn cut(&mut self);

    /// About how many bytes the judge holds for unjudged batches and open messages. They are charged to the
    /// connection.
    fn memory(&self) -> usize {
        0
    }

    /// Frees the memory that only speeds up a busy connection.
    fn rest(&mut self) {}

    /// What the judge's blocks so far involve.
    fn block_scope(&self) -> BlockScope {
        BlockScope::default()
    }
}

/// Decides on a blind connection's batches, from their hits and the replies to its questions.
pub trait TagJudge {
    /// Receives the traffic keys that a suspicious token has unlocked, before that token's step.
    fn handle_keys(&mut self, keys: TrafficKeys);

    /// Handles the next step of a batch. A piece comes with the hits of all its lanes.
    fn handle_step(&mut self, direction: Direction, step: Step, hits: &[Hit]);

    /// Decides on the held batches, after a batch's last step. An error, typically
    /// [`Error::Blocked`], ends the connection.
    fn end_batch(&mut self, direction: Direction) -> Result<Verdicts, Error>;

    /// Handles the reply to a direction's oldest open question, and decides again.
    fn handle_reply(&mut self, direction: Direction, reply: Reply) -> Result<Verdicts, Error>;
}

/// Decides on what a connection's endpoints report of the public rules. A `reporter` is the endpoint
/// that sends in that direction. An error ends the connection.
pub trait ReportJudge {
    /// Starts the connection, and returns what its endpoints must be told.
    fn start(&mut self, is_paired: bool) -> ReportTerms;

    /// Checks reports as they arrive, and charges them to their endpoint's budget.
    fn admit(&mut self, reporter: Direction, reports: &[Report]) -> Result<(), Error>;

    /// Judges reports that have been admitted.
    fn handle_reports(
        &mut self,
        reporter: Direction,
        reports: &[Report],
        position: Position,
    ) -> Result<(), Error>;

    /// Handles a paired endpoint that has not said that it has judged its unfinished messages.
    fn handle_silence(&mut self, reporter: Direction);
}

/// What a block involves. By default nothing is known, so no request is sent again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockScope {
    /// See [`Stop::messages`](crate::wire::Stop::messages).
    pub messages: Vec<u64>,
    /// See [`Stop::has_bits`](crate::wire::Stop::has_bits).
    pub has_bits: bool,
    /// Whether only what the client sent is blocked.
    pub is_upload: bool,
}

/// What to do next with a direction's held batches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdicts {
    /// What to ask, each about a batch that has not passed. The judge sees later batches meanwhile.
    pub questions: Vec<Question>,
    /// How many more batches pass, oldest first. Each is held until its own asks are answered.
    pub passes: usize,
}

impl Verdicts {
    /// Passes one batch.
    pub const PASS: Self = Self { questions: Vec::new(), passes: 1 };
}

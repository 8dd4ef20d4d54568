use bb_asks::Question;
use bb_engine::Finding;
use bb_manifest::Direction;

/// Findings, each with its direction.
pub type Findings = Vec<(Direction, Finding)>;

/// The outcome of evaluating a direction's batches.
#[derive(Debug, Default)]
pub struct Evaluation {
    /// The findings to log. If any of them blocks, the other fields do not matter.
    pub findings: Findings,
    /// The questions to send to the endpoint.
    pub questions: Vec<Question>,
    /// How many more batches pass, oldest first.
    pub passes: usize,
    /// Whether the connection must end, as [too much](bb_engine::limits::MAX_WAITING) waits for answers.
    pub is_overloaded: bool,
}

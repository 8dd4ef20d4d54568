use bb_manifest::{Direction, Hit, Step};

use crate::wire::{Answer, Ask};
use crate::{Error, TrafficKeys};

/// Decides on one connection's batches. Its arguments are all that the middlebox learns.
pub trait Judge: Send + Sync {
    /// Takes a direction's next bytes as they are relayed, and whether its sender `ends` it there.
    /// They come before their tags. An error ends the connection.
    fn carry(&mut self, direction: Direction, bytes: &[u8], ends: bool) -> Result<(), Error>;

    /// Takes the traffic keys that a suspicious token has unlocked, before that token's step.
    fn unlock(&mut self, keys: TrafficKeys);

    /// Takes the next step of a batch. A piece comes with the hits of all its lanes.
    fn observe(&mut self, direction: Direction, step: Step, hits: &[Hit]);

    /// Rules on a batch: once after its last step, and again whenever all its `asks` have their
    /// `answers`. An error, typically [`Error::Blocked`], ends the connection.
    fn rule(
        &mut self,
        direction: Direction,
        batch: u64,
        asks: &[Ask],
        answers: &[Answer],
    ) -> Result<Ruling, Error>;

    /// Is told that the connection has failed, other than by a block. What was passed of an
    /// unfinished message may have been delivered.
    fn cut(&mut self);
}

/// What to do with a batch that is not blocked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// Let it through, after the batches before it.
    Pass,
    /// Hold it, and ask its sender. Later batches are judged meanwhile.
    Ask(Vec<Ask>),
}

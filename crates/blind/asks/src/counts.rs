use std::collections::BTreeMap;

use bb_manifest::Step;

/// Names messages as asks do: by how many began before them. A step's number is not enough, as an
/// interim response shares its own with the next. A message takes a further count with each
/// [further file](Step::NextFile), so that a count names at most one file.
#[derive(Debug, Default)]
pub struct Counts {
    /// The latest count of each open message.
    open: BTreeMap<u64, u64>,
    begun: u64,
}

impl Counts {
    /// Handles a direction's next step, and returns the count of its message.
    pub fn follow(&mut self, step: Step) -> Option<u64> {
        match step {
            Step::Begin(number, _) | Step::NextFile(number) => {
                self.open.insert(number, self.begun);
                self.begun += 1;
                self.of(Some(number))
            }
            Step::Piece(piece) => self.of(piece.message),
            Step::HiddenBody(number) => self.of(Some(number)),
            Step::End(number) => self.open.remove(&number),
            Step::Notice(_) => None,
        }
    }

    /// The count of an open message.
    pub fn of(&self, number: Option<u64>) -> Option<u64> {
        self.open.get(&number?).copied()
    }

    /// The counts of all open messages.
    pub fn open(&self) -> impl ExactSizeIterator<Item = u64> {
        self.open.values().copied()
    }

    /// Whether no message is open.
    pub fn is_at_rest(&self) -> bool {
        self.open.is_empty()
    }
}

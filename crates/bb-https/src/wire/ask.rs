use bb_manifest::{Buffer, Direction};
use serde::{Deserialize, Serialize};

/// A question about the stream up to a batch.
///
/// Asks and their answers precede the batch's verdict and are covered by the digest. A `classic`
/// manifest names no field that an ask may read, so an endpoint refuses every one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// The batch's direction.
    pub direction: Direction,
    /// The batch's number.
    pub batch: u64,
    /// What is wanted, in the profile's encoding.
    #[serde(with = "serde_bytes")]
    pub want: Vec<u8>,
    /// The text that locks the answer.
    pub locations: Vec<Location>,
}

/// Some bytes of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The field's message, unless it is the raw stream.
    pub message: Option<u64>,
    /// The field's buffer.
    pub buffer: Buffer,
    /// Where the bytes start.
    pub offset: u64,
    /// How many there are.
    pub len: u32,
    /// Whether they are taken in lower case.
    pub fold: bool,
}

/// An endpoint's reply to an [`Ask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Answer {
    /// The manifest does not allow the ask.
    Refused,
}

impl Ask {
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + self.want.len() + size_of_val(&self.locations[..])
    }
}

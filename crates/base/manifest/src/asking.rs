use serde::{Deserialize, Serialize};

use crate::Field;

/// What a middlebox may ask about, and how much. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asking {
    /// The fields that an ask may name. Their lengths are sent even if they are in no lane.
    pub fields: Vec<Field>,
    /// The subset of `fields` that an ask may open.
    pub openable: Vec<Field>,
    /// How many of a field's last bytes an ask can still name.
    pub retained: u32,
    /// The most weight of one batch's asks. An ask weighs more the more items it lists.
    pub weight_per_batch: u32,
    /// The most that scans and openings can have saved up, in bytes of answers. A direction starts
    /// with half of it.
    pub reserve: u32,
    /// What each byte of the fields adds to the reserve.
    pub refill: u8,
}

use std::time::Duration;

use bb_key_sharing::attestation::Appraisal;
use bb_manifest::Timestamp;

use crate::wire::Notice;

/// The conditions that a gateway's clients must meet. A reload replaces them.
pub struct Terms {
    /// The devices and programs that are admitted.
    pub appraisal: Appraisal,
    /// The current configuration.
    pub notice: Notice,
    /// The current configuration's [deadlines](crate::Publication::deadlines).
    pub deadlines: Vec<(u64, Timestamp)>,
    /// How often each client is attested.
    pub period: Duration,
}

use std::time::Duration;

use bb_key_sharing::attestation::Appraisal;
use bb_manifest::Timestamp;

use crate::wire::Notice;

/// What a gateway holds its clients to. A reload replaces it.
pub struct Terms {
    /// Who is admitted.
    pub appraisal: Appraisal,
    /// The current configuration.
    pub notice: Notice,
    /// Its [deadlines](crate::Publication::deadlines).
    pub deadlines: Vec<(u64, Timestamp)>,
    /// How often each client is attested.
    pub period: Duration,
}

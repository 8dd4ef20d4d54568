use std::collections::BTreeMap;

use serde::Serialize;

/// What a blind scan measured, over all its connections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The number of connections.
    pub flows: u64,
    /// The connections in which the middlebox opened anything.
    pub flows_opened: u64,
    /// The connections in which the middlebox could have opened something: they hold all the contents of some
    /// opening that is signed for their port, in their places.
    pub flows_openable: u64,
    /// The bytes of heads and decoded bodies, or of a stream that is not HTTP.
    pub text_bytes: u64,
    /// The bytes that true hits and scans showed. A byte of a head counts for each field that shows it.
    pub revealed_bytes: u64,
    /// The bytes of the one preparation and of the public rules, on the client's link.
    pub prep_bytes: u64,
    /// Those of them that the client sent.
    pub prep_upload_bytes: u64,
    /// All other bytes of frames on that link, both ways, beyond the end-to-end TLS records.
    pub overhead_bytes: u64,
    /// The number of asks.
    pub asks: u64,
    /// The number of reports on public rules.
    pub reports: u64,
    /// For each number of round trips, the messages whose slowest batch took so many for its verdict.
    pub round_trips: BTreeMap<u32, u64>,
}

/// What the middleboxes of a fleet share of their devices. A call gives `None` if the store fails.
pub trait FleetStore: Send + Sync {
    /// Appends to the one list of records, whose order decides between two claims of an invitation.
    fn append_records(&self, records: &[String]) -> Option<()>;

    /// The list's records since the last call.
    fn new_records(&self) -> Option<NewRecords>;

    /// Replaces the snapshot of the clients of one `middlebox`.
    fn put_snapshot(&self, middlebox: &str, snapshot: &[u8]);

    /// Each middlebox's latest snapshot.
    fn snapshots(&self) -> Option<Vec<Vec<u8>>>;
}

/// The end of the fleet's list of records.
pub struct NewRecords {
    /// Whether the store has lost the records that were read before, so that these are all that it has.
    pub replace_earlier: bool,
    /// The records, in order.
    pub records: Vec<String>,
}

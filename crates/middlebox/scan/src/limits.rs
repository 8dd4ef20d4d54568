//! Budgets for what a capture controls.

/// Bytes that a scan's open flows hold together, unless it is given another total. That is about 20,000
/// flows in a blind scan, and half a million in a plain one.
pub const FLOW_MEMORY: usize = 2 << 30;

/// Flows that are open at once, whatever their memory. The reassembler then never drops one by itself.
pub const MAX_FLOWS: usize = bb_decrypt::limits::MAX_CONNECTIONS / 2;

/// The flows with the latest packets, of which so many keep their buffers and their detectors' tables.
pub const BUSY_FLOWS: usize = 64;

/// A connection's holes are filled with up to this many zeros, which keeps a body's framing.
pub const MAX_FILL: u64 = 1 << 20;

/// Pairs of addresses, and connection IDs, that are remembered of one QUIC connection. Past it the oldest is forgotten.
pub const MAX_QUIC_ROUTES: usize = 256;

/// Past this, what is known of ESP associations is forgotten and found again.
pub const MAX_ASSOCIATIONS: usize = 1 << 16;

/// Past this many directions of UDP flows, all are forgotten, and a rule on addresses matches them again.
pub const MAX_UDP_FLOWS: usize = 1 << 18;

/// The most bytes of a `CONNECT` request, or of its answer, after which TLS is looked for.
pub const MAX_CONNECT_LEN: usize = 64 << 10;

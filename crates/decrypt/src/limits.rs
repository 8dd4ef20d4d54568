//! Budgets for what a packet's sender controls.

use std::time::Duration;

/// Bytes that one direction holds behind a hole. Past this the hole is given up on.
pub const MAX_OUT_OF_ORDER: usize = 4 << 20;

/// What each held segment costs besides its bytes, so that tiny ones aren't free.
pub const SEGMENT_COST: usize = 64;

/// A connection with no packet for this long is forgotten.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Connections that are followed at once. Past it, one is taken as closed for each new one.
pub const MAX_CONNECTIONS: usize = 1 << 20;

/// Bytes in a TLS record's payload: the most that TLS 1.2 allows.
pub const MAX_RECORD_LEN: usize = (1 << 14) + 2048;

/// Bytes of one direction's TLS handshake, and of any later handshake message. rustls allows 64 KiB
/// for a message.
pub const MAX_HANDSHAKE_LEN: usize = 256 * 1024;

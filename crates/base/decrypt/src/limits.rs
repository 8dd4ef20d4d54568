//! Budgets for what a packet's sender controls.

use std::time::Duration;

/// Bytes that one direction holds behind a hole. Past this the hole is given up on.
pub const MAX_OUT_OF_ORDER: usize = 4 << 20;

/// What each held segment costs besides its bytes, so that tiny ones aren't free.
pub const SEGMENT_COST: usize = 64;

/// A connection with no packet for this long is forgotten.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Connections that are remembered at once. Past it the closed ones are forgotten, and then some open ones.
pub const MAX_CONNECTIONS: usize = 1 << 20;

/// Bytes in a TLS record's payload: the most that TLS 1.2 allows.
pub const MAX_RECORD_LEN: usize = (1 << 14) + 2048;

/// Bytes of one direction's TLS handshake, and of any later handshake message. rustls allows 64 KiB
/// for a message.
pub const MAX_HANDSHAKE_LEN: usize = 256 * 1024;

/// Bytes that one direction keeps until they are acknowledged, to compare retransmissions with.
pub const MAX_UNACKNOWLEDGED: usize = 8 << 20;

/// Encrypted bytes of a TLS 1.3 server that count as its handshake while there are no keys. Few chains
/// of certificates are half as long.
pub const MAX_FLIGHT_LEN: usize = 32 * 1024;

/// Bytes in the record of a TLS 1.2 `Finished`, with the longest MAC and padding.
pub const MAX_FINISHED_LEN: usize = 352;

/// The keys in a row that are tried on a running TLS 1.3 connection.
pub const MAX_GENERATIONS: usize = 8;

/// Bytes in an SSH packet: the most that OpenSSH takes.
pub const MAX_SSH_PACKET_LEN: usize = 256 * 1024;

/// Bytes of an SSH version line, and of any lines before it.
pub const MAX_GREETING_LEN: usize = 8192;

/// An SSH connection's open channels.
pub const MAX_CHANNELS: usize = 256;

/// ESP tunnels, one inside another, that are opened.
pub const MAX_TUNNELS: usize = 2;

/// Bytes of one direction's Initial, Handshake and Retry packets, with those that are sent again.
pub const MAX_QUIC_HANDSHAKE_LEN: usize = 64 * 1024;

/// Retry packets that a connection may have had, and one more. A client uses only the first to arrive.
pub const MAX_RETRIES: usize = 5;

/// Connection IDs that are known of one direction.
pub const MAX_CONNECTION_IDS: usize = 32;

/// Streams of one direction that are not yet acknowledged to their end.
pub const MAX_QUIC_STREAMS: usize = 2048;

/// How far a stream may be ahead of what is acknowledged. A packet beyond that is discarded.
pub const MAX_QUIC_WINDOW: usize = 3 << 20;

/// Bytes that one direction's streams keep together.
pub const MAX_QUIC_KEPT: usize = 32 << 20;

/// Frames whose acknowledgement is awaited.
pub const MAX_QUIC_IN_FLIGHT: usize = 1 << 15;

/// Gaps among a direction's packet numbers. A packet in an older one is discarded.
pub const MAX_QUIC_GAPS: usize = 256;

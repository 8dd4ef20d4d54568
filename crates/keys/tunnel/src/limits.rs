//! Budgets for what a peer controls.

use std::time::Duration;

/// Bytes in a packet in the tunnel. With WireGuard's 80 around it, it fits Ethernet.
pub const MTU: u16 = 1420;

/// Bytes in any datagram, and so in an event.
pub const MAX_DATAGRAM_LEN: usize = 9000;

/// Bytes in a message of the admission. An enclave's quote comes with its collateral.
pub const MAX_ADMISSION_LEN: usize = 128 << 10;

/// Bytes in a published configuration.
pub const MAX_PUBLICATION_LEN: usize = 512 << 20;

/// How long a client has for its quote, and for fetching a configuration.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

/// How often a client pings. Each ping reports its configuration's version.
pub const PING_PERIOD: Duration = Duration::from_secs(1);

/// Events that the gateway has not acknowledged. Past this, what would need another is blocked.
pub const MAX_UNSENT_EVENTS: usize = 4096;

/// Unacknowledged events that a client sends at once.
pub const EVENT_WINDOW: usize = 32;

/// Events that the gateway logs for one client in a second. More wait.
pub const MAX_EVENTS_PER_SECOND: u32 = 256;

/// Handshakes in a second, past which WireGuard asks for cookies.
pub const MAX_HANDSHAKES: u64 = 200;

/// How often timers run.
pub const TICK: Duration = Duration::from_millis(50);

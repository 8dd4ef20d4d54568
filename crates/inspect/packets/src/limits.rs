//! Budgets for what a packet's sender controls.

use std::time::Duration;

/// The most packets that one flow holds. More are dropped, and their sender retransmits them.
pub const MAX_HELD_PACKETS: usize = 512;

/// The most bytes of packets that one queue's flows hold, counting [`PACKET_COST`] for each packet.
pub const MAX_HELD_BYTES: usize = 32 << 20;

/// The kernel's overhead for each held packet, in bytes.
pub const PACKET_COST: usize = 1024;

/// How long a packet is held at most.
pub const MAX_HOLD: Duration = Duration::from_secs(60);

/// Bytes that one queue's flows keep to reassemble and to decrypt.
pub const MAX_KEPT_BYTES: usize = 256 << 20;

/// Once [`MAX_KEPT_BYTES`] is exceeded, a flow that keeps more bytes than this gets no new data.
pub const SMALL_FLOW: usize = 32 << 10;

/// How far a TCP sender may be ahead of what its receiver has acknowledged.
pub const MAX_WINDOW: u64 = 3 << 20;

/// How long a flow has to reveal its protocol.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a flow is remembered once it is over.
pub const LINGER: Duration = Duration::from_secs(10);

/// Bytes in a segment that the gateway sends, so that it fits IPv6's least MTU.
pub const SEGMENT_LEN: usize = 1200;

/// How long the gateway waits before it retransmits a segment of its own.
pub const RETRANSMISSION: Duration = Duration::from_millis(200);

/// The most asks for one session's keys, including retries.
pub const MAX_ASKS: u32 = 12;

/// Bytes of signals that pass on an inspected flow, each time that it needs keys.
pub const SIGNAL_ALLOWANCE: usize = 128 << 10;

/// ESP associations of one tunnel. Past this, the one that has been quiet longest is forgotten.
pub const MAX_ASSOCIATIONS: usize = 64;

/// The most ESP associations of one tunnel that wait for keys.
pub const MAX_WAITING_ASSOCIATIONS: usize = 8;

/// Sessions that one agent's channel has claimed. Past this the oldest is forgotten.
pub const MAX_CLAIMS: usize = 1024;

/// Channels that are asked for one session.
pub const MAX_CLAIMANTS: usize = 4;

/// Bytes in an agent's message on its channel.
pub const MAX_ANSWER_LEN: usize = 64 << 10;

/// How often waiting flows are polled.
pub const TICK: Duration = Duration::from_millis(50);

/// On a line with `reply`, a response is held until it ends or has this many bytes.
pub const MAX_REPLACEABLE_LEN: u64 = 64 << 10;

/// On a line with `reply`, a response is held for at most this many ticks.
pub const REPLACEABLE_TICKS: u32 = 4;

/// Packets that a QUIC flow has held before its client has answered the server: a first window of early data.
pub const MAX_EARLY_PACKETS: usize = 32;

/// The idle timeout of QUIC flows. They may end silently, so they are forgotten sooner than TCP flows.
pub const QUIC_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Addresses and connection IDs by which one flow is found. Past this the oldest is forgotten.
pub const MAX_ROUTES: usize = 80;

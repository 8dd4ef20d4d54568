//! Budgets for what a peer controls.

use std::time::Duration;

/// Stream bytes in one batch: one full TLS record.
pub const MAX_BATCH_TEXT: usize = 16 * 1024;

/// TLS bytes in one frame. Small records make a batch's ciphertext larger than its text.
pub const MAX_TLS_LEN: usize = 64 * 1024;

/// Field bytes in one batch: the decoder's pause, the raw stream, and a head in ten buffers.
pub const MAX_BATCH_FIELD_BYTES: u64 = 3 << 20;

/// Steps in one batch. The decoder pauses long before.
pub const MAX_BATCH_STEPS: usize = 16 * 1024;

/// Bytes in a frame: a batch with a head of 64 KiB at the highest tag cost, or with the largest
/// head at a quarter of that.
pub const MAX_FRAME_LEN: usize = 36 << 20;

/// Bytes in any frame but a batch, forwarded or not, an answer or a message of a preparation.
pub const MAX_SMALL_FRAME_LEN: usize = 256 * 1024;

/// The credit that a sender starts with. It bounds the data held for a slow reader, and fills a
/// 100 Mbit/s path of 80 ms.
pub const WINDOW: usize = 1 << 20;

/// What a data frame costs in credit besides its TLS bytes, so that empty ones aren't free.
pub const FRAME_COST: usize = 256;

/// Batches of one direction that wait for a verdict.
pub const MAX_PENDING_BATCHES: usize = 2 * WINDOW / FRAME_COST;

/// Bytes in a forwarded batch: its TLS bytes, and asks of the highest weight.
pub const MAX_FORWARD_LEN: usize = 3 << 20;

/// The most bytes that an ask has for each unit of its weight, besides its locations.
pub const LEN_PER_ASK_WEIGHT: usize = 32;

/// The usual bytes of an ask's location.
pub const LEN_PER_LOCATION: usize = 8;

/// The weight of the asks that a paired receiver has been forwarded and not yet checked. The
/// middlebox holds further batches back.
pub const MAX_FORWARDED_WEIGHT: usize = 8 * 1024;

/// Plaintext that an endpoint decodes ahead of its application.
pub const READ_AHEAD: usize = 256 * 1024;

/// Plaintext that a solo client holds for verdicts. A verdict can queue behind a whole window of
/// data, and the tags must keep leaving meanwhile.
pub const MAX_HELD: usize = WINDOW + WINDOW / 2;
const _: () = assert!(MAX_HELD / FRAME_COST < MAX_PENDING_BATCHES);

/// Bytes of frames that a port takes from its link before its machine has caught up.
pub const INBOX_LEN: usize = 256 * 1024;

/// A sender makes no new batch while this many bytes of frames wait for its link.
pub const OUTBOX_LEN: usize = 256 * 1024;

/// Bytes of frames that the middlebox keeps for a peer that isn't reading. Credit keeps an honest
/// peer's under a third of this.
pub const MAX_BACKLOG: usize = 4 * WINDOW;

/// Bytes of a paired connection's end-to-end handshake, both ways.
pub const MAX_HANDSHAKE_LEN: usize = 256 * 1024;

/// Bytes in a connection's sealed traffic keys.
pub const MAX_ESCROW_LEN: usize = 256;

/// Solo preparations that a client keeps for one bundle. Middleboxes whose shared store is down
/// each know only their own, and a client that went between them would prepare every time.
pub const KEPT_PREPARATIONS: usize = 4;

/// The most stored preparations that a client may offer on one connection.
pub const MAX_OFFERS: usize = KEPT_PREPARATIONS + 2;

/// A connection that is quiet for this long gives up the memory that it can rebuild.
pub const QUIET: Duration = Duration::from_secs(1);

/// The time for a link's handshake, and for each stage of a set-up besides its preparation.
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(30);

/// The time for each message of a preparation. The largest has 655 kB.
pub const PREPARATION_STEP_TIMEOUT: Duration = Duration::from_secs(75);

/// A connection waits for another's preparation as long as it takes at this many bytes a second.
pub const MIN_PREPARATION_RATE: u64 = 125_000;

/// How long responses may go on, once a client's batches are no longer forwarded.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// Unanswered requests that are followed for one connection.
pub const MAX_FOLLOWED_REQUESTS: usize = 1024;

/// How long a finished connection's last frames may take to leave.
pub const LINGER: Duration = Duration::from_secs(60);

/// How long input is discarded after [`LINGER`]. Closing a socket with unread input would reset it,
/// and lose what the peer had not yet read.
pub const DRAIN: Duration = Duration::from_secs(5);

/// Reports in one frame. They fit a small one even if each has a host.
pub const MAX_FRAME_REPORTS: usize = 512;

/// Reports of one connection that wait for their batch, or for its verdict.
pub const MAX_WAITING_REPORTS: usize = 16 * 1024;

/// How long the middlebox waits, after a cut, for an endpoint's next frame of its last reports.
pub const LAST_REPORTS_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a batch's patterns may run on a runtime's own thread. The rest run off it.
pub const INLINE_WORK: Duration = Duration::from_millis(1);

/// The time that a paired server spends on one client's patterns and scripts, before the client's
/// bytes have earned more.
pub const WORK_BURST: Duration = Duration::from_secs(5);

/// The time that each byte earns.
pub const WORK_PER_BYTE: Duration = Duration::from_micros(1);

/// The share of the time that passes which a client earns anyway: one part in this many.
pub const WORK_SHARE: u32 = 20;

/// Bytes that the middlebox's linked connections hold together, unless it is given another total: their
/// frames, their held batches, the state of their asks, and their detectors' tables.
pub const CONNECTION_MEMORY: usize = 256 << 20;

/// The least such total. It leaves room for a few connections beside [`MAX_OVERDRAFT`].
pub const MIN_CONNECTION_MEMORY: usize = 64 << 20;

/// Bytes that a connection may borrow when its client's share is used up: a [`WINDOW`] of held batches,
/// and the frames behind them, which it must read to get the answers that release them.
pub const OVERDRAFT: usize = 2 * WINDOW;

/// Bytes that one connection at a time may borrow: the largest frame, and all else that an honest endpoint
/// can make the middlebox hold. Past it the connection is ended.
pub const MAX_OVERDRAFT: usize = MAX_FRAME_LEN + (12 << 20);

/// Bytes that the middlebox reads from a socket at once when memory is short. It can always read so many.
pub const MIN_READ_LEN: usize = 16 * 1024;

/// How long a connection may keep others waiting for memory, while it holds one overdraft or is quiet.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Batches of a preview that wait for their verdicts. Each has up to 64 KiB of text.
pub const MAX_PREVIEW_BATCHES: usize = 32;

//! Limits on what a client, a site or a function controls.

use std::time::Duration;

/// Bytes of a body that are buffered before a function gets it. A body that fits has a known
/// length, and can go on if the function fails.
pub const MAX_HELD: usize = 256 << 10;

/// The longest that a body is buffered for, so that streams keep moving.
pub const MAX_HOLD: Duration = Duration::from_millis(250);

/// Bytes of a longer upload that are kept until the site has answered, as it may refuse the request unread.
pub const MAX_REPLAYED: usize = 2 << 20;

/// How much of a body's start is compared with what a function returns, to tell a body that was cut
/// from one that was rewritten.
pub const COMPARED_LEN: usize = 64 << 10;

/// Bytes in each head of an ICAP reply. A function may add a little to the largest HTTP head.
pub const MAX_ICAP_HEAD: usize = bb_web::MAX_HEAD_LEN as usize + (64 << 10);

/// Bytes in one tag of a page from which `integrity` is removed. Some tags embed images.
pub const MAX_HTML_TAG: usize = 8 << 20;

/// The time between two health checks.
pub const PROBE_PERIOD: Duration = Duration::from_secs(2);

/// The time limit for one health check, unless the function's own is shorter.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// The time limit for a proxy to send a whole head to the return port.
pub const RETURN_TIMEOUT: Duration = Duration::from_secs(120);

/// Bytes queued for a tap's reader, past which the tapped connections wait.
pub const TAP_WINDOW: usize = 4 << 20;

/// Bytes queued for a tap's reader, past which the tap fails. Probable cause gives 8 MiB at once.
pub const MAX_TAP_QUEUE: usize = 64 << 20;

/// Bodies in brotli or zstd that are decoded at one time, each with a window of up to 16 MiB. Sites
/// are not asked for either.
pub const MAX_LARGE_DECODERS: usize = 32;

pub(crate) const TOO_SLOW: &str = "it went over its time limit";

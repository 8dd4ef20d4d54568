//! What a client, a site or a function controls, and its bound.

use std::time::Duration;

/// Of a body that is held before a function gets it. One that is held whole has a length, and can
/// go on if the function fails.
pub const MAX_HELD: usize = 256 << 10;

/// The longest that a body is held for that, so that streams keep moving.
pub const MAX_HOLD: Duration = Duration::from_millis(250);

/// How much of a body's start is compared with what a function returns, to tell a body that was cut
/// from one that was rewritten.
pub const COMPARED_LEN: usize = 64 << 10;

/// Of each head in an ICAP reply. A function may add a little to the largest that HTTP takes here.
pub const MAX_ICAP_HEAD: usize = 128 << 10;

/// Of one tag in a page from which `integrity` is removed. Images are written into some.
pub const MAX_HTML_TAG: usize = 8 << 20;

/// HTTP/1 connections that are kept to one proxy or, for one client, to its site.
pub const MAX_IDLE: usize = 8;

/// Between two health checks.
pub const PROBE_PERIOD: Duration = Duration::from_secs(2);

/// For one health check, unless the function's own limit is less.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// For a function to send a whole head to the return port.
pub const RETURN_TIMEOUT: Duration = Duration::from_secs(120);

/// Bytes that wait for a tap's reader before its connections do too.
pub const TAP_WINDOW: usize = 4 << 20;

/// Bytes that wait before the tap has failed. Probable cause gives 8 MiB at once.
pub const MAX_TAP_QUEUE: usize = 64 << 20;

/// Bodies in brotli or zstd that are decoded at one time, each with a window of up to 16 MiB. Sites
/// are not asked for either.
pub const MAX_LARGE_DECODERS: usize = 32;

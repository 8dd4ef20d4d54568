//! Budgets for what a stream's sender controls. Both endpoints must agree on them, so they are
//! part of the protocol.

/// Bytes in a head, or in a chunked body's trailer. Common servers allow less.
pub const MAX_HEAD_LEN: usize = 64 * 1024;

/// Header lines in a head.
pub const MAX_HEADERS: usize = 256;

/// Bytes in a chunk's size line, extensions included.
pub const MAX_CHUNK_LINE_LEN: usize = 4096;

/// `HEAD`, `CONNECT` and upgrade requests that are not yet answered.
pub const MAX_UNANSWERED: usize = 4096;

/// Decoding pauses once it has produced this many bytes.
pub const FULL: usize = 64 * 1024;

/// Compressed bytes between two checks. Deflate expands them to at most 132 kB.
pub const INFLATE_STEP: usize = 128;

/// A body may expand to this size whatever its ratio.
pub const FREE_EXPANSION: u64 = 16 << 20;

/// Past [`FREE_EXPANSION`], bytes of output per compressed byte. Text stays under 30.
pub const MAX_EXPANSION_RATIO: u64 = 200;

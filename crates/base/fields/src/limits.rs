//! Budgets for what a stream's sender controls. Both endpoints must agree on them, so they are
//! part of the protocol.

/// Bytes in a head or a trailer; in HTTP/2, both before and after HPACK. Chromium takes as many.
pub const MAX_HEAD_LEN: usize = 256 * 1024;

/// Header lines in a head. The longest head has so many only if they average 16 bytes.
pub const MAX_HEADERS: usize = 16 * 1024;

/// Stray bytes before a status line that a lenient client skips, as Chromium does.
pub const MAX_STRAY_LEN: usize = 4;

/// Bytes in a chunk's size line, extensions included. Chromium takes as many.
pub const MAX_CHUNK_LINE_LEN: usize = 16 * 1024;

/// `HEAD`, `CONNECT` and upgrade requests that are not yet answered.
pub const MAX_UNANSWERED: usize = 4096;

/// HTTP/2 messages that are open at once in one direction. Servers allow 100 to 250.
pub const MAX_OPEN_MESSAGES: usize = 256;

/// Bytes in HPACK's dynamic table. Browsers ask for this many.
pub const MAX_HPACK_TABLE_LEN: usize = 64 * 1024;

/// Decoding pauses once it has produced this many bytes.
pub const FULL: usize = 64 * 1024;

/// Decoding also pauses after this many steps. A batch's asks then suffice for a near miss in each.
pub const FULL_STEPS: usize = 1024;

/// A shorter piece is not marked as a copy, as a step of its own would cost more than its tags.
pub const MIN_COPY_LEN: usize = 32;

/// Encodings stacked on one body.
pub const MAX_CODINGS: usize = 3;

/// Compressed bytes are taken in steps of this many, so limits apply at the same byte at every split.
pub const DECODE_STEP: u64 = 128;

/// Bytes that a direction may expand to at once, whatever the ratio. All its messages share this.
pub const FREE_EXPANSION: u64 = 16 << 20;

/// What each compressed byte gives back of [`FREE_EXPANSION`]. One layer of gzip expands at most
/// 1,032 times, so it never runs out.
pub const MAX_EXPANSION_RATIO: u64 = 1100;

/// What each byte of an HTTP/2 or HTTP/3 head gives back. A head is in many fields, so its bytes cost more.
pub const MAX_HEAD_EXPANSION_RATIO: u64 = 200;

/// The first bytes of a body, which tell whether it is text.
pub const SNIFFED_LEN: u64 = 512;

/// Text may have one stray control character in this many of those bytes. Compressed data has one in ten.
pub const BYTES_PER_CONTROL: u64 = 64;

/// The logarithm of the largest zstd window, which is what `zstd --long` and `--ultra -22` write.
pub const MAX_ZSTD_WINDOW_LOG: u32 = 27;

/// How far back a copy in snappy may reach. The usual encoders stay within 64 KiB.
pub const MAX_SNAPPY_WINDOW: usize = 8 << 20;

/// Bytes in the windows of all open bodies of one direction.
pub const MAX_WINDOW_MEMORY: u64 = 128 << 20;

/// Bytes of one direction's HTTP/3 streams that wait for QPACK's table.
pub const MAX_BLOCKED_LEN: usize = 4 << 20;

/// Files in one upload. Web frameworks take 20 to 1,000.
pub const MAX_FILES: u32 = 10_000;

/// Bytes in the headers of one part of an upload. Any more count as its file.
pub const MAX_PART_HEADERS_LEN: usize = 16 * 1024;

/// Bytes in the paths of a connection's unanswered requests, which name their downloads.
pub const MAX_REMEMBERED_PATHS_LEN: usize = 1 << 20;

/// Bytes in one section of an upload's text. The evaluator keeps as many of a field for its patterns.
pub const SECTION_LEN: u64 = 1 << 20;

/// Bytes that a section repeats of the one before it, so that the longest keyword is whole in one.
pub const SECTION_OVERLAP: i64 = 4096;

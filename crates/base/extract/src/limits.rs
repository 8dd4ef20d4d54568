//! Budgets for what an upload's sender controls.

use std::time::Duration;

/// Bytes of one upload that are kept and opened.
pub const MAX_UPLOAD_LEN: u64 = 1 << 30;

/// Layers inside each other. A PDF in a zip in a mail, as base64 in JSON, has six.
pub const MAX_DEPTH: u8 = 12;

/// Bytes that any upload may decompress to.
pub const FREE_INFLATION: u64 = 64 << 20;

/// What each byte of an upload adds to that. The XML of a spreadsheet shrinks up to 50 times.
pub const INFLATION_RATIO: u64 = 100;

/// Bytes that the largest uploads may decompress to.
pub const MAX_INFLATION: u64 = 2 << 30;

/// Bytes of text from one upload.
pub const MAX_TEXT_LEN: u64 = 1 << 30;

/// Bytes of text from one query. A head has at most twice as many.
pub const MAX_QUERY_TEXT_LEN: usize = 128 << 10;

/// The time for any upload.
pub const FREE_TIME: Duration = Duration::from_secs(10);

/// What each megabyte of an upload adds to that.
pub const TIME_PER_MEGABYTE: Duration = Duration::from_millis(500);

/// Bytes in a PDF, which is parsed in memory.
pub const MAX_PDF_LEN: u64 = 256 << 20;

/// Objects in a PDF, with the items of its lists. Each takes about 130 bytes.
pub const MAX_PDF_OBJECTS: usize = 3 << 20;

/// PDFs that one process has in memory at a time. Others wait.
pub const MAX_OPEN_PDFS: usize = 2;

/// Bytes that a PDF's stream decompresses to, and in one tag or run of text of XML.
pub const MAX_ITEM_LEN: usize = 64 << 20;

/// Bytes in the headers of a mail, or of one of its parts.
pub const MAX_HEADERS_LEN: u64 = 256 << 10;

/// Bytes in a multipart boundary, and in the padding after it. The standard allows 70.
pub const MAX_BOUNDARY_LEN: usize = 256;

/// Bytes of a [`Spool`](crate::Spool) that stay in memory.
pub const SPOOL_MEMORY: usize = 256 << 10;

/// Bytes in the files of all of one process's spools.
pub const MAX_SPOOLED: u64 = 8 << 30;

/// The text's length is a multiple of this, as the middlebox learns it.
pub const PADDING: u64 = 256;

//! Decides whether keyword lists read a body past its depth, and keeps the bytes that they need for it.

use bb_manifest::limits::MAX_CONTENT_LEN;

use crate::limits::{BYTES_PER_CONTROL, SNIFFED_LEN};

/// What is known of a body before it reaches its depth.
pub struct Rest {
    /// Where the body's own field ends.
    start: u64,
    /// Where keyword lists stop reading.
    end: u64,
    /// How many of the body's first bytes are controls that text does not have.
    controls: u64,
    /// The last bytes before `start`, in which a keyword may begin.
    overlap: Vec<u8>,
}

impl Rest {
    pub fn new(start: u64, end: u64) -> Self {
        Self { start, end, controls: 0, overlap: Vec::new() }
    }

    /// Notes the body's next `text`, which lies at `offset`.
    pub fn follow(&mut self, offset: u64, text: &[u8]) {
        let before = |end: u64| end.saturating_sub(offset).min(text.len() as u64) as usize;
        let sniffed = &text[..before(SNIFFED_LEN)];
        self.controls += sniffed.iter().filter(|&&byte| is_binary(byte)).count() as u64;
        if self.is_text() {
            let first = self.start.saturating_sub(MAX_CONTENT_LEN as u64 - 1);
            self.overlap.extend_from_slice(&text[before(first)..]);
        }
    }

    /// If the body starts as text, returns the first bytes of its rest, and the most that the rest can have.
    pub fn begin(self) -> Option<(Vec<u8>, u64)> {
        let depth = self.end - (self.start - self.overlap.len() as u64);
        self.is_text().then_some((self.overlap, depth))
    }

    fn is_text(&self) -> bool {
        self.controls * BYTES_PER_CONTROL <= SNIFFED_LEN
    }
}

/// A "binary data byte" of the WHATWG's MIME Sniffing Standard.
fn is_binary(byte: u8) -> bool {
    byte < b' ' && !matches!(byte, b'\t' | b'\n' | 0x0c | b'\r' | 0x1b)
}

//! Escapes `:path` in the header blocks that a program sends.

use bb_fields::Hpack;
use bb_fields::http2_frame::{
    CONTINUATION, END_HEADERS, END_STREAM, FRAME_HEADER_LEN, Frame, HEADERS, frame,
};
use bb_fields::limits::MAX_HEAD_LEN;

use crate::target;

/// The largest frame that every server takes.
const FRAME_LEN: usize = 16 * 1024;

/// Past this a block is given to hyper, which refuses it.
const MAX_BLOCK_LEN: usize = 2 * MAX_HEAD_LEN;

#[derive(Default)]
pub struct HeaderBlocks {
    /// How many of the next bytes pass as they are.
    passing: usize,
    /// The frames of the open block, and the start of the next frame.
    held: Vec<u8>,
    /// Where in `held` that frame starts.
    frame_start: usize,
    block: Vec<u8>,
    hpack: Hpack,
    /// Set once a block has been rewritten. hyper's table then differs from the program's, so all later ones are too.
    is_rewriting: bool,
}

impl HeaderBlocks {
    /// What hyper is to read in place of `bytes`, unless that is the same.
    pub fn escape(&mut self, mut bytes: &[u8]) -> Option<Vec<u8>> {
        if let Some(left) = self.passing.checked_sub(bytes.len()) {
            self.passing = left;
            return None;
        }
        let mut out = Vec::with_capacity(bytes.len());
        loop {
            let passed = bytes.split_off(..self.passing.min(bytes.len())).unwrap_or_default();
            self.passing -= passed.len();
            out.extend_from_slice(passed);
            if bytes.is_empty() {
                return Some(out);
            }
            if self.read(&mut bytes, &mut out).is_none() {
                // hyper ends the connection for what is malformed.
                out.append(&mut self.held);
                self.passing = usize::MAX;
            }
        }
    }

    /// Reads a frame's header, and its payload if that is part of a block. Returns `None` at a fault.
    fn read(&mut self, bytes: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let payload_start = self.frame_start + FRAME_HEADER_LEN;
        if !self.fill(bytes, payload_start) {
            return Some(());
        }
        let header = Frame::parse(*self.held[self.frame_start..].first_chunk()?);
        let end = payload_start + header.len as usize;
        let is_open = self.frame_start > 0;
        if !is_open && header.kind != HEADERS {
            out.append(&mut self.held);
            self.passing = header.len as usize;
            return Some(());
        } else if end > MAX_BLOCK_LEN || (is_open && header.kind != CONTINUATION) {
            return None;
        } else if !self.fill(bytes, end) {
            return Some(());
        }
        self.block.extend_from_slice(header.fragment(&self.held[payload_start..])?);
        self.frame_start = end;
        if header.has(END_HEADERS) { self.end_block(out) } else { Some(()) }
    }

    /// Holds bytes until there are `len`, and says whether there are.
    fn fill(&mut self, bytes: &mut &[u8], len: usize) -> bool {
        let missing = len.saturating_sub(self.held.len()).min(bytes.len());
        self.held.extend_from_slice(bytes.split_off(..missing).unwrap_or_default());
        self.held.len() >= len
    }

    fn end_block(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let mut literals = Vec::new();
        self.hpack.decode(&std::mem::take(&mut self.block), |name, value| {
            if literals.len() > MAX_BLOCK_LEN {
                return;
            }
            if name == b":path" && value.iter().any(target::needs_escape) {
                self.is_rewriting = true;
                push_literal(name, target::escape(value).as_bytes(), &mut literals);
            } else {
                push_literal(name, value, &mut literals);
            }
        })?;
        let first = Frame::parse(*self.held.first_chunk()?);
        self.frame_start = 0;
        let held = std::mem::take(&mut self.held);
        if !self.is_rewriting || literals.is_empty() {
            out.extend(held);
            return Some(());
        }
        let last = (literals.len() - 1) / FRAME_LEN;
        for (nth, part) in literals.chunks(FRAME_LEN).enumerate() {
            let (kind, flags) =
                if nth == 0 { (HEADERS, first.flags & END_STREAM) } else { (CONTINUATION, 0) };
            let flags = if nth == last { flags | END_HEADERS } else { flags };
            out.extend(frame(kind, flags, first.stream, part));
        }
        Some(())
    }
}

/// Appends a line that uses no table and no Huffman code (RFC 7541, section 6.2.2).
fn push_literal(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.push(0);
    for text in [name, value] {
        out.push(text.len().min(0x7f) as u8);
        let mut rest = text.len().checked_sub(0x7f);
        while let Some(left) = rest {
            rest = Some(left >> 7).filter(|&more| more > 0);
            out.push(left as u8 & 0x7f | u8::from(rest.is_some()) << 7);
        }
        out.extend_from_slice(text);
    }
}

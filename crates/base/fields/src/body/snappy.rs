//! Decodes snappy, as one block or in its framing format, which both go by that name.
//!
//! The `snap` crate needs a whole block. Text must be judged before the bytes that hold it leave.

use super::Progress;
use crate::limits::MAX_SNAPPY_WINDOW;

/// How the framing format starts. No valid block does.
const IDENTIFIER: &[u8] = b"\xff\x06\0\0sNaPpY";

const CHECKSUM_LEN: usize = 4;

#[derive(Default)]
pub struct Snappy {
    expects: Part,
    /// The bytes so far of a header or a tag.
    held: Vec<u8>,
    /// The first bytes of a block, which were held in case they were the identifier.
    unread: Vec<u8>,
    /// The block's latest text.
    history: Vec<u8>,
    /// The text that the block still has to give.
    block_left: usize,
    /// In the framing format, the bytes left of the chunk.
    chunk_left: Option<usize>,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Start,
    ChunkHeader,
    Padding,
    Stored,
    BlockLen,
    Tag,
    Literal(usize),
    Copy {
        offset: usize,
        len: usize,
    },
    End,
}

impl Snappy {
    pub fn run(&mut self, input: &[u8], out: &mut [u8]) -> Progress {
        let mut all = Progress::default();
        while all.produced < out.len() {
            let mut unread = std::mem::take(&mut self.unread);
            let source = if unread.is_empty() { &input[all.taken..] } else { &unread };
            let Some(progress) = self.step(source, &mut out[all.produced..]) else {
                return Progress { is_corrupt: true, ..all };
            };
            all.produced += progress.produced;
            if unread.is_empty() {
                all.taken += progress.taken;
            } else {
                self.unread = unread.split_off(progress.taken);
            }
            if progress.is_none() {
                break;
            }
        }
        all
    }

    /// Reads one byte of a header or a tag, or gives some text. Returns `None` at a fault.
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        let in_chunk = self.chunk_left.unwrap_or(usize::MAX);
        let part = self.expects;
        let progress = match part {
            // Padding is zeros, but for a repeated identifier. Other bytes could hide text.
            Part::Padding if in_chunk >= IDENTIFIER.len() && input.first() > Some(&0) => {
                return None;
            }
            Part::Stored => Progress::copied(input, in_chunk, out),
            Part::Literal(len) => Progress::copied(input, len, out),
            Part::Copy { offset, len } => {
                let produced = len.min(offset).min(out.len());
                let source = &self.history[self.history.len() - offset..];
                Progress { taken: 0, ..Progress::copied(source, produced, out) }
            }
            _ => Progress::skipped(input.len().min(1)),
        };
        if progress.is_none() {
            return Some(progress);
        }
        if let Some(left) = self.chunk_left.as_mut().filter(|_| !matches!(part, Part::ChunkHeader))
        {
            *left = left.checked_sub(progress.taken)?;
        }
        let text = &out[..progress.produced];
        self.expects = match part {
            Part::Padding | Part::Stored if self.chunk_left == Some(0) => Part::ChunkHeader,
            Part::Padding | Part::Stored => part,
            Part::Literal(len) => self.add(text, Part::Literal(len - text.len()), len)?,
            Part::Copy { offset, len } => {
                self.add(text, Part::Copy { offset, len: len - text.len() }, len)?
            }
            _ => {
                self.held.push(input[0]);
                let Some(next) = self.parse_held()? else { return Some(progress) };
                self.held.clear();
                next
            }
        };
        Some(progress)
    }

    /// Keeps the `text` of an element that had `len` bytes left, and returns what follows it.
    fn add(&mut self, text: &[u8], rest: Part, len: usize) -> Option<Part> {
        self.block_left = self.block_left.checked_sub(text.len())?;
        if self.history.len() >= 2 * MAX_SNAPPY_WINDOW {
            self.history.drain(..MAX_SNAPPY_WINDOW);
        }
        self.history.extend_from_slice(text);
        if text.len() < len { Some(rest) } else { self.next_element() }
    }

    fn next_element(&self) -> Option<Part> {
        match (self.block_left, self.chunk_left) {
            (1.., _) => Some(Part::Tag),
            (0, None) => Some(Part::End),
            (0, Some(left)) => (left == 0).then_some(Part::ChunkHeader),
        }
    }

    /// The part after the held bytes, or `Some(None)` if they are not a whole header or tag yet.
    fn parse_held(&mut self) -> Option<Option<Part>> {
        Some(Some(match (self.expects, &self.held[..]) {
            (Part::Start, IDENTIFIER) => Part::ChunkHeader,
            (Part::Start, held) if IDENTIFIER.starts_with(held) => return Some(None),
            (Part::Start, held) => {
                self.unread = held.into();
                Part::BlockLen
            }
            (Part::ChunkHeader, [0x80..=0xff, len @ ..]) if len.len() == 3 => {
                self.chunk_left = Some(little_endian(len));
                if len == [0; 3] { Part::ChunkHeader } else { Part::Padding }
            }
            (Part::ChunkHeader, &[kind @ (0 | 1), a, b, c, _, _, _, _]) => {
                let len = little_endian(&[a, b, c]).checked_sub(CHECKSUM_LEN)?;
                self.chunk_left = Some(len);
                match (kind, len) {
                    (0, _) => Part::BlockLen,
                    (_, 0) => Part::ChunkHeader,
                    _ => Part::Stored,
                }
            }
            (Part::ChunkHeader, [0 | 1 | 0x80..=0xff, ..]) => return Some(None),
            (Part::BlockLen, held @ [.., 0x80..=0xff]) if held.len() < 5 => return Some(None),
            (Part::BlockLen, held @ [.., 0..=0x7f]) => {
                let len = held.iter().rfold(0, |len, byte| len << 7 | u64::from(byte & 0x7f));
                self.block_left = len.try_into().ok()?;
                self.history.clear();
                self.next_element()?
            }
            (Part::Tag, [tag, more @ ..]) => {
                let Some(part) = element(*tag, more) else { return Some(None) };
                let reach = 1..=self.history.len().min(MAX_SNAPPY_WINDOW);
                if matches!(part, Part::Copy { offset, .. } if !reach.contains(&offset)) {
                    return None;
                }
                part
            }
            _ => return None,
        }))
    }
}

/// The literal or the copy that a `tag` starts, once it has enough `more` bytes.
fn element(tag: u8, more: &[u8]) -> Option<Part> {
    let (high, value) = (usize::from(tag >> 2), little_endian(more));
    let (needed, part) = match tag & 3 {
        0 if high < 60 => (0, Part::Literal(high + 1)),
        0 => (high - 59, Part::Literal(value.saturating_add(1))),
        1 => (1, Part::Copy { offset: high >> 3 << 8 | value, len: 4 + (high & 7) }),
        2 => (2, Part::Copy { offset: value, len: high + 1 }),
        _ => (4, Part::Copy { offset: value, len: high + 1 }),
    };
    (more.len() == needed).then_some(part)
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte))
}

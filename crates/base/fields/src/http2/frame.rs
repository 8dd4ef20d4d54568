//! The header of an HTTP/2 frame, with its types and flags (RFC 9113, sections 4.1 and 6).

#![allow(missing_docs, reason = "the names are the RFC's")]

use crate::{FramePart, FrameSummary};

pub const FRAME_HEADER_LEN: usize = 9;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY_FRAME: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
pub const PADDED: u8 = 0x08;
pub const PRIORITY: u8 = 0x20;

#[derive(Clone, Copy)]
pub struct Frame {
    pub len: u64,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

/// Encodes a whole frame: its header, and then `payload`.
pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

impl Frame {
    pub fn parse([l0, l1, l2, kind, flags, s0, s1, s2, s3]: [u8; FRAME_HEADER_LEN]) -> Self {
        let len = u32::from_be_bytes([0, l0, l1, l2]).into();
        Self { len, kind, flags, stream: u32::from_be_bytes([s0 & 0x7f, s1, s2, s3]) }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The numbers of a frame whose payload starts with `start`.
    pub(crate) fn summaries(self, start: &[u8]) -> impl Iterator<Item = FrameSummary> {
        let word = |at: usize| start.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
        let weight = |at: usize| start.get(at).map(|&weight| (FramePart::Priority, weight.into()));
        let own = match self.kind {
            HEADERS if self.has(PRIORITY) => weight(4 + usize::from(self.has(PADDED))),
            PRIORITY_FRAME => weight(4),
            RST_STREAM => Some(FramePart::ErrorCode).zip(word(0)),
            GOAWAY => Some(FramePart::ErrorCode).zip(word(4)),
            WINDOW_UPDATE => {
                Some(FramePart::Window).zip(word(0).map(|word| word & (u32::MAX >> 1)))
            }
            _ => None,
        };
        let settings = if self.kind == SETTINGS { start.as_chunks().0 } else { &[] };
        let settings = settings.iter().map(|&[high, low, a, b, c, d]| {
            Some((
                FramePart::Setting(u16::from_be_bytes([high, low])),
                u32::from_be_bytes([a, b, c, d]),
            ))
        });
        let kind = Some((FramePart::Type, self.kind.into()));
        [own]
            .into_iter()
            .chain(settings)
            .map(move |part| FrameSummary { message: None, parts: [kind, part] })
    }

    /// A frame's payload without its padding, priority or promised stream.
    pub fn fragment(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.kind != CONTINUATION && self.has(PADDED) {
            let padding = usize::from(*payload.split_off_first()?);
            payload = payload.get(..payload.len().checked_sub(padding)?)?;
        }
        match self.kind {
            HEADERS if self.has(PRIORITY) => payload.get(5..),
            PUSH_PROMISE => payload.get(4..),
            _ => Some(payload),
        }
    }
}

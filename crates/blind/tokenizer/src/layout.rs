use std::ops::Range;

use bb_manifest::{Piece, Shape, TOKEN_LEN};

use crate::padded::Windows;

/// The offsets at which a piece's tokens can lie. They follow from the piece's place in its
/// field, so window tokens need no offsets on the wire, and delimiter tokens one bit per byte.
#[derive(Clone, Debug)]
pub struct Layout {
    shape: Shape,
    starts: Range<u64>,
    padded: Option<Windows>,
}

impl Layout {
    /// The layout of `piece` in a lane of this shape. `tagged` says whether the lane tags it elsewhere.
    pub fn of(shape: Shape, piece: &Piece, tagged: bool) -> Self {
        let reach = TOKEN_LEN as u64 - 1;
        // A token that ends a word is known only from the byte after it.
        let lateness = u64::from(shape == Shape::Delimited);
        let padded = match shape {
            Shape::Padded { width, stride } => Some(Windows::of(width, stride, piece, tagged)),
            _ => None,
        };
        Self {
            shape,
            starts: piece.offset.saturating_sub(reach + lateness)
                ..piece.end().saturating_sub(reach),
            padded,
        }
    }

    pub(crate) fn first(&self) -> u64 {
        self.starts.start
    }

    fn width(&self) -> usize {
        (self.starts.end - self.starts.start) as usize
    }

    /// Bytes in the piece's bitmap.
    pub fn bitmap_len(&self) -> usize {
        match self.shape {
            Shape::Window | Shape::Padded { .. } => 0,
            Shape::Urls { .. } => size_of::<u16>(),
            Shape::Delimited => self.width().div_ceil(8),
        }
    }

    /// How many tokens the piece has, or `None` if `bitmap` is not one of this layout's.
    pub fn token_count(&self, bitmap: &[u8]) -> Option<usize> {
        if bitmap.len() != self.bitmap_len() {
            return None;
        }
        match (self.shape, bitmap) {
            (Shape::Delimited, _) => {}
            (Shape::Urls { labels, path_len }, &[low, high]) => {
                let count = usize::from(u16::from_le_bytes([low, high]));
                return (count <= usize::from(labels) * usize::from(path_len)).then_some(count);
            }
            _ => return Some(self.padded.as_ref().map_or(self.width(), Windows::count)),
        }
        let spare_bits = (bitmap.len() * 8 - self.width()) as u32;
        let fits = bitmap.last().is_none_or(|last| last.leading_zeros() >= spare_bits);
        fits.then(|| bitmap.iter().map(|byte| byte.count_ones() as usize).sum())
    }

    /// Finds the offsets of tokens by their index.
    pub fn offsets<'a>(&'a self, bitmap: &'a [u8]) -> Offsets<'a> {
        Offsets { layout: self, bitmap, offset: self.starts.start, passed: 0 }
    }
}

/// A forward-only cursor over a piece's tokens.
#[derive(Debug)]
pub struct Offsets<'a> {
    layout: &'a Layout,
    bitmap: &'a [u8],
    offset: u64,
    passed: usize,
}

impl Offsets<'_> {
    /// The [offset](bb_manifest::Hit::offset) of the `nth` token. `nth` must not fall between calls.
    pub fn of(&mut self, nth: usize) -> u64 {
        match self.layout {
            Layout { padded: Some(windows), .. } => return windows.end_of(nth),
            Layout { shape: Shape::Urls { .. }, .. } => return 0,
            _ => {}
        }
        while let Some((&byte, rest)) = self.bitmap.split_first() {
            let here = byte.count_ones() as usize;
            if nth < self.passed + here {
                let remaining = (self.passed..nth).fold(byte, |bits, _| bits & (bits - 1));
                return self.offset + u64::from(remaining.trailing_zeros());
            }
            (self.bitmap, self.offset, self.passed) = (rest, self.offset + 8, self.passed + here);
        }
        // With no bitmap, every offset has a token.
        self.offset + (nth - self.passed) as u64
    }
}

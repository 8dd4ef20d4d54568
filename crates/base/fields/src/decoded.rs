use std::ops::Range;

use bb_manifest::{Buffer, Piece, Step};

use crate::FrameSummary;

/// Decoded steps of one direction, with the text of their pieces.
#[derive(Default)]
pub struct Decoded {
    pub(crate) steps: Vec<(Step, Range<usize>)>,
    pub(crate) text: Vec<u8>,
    /// The frames whose numbers have come with these steps.
    pub frames: Vec<FrameSummary>,
}

impl Decoded {
    /// Each step, and its text if it is a piece.
    pub fn iter(&self) -> impl Iterator<Item = (Step, &[u8])> {
        self.steps.iter().map(|(step, range)| (*step, &self.text[range.clone()]))
    }

    /// Forgets everything, and keeps the memory.
    pub fn clear(&mut self) {
        self.steps.clear();
        self.text.clear();
        self.frames.clear();
    }

    pub(crate) fn text_len(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub(crate) fn mark(&mut self, step: Step) {
        self.steps.push((step, 0..0));
    }

    pub(crate) fn insert(&mut self, place: usize, piece: Piece, text: &[u8]) {
        let start = self.text.len();
        self.text.extend_from_slice(text);
        self.steps.insert(place, (Step::Piece(piece), start..self.text.len()));
    }

    /// Adds text to a message's field, in the last piece if that is the same field's.
    pub(crate) fn extend(
        &mut self,
        message: u64,
        buffer: Buffer,
        offset: u64,
        text: &[u8],
        closes: bool,
    ) {
        let piece = Piece::new(Some(message), buffer, offset, text.len(), closes);
        match self.steps.last_mut() {
            Some((Step::Piece(last), range))
                if (last.message, last.buffer, last.closes) == (piece.message, buffer, false)
                    && range.end == self.text.len()
                    && (last.copy_of.is_none() || text.is_empty()) =>
            {
                self.text.extend_from_slice(text);
                (range.end, last.len, last.closes) =
                    (self.text.len(), last.len + piece.len, closes);
            }
            _ if text.is_empty() && !closes => {}
            _ => self.insert(self.steps.len(), piece, text),
        }
    }
}

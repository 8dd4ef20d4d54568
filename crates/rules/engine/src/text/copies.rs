//! Spares a body the prefilter's pass where it is a copy of the raw stream, which has just had it.

use std::ops::Range;

use bb_manifest::Piece;

/// The most hits that are kept of one raw piece. Past it the body is searched by itself.
const MAX_HITS: usize = 4096;

/// What the prefilter found in the raw stream's last piece.
#[derive(Default)]
pub struct RawHits {
    /// The piece's offsets. Empty if its hits were too many.
    piece: Range<u64>,
    /// The number and the offsets of each keyword that ends in the piece.
    hits: Vec<(usize, Range<u64>)>,
}

/// The part of the raw stream that a field's latest bytes are a copy of.
#[derive(Default)]
pub struct Copied(Range<u64>);

impl RawHits {
    pub fn begin(&mut self, piece: &Piece) {
        self.piece = piece.offset..piece.end();
        self.hits.clear();
    }

    pub fn push(&mut self, keyword: usize, offsets: Range<u64>) {
        if self.hits.len() < MAX_HITS {
            self.hits.push((keyword, offsets));
        } else {
            self.piece = 0..0;
        }
    }
}

impl Copied {
    /// Follows a field's next piece. If `raw` covers it, returns the offset in the field at which the
    /// copy begins, and the number and start of each keyword that lies in the copy and ends in `piece`.
    pub fn follow<'a>(
        &mut self,
        piece: &Piece,
        raw: &'a RawHits,
    ) -> Option<(u64, impl Iterator<Item = (usize, u64)> + use<'a>)> {
        let before = std::mem::take(&mut self.0);
        let start = piece.copy_of?;
        let end = start + u64::from(piece.len);
        let first = if before.end == start { before.start } else { start };
        self.0 = first..end;

        let in_field = piece.offset - (start - first);
        let is_new = move |at: &Range<u64>| at.start >= first && at.end > start && at.end <= end;
        let hits = raw.hits.iter().filter(move |(_, at)| is_new(at));
        let hits = hits.map(move |(keyword, at)| (*keyword, in_field + (at.start - first)));
        (raw.piece.start <= start && end <= raw.piece.end).then_some((in_field, hits))
    }
}

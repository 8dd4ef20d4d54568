//! Windows over a folded field with markers before and after it. Each is identified by where it ends.

use std::ops::Range;

use bb_manifest::{Piece, TOKEN_LEN, Token};

use crate::TAIL_LEN;

/// The marker before a field's first byte. Folded text has no capital letter, so no byte can fake it.
pub const START: u8 = b'S';

/// The marker after a field's last byte.
pub const END: u8 = b'E';

/// The windows that one piece completes.
///
/// Windows that reach outside the piece are all cut, and those inside it at the stride. So no join of
/// two pieces, or of a piece and its copy in the raw stream, leaves a gap longer than the stride.
#[derive(Clone, Debug)]
pub struct Windows {
    width: usize,
    stride: usize,
    offset: u64,
    /// The ends of the windows that start before the piece, counted from its start.
    leading: Range<usize>,
    inside: Range<usize>,
    trailing: Range<usize>,
}

impl Windows {
    /// The windows of `piece`. Those inside it are left out if it `is_tagged` elsewhere.
    pub fn of(width: u8, stride: u8, piece: &Piece, is_tagged: bool) -> Self {
        let (width, past) = (usize::from(width), piece.len as usize + 1);
        Self {
            width,
            stride: stride.into(),
            offset: piece.offset,
            leading: 1..width.min(past),
            inside: width..if is_tagged { width } else { past.max(width) },
            trailing: past..if piece.closes { past + width - 1 } else { past },
        }
    }

    /// The number of windows.
    pub fn count(&self) -> usize {
        self.leading.len() + self.inside.len().div_ceil(self.stride) + self.trailing.len()
    }

    /// Where the `nth` window ends in the field.
    pub fn end_of(&self, nth: usize) -> u64 {
        let before_trailing = self.count() - self.trailing.len();
        let end = match nth.checked_sub(self.leading.len()) {
            None => self.leading.start + nth,
            Some(nth_inside) if nth < before_trailing => {
                self.inside.start + nth_inside * self.stride
            }
            Some(_) => self.trailing.start + nth - before_trailing,
        };
        self.offset + end as u64
    }

    /// Cuts the windows from `joined`: the [`TAIL_LEN`] bytes before the piece, the piece, and as many end markers.
    pub(crate) fn cut(&self, joined: &[u8], tokens: &mut Vec<Token>) {
        if self.width > TOKEN_LEN {
            let inside = self.inside.clone().step_by(self.stride);
            let ends = self.leading.clone().chain(inside).chain(self.trailing.clone());
            let windows = ends.map(|end| &joined[TAIL_LEN + end - self.width..][..self.width]);
            return tokens.extend(windows.map(token));
        }
        let spare_bits = 8 * (TOKEN_LEN - self.width);
        let cut = move |text: &[u8]| {
            let eight = text.first_chunk().expect("markers follow the piece");
            (u64::from_le_bytes(*eight) >> spare_bits).to_le_bytes()
        };
        for (ends, stride) in [(&self.leading, 1), (&self.inside, self.stride), (&self.trailing, 1)]
        {
            let text = &joined[TAIL_LEN - TOKEN_LEN + ends.start..][..ends.len() + TOKEN_LEN - 1];
            match stride {
                // Eight at a time need one bounds check.
                1 => {
                    let first = tokens.len();
                    tokens.resize(first + ends.len(), Token::default());
                    let (eights, rest) = tokens[first..].as_chunks_mut::<8>();
                    for (nth, tokens) in eights.iter_mut().enumerate() {
                        let text = &text[8 * nth..][..15];
                        *tokens = std::array::from_fn(|at| cut(&text[at..]));
                    }
                    let text = &text[8 * eights.len()..];
                    rest.iter_mut().enumerate().for_each(|(at, token)| *token = cut(&text[at..]));
                }
                _ => tokens
                    .extend((0..ends.len().div_ceil(stride)).map(|nth| cut(&text[nth * stride..]))),
            }
        }
    }
}

/// `text` in lower case, with `markers` before it if it is `at_start`, and likewise after it.
pub fn marked(text: &[u8], at_start: bool, at_end: bool, markers: usize) -> Vec<u8> {
    let (before, after) =
        (vec![START; markers * usize::from(at_start)], vec![END; markers * usize::from(at_end)]);
    [before, text.to_ascii_lowercase(), after].concat()
}

/// The token of one window of [`marked`] text.
///
/// A window of over 8 bytes is hashed to fit. Two windows with one token cost only a needless ask.
#[inline]
pub fn token(window: &[u8]) -> Token {
    /// An odd number with well mixed bits: 2^64 divided by the golden ratio.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    match (window.first_chunk(), window.last_chunk()) {
        (Some(&first), Some(&last)) if window.len() > TOKEN_LEN => {
            let spread = u64::from(u32::from_le_bytes(last)).wrapping_mul(MULTIPLIER);
            (u64::from_le_bytes(first) ^ spread).to_le_bytes()
        }
        _ => std::array::from_fn(|at| window.get(at).copied().unwrap_or(0)),
    }
}

#[cfg(test)]
mod tests {
    use bb_manifest::{Buffer, Shape};

    use super::*;
    use crate::{Tokenizer, Tokens};

    #[test]
    fn at_every_split_each_window_is_its_text_and_no_gap_exceeds_the_stride() {
        let text = b"The Quick brown fox jumps over it";
        for (width, stride) in [(4, 1), (6, 1), (6, 2), (8, 4), (12, 1), (12, 13)] {
            let whole = marked(text, true, true, usize::from(width) - 1);
            for split in 1..=text.len() {
                let (mut tokenizer, mut tokens) =
                    (Tokenizer::new(Shape::Padded { width, stride }, true), Tokens::default());
                let mut ends = vec![0];
                for (nth, part) in text.chunks(split).chain([&[][..]]).enumerate() {
                    let offset = (nth * split).min(text.len()) as u64;
                    let piece =
                        Piece::new(Some(0), Buffer::Body, offset, part.len(), part.is_empty());
                    let windows = Windows::of(width, stride, &piece, false);
                    tokenizer.cut(part, piece.closes, &mut tokens);
                    assert_eq!(tokens.texts.len(), windows.count());
                    for (nth, cut) in tokens.texts.iter().enumerate() {
                        ends.push(windows.end_of(nth) as usize);
                        assert_eq!(*cut, token(&whole[ends[ends.len() - 1] - 1..][..width.into()]));
                    }
                }
                assert_eq!(ends[ends.len() - 1], text.len() + usize::from(width) - 1);
                assert!(
                    ends.windows(2).all(|pair| (1..=stride.into()).contains(&(pair[1] - pair[0])))
                );
            }
        }
    }
}

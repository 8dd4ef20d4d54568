//! Cuts fields into tokens, and keywords into the fragments that those tokens can hit.
//!
//! The tokens of a field depend on its bytes alone, never on how it was split into pieces. Only a
//! [`padded`] lane with a stride cuts a few more where pieces meet.

mod cover;
mod layout;
pub mod listed;
pub mod padded;

use bb_manifest::{Buffer, Piece, Shape, TOKEN_LEN, Token, limits};

pub use cover::{Cover, cover};
pub use layout::{Layout, Offsets};

/// The bytes before a piece that its first token can reach back to.
const TAIL_LEN: usize = *limits::WINDOW_WIDTH.end() as usize;

/// The tokens that one piece of a field completes.
#[derive(Default)]
pub struct Tokens {
    /// The tokens, in the order of their offsets.
    pub texts: Vec<Token>,
    /// For [`Shape::Delimited`], which of the [`Layout`]'s offsets have a token: one bit each,
    /// lowest first. For [`Shape::Urls`], how many tokens there are.
    pub bitmap: Vec<u8>,
    /// The field's last bytes and the piece, joined and folded.
    joined: Vec<u8>,
}

/// Cuts one field for one lane.
pub struct Tokenizer {
    shape: Shape,
    fold: bool,
    len: u64,
    /// The field's last bytes, right-aligned.
    tail: [u8; TAIL_LEN],
    /// How many bytes of a word precede the next token's start, modulo the token's length.
    word_phase: usize,
    /// Whether the last token is to be cut only if a word ends with it.
    undecided: bool,
}

impl Tokenizer {
    /// Starts a field.
    pub fn new(shape: Shape, fold: bool) -> Self {
        Self {
            shape,
            fold,
            len: 0,
            tail: [padded::START; TAIL_LEN],
            word_phase: 0,
            undecided: false,
        }
    }

    /// Replaces `tokens` with those that the field's next `bytes` complete.
    pub fn cut(&mut self, bytes: &[u8], closes: bool, tokens: &mut Tokens) {
        let piece = Piece::new(None, Buffer::Raw, self.len, bytes.len(), closes);
        self.cut_piece(bytes, &piece, false, tokens);
    }

    /// Like [`cut`](Self::cut), for a `piece`. A padded lane leaves out the windows inside the
    /// piece if it `is_tagged` elsewhere.
    pub fn cut_piece(&mut self, bytes: &[u8], piece: &Piece, is_tagged: bool, tokens: &mut Tokens) {
        let layout = Layout::of(self.shape, piece, is_tagged);
        let kept = (self.len - layout.first()) as usize;

        let Tokens { texts, bitmap, joined } = tokens;
        joined.clear();
        joined.extend_from_slice(&self.tail);
        match self.fold {
            true => joined.extend(bytes.iter().map(u8::to_ascii_lowercase)),
            false => joined.extend_from_slice(bytes),
        }
        self.tail.copy_from_slice(&joined[bytes.len()..]);
        self.len = piece.end();
        texts.clear();
        bitmap.clear();
        bitmap.resize(layout.bitmap_len(), 0);
        let text = &joined[TAIL_LEN - kept..];
        match self.shape {
            Shape::Window => texts.extend(text.array_windows().copied()),
            Shape::Delimited => {
                self.cut_at_words(text, kept == TOKEN_LEN, piece.closes, texts, bitmap)
            }
            Shape::Padded { width, stride } => {
                joined.extend([padded::END; TAIL_LEN]);
                padded::Windows::of(width, stride, piece, is_tagged).cut(joined, texts);
            }
            Shape::Urls { labels, path_len } => {
                bb_manifest::forms_of_url(bytes, labels, path_len, |form| {
                    texts.push(listed::token(form))
                });
                bitmap.copy_from_slice(&(texts.len() as u16).to_le_bytes());
            }
        }
    }

    /// Cuts delimiter tokens. If `resumes`, the last piece already covered `text`'s first window.
    fn cut_at_words(
        &mut self,
        text: &[u8],
        resumes: bool,
        closes: bool,
        texts: &mut Vec<Token>,
        bitmap: &mut [u8],
    ) {
        for (at, window) in text.array_windows::<TOKEN_LEN>().enumerate() {
            let mut wanted = false;
            if at > 0 || !resumes {
                let starts_with_delimiter = is_delimiter(window[0]);
                wanted = self.word_phase == 0
                    || starts_with_delimiter
                    || is_delimiter(window[TOKEN_LEN - 1]);
                self.undecided = !wanted;
                self.word_phase =
                    if starts_with_delimiter { 0 } else { (self.word_phase + 1) % TOKEN_LEN };
            }
            let ends_word = text.get(at + TOKEN_LEN).map_or(closes, |&next| is_delimiter(next));
            if wanted || (self.undecided && ends_word) {
                texts.push(*window);
                bitmap[at / 8] |= 1 << (at % 8);
            }
        }
    }
}

/// Bytes above ASCII count as letters, so that a UTF-8 word stays whole.
fn is_delimiter(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric()
}

/// The tokens of `pieces` as one field, with their offsets.
fn tokens_of(shape: Shape, fold: bool, pieces: &[&[u8]], closes: bool) -> Vec<(u64, Token)> {
    let (mut tokenizer, mut tokens) = (Tokenizer::new(shape, fold), Tokens::default());
    let mut found = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        let place = Piece::new(None, Buffer::Raw, tokenizer.len, piece.len(), false);
        let layout = Layout::of(shape, &place, false);
        tokenizer.cut(piece, closes && index + 1 == pieces.len(), &mut tokens);
        let mut offsets = layout.offsets(&tokens.bitmap);
        found.extend(tokens.texts.iter().enumerate().map(|(nth, &text)| (offsets.of(nth), text)));
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn naive(shape: Shape, fold: bool, text: &[u8]) -> Vec<(u64, Token)> {
        let text = if fold { text.to_ascii_lowercase() } else { text.to_vec() };
        let edge = |at: usize| {
            at == 0 || at == text.len() || is_delimiter(text[at - 1]) || is_delimiter(text[at])
        };
        let into_word =
            |at: usize| text[..at].iter().rev().take_while(|&&b| !is_delimiter(b)).count();
        let is_cut = |at| edge(at) || edge(at + 8) || into_word(at) % 8 == 0;
        (0..text.len().saturating_sub(7))
            .filter(|&at| shape == Shape::Window || is_cut(at))
            .map(|at| (at as u64, text[at..at + 8].try_into().unwrap()))
            .collect()
    }

    #[test]
    fn delimiter_tokens_skip_the_insides_of_words() {
        let tokens = tokens_of(Shape::Delimited, true, &[b"Maliciously done"], true);
        let texts: Vec<_> =
            tokens.iter().map(|(at, t)| (*at, str::from_utf8(t).unwrap())).collect();
        assert_eq!(texts, [(0, "maliciou"), (3, "iciously"), (4, "ciously "), (8, "sly done")]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default()
        })]

        #[test]
        fn tokens_do_not_depend_on_the_split(
            pieces in prop::collection::vec("[a-fA-Fé .]{0,14}", 1..8),
            fold: bool,
            shape in prop_oneof![Just(Shape::Window), Just(Shape::Delimited)],
        ) {
            let pieces: Vec<&[u8]> = pieces.iter().map(|piece| piece.as_bytes()).collect();
            prop_assert_eq!(tokens_of(shape, fold, &pieces, true), naive(shape, fold, &pieces.concat()));
        }

        #[test]
        fn a_cover_spans_its_keyword_and_is_cut_where_it_says(
            before in "[a-h ]{0,12}", keyword in "[a-h./]{8,30}", after in "[a-h ]{0,3}",
        ) {
            let cover = cover(Shape::Delimited, keyword.as_bytes()).unwrap();
            let starts: Vec<usize> = cover.fragments.iter().map(|&(at, _)| at as usize).collect();
            prop_assert_eq!((starts[0], starts[starts.len() - 1]), (0, keyword.len() - 8));
            prop_assert!(starts.windows(2).all(|pair| pair[1] - pair[0] <= 8));

            let (before, after) =
                if cover.anywhere { (before, String::new()) } else { (before + " ", format!(" {after}")) };
            let pieces = [before.as_bytes(), keyword.as_bytes(), after.as_bytes()];
            let tokens = tokens_of(Shape::Delimited, false, &pieces, false);
            for (at, text) in cover.fragments {
                prop_assert!(tokens.contains(&(before.len() as u64 + u64::from(at), text)));
            }
        }
    }
}

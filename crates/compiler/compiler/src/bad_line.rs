use std::ops::Range;

use bb_rule::Place;

/// A line that is not a well-formed rule, list entry or setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct BadLine {
    /// The file and line number.
    pub place: Place,
    /// What is wrong, and what to do.
    pub cause: String,
    /// The line, with any that continue it. Empty if it is a secret.
    pub text: String,
    /// The bytes of `text` that are at fault.
    pub span: Range<usize>,
}

impl BadLine {
    /// A line that looks right may have a character that no editor shows, so the cause then names that.
    pub(crate) fn new(place: Place, mut cause: String, text: &str, mut span: Range<usize>) -> Self {
        let is_invisible = |letter: char| {
            !letter.is_ascii_whitespace()
                && (letter.is_whitespace()
                    || letter.is_control()
                    || bb_extract::without_invisible(&letter.to_string()).is_empty())
        };
        if let Some((at, letter)) = text.char_indices().find(|&(_, letter)| is_invisible(letter)) {
            let named = format!("the line has the invisible character U+{:04X}", u32::from(letter));
            if span.contains(&at) {
                (cause, span) = (format!("{named}; type it anew"), at..at + letter.len_utf8());
            } else {
                cause = format!("{cause} ({named})");
            }
        }
        Self { place, cause, text: text.into(), span }
    }
}

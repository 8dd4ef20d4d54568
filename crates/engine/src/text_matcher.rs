use std::collections::HashMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError};
use bb_manifest::{Buffer, Direction, Piece};

use crate::{Occurrence, Program};

/// A program's keywords, indexed for searching text. All connections share one.
pub struct TextIndex {
    /// For exact and for folded case: a searcher, and the program's number for each pattern.
    searchers: [(AhoCorasick, Vec<usize>); 2],
    longest: usize,
}

impl TextIndex {
    /// Indexes the keywords of `program`.
    pub fn new(program: &Program) -> Result<Self, BuildError> {
        let searcher = |fold: bool| {
            let keywords =
                program.keywords.iter().enumerate().filter(|(_, keyword)| keyword.fold == fold);
            let (numbers, texts): (Vec<_>, Vec<_>) =
                keywords.map(|(n, keyword)| (n, &keyword.text)).unzip();
            Ok((AhoCorasick::builder().ascii_case_insensitive(fold).build(texts)?, numbers))
        };
        let longest = program.keywords.iter().map(|keyword| keyword.text.len()).max().unwrap_or(0);
        Ok(Self { searchers: [searcher(false)?, searcher(true)?], longest })
    }
}

/// Finds keywords in the text of one connection's fields.
pub struct TextMatcher {
    index: Arc<TextIndex>,
    /// The last bytes of each open field, where a keyword may have begun.
    tails: HashMap<(Direction, Option<u64>, Buffer), Vec<u8>>,
}

impl TextMatcher {
    /// Starts a connection.
    pub fn new(index: Arc<TextIndex>) -> Self {
        Self { index, tails: HashMap::new() }
    }

    /// The occurrences that end in `piece`, whose bytes are `text`.
    pub fn find(&mut self, direction: Direction, piece: &Piece, text: &[u8]) -> Vec<Occurrence> {
        let field = (direction, piece.message, piece.buffer);
        let mut joined = self.tails.remove(&field).unwrap_or_default();
        let old = joined.len();
        joined.extend_from_slice(text);

        let mut occurrences = Vec::new();
        for (searcher, numbers) in &self.index.searchers {
            let matches = searcher.find_overlapping_iter(&joined).filter(|found| found.end() > old);
            occurrences.extend(matches.map(|found| Occurrence {
                keyword: numbers[found.pattern()],
                start: piece.offset - old as u64 + found.start() as u64,
            }));
        }
        if !piece.closes {
            self.tails
                .insert(field, joined[joined.len().saturating_sub(self.index.longest)..].to_vec());
        }
        occurrences
    }
}

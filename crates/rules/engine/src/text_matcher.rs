use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError};
use bb_manifest::{Buffer, Direction, Field, Piece};
use foldhash::HashMap;

use crate::{Occurrence, Program};

/// A program's keywords, indexed for searching text. All connections share one.
pub struct TextIndex(HashMap<Field, Searchers>);

/// The searchers for one field's keywords. In other fields, a short keyword would cause needless hits.
struct Searchers {
    /// For exact and for folded case: a searcher, and the program's number for each pattern.
    cases: Vec<(AhoCorasick, Vec<usize>)>,
    longest: usize,
}

impl TextIndex {
    /// Indexes the keywords of `program`.
    pub fn new(program: &Program) -> Result<Self, BuildError> {
        let mut used = HashMap::<Field, Vec<usize>>::default();
        program
            .uses
            .keys()
            .for_each(|&(field, keyword)| used.entry(field).or_default().push(keyword));
        let searchers = |(field, mut numbers): (Field, Vec<usize>)| {
            numbers.sort_unstable();
            let mut cases = Vec::new();
            for fold in [false, true] {
                let own = Vec::from_iter(
                    numbers.iter().copied().filter(|&number| program.keywords[number].fold == fold),
                );
                let texts = own.iter().map(|&number| &program.keywords[number].text);
                if !own.is_empty() {
                    cases.push((
                        AhoCorasick::builder()
                            .ascii_case_insensitive(fold)
                            .dense_depth(3)
                            .build(texts)?,
                        own,
                    ));
                }
            }
            let longest = numbers
                .iter()
                .map(|&number| program.keywords[number].text.len())
                .max()
                .unwrap_or(0);
            Ok((field, Searchers { cases, longest }))
        };
        used.into_iter().map(searchers).collect::<Result<_, _>>().map(Self)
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
        Self { index, tails: HashMap::default() }
    }

    /// The occurrences that end in `piece`, whose bytes are `text`.
    pub fn find(&mut self, direction: Direction, piece: &Piece, text: &[u8]) -> Vec<Occurrence> {
        let Some(searchers) = self.index.0.get(&Field { direction, buffer: piece.buffer }) else {
            return Vec::new();
        };
        let field = (direction, piece.message, piece.buffer);
        let mut joined = self.tails.remove(&field).unwrap_or_default();
        let old = joined.len();
        joined.extend_from_slice(text);

        let mut occurrences = Vec::new();
        for (searcher, numbers) in &searchers.cases {
            let matches = searcher.find_overlapping_iter(&joined).filter(|found| found.end() > old);
            occurrences.extend(matches.map(|found| Occurrence {
                keyword: numbers[found.pattern()],
                start: piece.offset - old as u64 + found.start() as u64,
            }));
        }
        if !piece.closes {
            self.tails
                .insert(field, joined[joined.len().saturating_sub(searchers.longest)..].to_vec());
        }
        occurrences
    }
}

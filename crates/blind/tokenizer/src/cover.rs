use std::collections::BTreeSet;

use bb_manifest::{Shape, TOKEN_LEN, Token};

use crate::tokens_of;

/// Tokens that together hold every byte of a keyword.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cover {
    /// Each token and its offset in the keyword, in order.
    pub fragments: Vec<(u32, Token)>,
    /// Whether the fragments are cut wherever the keyword stands. If not, they are sure to be cut
    /// only where it is not part of a longer word.
    pub anywhere: bool,
}

/// The fewest fragments that cover `keyword`, or `None` if it is shorter than a token.
pub fn cover(shape: Shape, keyword: &[u8]) -> Option<Cover> {
    let starts_after = |letters: usize, closes: bool| -> BTreeSet<usize> {
        let tokens = tokens_of(shape, false, &[&[b'a'; TOKEN_LEN][..letters], keyword], closes);
        tokens.iter().filter_map(|&(offset, _)| (offset as usize).checked_sub(letters)).collect()
    };
    // Only the length of the word before a keyword changes which of its tokens are cut.
    let always =
        (0..TOKEN_LEN).map(|letters| starts_after(letters, false)).reduce(|a, b| &a & &b)?;
    match chain(keyword, &always) {
        Some(fragments) => Some(Cover { fragments, anywhere: true }),
        None => Some(Cover { fragments: chain(keyword, &starts_after(0, true))?, anywhere: false }),
    }
}

fn chain(keyword: &[u8], starts: &BTreeSet<usize>) -> Option<Vec<(u32, Token)>> {
    let mut fragments = Vec::new();
    let mut covered = 0;
    loop {
        let start = *starts.range(..=covered).next_back()?;
        if start + TOKEN_LEN <= covered {
            return None;
        }
        fragments.push((start as u32, *keyword[start..].first_chunk()?));
        covered = start + TOKEN_LEN;
        if covered == keyword.len() {
            return Some(fragments);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_papers_example_has_two_fragments() {
        let fragments = vec![(0, *b"maliciou"), (3, *b"iciously")];
        let window = cover(Shape::Window, b"maliciously");
        assert_eq!(window, Some(Cover { fragments: fragments.clone(), anywhere: true }));
        let expected = Cover { fragments, anywhere: false };
        assert_eq!(cover(Shape::Delimited, b"maliciously"), Some(expected));
        assert!(cover(Shape::Delimited, b"/login.php?").unwrap().anywhere);
        assert_eq!(cover(Shape::Window, b"seven77"), None);
    }
}

//! A short piece of the text that a rule has matched, which an endpoint keeps for its own user.

use std::ops::Range;

use bb_manifest::Direction;
use bb_rule::{Content, Rule};

use crate::buffer_tests;
use crate::needle::Needle;
use crate::{Program, Scope, View, limits};

/// A masked match of this many letters and digits or more keeps its last four, by which its owner knows it.
const MIN_LEN_FOR_HINT: usize = 12;
const HINT_LEN: usize = 4;

/// The text at one match.
pub struct Excerpt {
    /// The index of the rule that has matched.
    pub rule: usize,
    /// The direction of the match.
    pub direction: Direction,
    /// The message of the match, as its finding has it.
    pub message: Scope,
    /// The match with the text around it, or for [a rule on leaks](Rule::is_about_leaks) the masked match alone.
    pub text: String,
}

/// The text at the first match of a clause's pattern, or else at its longest content, if that is still held.
pub fn text_of(view: &View<'_>, program: &Program, clause: usize) -> Option<String> {
    let clause = &program.clauses[clause];
    let variant = program.variant(clause);
    let patterns = clause.regexes.of(&variant.buffer_tests);
    let at_pattern = variant.buffer_tests.iter().zip(patterns).find_map(|(tests, patterns)| {
        let text = view.field(tests.buffer)?.text();
        Some((text, buffer_tests::locate(tests, patterns, text)?))
    });
    let at_content = || {
        let mut contents = Vec::from_iter(variant.contents.iter().filter(|own| !own.negated));
        contents.sort_by_key(|content| content.keyword.text.len());
        contents.into_iter().rev().find_map(|Content { keyword, buffer, .. }| {
            let text = view.field(*buffer)?.recent_text();
            let start = Needle::new(keyword).find(text)?;
            Some((text, start..start + keyword.text.len()))
        })
    };
    let (text, found) = at_pattern.or_else(at_content)?;
    Some(cut(program.rule(clause), text, found))
}

fn cut(rule: &Rule, text: &[u8], found: Range<usize>) -> String {
    let end = found.end.min(found.start + limits::MAX_EXCERPT_MATCH);
    if rule.is_about_leaks() {
        return mask(String::from_utf8_lossy(&text[found.start..end]).trim());
    }
    let start = found.start.saturating_sub(limits::EXCERPT_CONTEXT);
    let end = text.len().min(end + limits::EXCERPT_CONTEXT);
    String::from_utf8_lossy(&text[start..end]).replace(char::is_control, " ")
}

fn mask(secret: &str) -> String {
    let len = secret.chars().filter(|letter| letter.is_alphanumeric()).count();
    let mut to_hide = if len >= MIN_LEN_FOR_HINT { len - HINT_LEN } else { len };
    let masked = secret.chars().map(|letter| match letter {
        _ if letter.is_control() => ' ',
        _ if letter.is_alphanumeric() && to_hide > 0 => {
            to_hide -= 1;
            '*'
        }
        _ => letter,
    });
    masked.collect()
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn a_mask_keeps_only_the_shape_and_the_end_of_a_long_secret() {
        assert_eq!(mask("4111 1111 1111 1234"), "**** **** **** 1234");
        assert_eq!(mask("hunter2-pw"), "*******-**");
    }
}

//! A clause's regular expressions. Most never run, so each is compiled at its first use.

use std::sync::OnceLock;

use bb_rule::{BufferTests, Keyword, Test, Transform};
use fancy_regex::{BytesMode, Error, Expr, Regex, RegexBuilder, RuntimeError};

use super::automaton::{Automaton, MIN_TEXT_LEN};
use super::{Budget, Found, relaxed};
use crate::{Gap, Limit, limits};

/// The limits on backtracking that a search goes through. The matcher doesn't tell how many steps it
/// took, so a search is charged the limit that it needed. Each limit takes a compilation of its own.
const STEPS: [usize; 5] = [1 << 10, 1 << 13, 1 << 16, 1 << 20, limits::MAX_REGEX_BACKTRACKS];

/// For each of a clause's buffer tests, the pattern of each transform and then of each test, if it has one.
#[derive(Default)]
pub struct Regexes(OnceLock<Box<[Box<Patterns>]>>);

pub type Patterns = [Option<Box<Pattern>>];

pub struct Pattern {
    source: String,
    is_relative: bool,
    /// The content that the cursor follows, if it always does.
    content: Option<Keyword>,
    /// Whether a match can start only at the cursor, or if it is not relative at the text's start.
    is_anchored: bool,
    /// Whether the pattern needs the backtracking matcher.
    pub backtracks: bool,
    /// Whether one step of backtracking can scan the rest of the text.
    has_long_steps: bool,
    automaton: OnceLock<Option<Box<Automaton>>>,
    compiled: [OnceLock<Option<Box<Regex>>>; STEPS.len()],
}

impl Regexes {
    /// The patterns of `all`, which must be the same at each call.
    pub fn of(&self, all: &[BufferTests]) -> &[Box<Patterns>] {
        self.0.get_or_init(|| all.iter().map(patterns).collect())
    }
}

fn patterns(BufferTests { transforms, tests, .. }: &BufferTests) -> Box<Patterns> {
    let of_transforms = transforms.iter().map(|transform| match transform {
        Transform::Capture(pattern) => Some(Box::new(Pattern::new(pattern, false, None))),
        _ => None,
    });
    let mut content = None;
    let pattern = |test| {
        let pattern = match test {
            &Test::Regex { ref pattern, relative, .. } => {
                Some(Box::new(Pattern::new(pattern, relative, content)))
            }
            _ => None,
        };
        content = match test {
            Test::Content { keyword, negated: false, .. } => Some(keyword),
            Test::Content { .. }
            | Test::Regex { negated: true, .. }
            | Test::Compare { .. }
            | Test::DataAt { .. }
            | Test::Size(_) => content,
            _ => None,
        };
        pattern
    };
    of_transforms.chain(tests.iter().map(pattern)).collect()
}

impl Pattern {
    pub fn new(source: &str, is_relative: bool, content: Option<&Keyword>) -> Self {
        let expr = parse(source).unwrap_or(Expr::Empty);
        let backtracks = |expr: &Expr| {
            matches!(expr, Expr::LookAround(..) | Expr::Backref { .. } | Expr::AtomicGroup(_))
        };
        Self {
            source: source.into(),
            is_relative,
            content: content.cloned(),
            is_anchored: relaxed::is_anchored(&expr),
            backtracks: expr.has_descendant_or_self(backtracks),
            has_long_steps: scans_ahead(&expr, false),
            automaton: OnceLock::new(),
            compiled: Default::default(),
        }
    }

    /// The automaton that can rule the pattern out, if it has one.
    pub fn automaton(&self) -> Option<&Automaton> {
        let build =
            || Automaton::new(&parse(&self.source)?, self.is_relative, self.content.as_ref());
        self.automaton.get_or_init(|| build().map(Box::new)).as_deref()
    }

    /// Finds the first match at `from` or later. The pattern sees the text from `start` on, so `^`
    /// anchors there.
    pub fn search(
        &self,
        text: &[u8],
        start: usize,
        from: usize,
        budget: &mut Budget,
    ) -> Result<Found, Gap> {
        if self.is_anchored && from > start {
            return Ok((None, 0));
        }
        let is_long = text.len() - start >= MIN_TEXT_LEN;
        let automaton = (self.is_anchored && is_long).then(|| self.automaton()).flatten();
        let attempt = automaton.and_then(|automaton| automaton.attempt(text, start));
        let found = match &attempt {
            Some(attempt) if !attempt.may_match => None,
            _ => self.find(text.len() - start, budget, |regex| {
                let found = regex.find_from_pos(&text[start..], from - start)?;
                Ok(found.map(|found| (found.start(), found.end())))
            })?,
        };
        let found = found.map(|(first, end)| (start + first, start + end));
        let up_to_match = found.map_or(text.len(), |(_, end)| end) - from;
        Ok((found, attempt.map_or(up_to_match, |attempt| attempt.read)))
    }

    /// The text of the first match's first group.
    pub fn capture<'a>(
        &self,
        text: &'a [u8],
        budget: &mut Budget,
    ) -> Result<Option<&'a [u8]>, Gap> {
        let found = self.find(text.len(), budget, |regex| {
            Ok(regex.captures(text)?.and_then(|all| all.get(1)).map(|own| (own.start(), own.end())))
        })?;
        Ok(found.map(|(start, end)| &text[start..end]))
    }

    /// Runs a `search` of `len` bytes under the lowest limit on backtracking that it needs.
    fn find(
        &self,
        len: usize,
        budget: &mut Budget,
        search: impl Fn(&Regex) -> Result<Option<(usize, usize)>, Error>,
    ) -> Result<Option<(usize, usize)>, Gap> {
        let most = match self.has_long_steps {
            true => limits::MAX_REGEX_SCANNED / len.max(1),
            false => usize::MAX,
        };
        for (level, &steps) in STEPS.iter().enumerate() {
            if level > 0 {
                if steps > most {
                    break;
                }
                budget.spend(steps)?;
            }
            match search(self.compiled(level)?) {
                Ok(found) => return Ok(found),
                Err(Error::RuntimeError(RuntimeError::BacktrackLimitExceeded)) => {}
                Err(_) => break,
            }
        }
        Err(Gap::TooComplex(Limit::Backtracking))
    }

    fn compiled(&self, level: usize) -> Result<&Regex, Gap> {
        let compile = || {
            // Seeking is experimental in fancy-regex, so it is used only where steps are scarce.
            let mut builder = RegexBuilder::new(&self.source);
            builder.bytes_mode(BytesMode::Ascii).seek(self.has_long_steps);
            builder.backtrack_limit(STEPS[level]).build().ok().map(Box::new)
        };
        let compiled = self.compiled[level].get_or_init(compile);
        compiled.as_deref().ok_or(Gap::TooComplex(Limit::RegexSize))
    }
}

/// Parses a pattern as one on bytes, with no flag set.
fn parse(source: &str) -> Option<Expr> {
    Expr::parse_tree_with_flags(source, 0).ok().map(|tree| tree.expr)
}

/// Whether a look-around has an unbounded repetition, which runs as one step.
fn scans_ahead(expr: &Expr, is_in_look_around: bool) -> bool {
    (is_in_look_around && matches!(expr, Expr::Repeat { hi: usize::MAX, .. }))
        || expr.children_iter().any(|child| {
            scans_ahead(child, is_in_look_around || matches!(expr, Expr::LookAround(..)))
        })
}

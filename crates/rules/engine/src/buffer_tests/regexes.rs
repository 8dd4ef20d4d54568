//! A program's regular expressions. Most never run, so each is compiled at its first use.

use std::collections::HashMap;
use std::sync::OnceLock;

use bb_rule::{BufferTests, Test};
use fancy_regex::{BytesMode, Expr, Regex, RegexBuilder};

use crate::{Gap, Limit, limits};

/// The text lengths that expressions are compiled for. The backtracking limit is fixed at
/// compilation. An expression whose steps can be long is thus compiled anew for texts of up to each
/// of these lengths, and for longer ones.
const TIERS: [usize; 4] = [1 << 10, 1 << 14, 1 << 17, limits::MAX_TEXT];

#[derive(Default)]
pub struct Regexes(HashMap<String, Compiled>);

#[derive(Default)]
struct Compiled {
    has_long_steps: OnceLock<bool>,
    tiers: [OnceLock<Option<Box<Regex>>>; TIERS.len()],
}

impl Regexes {
    pub fn add(&mut self, buffer_tests: &BufferTests) {
        for test in &buffer_tests.tests {
            if let Test::Regex { pattern, .. } = test {
                self.0.entry(pattern.clone()).or_default();
            }
        }
    }

    /// The expression for a text of `len` bytes.
    pub fn get(&self, pattern: &str, len: usize) -> Result<&Regex, Gap> {
        let compiled = self.0.get(pattern).ok_or(Gap::TooComplex(Limit::RegexSize))?;
        let has_long_steps =
            || Expr::parse_tree(pattern).is_ok_and(|tree| scans_ahead(&tree.expr, false));
        let has_long_steps = *compiled.has_long_steps.get_or_init(has_long_steps);
        let (tier, backtracks) = match has_long_steps {
            false => (0, limits::MAX_REGEX_BACKTRACKS),
            true => {
                let tier = TIERS.partition_point(|&longest| longest < len).min(TIERS.len() - 1);
                (tier, limits::MAX_REGEX_SCANNED / TIERS[tier])
            }
        };
        let compile = || {
            let mut builder = RegexBuilder::new(pattern);
            // Seeking is experimental in fancy-regex, so it is used only where steps are scarce.
            builder
                .bytes_mode(BytesMode::Ascii)
                .seek(has_long_steps)
                .backtrack_limit(backtracks)
                .build()
                .ok()
                .map(Box::new)
        };
        compiled.tiers[tier]
            .get_or_init(compile)
            .as_deref()
            .ok_or(Gap::TooComplex(Limit::RegexSize))
    }
}

/// Whether a look-around has an unbounded repetition, which runs as one step.
fn scans_ahead(expr: &Expr, is_in_look_around: bool) -> bool {
    (is_in_look_around && matches!(expr, Expr::Repeat { hi: usize::MAX, .. }))
        || expr.children_iter().any(|child| {
            scans_ahead(child, is_in_look_around || matches!(expr, Expr::LookAround(..)))
        })
}

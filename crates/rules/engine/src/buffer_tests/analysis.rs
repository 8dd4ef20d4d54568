//! Properties of buffer tests that are known without running them.

use bb_rule::{Absence, BufferTests, Jump, Test, Transform};

/// Syntax that lets a regular expression match in a prefix of a text but not in all of it.
const LOOKS_AT_END: [&str; 9] = ["$", r"\z", r"\b", r"\B", "(?!", "(?>", "*+", "++", "?+"];

/// Whether tests that hold in the start of a text are sure to hold in all of it.
pub fn is_monotone(buffer_tests: &BufferTests) -> bool {
    let is_monotone = |(nth, test): (usize, &Test)| match test {
        Test::Content { negated, at_end, .. } => !negated && !at_end,
        Test::Regex { pattern, negated, .. } => {
            !negated
                && !pattern.contains("}+")
                && !LOOKS_AT_END.iter().any(|mark| pattern.contains(mark))
                && !depends_on_cursor(&buffer_tests.tests[nth + 1..])
        }
        Test::Jump { base, .. } => *base != Jump::FromEnd,
        Test::DataAt { negated, .. } => !negated,
        Test::Compare { .. } | Test::Extract { .. } => true,
        _ => false,
    };
    buffer_tests.absence == Absence::Fails
        && buffer_tests.transforms.iter().all(keeps_start)
        && buffer_tests.tests.iter().enumerate().all(is_monotone)
}

/// Whether what a transform makes of a text's start is the start of what it makes of all of it.
fn keeps_start(transform: &Transform) -> bool {
    use Transform::*;
    matches!(
        transform,
        Dotprefix
            | ToLowercase
            | ToUppercase
            | HeaderLowercase
            | StripWhitespace
            | CompressWhitespace
            | Xor(_)
    )
}

/// Whether another place for the cursor could change what `tests` give.
pub fn depends_on_cursor(tests: &[Test]) -> bool {
    for test in tests {
        let (relative, moves) = match test {
            Test::Content { relative, negated, .. } | Test::Regex { relative, negated, .. } => {
                (*relative, !negated)
            }
            Test::Jump { read, .. } | Test::Extract { read, .. } => (read.relative, true),
            Test::Compare { read, .. } => (read.relative, false),
            Test::DataAt { relative, .. } | Test::Asn1 { relative, .. } => (*relative, false),
            Test::Base64 { relative, .. } => (*relative, true),
            Test::FtpBounce => (true, false),
            Test::Size(_) | Test::Listed(_) | Test::Dataset(_) | Test::Entropy { .. } => {
                (false, false)
            }
        };
        if relative || moves {
            return relative;
        }
    }
    false
}

//! A content or a regular expression as a row of symbols, so that one scanner reads both.

use std::ops::Range;

use bb_manifest::Buffer;
use bb_rule::{BufferTests, Content, Keyword, Test, Transform, Value, Variant};

/// What `pcre` makes of `^` under the flag `m`. In PCRE a final line feed starts no new line.
pub const LINE_START: &str = r"(?:\A|^(?!\z))";

/// What one test of a rule looks for.
pub struct Text {
    pub buffer: Buffer,
    pub symbols: Vec<Symbol>,
    /// Where each symbol is written in the content or the pattern.
    pub spans: Vec<Range<usize>>,
    /// Whether the test ignores the case of a header's name.
    pub ignores_case: bool,
    pub is_regex: bool,
    pub is_negated: bool,
    pub is_relative: bool,
    /// Whether the match must lie at some distance from the buffer's start.
    pub is_placed: bool,
    pub is_at_end: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Symbol {
    Byte(u8),
    /// A bracket, a bar or a count, which matches nothing by itself.
    Operator,
    /// A class that can match in a name, and whether it has letters in upper case only.
    Class {
        needs_upper_case: bool,
    },
    /// Anything else, such as `.` or `\s`.
    Wildcard,
}

/// The text of each content and regular expression of a variant.
pub fn all(variant: &Variant) -> impl Iterator<Item = Text> {
    let in_buffer_tests = variant
        .buffer_tests
        .iter()
        .flat_map(|tests| tests.tests.iter().filter_map(|test| Text::of_test(tests, test)));
    variant.contents.iter().map(Text::of_content).chain(in_buffer_tests)
}

impl Text {
    pub fn of_content(content: &Content) -> Self {
        Self {
            is_negated: content.negated,
            is_relative: content.relative,
            is_placed: !content.relative && (content.from != 0 || content.span.is_some()),
            is_at_end: content.at_end,
            ..Self::of_keyword(content.buffer, &content.keyword)
        }
    }

    /// The text of a test, or `None` if the test looks for no text.
    pub fn of_test(tests: &BufferTests, test: &Test) -> Option<Self> {
        let mut text = match *test {
            Test::Content { ref keyword, negated, relative, from, span, at_end } => Self {
                is_negated: negated,
                is_relative: relative,
                is_placed: !relative && (from != Value::Number(0) || span.is_some()),
                is_at_end: at_end,
                ..Self::of_keyword(tests.buffer, keyword)
            },
            Test::Regex { ref pattern, negated, relative } => {
                Self { is_negated: negated, ..Self::of_regex(tests.buffer, pattern, relative) }
            }
            _ => return None,
        };
        text.ignores_case |= tests.transforms.iter().any(|transform| {
            use Transform::{HeaderLowercase, ToLowercase, ToUppercase};
            matches!(transform, HeaderLowercase | ToLowercase | ToUppercase)
        });
        Some(text)
    }

    /// The text's bytes in lower case, with a NUL for each symbol that is no ASCII byte.
    pub fn literal(&self) -> String {
        let letter = |symbol: &Symbol| match symbol {
            Symbol::Byte(byte) if byte.is_ascii() => char::from(byte.to_ascii_lowercase()),
            _ => '\0',
        };
        self.symbols.iter().map(letter).collect()
    }

    fn of_keyword(buffer: Buffer, keyword: &Keyword) -> Self {
        Self {
            buffer,
            symbols: keyword.text.iter().copied().map(Symbol::Byte).collect(),
            spans: (0..keyword.text.len()).map(|at| at..at + 1).collect(),
            ignores_case: keyword.fold,
            is_regex: false,
            is_negated: false,
            is_relative: false,
            is_placed: false,
            is_at_end: false,
        }
    }

    /// `pattern` is as `pcre` translates it: `(?FLAGS:BODY)`, perhaps after `\A`.
    fn of_regex(buffer: Buffer, pattern: &str, is_relative: bool) -> Self {
        let flags = pattern.split(':').next().unwrap_or_default();
        let empty = Keyword { text: Vec::new(), fold: flags.contains('i') };
        let mut text = Self { is_regex: true, is_relative, ..Self::of_keyword(buffer, &empty) };
        let mut at = 0;
        while at < pattern.len() {
            let (symbol, len) = match &pattern.as_bytes()[at..] {
                [b'^', ..] | [b'\\', b'A', ..] => {
                    text.is_placed |= !is_relative;
                    let len = if pattern.as_bytes()[at] == b'^' { 1 } else { 2 };
                    (if is_relative { Symbol::Operator } else { Symbol::Byte(b'\n') }, len)
                }
                rest => first_symbol(rest),
            };
            text.symbols.push(symbol);
            text.spans.push(at..at + len);
            at += len;
        }
        text
    }
}

/// The symbol that the rest of a pattern starts with, and its length there.
fn first_symbol(rest: &[u8]) -> (Symbol, usize) {
    let through = |ends: &[u8]| len_through(rest, ends);
    match rest {
        _ if rest.starts_with(LINE_START.as_bytes()) => (Symbol::Byte(b'\n'), LINE_START.len()),
        [b'\\', b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
            let digits = String::from_utf8_lossy(&rest[2..4]);
            (u8::from_str_radix(&digits, 16).map_or(Symbol::Wildcard, Symbol::Byte), 4)
        }
        [b'\\', b'r', ..] => (Symbol::Byte(b'\r'), 2),
        [b'\\', b'n', ..] => (Symbol::Byte(b'\n'), 2),
        [b'\\', b'b', ..] => (Symbol::Operator, 2),
        [b'\\', b'd' | b'w', ..] => (Symbol::Class { needs_upper_case: false }, 2),
        [b'\\', b'k', b'<', ..] => (Symbol::Wildcard, through(b">")),
        [b'\\', _, ..] => (Symbol::Wildcard, 2),
        [b'[', ..] => class(rest),
        [b'(', b'?', b'P', b'=', ..] => (Symbol::Wildcard, through(b")")),
        [b'(', b'?', ..] => (Symbol::Operator, through(b":=!>)")),
        [b'{', ..] => (Symbol::Operator, through(b"}")),
        [b'(' | b')' | b'|' | b'?' | b'*' | b'+', ..] => (Symbol::Operator, 1),
        [b'.' | b'$', ..] | [] => (Symbol::Wildcard, 1),
        [byte, ..] => (Symbol::Byte(*byte), 1),
    }
}

fn class(rest: &[u8]) -> (Symbol, usize) {
    let mut members = Vec::new();
    let mut at = 1;
    while let Some(&byte) = rest.get(at).filter(|&&byte| byte != b']') {
        let (member, len) = match byte {
            b'\\' => first_symbol(&rest[at..]),
            // A class of POSIX, such as `[:alpha:]`.
            b'[' if rest[at..].starts_with(b"[:upper:]") => (Symbol::Byte(b'A'), "[:upper:]".len()),
            b'[' => (Symbol::Wildcard, len_through(&rest[at..], b"]")),
            _ => (Symbol::Byte(byte), 1),
        };
        members.push(member);
        at += len;
    }
    let lacks_lower_case = |member: &Symbol| match *member {
        Symbol::Byte(byte) => {
            byte.is_ascii_uppercase() && !members.contains(&Symbol::Byte(byte.to_ascii_lowercase()))
        }
        _ => false,
    };
    let symbol = match members[..] {
        [Symbol::Byte(b'^'), ..] => Symbol::Wildcard,
        // As in `[Uu]ser-[Aa]gent`.
        [Symbol::Byte(one), Symbol::Byte(other)] if one.eq_ignore_ascii_case(&other) => {
            Symbol::Byte(one.to_ascii_uppercase())
        }
        _ if members.contains(&Symbol::Byte(b'\n')) && members.len() <= 2 => Symbol::Byte(b'\n'),
        _ => Symbol::Class { needs_upper_case: members.iter().any(lacks_lower_case) },
    };
    (symbol, (at + 1).min(rest.len()))
}

/// The length of `text` up to and with the first of the bytes `ends`.
fn len_through(text: &[u8], ends: &[u8]) -> usize {
    text.iter().position(|byte| ends.contains(byte)).map_or(text.len(), |at| at + 1)
}

//! `pcre`: its flags, and PCRE's syntax in that of `fancy-regex` on bytes.

use std::fmt::Write;

use bb_rule::Test;

use super::buffers::{self, Named};
use super::{Problem, syntax, unsupported};
use crate::adapt::LINE_START;

/// The test, and the buffer that a flag names.
pub fn parse(value: &str) -> Result<(Test, Option<Named>), Problem> {
    let positive = value.trim_start_matches(['!', ' ']);
    let inside = if positive.starts_with('/') { positive } else { syntax::quoted(positive)?.0 };
    let parts = inside.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
    let (source, flags) =
        parts.ok_or("a pcre is written \"/pattern/flags\"; add the missing `/`")?;
    // After a comma, Suricata names variables for the captures, which play no part in matching.
    let flags = flags.split(',').next().unwrap_or_default().trim();

    let (mut inline, mut named) = (String::new(), None);
    for flag in flags.chars() {
        let buffer = match flag {
            'i' | 's' | 'm' | 'x' | 'G' => {
                inline.push(if flag == 'G' { 'U' } else { flag });
                continue;
            }
            'A' | 'E' | 'R' | 'B' | 'O' => continue,
            'U' => "http.uri",
            'I' => "http.uri.raw",
            'H' => "http.header",
            'D' => "http.header.raw",
            'P' => "http.request_body",
            'Q' => "http.response_body",
            'M' => "http.method",
            'C' => "http.cookie",
            'S' => "http.stat_code",
            'Y' => "http.stat_msg",
            'V' => "http.user_agent",
            'W' => "http.host",
            'Z' => "http.host.raw",
            _ => return unsupported(format!("the pcre flag {flag:?} is not supported")),
        };
        named = buffers::sticky(buffer);
    }
    let body = translate(source.as_bytes(), flags);
    let pattern = format!("{}(?{inline}:{body})", if flags.contains('A') { r"\A" } else { "" });
    if fancy_regex::Expr::parse_tree(&pattern).is_err() {
        return unsupported("its pcre uses syntax that is not supported");
    }
    let negated = value.starts_with('!');
    Ok((Test::Regex { pattern, negated, relative: flags.contains('R') }, named))
}

fn translate(mut rest: &[u8], flags: &str) -> String {
    // In PCRE `$` also matches before a final line feed.
    const LENIENT_END: &str = r"(?=\n?\z)";
    let mut out = String::new();
    let mut in_class = false;
    let literal = |out: &mut String, byte: u8| _ = write!(out, r"\x{byte:02x}");
    // Takes up to `most` digits from the start of `rest`.
    let digits = |rest: &mut &[u8], radix: u32, most: usize| {
        let found: Vec<_> =
            rest.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix)).collect();
        *rest = &rest[found.len()..];
        found.iter().fold(0, |value, digit| value * radix + digit) as u8
    };
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest) {
            (b'\\', [escaped, after @ ..]) => {
                rest = after;
                match escaped {
                    b'x' if !rest.starts_with(b"{") => literal(&mut out, digits(&mut rest, 16, 2)),
                    b'0' => literal(&mut out, digits(&mut rest, 8, 2)),
                    b'e' => literal(&mut out, 0x1b),
                    b'b' if in_class => literal(&mut out, 8),
                    b'h' => out.push_str(r"[\t\x20\xa0]"),
                    b'v' => out.push_str(r"[\n-\r\x85]"),
                    b'Z' => out.push_str(LENIENT_END),
                    b'Q' => {
                        let len =
                            rest.windows(2).position(|pair| pair == br"\E").unwrap_or(rest.len());
                        rest[..len].iter().for_each(|&byte| literal(&mut out, byte));
                        rest = rest.get(len + 2..).unwrap_or_default();
                    }
                    letter if letter.is_ascii_alphanumeric() => {
                        out.extend(['\\', char::from(*letter)])
                    }
                    // In Rust's syntax some escaped marks, such as `\<`, mean something.
                    mark => literal(&mut out, *mark),
                }
            }
            (b'[', [b':', ..]) if in_class && rest.windows(2).any(|pair| pair == b":]") => {
                let len =
                    rest.iter().position(|&byte| byte == b']').map_or(rest.len(), |at| at + 1);
                out.push('[');
                out.extend(rest[..len].iter().map(|&byte| char::from(byte)));
                rest = &rest[len..];
            }
            (b'[', _) if !in_class => {
                in_class = true;
                out.push('[');
                if let Some(after) = rest.strip_prefix(b"^") {
                    out.push('^');
                    rest = after;
                }
                if let Some(after) = rest.strip_prefix(b"]") {
                    literal(&mut out, b']');
                    rest = after;
                }
            }
            (b']', _) if in_class => {
                in_class = false;
                out.push(']');
            }
            (b'-', _) if in_class && ["-", "[", "[^"].iter().any(|end| out.ends_with(end)) => {
                literal(&mut out, byte)
            }
            // Beside a class such as `\w`, a dash is no range.
            (b'-', _)
                if in_class
                    && (is_class(out.as_bytes().last_chunk()) || is_class(rest.first_chunk())) =>
            {
                literal(&mut out, byte);
            }
            (b'[' | b'&' | b'~' | b' ' | b'#', _) | (b'-', [b']', ..]) if in_class => {
                literal(&mut out, byte)
            }
            (b'{', _) if !in_class && !is_repetition(rest) && !out.ends_with(r"\x") => {
                literal(&mut out, byte)
            }
            (b'^', _) if !in_class && flags.contains('m') => out.push_str(LINE_START),
            // Where nothing follows, taking the line feed spares the backtracking matcher.
            (b'$', _)
                if !in_class
                    && !flags.contains(['m', 'E'])
                    && rest.iter().all(|&byte| byte == b')')
                    && !out.contains("(?<") =>
            {
                out.push_str(r"\n?\z")
            }
            (b'$', _) if !in_class && !flags.contains(['m', 'E']) => out.push_str(LENIENT_END),
            (0x80.., _) => literal(&mut out, byte),
            _ => out.push(byte.into()),
        }
    }
    out
}

fn is_class(escape: Option<&[u8; 2]>) -> bool {
    matches!(escape, Some([b'\\', b'd' | b'w' | b's' | b'D' | b'W' | b'S']))
}

/// Whether what follows a `{` makes it a count, rather than a character.
fn is_repetition(rest: &[u8]) -> bool {
    let len = rest.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b',').count();
    rest.first().is_some_and(u8::is_ascii_digit) && rest.get(len) == Some(&b'}')
}

//! Lua's patterns as regular expressions. Lua's own matcher backtracks without limit, inside one
//! instruction, on text that the traffic's sender chooses.

use std::collections::HashMap;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use mlua::{Error, Lua, LuaString, MultiValue, Value};

use crate::limits;

#[derive(Default)]
pub struct Patterns(HashMap<Vec<u8>, Pattern>);

struct Pattern {
    regex: Regex,
    is_anchored: bool,
    /// For each capture, whether it is `()`, which gives a position.
    positions: Vec<bool>,
}

impl Patterns {
    /// Searches like `string.find`, with `start` counted from 1.
    pub fn search(
        &mut self,
        lua: &Lua,
        (text, pattern, start, is_plain): (LuaString, LuaString, usize, Option<bool>),
    ) -> mlua::Result<MultiValue> {
        let (text, pattern, start) = (text.as_bytes(), pattern.as_bytes(), start.saturating_sub(1));
        let number = |at: usize| Value::Integer(at as i64);
        let nothing = MultiValue::from_iter([Value::Nil]);
        let Some(rest) = text.get(start..) else { return Ok(nothing) };
        if is_plain == Some(true) {
            let found = memchr::memmem::find(rest, &pattern).map(|at| start + at);
            return Ok(found.map_or(nothing, |at| {
                MultiValue::from_iter([at + 1, at + pattern.len()].map(number))
            }));
        }
        let Pattern { regex, is_anchored, positions } = self.get(&pattern)?;
        let base = if *is_anchored { start } else { 0 };
        let found = regex.captures_from_pos(&text[base..], start - base);
        let Some(found) = found.map_err(|_| Error::external(crate::ScriptLimit::Backtracking))?
        else {
            return Ok(nothing);
        };
        let mut values = MultiValue::new();
        for (nth, part) in found.iter().flatten().enumerate() {
            let (from, to) = (base + part.start(), base + part.end());
            match nth.checked_sub(1).map(|capture| positions[capture]) {
                None => values.extend([from + 1, to].map(number)),
                Some(true) => values.push_back(number(from + 1)),
                Some(false) => values.push_back(Value::String(lua.create_string(&text[from..to])?)),
            }
        }
        Ok(values)
    }

    fn get(&mut self, pattern: &[u8]) -> mlua::Result<&Pattern> {
        if !self.0.contains_key(pattern) {
            if self.0.len() == limits::MAX_PATTERNS {
                self.0.clear();
            }
            let compiled = compile(pattern).filter(|_| pattern.len() <= limits::MAX_PATTERN_LEN);
            let refusal = || Error::runtime("a pattern is malformed, too long, or uses %b");
            self.0.insert(pattern.to_vec(), compiled.ok_or_else(refusal)?);
        }
        Ok(&self.0[pattern])
    }
}

fn compile(pattern: &[u8]) -> Option<Pattern> {
    let pattern = &pattern[..pattern.len().min(limits::MAX_PATTERN_LEN)];
    let (is_anchored, mut rest) =
        pattern.strip_prefix(b"^").map_or((false, pattern), |rest| (true, rest));
    let mut source = String::from(if is_anchored { r"(?s)\A" } else { "(?s)" });
    let mut positions = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        source += &match (byte, rest.first()) {
            (b'(', next) => {
                positions.push(next == Some(&b')'));
                "(".into()
            }
            (b')', _) => ")".into(),
            (b'$', None) => r"\z".into(),
            (b'%', Some(b'b')) => return None,
            (b'%', Some(b'f')) => {
                rest = rest.strip_prefix(b"f[")?;
                let set = set(&mut rest)?;
                // Lua takes both ends of the text for a zero byte.
                match build(&set)?.is_match(&b"\0"[..]).ok()? {
                    true => format!(r"(?<=.)(?<!{set})(?={set}|\z)"),
                    false => format!("(?<!{set})(?={set})"),
                }
            }
            (b'%', Some(b'1'..=b'9')) => format!(r"(?:\{})", char::from(*rest.split_off_first()?)),
            _ => single(byte, &mut rest)? + repetition(&mut rest),
        };
    }
    Some(Pattern { regex: build(&source)?, is_anchored, positions })
}

fn build(source: &str) -> Option<Regex> {
    let mut builder = RegexBuilder::new(source);
    builder.bytes_mode(BytesMode::Ascii).backtrack_limit(limits::MAX_BACKTRACKS).build().ok()
}

/// Translates the pattern item that starts with `first` and matches one byte.
fn single(first: u8, rest: &mut &[u8]) -> Option<String> {
    Some(match first {
        b'.' => ".".into(),
        b'%' => format!("[{}]", class(*rest.split_off_first()?)),
        b'[' => set(rest)?,
        _ => literal(first),
    })
}

fn repetition(rest: &mut &[u8]) -> &'static str {
    let found = match rest.first() {
        Some(b'*') => "*",
        Some(b'+') => "+",
        Some(b'?') => "?",
        Some(b'-') => "*?",
        _ => return "",
    };
    *rest = &rest[1..];
    found
}

/// Translates a set, from after its `[`.
fn set(rest: &mut &[u8]) -> Option<String> {
    let negation = rest.strip_prefix(b"^").inspect(|after| *rest = after).map_or("", |_| "^");
    let mut members = String::new();
    loop {
        let byte = *rest.split_off_first()?;
        members += &match (byte, *rest) {
            (b']', _) if !members.is_empty() => return Some(format!("[{negation}{members}]")),
            (b'%', _) => class(*rest.split_off_first()?),
            (_, [b'-', last, after @ ..]) if *last != b']' => {
                *rest = after;
                format!("{}-{}", literal(byte), literal(*last))
            }
            _ => literal(byte),
        };
    }
}

/// What `%` and `letter` stand for, inside brackets.
fn class(letter: u8) -> String {
    let name = match letter.to_ascii_lowercase() {
        b'a' => "alpha",
        b'c' => "cntrl",
        b'd' => "digit",
        b'g' => "graph",
        b'l' => "lower",
        b'p' => "punct",
        b's' => "space",
        b'u' => "upper",
        b'w' => "alnum",
        b'x' => "xdigit",
        _ => return literal(letter),
    };
    format!("[:{}{name}:]", if letter.is_ascii_uppercase() { "^" } else { "" })
}

fn literal(byte: u8) -> String {
    format!(r"\x{byte:02x}")
}

//! Splits rule text into headers and options, without giving them meaning.

use crate::header::split_outside_brackets;

/// A rule's parts.
pub struct Syntax<'a> {
    pub header: Vec<&'a str>,
    pub options: Vec<Opt<'a>>,
}

/// One option of a rule.
pub struct Opt<'a> {
    /// The option's name, in lower case.
    pub name: String,
    pub value: &'a str,
    /// The name and the value, as they were written.
    pub text: &'a str,
}

/// Splits a rule into its header and options. An error comes with the text at fault.
pub fn split(line: &str) -> Result<Syntax<'_>, (&str, String)> {
    if ["/*", "#begin"].contains(&line) {
        return Err((line, "this comment is never closed, so no rule after it is loaded".into()));
    }
    let no_options = || {
        let may_be_keyword = !line.contains(['.', '/']) && !line.contains("->");
        let advice = if may_be_keyword { "; for plain keywords use --keywords" } else { "" };
        format!("this is not a rule, as it has no options in parentheses{advice}")
    };
    let (header, body) = line.split_once('(').ok_or_else(|| (line, no_options()))?;
    let header =
        split_outside_brackets(header, char::is_whitespace).filter(|word| !word.is_empty());
    let mut options = Vec::new();
    let mut rest = body.trim_start();
    loop {
        if let Some(after) = rest.strip_prefix(')') {
            let after = after.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
            if !after.is_empty() && !after.starts_with('#') {
                let cause = "text follows the rule's last `)`; put one rule on each line";
                return Err((after, cause.into()));
            }
            return Ok(Syntax { header: header.collect(), options });
        }
        let (option, after) = rest.split_at(option_len(rest).map_err(|cause| (rest, cause))?);
        let (name, value) = option.split_once(':').unwrap_or((option, ""));
        let name = name.trim();
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            let cause =
                format!("{name:?} is not a keyword; is a `:` or `;` missing before or in it?");
            return Err((name, cause));
        }
        if !name.is_empty() {
            options.push(Opt {
                name: name.to_ascii_lowercase(),
                value: value.trim(),
                text: option,
            });
        }
        rest = after.strip_prefix(';').unwrap_or(after).trim_start();
    }
}

/// The length up to the first `;` that is neither escaped nor inside the value's first quotes. Later quotes
/// don't count, since real `pcre` options hold unpaired ones.
fn option_len(text: &str) -> Result<usize, String> {
    let quoted = text.split_once([':', ';']).is_some_and(|(name, value)| {
        text[name.len()..].starts_with(':')
            && value.trim_start_matches([' ', '\t', '!']).starts_with('"')
    });
    let mut quotes_left = if quoted { 2 } else { 0 };
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' if quotes_left > 0 => quotes_left -= 1,
            b';' if quotes_left == 0 => return Ok(at),
            _ => {}
        }
    }
    match text.trim_end().strip_suffix(')') {
        _ if quotes_left > 0 => Err("a quoted value is never closed; add the missing `\"`".into()),
        Some(last_option) => Ok(last_option.len()),
        None => Err("the rule has no closing `)`; add it".into()),
    }
}

/// Splits `"text" rest` into the text, still escaped, and the rest.
pub fn quoted(value: &str) -> Result<(&str, &str), String> {
    let inside = value.strip_prefix('"').and_then(|inside| inside.rsplit_once('"'));
    inside.ok_or_else(|| format!("{value:?} needs straight double quotes around it"))
}

/// Removes backslashes from a message.
pub fn unescape(text: &str) -> String {
    let mut chars = text.chars();
    let next = || chars.next().map(|c| if c == '\\' { chars.next().unwrap_or(c) } else { c });
    std::iter::from_fn(next).collect()
}

/// The bytes of a content: text, with `|0d 0a|` for hexadecimal.
pub fn content_bytes(text: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        rest = match rest {
            [] => return Ok(bytes),
            [b'\\', escaped @ (b'"' | b';' | b':' | b'\\' | b'|'), rest @ ..] => {
                bytes.push(*escaped);
                rest
            }
            [b'\\', ..] => return Err("a content has a stray backslash; write it as |5c|".into()),
            [b'"', ..] => {
                return Err(
                    "a content has a stray quote; write it as |22|, or add a missing `;`".into()
                );
            }
            [b'|', rest @ ..] => {
                let len = rest.iter().position(|&byte| byte == b'|');
                let len =
                    len.ok_or("a content has an unpaired `|`; close it, or write a bar as |7c|")?;
                let digits: Vec<_> =
                    (rest[..len].iter().filter(|byte| !byte.is_ascii_whitespace()))
                        .map(|&digit| char::from(digit).to_digit(16))
                        .collect();
                for pair in digits.chunks(2) {
                    let [Some(high), Some(low)] = pair else {
                        let cause =
                            "a content has a bad byte between bars; write two hex digits for each";
                        return Err(cause.into());
                    };
                    bytes.push((high << 4 | low) as u8);
                }
                &rest[len + 1..]
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
        };
    }
}

/// An option's arguments, between commas.
pub fn arguments(value: &str) -> Vec<&str> {
    value.split(',').map(str::trim).filter(|argument| !argument.is_empty()).collect()
}

/// What follows `name` in the argument that starts with it.
pub fn named<'a>(arguments: &[&'a str], name: &str) -> Option<&'a str> {
    arguments.iter().find_map(|argument| {
        let (first, rest) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        first.eq_ignore_ascii_case(name).then(|| rest.trim())
    })
}

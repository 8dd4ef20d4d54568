//! Files of statements: one a line, in words as a shell splits them.

use std::ops::RangeInclusive;

/// How alike two words must be, by Jaro's measure, for one to be suggested for the other.
const LIKENESS: f64 = 0.75;

/// A word of the form `KEY=VALUE` or `KEY!=VALUE`.
#[allow(missing_docs, reason = "the fields are the whole word and its parts")]
pub struct Setting<'a> {
    pub text: &'a str,
    pub key: &'a str,
    pub value: &'a str,
    pub is_negated: bool,
}

impl<'a> Setting<'a> {
    /// Parses each word as a setting, whose key must be among `keys`, and passes it to `visit`.
    pub fn each(
        words: &'a [String],
        keys: &[&str],
        mut visit: impl FnMut(&Self) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut given = Vec::new();
        for text in words {
            let (key, value) = text
                .split_once('=')
                .ok_or_else(|| format!("{text:?} is not of the form KEY=VALUE, with no spaces"))?;
            let (key, is_negated) = key.strip_suffix('!').map_or((key, false), |key| (key, true));
            if !keys.contains(&key) {
                return Err(unknown("key", key, keys));
            } else if !is_negated && given.contains(&key) {
                return Err(format!("`{key}` is given twice; put a comma between its values"));
            }
            given.extend((!is_negated).then_some(key));
            visit(&Self { text, key, value, is_negated })
                .map_err(|cause| format!("{text:?}: {cause}"))?;
        }
        Ok(())
    }

    /// The setting's value, which must not be negated.
    pub fn plain_value(&self) -> Result<&'a str, &'static str> {
        if self.is_negated { Err("this key cannot be negated") } else { Ok(self.value) }
    }
}

/// A line's words, up to any comment.
pub fn split(line: &str) -> Result<Vec<String>, &'static str> {
    shlex::split(line).ok_or("a quote is not closed")
}

/// Reads `yes` or `no`.
pub fn yes_or_no(text: &str) -> Result<bool, &'static str> {
    match text {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("write yes or no"),
    }
}

/// Reads the values between commas.
pub fn list<T, E>(text: &str, read: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, E> {
    text.split(',').map(read).collect()
}

/// The message for a `word` that is none of the `known`.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let advice = likeliest(word, known.iter().copied());
    let advice = advice.unwrap_or_else(|| format!("write one of {}", known.join(", ")));
    format!("there is no {what} `{}`; {advice}", word.escape_debug())
}

/// A "did you mean" suggestion, if one of the `known` words is like `word`.
pub fn likeliest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let word = String::from_iter(word.chars().take(64)).to_lowercase();
    let best =
        known.map(|known| (strsim::jaro(&word, known), known)).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|best| best.0 >= LIKENESS).map(|(_, known)| format!("did you mean `{known}`?"))
}

/// Reads a name, which may go into logs, metrics and pages.
pub fn name(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_plain && (1..=64).contains(&text.len()))
        .then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not a name; use up to 64 letters, digits, - and _"))
}

/// Reads `N` or `FIRST-LAST`.
pub fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

use std::fmt;
use std::iter::Peekable;
use std::str::{FromStr, SplitWhitespace};

use serde::{Deserialize, Serialize};

use crate::limits;

const WORDS: [&str; 3] = ["and", "or", "of"];

/// A condition on attributes, such as `ids and (site:hq or 2 of (a, b, c))`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Policy(pub(super) Node);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Attribute(String),
    /// A threshold, and two or more sub-policies of which that many must hold.
    Gate(usize, Vec<Policy>),
}

/// Fails, with advice, unless `name` can be an attribute.
pub fn check_attribute(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b':'));
    if is_plain && name.len() <= limits::MAX_ATTRIBUTE_LEN && !WORDS.contains(&name) {
        return Ok(());
    }
    Err(format!(
        "{:?} is not an attribute; start with a letter, and use up to {} small letters, digits and - _ . :",
        String::from_iter(name.chars().take(limits::MAX_ATTRIBUTE_LEN + 1)),
        limits::MAX_ATTRIBUTE_LEN
    ))
}

impl Policy {
    /// Whether `attributes` satisfy the policy.
    pub fn is_met_by(&self, attributes: &[String]) -> bool {
        match &self.0 {
            Node::Attribute(attribute) => attributes.contains(attribute),
            Node::Gate(needed, parts) => {
                parts.iter().filter(|part| part.is_met_by(attributes)).count() >= *needed
            }
        }
    }

    pub(crate) fn attribute(name: String) -> Self {
        Self(Node::Attribute(name))
    }

    /// A threshold gate. `parts` must not be empty, or fewer than `needed`.
    pub(crate) fn gate(needed: usize, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { Self(Node::Gate(needed, parts)) }
    }

    pub(crate) fn leaves(&self) -> Vec<&str> {
        match &self.0 {
            Node::Attribute(attribute) => vec![attribute],
            Node::Gate(_, parts) => parts.iter().flat_map(Self::leaves).collect(),
        }
    }
}

struct Parser<'a>(Peekable<SplitWhitespace<'a>>);

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Policy, String> {
        Ok(Policy::gate(1, self.list("or", depth, Self::all)?))
    }

    fn all(&mut self, depth: usize) -> Result<Policy, String> {
        let parts = self.list("and", depth, Self::one)?;
        Ok(Policy::gate(parts.len(), parts))
    }

    fn one(&mut self, depth: usize) -> Result<Policy, String> {
        if depth > limits::MAX_POLICY_DEPTH {
            return Err(format!("brackets can be {} deep", limits::MAX_POLICY_DEPTH));
        }
        let word = self.0.next().ok_or("an attribute is missing at the end")?;
        let inner = match word.parse::<usize>() {
            Err(_) if word == "(" => self.any(depth + 1)?,
            Err(_) => return check_attribute(word).map(|()| Policy::attribute(word.into())),
            Ok(needed) => {
                self.expect("of").and(self.expect("("))?;
                let parts = self.list(",", depth + 1, Self::any)?;
                if !(1..=parts.len()).contains(&needed) {
                    return Err(format!("write 1 to {} before `of`", parts.len()));
                }
                Policy::gate(needed, parts)
            }
        };
        self.expect(")").map(|()| inner)
    }

    fn list(
        &mut self,
        separator: &str,
        depth: usize,
        part: fn(&mut Self, usize) -> Result<Policy, String>,
    ) -> Result<Vec<Policy>, String> {
        let mut parts = vec![part(self, depth)?];
        while self.0.next_if_eq(&separator).is_some() {
            parts.push(part(self, depth)?);
        }
        Ok(parts)
    }

    fn expect(&mut self, word: &str) -> Result<(), String> {
        self.0.next_if_eq(&word).map(drop).ok_or_else(|| format!("`{word}` is missing"))
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spaced = text.replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
        let mut parser = Parser(spaced.split_whitespace().peekable());
        let policy = parser.any(0)?;
        match parser.0.next() {
            Some(word) => Err(format!("`and` or `or` is missing before {word:?}")),
            None if policy.leaves().len() > limits::MAX_POLICY_LEAVES => {
                Err(format!("a policy can name {} attributes", limits::MAX_POLICY_LEAVES))
            }
            None => Ok(policy),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (needed, parts) = match &self.0 {
            Node::Attribute(attribute) => return f.write_str(attribute),
            Node::Gate(needed, parts) => (*needed, parts),
        };
        let enclosed = |part: &Self| match &part.0 {
            Node::Gate(needed, parts) if [1, parts.len()].contains(needed) => format!("({part})"),
            _ => part.to_string(),
        };
        let texts = Vec::from_iter(parts.iter().map(enclosed));
        match needed {
            1 => f.write_str(&texts.join(" or ")),
            _ if needed == parts.len() => f.write_str(&texts.join(" and ")),
            _ => {
                let parts = Vec::from_iter(parts.iter().map(Self::to_string));
                write!(f, "{needed} of ({})", parts.join(", "))
            }
        }
    }
}

impl TryFrom<String> for Policy {
    type Error = String;

    /// Accepts only the canonical spelling, so that a policy has one encoding.
    fn try_from(text: String) -> Result<Self, String> {
        let policy: Self = text.parse()?;
        (policy.to_string() == text)
            .then_some(policy)
            .ok_or_else(|| "it has another spelling".into())
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        policy.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn and_binds_first_and_a_mistake_is_named() {
        let read = |text: &str| text.parse::<Policy>().map_or_else(|cause| cause, String::from);
        assert_eq!(read("a or b and 2 of(c,d or e,(f))"), "a or (b and 2 of (c, d or e, f))");
        for (text, cause) in [
            ("", "missing at the end"),
            ("a b", "before \"b\""),
            ("(a or b", "`)` is missing"),
            ("3 of (a, b)", "1 to 2"),
            ("IDS", "small letters"),
            ("a and or", "not an attribute"),
            (&"(".repeat(9999), "12 deep"),
            (&["a"; 129].join(" or "), "128"),
        ] {
            assert!(read(text).contains(cause), "{}", read(text));
        }
    }
}

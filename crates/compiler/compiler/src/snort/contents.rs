//! `content` and its modifiers.

use bb_rule::{Keyword, Test, Value};

use super::bytes::Variables;
use super::{Problem, syntax, unsupported};
use crate::limits;

pub const MODIFIERS: [&str; 9] = [
    "nocase",
    "offset",
    "depth",
    "distance",
    "within",
    "startswith",
    "endswith",
    "fast_pattern",
    "rawbytes",
];

/// A content that may still be modified.
pub struct Draft {
    pub keyword: Keyword,
    negated: bool,
    relative: bool,
    absolute: bool,
    from: Value,
    span: Option<Value>,
    pub at_end: bool,
    pub fast_pattern: bool,
}

impl Draft {
    /// Reads a content's value, with any modifiers that Snort 3 puts after commas.
    pub fn parse(value: &str, variables: &Variables) -> Result<Self, Problem> {
        let (text, modifiers) =
            syntax::quoted(value.strip_prefix('!').map_or(value, str::trim_start))?;
        let text = syntax::content_bytes(text)?;
        if text.is_empty() {
            return Err("a content is empty; give it text or remove it".into());
        }
        if text.len() > bb_manifest::limits::MAX_CONTENT_LEN {
            return unsupported("it has a content of over 4096 bytes");
        }
        let mut draft = Self {
            keyword: Keyword { text, fold: false },
            negated: value.starts_with('!'),
            relative: false,
            absolute: false,
            from: Value::Number(0),
            span: None,
            at_end: false,
            fast_pattern: false,
        };
        let mut modifiers = modifiers.split(',').map(str::trim);
        if modifiers.next() != Some("") {
            return Err("a content runs into the next option; add the missing `;`".into());
        }
        for modifier in modifiers {
            let (name, value) = modifier.split_once(' ').unwrap_or((modifier, ""));
            draft.modify(name, value.trim(), variables)?;
        }
        Ok(draft)
    }

    pub fn modify(
        &mut self,
        name: &str,
        value: &str,
        variables: &Variables,
    ) -> Result<(), Problem> {
        let position = |lowest: i64| match variables.value(name, value)? {
            Value::Number(position) if position < lowest => {
                Err(format!("`{name}` is too small; make it {lowest} or more").into())
            }
            Value::Number(position) if position > limits::MAX_POSITION => {
                unsupported("a position is beyond 1 MiB")
            }
            position => Ok(position),
        };
        match name {
            "nocase" => self.keyword.fold = true,
            "offset" => self.from = position(0)?,
            "distance" => self.from = position(-limits::MAX_POSITION)?,
            "depth" | "within" => self.span = Some(position(1)?),
            "startswith" => self.span = Some(Value::Number(self.keyword.text.len() as i64)),
            "endswith" => self.at_end = true,
            "fast_pattern" => self.fast_pattern = true,
            "rawbytes" | "fast_pattern_offset" | "fast_pattern_length" => {}
            _ => {
                let name = name.escape_debug();
                return unsupported(format!("the modifier `{name}` is not supported"));
            }
        }
        self.relative |= matches!(name, "distance" | "within");
        self.absolute |= matches!(name, "offset" | "depth" | "startswith");
        if self.relative && self.absolute {
            return unsupported("a content has both an absolute and a relative position");
        }
        Ok(())
    }

    pub fn is_negated(&self) -> bool {
        self.negated
    }

    pub fn finish(self) -> Result<Test, Problem> {
        let Self { mut keyword, negated, relative, from, span, at_end, .. } = self;
        if keyword.fold {
            keyword.text.make_ascii_lowercase();
        }
        if matches!(span, Some(Value::Number(span)) if (span as usize) < keyword.text.len()) {
            let len = keyword.text.len();
            return Err(format!("a `depth` or `within` is shorter than its content of {len} bytes; make it {len} or more").into());
        }
        Ok(Test::Content { keyword, negated, relative, from, span, at_end })
    }
}

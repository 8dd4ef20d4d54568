//! Remembers what the variables were, in one more variable, so that each shell can undo its own settings.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Change, java, variable};

const VARIABLE: &str = "BLINDBOX_SAVED_ENV";

/// The variables that `env` has set in this shell, by name.
#[derive(Default, Deserialize, Serialize)]
pub struct Saved(BTreeMap<String, Entry>);

#[derive(Deserialize, Serialize)]
struct Entry {
    /// The user's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<String>,
    /// What replaced the user's value, or for Java what was added to it.
    new: String,
}

impl Saved {
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(text) = variable(VARIABLE)? else { return Ok(None) };
        let damaged = || format!("{VARIABLE} is damaged; start a new shell");
        let saved: Self = serde_json::from_str(&text).with_context(damaged)?;
        // Names are printed with no quotes.
        let is_name = |name: &String| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
        };
        ensure!(saved.0.keys().all(is_name), damaged());
        Ok(Some(saved))
    }

    /// Returns the changes that set `variables`, and that save the user's values.
    pub fn apply(variables: Vec<(&str, String)>) -> Result<Vec<Change>> {
        let mut saved = Self::default();
        let mut changes = Vec::new();
        for (name, new) in variables {
            let old = variable(name)?;
            let value = match &old {
                Some(old) if name == java::VARIABLE => format!("{old} {new}"),
                _ => new.clone(),
            };
            changes.push((name.into(), Some(value)));
            saved.0.insert(name.into(), Entry { old, new });
        }
        changes.push((VARIABLE.into(), Some(serde_json::to_string(&saved)?)));
        Ok(changes)
    }

    /// Returns the changes that restore the user's values. What the user has changed since is kept.
    pub fn undo(self) -> Vec<Change> {
        let restore = |(name, Entry { old, new }): (String, Entry)| {
            let current = std::env::var(&name).ok()?;
            if current == new {
                Some((name, old))
            } else if name == java::VARIABLE {
                let (before, after) = current.rsplit_once(&new)?;
                Some((name, Some([before.strip_suffix(' ').unwrap_or(before), after].concat())))
            } else {
                None
            }
        };
        self.0.into_iter().filter_map(restore).chain([(VARIABLE.into(), None)]).collect()
    }
}

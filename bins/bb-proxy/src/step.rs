//! Runs the system's own tools. No shell reads their arguments.

use std::fmt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// A program and its arguments.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step(Vec<String>);

/// A change to the system, and how to take it back.
pub struct Change {
    pub apply: Step,
    pub undo: Step,
}

impl Step {
    pub fn new(words: &[&str]) -> Self {
        Self(words.iter().map(|&word| word.into()).collect())
    }

    /// The step with more arguments.
    pub fn with(&self, words: &[impl AsRef<str>]) -> Self {
        Self(self.0.iter().cloned().chain(words.iter().map(|word| word.as_ref().into())).collect())
    }

    /// Runs the program, and returns what it prints.
    pub fn run(&self) -> Result<String> {
        let (program, arguments) = self.0.split_first().context("a step has no program")?;
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        let [printed, complaint] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        let cause = if complaint.is_empty() { &printed } else { &complaint };
        ensure!(output.status.success(), "`{self}` failed: {cause}");
        Ok(printed)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|word| quoted(word))).join(" "))
    }
}

/// Quotes `word` for the user's shell, if it needs that.
pub fn quoted(word: &str) -> String {
    match word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./:,".contains(letter)) {
        true => word.into(),
        false if cfg!(windows) => format!("\"{word}\""),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

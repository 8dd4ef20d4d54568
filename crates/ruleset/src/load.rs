use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bb_files::FileError;

use crate::snort::{self, Parsed};
use crate::{Place, Rule, Unsupported, Variables, keywords, limits};

/// Rules gathered from any number of files. A bad line is noted, and the others load.
#[derive(Default)]
pub struct RuleSet {
    variables: Variables,
    by_id: BTreeMap<(u32, u32), Parsed>,
    keyword_count: u32,
    bad_lines: Vec<BadLine>,
}

/// A line that is not a well-formed rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct BadLine {
    /// Where it is.
    pub place: Place,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl RuleSet {
    /// Loads rule files and keyword lists, with these variables set over the defaults.
    pub fn load(
        rules: &[PathBuf],
        keywords: &[PathBuf],
        variables: &[(String, String)],
    ) -> Result<Self, FileError> {
        let mut set = Self::default();
        variables.iter().for_each(|(name, value)| set.variables.set(name, value));
        rules.iter().try_for_each(|path| set.load_rules(path))?;
        keywords.iter().try_for_each(|path| set.load_keywords(path))?;
        Ok(set)
    }

    /// Loads a rule file, or every `.rules` file in a folder.
    pub fn load_rules(&mut self, path: &Path) -> Result<(), FileError> {
        let files = match path.is_dir() {
            true => rule_files(path).map_err(|cause| FileError::new("read", path, cause))?,
            false => vec![path.to_owned()],
        };
        for file in files {
            self.add_rules(&file.display().to_string(), &read(&file)?);
        }
        Ok(())
    }

    /// Loads a keyword list.
    pub fn load_keywords(&mut self, path: &Path) -> Result<(), FileError> {
        self.add_keywords(&path.display().to_string(), &read(path)?);
        Ok(())
    }

    /// Adds the rules in `text`, which messages will call `file`.
    pub fn add_rules(&mut self, file: &str, text: &str) {
        for (line, rule) in snort::logical_lines(text) {
            let place = Place { file: file.into(), line };
            match snort::parse(&rule, place.clone(), &self.variables) {
                Ok(parsed) => self.insert(parsed),
                Err(cause) => self.bad_lines.push(BadLine { place, cause }),
            }
        }
    }

    /// Adds the keywords in `text`, which messages will call `file`.
    pub fn add_keywords(&mut self, file: &str, text: &str) {
        for (line, keyword) in keywords::lines(text) {
            self.keyword_count += 1;
            let place = Place { file: file.into(), line };
            // Unseen in an editor, it would keep the keyword from ever matching.
            if let Some(control) = keyword.chars().find(|letter| letter.is_control()) {
                let cause = format!(
                    "the line has the control character {control:?}; put one plain keyword on it"
                );
                self.bad_lines.push(BadLine { place, cause });
                continue;
            }
            self.insert((1, keywords::rule(keyword, place, self.keyword_count)));
        }
    }

    /// The rules that the plaintext evaluator can run, by group and number.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.by_id.values().filter_map(|(_, outcome)| outcome.as_ref().ok())
    }

    /// The well-formed rules that it cannot.
    pub fn unsupported(&self) -> impl Iterator<Item = &Unsupported> {
        self.by_id.values().filter_map(|(_, outcome)| outcome.as_ref().err())
    }

    /// The lines that gave no rule.
    pub fn bad_lines(&self) -> &[BadLine] {
        &self.bad_lines
    }

    /// Of two rules with one number, the higher revision wins.
    fn insert(&mut self, parsed: Parsed) {
        let identify = |(_, outcome): &Parsed| match outcome {
            Ok(Rule { gid, sid, place, .. }) | Err(Unsupported { gid, sid, place, .. }) => {
                ((*gid, *sid), place.clone())
            }
        };
        let (id, place) = identify(&parsed);
        match self.by_id.entry(id) {
            Entry::Vacant(slot) => _ = slot.insert(parsed),
            Entry::Occupied(mut slot) if slot.get().0 < parsed.0 => _ = slot.insert(parsed),
            Entry::Occupied(slot) if slot.get().0 == parsed.0 => {
                let (_, first) = identify(slot.get());
                let cause = format!("{first} has the same sid and rev; give this rule its own sid");
                self.bad_lines.push(BadLine { place, cause });
            }
            Entry::Occupied(_) => {}
        }
    }
}

fn read(path: &Path) -> Result<String, FileError> {
    let text = bb_files::read_text(path, limits::MAX_FILE_LEN)?;
    if text.contains('\0') {
        let cause = io::Error::other("it is not text; unpack it, or save it as plain text");
        return Err(FileError::new("read", path, cause));
    }
    Ok(text)
}

fn rule_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !hidden
            && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("rules"))
        {
            files.push(path);
        }
    }
    if files.is_empty() {
        return Err(io::Error::other("the folder has no .rules file; name the files themselves"));
    }
    files.sort();
    Ok(files)
}

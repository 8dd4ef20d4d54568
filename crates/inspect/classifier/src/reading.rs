//! The files of a classifier: one statement a line, in words as a shell splits them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bb_files::words::{self, Setting, likeliest, unknown, yes_or_no};
use bb_rule::{Domains, List};

use crate::condition::{Condition, KEYS, LATE_KEYS};
use crate::filter::{self, Effect, FilterLine};
use crate::function::parse_time;
use crate::line::After;
use crate::{Chain, Classifier, Files, Function, Kind, Line, Sharing, Treatment, Trigger};

const MAX_FILE_LEN: u64 = 1 << 20;
const MAX_LIST_LEN: u64 = 256 << 20;
const MAX_CHAIN_LEN: usize = 32;

/// Why a classifier cannot be used, with the file and the line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

struct Reader<'a> {
    classifier: Classifier,
    files: Files<'a>,
    lists: HashMap<PathBuf, Arc<Domains>>,
}

impl Classifier {
    /// Reads a policy, and the labels and lists that it names.
    pub fn load(path: &Path) -> Result<Self, Fault> {
        Self::read(path, &|path, max_len| {
            bb_files::read_text(path, max_len).map_err(|error| error.to_string())
        })
    }

    /// Reads a policy through `files`, which is given each file's path and the most bytes allowed.
    pub fn read(path: &Path, files: Files<'_>) -> Result<Self, Fault> {
        let mut reader = Reader { classifier: Self::default(), files, lists: HashMap::new() };
        reader.each_line(path, Reader::statement).map_err(Fault)?;
        if reader.classifier.shares_keys() {
            reader.classifier.check_paths().map_err(Fault)?;
        }
        Ok(reader.classifier)
    }
}

impl Reader<'_> {
    /// Calls `handle` with each line's place, its words and the file's folder.
    fn each_line(
        &mut self,
        path: &Path,
        handle: fn(&mut Self, &str, &[String], &Path) -> Result<(), String>,
    ) -> Result<(), String> {
        for (number, line) in (1..).zip((self.files)(path, MAX_FILE_LEN)?.lines()) {
            let place = format!("{}:{number}", path.display());
            let words = words::split(line).map_err(|cause| format!("{place}: {cause}"))?;
            if !words.is_empty() {
                handle(self, &place, &words, &path.with_file_name(""))
                    .map_err(|cause| format!("{place}: {cause}"))?;
            }
        }
        Ok(())
    }

    fn statement(&mut self, place: &str, words: &[String], folder: &Path) -> Result<(), String> {
        match (&*words[0], &words[1..]) {
            ("function", rest) => {
                let function = Function::read(rest, folder)?;
                if self.function(&function.name).is_ok() {
                    return Err(format!("there is a function `{}` already", function.name));
                }
                self.classifier.functions.push(function);
            }
            ("chain", [name, functions @ ..]) => self.chain(name, functions)?,
            ("chain", []) => return Err("write `chain NAME FUNCTION...`".into()),
            ("labels", [file]) => self.each_line(&folder.join(file), Self::label)?,
            ("labels", _) => return Err("write `labels FILE`".into()),
            (first, rest) if filter::STATEMENTS.contains(&first) => {
                let (effect, settings) =
                    Effect::read(first, rest, |file| self.list(folder.join(file)))?;
                let conditions = self.conditions(settings, &filter::KEYS, folder)?;
                let (place, text) = (place.into(), words.join(" "));
                self.classifier.filter_lines.push(FilterLine { place, text, conditions, effect });
            }
            (first, settings) => {
                let named = Treatment::NAMES.iter().find(|(name, _)| *name == first);
                let known = [
                    &Treatment::NAMES.map(|named| named.0)[..],
                    &["function", "chain", "labels"],
                    &filter::STATEMENTS,
                ];
                let treatment =
                    named.ok_or_else(|| unknown("statement", first, &known.concat()))?.1;
                let line = Line {
                    place: Some(place.into()),
                    text: words.join(" "),
                    treatment,
                    ..Line::default()
                };
                self.line(line, settings, folder)?;
            }
        }
        Ok(())
    }

    fn chain(&mut self, name: &str, functions: &[String]) -> Result<(), String> {
        if self.classifier.chains.iter().any(|chain| chain.name == name) {
            return Err(format!("there is a chain `{name}` already"));
        } else if functions.len() > MAX_CHAIN_LEN {
            return Err(format!("a chain can have {MAX_CHAIN_LEN} functions"));
        }
        functions.iter().try_for_each(|function| self.function(function).map(drop))?;
        self.classifier
            .chains
            .push(Chain { name: words::name(name)?, functions: functions.into() });
        Ok(())
    }

    fn conditions(
        &mut self,
        words: &[String],
        keys: &[&str],
        folder: &Path,
    ) -> Result<Vec<Condition>, String> {
        let mut conditions = Vec::new();
        Setting::each(words, keys, |setting| {
            conditions.push(Condition::new(setting, |file| self.list(folder.join(file)))?);
            Ok(())
        })?;
        Ok(conditions)
    }

    fn label(&mut self, _: &str, words: &[String], folder: &Path) -> Result<(), String> {
        let conditions = self.conditions(&words[1..], &[&KEYS[..], &LATE_KEYS].concat(), folder)?;
        if conditions.is_empty() {
            return Err("write a label and its conditions, like `video name=*.example.com`".into());
        }
        self.classifier.labels.push((words::name(&words[0])?, conditions));
        Ok(())
    }

    fn line(&mut self, mut line: Line, settings: &[String], folder: &Path) -> Result<(), String> {
        let is_for_all = |line: &&Arc<Line>| {
            let is_for_inline_only = line.treatment == Treatment::SharedKeys;
            line.conditions.is_empty() && line.after.is_none() && !is_for_inline_only
        };
        if let Some(earlier) = self.classifier.lines.last().filter(is_for_all) {
            return Err(format!("no connection gets this far, as all meet {earlier}"));
        }
        let (mut after, mut time) = (None, None);
        let own = ["label", "after", "for", "chain", "tap", "rules"];
        Setting::each(settings, &[&KEYS[..], &own, &Sharing::KEYS].concat(), |setting| {
            match (setting.key, line.treatment) {
                ("after", _) => after = Some((setting.text.to_owned(), self.triggers(setting)?)),
                ("for", _) => time = Some(parse_time(setting.plain_value()?)?),
                ("chain", Treatment::Split) => {
                    let known = self.classifier.chains.iter().map(|chain| &*chain.name);
                    line.chain = Some(declared("chain", setting.plain_value()?, known)?);
                }
                ("tap", Treatment::Blind | Treatment::Metadata) => {
                    let function = self.function(setting.plain_value()?)?;
                    let is_tap = matches!(function.kind, Kind::Tap(_));
                    line.tap =
                        Some(is_tap.then(|| function.name.clone()).ok_or("that is not a tap")?);
                }
                ("rules", Treatment::Split | Treatment::SharedKeys | Treatment::Metadata) => {
                    line.skips_rules = !yes_or_no(setting.plain_value()?)?;
                }
                ("chain", _) => return Err("only `split` has a chain".into()),
                ("tap", _) => {
                    return Err("it is for `blind` and `metadata`; a chain has its own taps".into());
                }
                ("rules", _) => {
                    return Err("it is for `split`, `shared-keys` and `metadata`".into());
                }
                (key, Treatment::SharedKeys) if Sharing::KEYS.contains(&key) => {
                    line.sharing.set(setting, folder, self.files)?
                }
                (key, _) if Sharing::KEYS.contains(&key) => {
                    return Err("it is for `shared-keys`".into());
                }
                _ => {
                    let condition = Condition::new(setting, |file| self.list(folder.join(file)))?;
                    condition.labels().try_for_each(|label| self.check_label(label))?;
                    line.conditions.push(condition);
                }
            }
            Ok(())
        })?;
        line.after = match (after, time) {
            (Some((text, triggers)), Some(time)) => Some(After { text, triggers, time }),
            (None, None) => None,
            _ => {
                return Err(
                    "`after` and `for` go together, like after=alert:2024897 for=10m".into()
                );
            }
        };
        self.classifier.lines.push(line.into());
        Ok(())
    }

    fn triggers(&self, setting: &Setting<'_>) -> Result<Vec<Trigger>, String> {
        let read = |text: &str| {
            let trigger = text.parse()?;
            match &trigger {
                Trigger::Label(label) => self.check_label(label)?,
                Trigger::Function(function) => _ = self.function(function)?,
                Trigger::Alert(_) => {}
            }
            Ok(trigger)
        };
        words::list(setting.plain_value()?, read)
    }

    fn function(&self, name: &str) -> Result<&Function, String> {
        let functions = &self.classifier.functions;
        let found = functions.iter().find(|function| function.name == name);
        found
            .ok_or_else(|| undeclared("function", name, functions.iter().map(|known| &*known.name)))
    }

    fn check_label(&self, label: &str) -> Result<(), String> {
        declared("label", label, self.classifier.labels.iter().map(|(known, _)| &**known)).map(drop)
    }

    fn list(&mut self, path: PathBuf) -> Result<Arc<Domains>, String> {
        if let Some(list) = self.lists.get(&path) {
            return Ok(list.clone());
        }
        let list = List::read_domains(&(self.files)(&path, MAX_LIST_LEN)?);
        let list =
            list.map_err(|(number, cause)| format!("{}:{number}: {cause}", path.display()))?;
        Ok(self.lists.entry(path).or_insert(list.into()).clone())
    }
}

fn declared<'a>(
    what: &str,
    word: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<String, String> {
    let is_known = known.clone().any(|known| known == word);
    is_known.then(|| word.into()).ok_or_else(|| undeclared(what, word, known))
}

fn undeclared<'a>(what: &str, word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let advice = likeliest(word, known).unwrap_or_else(|| "declare it above this line".into());
    format!("there is no {what} `{}`; {advice}", word.escape_debug())
}

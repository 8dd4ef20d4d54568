//! The settings that rules depend on: `suricata.yaml`, `snort.conf`, `classification.config` and
//! `threshold.config`. All but the first share one syntax.

use std::collections::{HashMap, HashSet};

use bb_rule::{Header, Rate, Rule};
use yaml_rust2::{Yaml, YamlLoader};

use crate::Variables;
use crate::snort::{self, Problem};

/// The commands of `snort.conf` that rules do not depend on.
const OTHER_COMMANDS: [&str; 5] = ["config", "preprocessor", "output", "attribute_table", "file"];
const GROUPS: [&str; 2] = ["address-groups", "port-groups"];

#[derive(Default)]
pub struct Config {
    pub variables: Variables,
    /// The variables that no file may change.
    fixed: HashSet<String>,
    /// Each `classtype`'s description and priority.
    pub classes: HashMap<String, (String, u8)>,
    /// The thresholds and suppressions by group and number, where 0 means any.
    tunings: HashMap<(u32, u32), Vec<Tuning>>,
}

enum Tuning {
    Rate(Rate),
    Suppress(Header),
}

impl Config {
    /// Sets variables over those of any file.
    pub fn fix_variables(&mut self, variables: &[(String, String)]) {
        for (name, value) in variables {
            self.variables.set(name, value);
            self.fixed.insert(name.trim().trim_start_matches('$').into());
        }
    }

    /// Loads the variables of a `suricata.yaml`, and returns the files that it names. An error comes with its line.
    pub fn add_yaml(&mut self, text: &str) -> Result<Vec<String>, (usize, String)> {
        let documents = YamlLoader::load_from_str(text).map_err(|error| {
            (error.marker().line(), format!("this is not valid YAML: {}", error.info()))
        })?;
        let root = documents.first().unwrap_or(&Yaml::Null);
        let is_group = |(name, group): (&Yaml, &Yaml)| {
            GROUPS.contains(&flatten(name).as_str()) && group.as_str().is_none()
        };
        if root["vars"].as_str().is_some()
            || !root["vars"].as_hash().into_iter().flatten().all(is_group)
        {
            let line = text.lines().position(|line| line.starts_with("vars:")).unwrap_or(0) + 1;
            let cause =
                "`vars` must hold just `address-groups` and `port-groups`, with no `!include`";
            return Err((line, cause.into()));
        }
        for group in GROUPS {
            for (name, value) in root["vars"][group].as_hash().into_iter().flatten() {
                self.define(&flatten(name), &flatten(value));
            }
        }
        let included =
            root["include"].as_vec().map_or(std::slice::from_ref(&root["include"]), Vec::as_slice);
        let files =
            [&root["classification-file"], &root["threshold-file"]].into_iter().chain(included);
        Ok(files.filter_map(Yaml::as_str).map(str::to_owned).collect())
    }

    /// Loads one line in Snort's syntax, and returns the file that it includes, if any. Settings that rules
    /// don't depend on are ignored.
    pub fn add_line(&mut self, line: &str) -> Result<Option<String>, String> {
        let line = line.split(" #").next().unwrap_or_default();
        let (command, rest) = first_word(line);
        match (command, first_word(rest)) {
            ("ipvar" | "portvar" | "var", (_, "")) => {
                return Err("a variable needs a name and a value".into());
            }
            ("ipvar" | "portvar" | "var", (name, value)) => self.define(name, value),
            ("include", _) => return Ok(Some(self.expand(rest))),
            ("config", _) if rest.starts_with("classification") => self.add_class(rest)?,
            ("threshold" | "event_filter" | "suppress", _) => {
                self.add_tuning(command, rest).map_err(Problem::into_cause)?
            }
            ("rate_filter", _) => {
                return Err("`rate_filter` is not supported, so it has no effect".into());
            }
            _ if command.starts_with("dynamic") || OTHER_COMMANDS.contains(&command) => {}
            _ => return Err(format!("{command:?} is not a command; is it misspelt?")),
        }
        Ok(None)
    }

    /// Applies `threshold.config` to a rule.
    pub fn tune(&self, rule: &mut Rule) {
        let mut ids = vec![(0, 0), (rule.gid, 0), (rule.gid, rule.sid)];
        ids.dedup();
        for id in ids {
            for tuning in self.tunings.get(&id).into_iter().flatten() {
                match tuning {
                    Tuning::Suppress(header) => rule.suppressed.push(header.clone()),
                    // As in Suricata, only a line for this very rule replaces the rule's own.
                    Tuning::Rate(rate) if id.1 != 0 || rule.rates.is_empty() => {
                        rule.rates = vec![*rate]
                    }
                    Tuning::Rate(_) => {}
                }
            }
        }
    }

    /// Defines a variable. Stock files list only cleartext ports in `HTTP_PORTS`, so 443 is added for HTTPS.
    fn define(&mut self, name: &str, value: &str) {
        match name {
            _ if self.fixed.contains(name) => {}
            "HTTP_PORTS" if value != "any" => self.variables.set(name, &format!("[[{value}],443]")),
            _ => self.variables.set(name, value),
        }
    }

    /// Expands the variable that a path starts with.
    fn expand(&self, path: &str) -> String {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let value = first.strip_prefix('$').and_then(|name| self.variables.get(name));
        format!("{}{rest}", value.unwrap_or(first))
    }

    fn add_class(&mut self, setting: &str) -> Result<(), String> {
        let class = setting.split_once(':').and_then(|(_, class)| {
            let ((name, rest), (_, priority)) = (class.split_once(',')?, class.rsplit_once(',')?);
            Some((name.trim(), rest.rsplit_once(',')?.0.trim(), priority.trim().parse().ok()?))
        });
        let (name, description, priority) =
            class.ok_or("write a class as `config classification: NAME,DESCRIPTION,PRIORITY`")?;
        self.classes.insert(name.to_ascii_lowercase(), (description.into(), priority));
        Ok(())
    }

    fn add_tuning(&mut self, command: &str, rest: &str) -> Result<(), Problem> {
        let arguments: Vec<_> =
            crate::header::split_outside_brackets(rest, |c| c == ',').map(str::trim).collect();
        let named = |name| snort::named(&arguments, name);
        let id = |name| snort::number(name, named(name).unwrap_or_default());
        let tuning = match (command, named("track"), named("ip")) {
            ("suppress", None, None) => Tuning::Suppress(Header::ANY),
            ("suppress", track, addresses) => {
                let words = match (track, addresses) {
                    (Some("by_src"), Some(addresses)) => [addresses, "any", "->", "any", "any"],
                    (Some("by_dst"), Some(addresses)) => ["any", "any", "->", addresses, "any"],
                    (Some("by_either"), Some(addresses)) => [addresses, "any", "<>", "any", "any"],
                    _ => {
                        let cause =
                            "write `track by_src`, `by_dst` or `by_either`, and `ip ADDRESSES`";
                        return Err(cause.into());
                    }
                };
                let header = crate::header::parse_header(words, &self.variables);
                Tuning::Suppress(header.map_err(|(_, cause)| cause)?)
            }
            _ => Tuning::Rate(snort::rate("threshold", &arguments)?),
        };
        self.tunings.entry((id("gen_id")?, id("sig_id")?)).or_default().push(tuning);
        Ok(())
    }
}

/// Whether `text` has the keys of a YAML mapping, rather than Snort's commands.
pub fn is_yaml(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("%YAML") || line.starts_with("vars:"))
}

/// Whether any line of `text` is a command of Snort's.
pub fn has_setting(text: &str) -> bool {
    let commands = [
        "ipvar",
        "portvar",
        "var",
        "include",
        "config",
        "threshold",
        "event_filter",
        "suppress",
        "rate_filter",
    ];
    text.lines().any(|line| commands.contains(&first_word(line).0))
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A value as rules write it. A list may be quoted, or be YAML's own.
fn flatten(value: &Yaml) -> String {
    match value {
        Yaml::String(text) | Yaml::Real(text) => text.clone(),
        Yaml::Integer(number) => number.to_string(),
        Yaml::Array(elements) => {
            format!("[{}]", elements.iter().map(flatten).collect::<Vec<_>>().join(","))
        }
        _ => String::new(),
    }
}

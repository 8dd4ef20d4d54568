//! The settings that rules depend on, and the syntax of `snort.conf`, `classification.config` and
//! `threshold.config`.

use std::collections::{HashMap, HashSet};

use bb_rule::{Header, Rate, Rule};

use crate::Variables;
use crate::header::VariableKind;
use crate::snort::{self, Problem};

/// The commands of `snort.conf` that rules do not depend on.
const OTHER_COMMANDS: [&str; 5] = ["config", "preprocessor", "output", "attribute_table", "file"];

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

    /// Loads one line in Snort's syntax, and returns the file that it includes, if any. Settings that rules
    /// don't depend on are ignored.
    pub fn add_line(&mut self, line: &str) -> Result<Option<String>, String> {
        let line = line.split(" #").next().unwrap_or_default();
        let (command, rest) = first_word(line);
        match (command, first_word(rest)) {
            ("ipvar" | "portvar" | "var", (_, "")) => {
                return Err("a variable needs a name and a value".into());
            }
            ("ipvar", (name, value)) => self.define(VariableKind::Addresses, name, value)?,
            ("portvar", (name, value)) => self.define(VariableKind::Ports, name, value)?,
            ("var", (name, value)) => self.define(VariableKind::Any, name, value)?,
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
    pub fn define(&mut self, kind: VariableKind, name: &str, value: &str) -> Result<(), String> {
        match name {
            _ if self.fixed.contains(name) => {}
            "HTTP_PORTS" if value != "any" => self.variables.set(name, &format!("[[{value}],443]")),
            _ => self.variables.set(name, value),
        }
        self.variables.check(kind, value).map_err(|cause| format!("{name} is not valid: {cause}"))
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
        let keys = ["gen_id", "sig_id", "track", "ip", "type", "count", "seconds", "multiplier"];
        let others =
            arguments.iter().filter(|own| !own.is_empty() && !keys.contains(&first_word(own).0));
        // More addresses may follow the first, with no brackets around them.
        let addresses = match (named("ip"), Vec::from_iter(others.copied()).join(",")) {
            (first, others) if others.is_empty() => first.map(String::from),
            (Some(first), others) => Some(format!("[{first},{others}]")),
            (None, others) => {
                return Err(format!("{others:?} is not an option of `{command}`").into());
            }
        };
        let tuning = match (command, named("track"), addresses.as_deref()) {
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

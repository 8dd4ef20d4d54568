//! Reads what rules depend on from a `suricata.yaml`. The parser is a port of the one that Suricata uses.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_norway::Value;

use crate::header::VariableKind;

#[derive(Default)]
pub struct File {
    /// Each variable's kind, name and value.
    pub variables: Vec<(VariableKind, String, String)>,
    /// The other files of settings that it names.
    pub includes: Vec<String>,
    /// Each dataset's name, and its options as a rule would write them.
    pub datasets: Vec<(String, Vec<String>)>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "`address-groups` and `port-groups`, with no `!include`")]
struct Vars {
    address_groups: Option<BTreeMap<String, Value>>,
    port_groups: Option<BTreeMap<String, Value>>,
}

/// Whether a file of settings is YAML, rather than Snort's commands.
pub fn is_yaml(path: &Path, text: &str) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
        || text.lines().any(|line| line.starts_with("%YAML") || line.starts_with("vars:"))
}

/// An error comes with its line.
pub fn read(text: &str) -> Result<File, (usize, String)> {
    serde_norway::Deserializer::from_str(text).deserialize_map(File::default()).map_err(|error| {
        let line = error.location().map_or(1, |place| place.line());
        (line, format!("this is not valid YAML for Suricata: {error}"))
    })
}

/// Written out, as a derived one would refuse the repeated keys that Suricata takes.
impl<'de> Visitor<'de> for File {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys such as `vars`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "vars" => {
                    let vars = map.next_value::<Option<Vars>>()?.unwrap_or_default();
                    for (kind, group) in [
                        (VariableKind::Addresses, vars.address_groups),
                        (VariableKind::Ports, vars.port_groups),
                    ] {
                        let group = group.into_iter().flatten();
                        self.variables
                            .extend(group.map(|(name, value)| (kind, name, flatten(&value))));
                    }
                }
                "include" | "classification-file" | "threshold-file" => {
                    let value: Value = map.next_value()?;
                    let names =
                        value.as_sequence().map_or(std::slice::from_ref(&value), Vec::as_slice);
                    self.includes.extend(names.iter().filter_map(Value::as_str).map(String::from));
                }
                "datasets" => {
                    let value: Value = map.next_value()?;
                    for (name, options) in value.as_mapping().into_iter().flatten() {
                        let options = options.as_mapping().into_iter().flatten();
                        let options = options
                            .map(|(key, value)| format!("{} {}", flatten(key), flatten(value)));
                        self.datasets.push((flatten(name), options.collect()));
                    }
                }
                dotted if dotted.starts_with("vars.") => {
                    return Err(A::Error::custom("write `vars` as nested keys, and not with dots"));
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

/// A value as rules write it. A list may be quoted, or be YAML's own.
fn flatten(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Sequence(elements) => {
            format!("[{}]", Vec::from_iter(elements.iter().map(flatten)).join(","))
        }
        _ => String::new(),
    }
}

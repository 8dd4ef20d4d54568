//! Loads datasets and lists of hashes, and lets rules share them by name.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use bb_rule::{Bounds, Condition, Dataset, HashedSet, Rule, SetBuilder, Test};
use serde_json::Value;

use super::{Context, named};
use crate::sources::{Attachment, Attachments};

#[derive(Default)]
pub struct Datasets {
    /// Where each name is first given a type: in `suricata.yaml`, or by a rule.
    declared: RefCell<HashMap<String, Origin>>,
    loaded: RefCell<HashMap<Origin, HashedSet>>,
}

/// Where a set's members come from.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Origin {
    options: Vec<String>,
    /// The file of the rule that has the options. Empty for `suricata.yaml`.
    file: String,
    is_public: bool,
}

impl Datasets {
    pub fn declare(&self, name: String, options: Vec<String>) {
        let origin = Origin { options, file: String::new(), is_public: false };
        self.declared.borrow_mut().entry(name).or_insert(origin);
    }

    /// The members of the set `name`. With a `reputation`, only those that have one within it.
    pub fn members(
        &self,
        name: &str,
        options: &[&str],
        reputation: Option<Bounds>,
        &Context { file, is_public, attachments, .. }: &Context<'_>,
    ) -> Result<HashedSet, String> {
        let mut declared = self.declared.borrow_mut();
        let own = Origin {
            options: options.iter().map(|&own| own.into()).collect(),
            file: file.into(),
            is_public,
        };
        let names_file = ["load", "state"].iter().any(|key| named(options, key).is_some());
        if named(options, "type").is_some() {
            declared.entry(name.into()).or_insert_with(|| own.clone());
        }
        let origin = match declared.get(name) {
            Some(_) if names_file => &own,
            Some(origin) if is_public && !origin.is_public => {
                return Err(format!(
                    "the dataset {name:?} is secret, and a public rule would publish it; have the rule `load` its file"
                ));
            }
            Some(origin) => origin,
            None => {
                return Err(format!(
                    "the dataset {name:?} has no type; add one such as `type string`, or give its suricata.yaml with --config"
                ));
            }
        };
        if let Some(members) = self.loaded.borrow().get(origin).filter(|_| reputation.is_none()) {
            return Ok(members.clone());
        }
        let options = Vec::from_iter(origin.options.iter().map(String::as_str));
        let members = load(&options, reputation, attachments)?;
        self.loaded
            .borrow_mut()
            .extend(reputation.is_none().then(|| (origin.clone(), members.clone())));
        Ok(members)
    }

    /// Tells each use of a set whether any of the `rules` changes that set.
    pub fn mark_changing<'a>(&self, rules: impl Iterator<Item = &'a mut Rule>) {
        let rules = Vec::from_iter(rules.filter(|rule| rule.datasets().next().is_some()));
        let changed = rules.iter().flat_map(|rule| rule.datasets()).filter(|set| set.is_change());
        let changed = HashSet::<_>::from_iter(changed.map(|set| set.name.clone()));
        for Rule { conditions, variants, .. } in rules {
            let tests = variants
                .iter_mut()
                .flat_map(|own| &mut own.buffer_tests)
                .flat_map(|own| &mut own.tests);
            let on_text =
                tests.filter_map(|own| if let Test::Dataset(set) = own { Some(set) } else { None });
            let on_addresses = (conditions.iter_mut()).filter_map(|own| {
                if let Condition::Address(_, set) = own { Some(set) } else { None }
            });
            on_text.chain(on_addresses).for_each(|set| set.changes = changed.contains(&set.name));
        }
    }
}

fn load(
    options: &[&str],
    reputation: Option<Bounds>,
    attachments: Attachments<'_>,
) -> Result<HashedSet, String> {
    let (kind, mut members) = (named(options, "type").unwrap_or_default(), SetBuilder::default());
    if !["string", "md5", "sha1", "sha256", "ip", "ipv4", "ipv6"].contains(&kind) {
        return Err(format!(
            "{kind:?} is not a type of dataset; write string, md5, sha256, ipv4 or ip"
        ));
    }
    let required = named(options, "load");
    let Some(file) = required.or(named(options, "state")) else { return Ok(members.finish()) };
    let text = match attachments(file, Attachment::Data)? {
        None if required.is_some() => {
            return Err(format!("there is no file {file:?} beside the rule's"));
        }
        text => text.unwrap_or_default(),
    };
    let lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let mut add_json = |item: &Value| {
        let key = named(options, "value_key").ok_or("a dataset in JSON needs a `value_key`")?;
        let value =
            at(item, key).as_str().ok_or_else(|| format!("an item has no text at {key:?}"))?;
        members.add(&if kind == "string" { value.into() } else { decode(kind, value)? });
        Ok::<_, String>(())
    };
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text).map_err(|error| format!("this is not JSON: {error}"))
    };
    match named(options, "format").unwrap_or("csv") {
        "json" => {
            let whole = parse(&text).map_err(|cause| format!("{file}: {cause}"))?;
            let items =
                named(options, "array_key").map_or(&whole, |key| at(&whole, key)).as_array();
            let items = items
                .ok_or_else(|| format!("{file} is no array; name one in it with `array_key`"))?;
            items.iter().try_for_each(add_json).map_err(|cause| format!("{file}: {cause}"))?;
        }
        "ndjson" | "jsonline" => {
            for (number, line) in lines {
                parse(line)
                    .and_then(|item| add_json(&item))
                    .map_err(|cause| format!("{file}:{number}: {cause}"))?;
            }
        }
        "csv" => {
            for (number, line) in lines {
                let fault = |cause: String| format!("{file}:{number}: {cause}");
                // `md5sum` puts a file's name after its hash.
                let (value, rest) = line.split_once([',', ' ', '\t']).unwrap_or((line, ""));
                let value = decode(kind, value).map_err(fault)?;
                let score = || {
                    rest.trim()
                        .parse()
                        .map_err(|_| fault("a comma and a reputation must follow the value".into()))
                };
                if reputation
                    .map_or(Ok(true), |bounds| score().map(|score| bounds.contains(score)))?
                {
                    members.add(&value);
                }
            }
        }
        other => return Err(format!("{other:?} is not a format; write csv, json or ndjson")),
    }
    Ok(members.finish())
}

/// The part of `value` at a path of keys between dots.
fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, key| &value[key])
}

/// An error never quotes the value, as the file may be one that the rule should not have named.
fn decode(kind: &str, value: &str) -> Result<Vec<u8>, String> {
    let hash = |len: usize| hex::decode(value).ok().filter(|hash| hash.len() == len);
    let (decoded, form) = match kind {
        "string" => (BASE64_STANDARD.decode(value).ok(), "a string in base64"),
        "md5" => (hash(16), "32 hex digits"),
        "sha1" => (hash(20), "40 hex digits"),
        "sha256" => (hash(32), "64 hex digits"),
        _ => (value.parse().ok().map(Dataset::text_of), "one address"),
    };
    decoded.ok_or_else(|| format!("a value must be {form}"))
}

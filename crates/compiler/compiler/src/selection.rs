//! `suricata-update`'s enable, disable and drop files.

use std::collections::HashSet;
use std::path::Path;

use bb_rule::RuleId;
use fancy_regex::{Regex, RegexBuilder};
use glob::Pattern;

/// What a file of filters does to the rules that they match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Leaves the rules out.
    Disable,
    /// Loads the rules, though they are commented out or disabled.
    Enable,
    /// Turns `alert` into `drop`.
    Drop,
}

/// A rule, as the filters see it.
pub struct Candidate<'a> {
    pub id: RuleId,
    pub file: &'a str,
    pub text: &'a str,
}

/// The filters of each effect.
#[derive(Default)]
pub struct Selection([Filters; 3]);

#[derive(Default)]
struct Filters {
    ids: HashSet<RuleId>,
    /// The tests of each line, all of which must hold for the line to match.
    lines: Vec<Vec<Test>>,
}

enum Test {
    Id(RuleId),
    Text(Regex),
    Group(Pattern),
    File(Pattern),
    /// A key and a value, in lower case.
    Metadata(String),
}

impl Selection {
    /// Adds a line of a file. An error is its cause.
    pub fn add(&mut self, effect: Effect, line: &str) -> Result<(), String> {
        let filters = &mut self.0[effect as usize];
        let line = line.split_once(" #").or(line.split_once("\t#")).map_or(line, |parts| parts.0);
        match line.trim() {
            line if line.starts_with(|first: char| first.is_ascii_digit()) => {
                let ids = line.split(',').filter(|id| !id.trim().is_empty()).map(str::parse);
                filters.ids.extend(ids.collect::<Result<Vec<RuleId>, _>>()?);
            }
            line => {
                let parts = match line.strip_prefix("multi:") {
                    Some(parts) => parts.trim_end_matches(';').split(';').collect(),
                    None => vec![line],
                };
                filters.lines.push(parts.into_iter().map(Test::parse).collect::<Result<_, _>>()?);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|filters| filters.ids.is_empty() && filters.lines.is_empty())
    }

    pub fn has(&self, effect: Effect, rule: &Candidate<'_>) -> bool {
        let Filters { ids, lines } = &self.0[effect as usize];
        ids.contains(&rule.id) || lines.iter().any(|line| line.iter().all(|test| test.holds(rule)))
    }
}

impl Test {
    fn parse(text: &str) -> Result<Self, String> {
        let pattern = |text| Pattern::new(text).map_err(|error| format!("bad wildcard: {error}"));
        let (kind, value) = text.split_once(':').unwrap_or_default();
        match (kind.trim(), value.trim()) {
            (_, "") if !kind.is_empty() => Err(format!("nothing follows `{}:`", kind.trim())),
            ("re", value) => {
                let regex = RegexBuilder::new(value).case_insensitive(true).build();
                regex.map(Self::Text).map_err(|error| format!("bad regular expression: {error}"))
            }
            ("group", value) => pattern(value).map(Self::Group),
            ("filename", value) => pattern(value).map(Self::File),
            ("metadata", value) => Ok(Self::Metadata(words(value))),
            _ => text.parse().map(Self::Id).map_err(|_| {
                "write a sid, or start the line with re:, group:, filename:, metadata: or multi:"
                    .into()
            }),
        }
    }

    fn holds(&self, rule: &Candidate<'_>) -> bool {
        let path = Path::new(rule.file);
        match self {
            Self::Id(id) => *id == rule.id,
            Self::Text(regex) => regex.is_match(rule.text).unwrap_or(false),
            Self::Group(pattern) => [path.file_name(), path.file_stem()]
                .into_iter()
                .flatten()
                .any(|name| pattern.matches_path(name.as_ref())),
            // The pattern was written for the path inside an archive, which here comes last.
            Self::File(pattern) => (0..path.iter().count()).any(|skipped| {
                pattern.matches_path(&path.iter().skip(skipped).collect::<std::path::PathBuf>())
            }),
            Self::Metadata(wanted) => (rule.text.split("metadata:").skip(1))
                .flat_map(|rest| rest.split(';').take(1).flat_map(|pairs| pairs.split(',')))
                .any(|pair| words(pair) == *wanted),
        }
    }
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

//! `suricata-update`'s enable, disable, drop and modify files.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use bb_rule::{Place, RuleId};
use fancy_regex::{Expander, Regex, RegexBuilder};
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
    /// Replaces a regular expression in the rules' text, as each line says.
    Modify,
}

/// A rule, as the filters see it.
pub struct Candidate<'a> {
    pub id: RuleId,
    pub rev: u32,
    pub file: &'a str,
    pub text: &'a str,
}

/// The filters of each effect.
#[derive(Default)]
pub struct Selection {
    filters: [Filters; 3],
    modifications: Vec<Modification>,
    /// The tests on the names of files, each with its line.
    on_files: Vec<(Place, Test)>,
}

struct Modification {
    /// It applies to a rule for which any of these holds.
    tests: Vec<Test>,
    pattern: Regex,
    replacement: String,
}

#[derive(Default)]
struct Filters {
    ids: HashSet<RuleId>,
    /// The tests of each line, all of which must hold for the line to match.
    lines: Vec<Vec<Test>>,
}

#[derive(Clone)]
enum Test {
    All,
    /// A rule, in one revision or in any.
    Id(RuleId, Option<u32>),
    Text(Regex),
    Group(Pattern),
    File(Pattern),
    /// A key and a value, in lower case.
    Metadata(String),
}

impl Selection {
    /// Adds a line of a file. An error is its cause.
    pub fn add(&mut self, effect: Effect, place: &Place, line: &str) -> Result<(), String> {
        if effect == Effect::Modify {
            let modification = Modification::parse(line)?;
            self.note_files(place, &modification.tests);
            self.modifications.push(modification);
            return Ok(());
        }
        let line = line.split_once(" #").or(line.split_once("\t#")).map_or(line, |parts| parts.0);
        let lines = match line.trim().strip_prefix("multi:") {
            Some(parts) => {
                vec![
                    parts
                        .trim_end_matches(';')
                        .split(';')
                        .map(Test::parse)
                        .collect::<Result<_, _>>()?,
                ]
            }
            None => Test::alternatives(line)?.into_iter().map(|test| vec![test]).collect(),
        };
        for tests in lines {
            self.note_files(place, &tests);
            let filters = &mut self.filters[effect as usize];
            match tests[..] {
                [Test::Id(id, None)] => _ = filters.ids.insert(id),
                _ => filters.lines.push(tests),
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.modifications.is_empty()
            && self.filters.iter().all(|own| own.ids.is_empty() && own.lines.is_empty())
    }

    pub fn has(&self, effect: Effect, rule: &Candidate<'_>) -> bool {
        let Filters { ids, lines } = &self.filters[effect as usize];
        ids.contains(&rule.id) || lines.iter().any(|line| line.iter().all(|test| test.holds(rule)))
    }

    /// The rule's text after each modification that applies to it.
    pub fn modify<'a>(&self, rule: &Candidate<'a>) -> Cow<'a, str> {
        let applies = |own: &&Modification| own.tests.iter().any(|test| test.holds(rule));
        self.modifications.iter().filter(applies).fold(rule.text.into(), |text, own| {
            let expand = |found: &fancy_regex::Captures<'_, str>| {
                Expander::python().expansion(&own.replacement, found)
            };
            let changed = own.pattern.try_replacen(&text, 0, expand).map(Cow::into_owned);
            changed.map_or(text, Cow::Owned)
        })
    }

    /// Notes that `file` holds rules.
    pub fn note_file(&mut self, file: &str) {
        let candidate = Candidate { id: RuleId(0, 0), rev: 0, file, text: "" };
        self.on_files.retain(|(_, test)| !test.holds(&candidate));
    }

    /// The lines that name none of the files that were noted.
    pub fn take_unmatched(&mut self) -> Vec<Place> {
        self.on_files.drain(..).map(|(place, _)| place).collect()
    }

    fn note_files(&mut self, place: &Place, tests: &[Test]) {
        let on_files = tests.iter().filter(|test| matches!(test, Test::Group(_) | Test::File(_)));
        self.on_files.extend(on_files.map(|test| (place.clone(), test.clone())));
    }
}

impl Modification {
    /// Reads `RULES "from" "to"`, or Oinkmaster's `modifysid RULES "from" | "to"`.
    fn parse(line: &str) -> Result<Self, String> {
        let words = shell_words(line);
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let (rules, from, to) = match words[..] {
            ["modifysid", ref rules @ .., from, "|", to] => (rules.concat(), from, to),
            [rules, from, to] => (rules.into(), from, to),
            _ => return Err(r#"write a sid or a filter, then "from" and "to" in quotes"#.into()),
        };
        // Oinkmaster's groups are Perl's.
        let groups = 0..10;
        let to = groups
            .fold(to.to_owned(), |to, n| to.replace(&format!("${{{n}}}"), &format!(r"\g<{n}>")));
        let pattern =
            Regex::new(from).map_err(|error| format!("bad regular expression: {error}"))?;
        Ok(Self { tests: Test::alternatives(&rules)?, pattern, replacement: to })
    }
}

/// Splits a line as Python's `shlex` does, which unlike a shell keeps the backslash of `"\$"`.
fn shell_words(line: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"'])+"#).expect("the pattern is valid")
    });
    let unquote = |word: &str| {
        let (mut text, mut quote, mut letters) = (String::new(), None, word.chars().peekable());
        while let Some(letter) = letters.next() {
            match (letter, quote) {
                ('"' | '\'', None) => quote = Some(letter),
                _ if quote == Some(letter) => quote = None,
                ('\\', Some('"')) => {
                    text.push(letters.next_if(|next| "\"\\".contains(*next)).unwrap_or(letter))
                }
                ('\\', None) => text.extend(letters.next()),
                _ => text.push(letter),
            }
        }
        text
    };
    let words = WORD.find_iter(line).flatten().map(|word| word.as_str());
    words.take_while(|word| !word.starts_with('#')).map(unquote).collect()
}

impl Test {
    /// Reads one test, or sids between commas.
    fn alternatives(text: &str) -> Result<Vec<Self>, String> {
        match text.trim_start().starts_with(|first: char| first.is_ascii_digit()) {
            true => text.split(',').filter(|id| !id.trim().is_empty()).map(Self::parse).collect(),
            false => Ok(vec![Self::parse(text)?]),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let pattern = |text| Pattern::new(text).map_err(|error| format!("bad wildcard: {error}"));
        let text = text.trim();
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
            _ if text == "*" => Ok(Self::All),
            _ if text.ends_with(".rules") => pattern(text).map(Self::Group),
            _ => {
                let with_rev = text.rsplit_once(':').filter(|(id, _)| id.contains(':'));
                let test = match with_rev {
                    Some((id, rev)) => id.parse().ok().zip(rev.trim().parse().ok().map(Some)),
                    None => text.parse().ok().zip(Some(None)),
                };
                test.map(|(id, rev)| Self::Id(id, rev)).ok_or_else(|| {
                    "write a sid, such as 2019401 or 1:2019401, or start the line with re:, group:, filename:, metadata: or multi:".into()
                })
            }
        }
    }

    fn holds(&self, rule: &Candidate<'_>) -> bool {
        let path = Path::new(rule.file);
        match self {
            Self::All => true,
            Self::Id(id, rev) => *id == rule.id && rev.is_none_or(|rev| rev == rule.rev),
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

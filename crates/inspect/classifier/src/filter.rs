//! Filter lines. They pick no mode, and say how the rules and lists apply to the connections that meet them.

use std::fmt;
use std::sync::Arc;

use bb_files::words;
use bb_manifest::Category;
use bb_rule::{Domains, Exceptions, List, RuleId};

use crate::condition::Condition;
use crate::{Classifier, Facts, safe_search};

/// The first word of each kind of filter line.
pub const STATEMENTS: [&str; 7] =
    ["categories", "allow", "allow-list", "silence", "alert-only", "safe-search", "youtube"];

/// The conditions of a filter line. All are known before the connection's first byte.
pub const KEYS: [&str; 8] = ["client", "user", "group", "port", "interface", "via", "name", "list"];

/// One filter line.
pub struct FilterLine {
    pub(crate) place: String,
    pub(crate) text: String,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) effect: Effect,
}

pub enum Effect {
    /// The categories that block, or `None` for all.
    Categories(Option<Vec<Category>>),
    Allow(Domains),
    Silence(Vec<RuleId>),
    AlertOnly(Vec<RuleId>),
    SafeSearch,
    /// The name of a restricted mode.
    YouTube(&'static str),
}

/// What the filter lines make of one connection.
#[derive(Default)]
pub struct Filter {
    /// The changes to the rules.
    pub exceptions: Exceptions,
    /// The name to connect to in place of the one that the client gave, for SafeSearch or a restricted mode.
    pub safe_host: Option<&'static str>,
    /// Whether the changes rest on the server's name, and so hold only at that name's addresses.
    pub rests_on_name: bool,
}

impl Effect {
    /// Reads what follows the `statement`, up to the conditions, which it returns. `list` loads a list of domains.
    pub fn read<'a>(
        statement: &str,
        words: &'a [String],
        list: impl FnOnce(&str) -> Result<Arc<Domains>, String>,
    ) -> Result<(Self, &'a [String]), String> {
        if statement == "safe-search" {
            return Ok((Self::SafeSearch, words));
        }
        let Some((value, conditions)) =
            words.split_first().filter(|(value, _)| !value.contains('='))
        else {
            let example = match statement {
                "categories" => "adult,gambling",
                "allow" => "example.com",
                "allow-list" => "allowed.txt",
                "youtube" => "strict",
                _ => "2019401",
            };
            return Err(format!("write it like `{statement} {example} group=pupils`"));
        };
        if value.split(',').any(str::is_empty) {
            return Err("a value is missing; put no space after a comma".into());
        }
        let effect = match (statement, &value[..]) {
            ("categories", "all") => Self::Categories(None),
            ("categories", "none") => Self::Categories(Some(Vec::new())),
            ("categories", _) => {
                Self::Categories(Some(value.split(',').map(Category::from).collect()))
            }
            ("allow", _) => Self::Allow(
                List::read_domains(&value.replace(',', "\n")).map_err(|(_, cause)| cause)?,
            ),
            ("allow-list", _) => Self::Allow(Domains::clone(&*list(value)?)),
            ("silence", _) => Self::Silence(words::list(value, str::parse)?),
            ("alert-only", _) => Self::AlertOnly(words::list(value, str::parse)?),
            _ => {
                let mode = safe_search::YOUTUBE_MODES.iter().find(|(mode, _)| mode == value);
                Self::YouTube(mode.ok_or("write `youtube strict` or `youtube moderate`")?.1)
            }
        };
        Ok((effect, conditions))
    }
}

impl FilterLine {
    /// The categories that the line says to block.
    pub fn categories(&self) -> &[Category] {
        match &self.effect {
            Effect::Categories(Some(categories)) => categories,
            _ => &[],
        }
    }

    /// The rules that the line silences, or keeps from blocking.
    pub fn rules(&self) -> &[RuleId] {
        match &self.effect {
            Effect::Silence(rules) | Effect::AlertOnly(rules) => rules,
            _ => &[],
        }
    }

    /// Whether `facts` meet the line's conditions.
    pub fn is_met(&self, facts: &Facts) -> bool {
        self.conditions.iter().all(|condition| condition.holds(facts, None))
    }
}

impl fmt::Display for FilterLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.text)
    }
}

impl Classifier {
    /// Applies every filter line that `facts` meet, but of `categories` and of `youtube` only the first.
    pub fn filter(&self, facts: &Facts) -> Filter {
        let (mut filter, mut has_categories) = (Filter::default(), false);
        let Filter { exceptions, safe_host, rests_on_name } = &mut filter;
        let host = facts.target.host();
        for line in &self.filter_lines {
            *rests_on_name |=
                line.conditions.iter().any(|condition| condition.rests_on_name(facts));
            match &line.effect {
                _ if !line.is_met(facts) => {}
                Effect::Categories(categories) if !has_categories => {
                    let ids = |all: &Vec<_>| all.iter().copied().map(RuleId::of_category).collect();
                    (exceptions.categories, has_categories) = (categories.as_ref().map(ids), true);
                }
                Effect::Allow(domains) => exceptions.allowed.push(domains.clone()),
                Effect::Silence(rules) => exceptions.silenced.extend(rules),
                Effect::AlertOnly(rules) => exceptions.alert_only.extend(rules),
                Effect::SafeSearch => *safe_host = safe_host.or(safe_search::host_for(host)),
                Effect::YouTube(mode) if safe_search::is_youtube(host) => {
                    *safe_host = safe_host.or(Some(mode))
                }
                Effect::Categories(_) | Effect::YouTube(_) => {}
            }
        }
        filter
    }

    /// Whether any line is for SafeSearch or a restricted mode.
    pub fn has_safe_search(&self) -> bool {
        (self.filter_lines.iter())
            .any(|line| matches!(line.effect, Effect::SafeSearch | Effect::YouTube(_)))
    }

    /// The policy's filter lines, in order.
    pub fn filter_lines(&self) -> &[FilterLine] {
        &self.filter_lines
    }
}

//! Parses one Snort or Suricata rule into a [`Rule`].

mod buffers;
mod bytes;
mod conditions;
mod contents;
mod datasets;
mod detect;
mod frames;
mod groups;
mod lines;
mod parts;
mod payload;
mod pcre;
mod requires;
mod sets;
mod state;
mod syntax;
mod transforms;

use std::collections::HashMap;
use std::ops::Range;
use std::str::FromStr;

use bb_rule::{Action, Application, Condition, Phase, Place, Protocol, Rule, RuleId, Unsupported};

use crate::Variables;
use crate::sources::Attachments;
pub use datasets::Datasets;
pub use lines::{commented_rules, logical_lines, rule_lines};
pub use state::rate;
pub use syntax::named;
use syntax::{Opt, Syntax};

/// Snort's group for rules that are compiled code, whose text is only a stub.
const SHARED_OBJECT_GID: u32 = 3;

/// What rules refer to outside their own text.
pub struct Context<'a> {
    pub variables: &'a Variables,
    pub classes: &'a HashMap<String, (String, u8)>,
    pub attachments: Attachments<'a>,
    pub datasets: &'a Datasets,
    /// The rule's file.
    pub file: &'a str,
    pub is_public: bool,
}

/// Why a line gave no rule.
pub enum Problem {
    /// The line is malformed. The text gives the cause and the next step.
    Bad(String),
    /// The rule uses a feature that is not implemented.
    Unsupported(String),
    /// The rule is for this protocol, which is not decoded.
    OtherProtocol(String),
}

/// A problem, and the part of the line that has it.
type Fault<'a> = (&'a str, Problem);

impl<T: Into<String>> From<T> for Problem {
    fn from(cause: T) -> Self {
        Self::Bad(cause.into())
    }
}

impl Problem {
    pub fn into_cause(self) -> String {
        match self {
            Self::Bad(cause) | Self::Unsupported(cause) => cause,
            Self::OtherProtocol(name) => {
                format!("the protocol `{}` is not inspected", name.escape_debug())
            }
        }
    }
}

fn unsupported<T>(reason: impl Into<String>) -> Result<T, Problem> {
    Err(Problem::Unsupported(reason.into()))
}

/// A well-formed rule, and its revision.
pub type Parsed = (u32, Result<Rule, Unsupported>);

/// Whether a rule says that it is for another engine. A second rule for this one may then have its sid.
pub fn is_for_other_engine((_, outcome): &Parsed) -> bool {
    outcome.as_ref().is_err_and(|rule| rule.reason.starts_with(requires::UNMET))
}

/// Parses a rule. An error has the bytes of `line` that are at fault, and the cause.
pub fn parse(
    line: &str,
    place: Place,
    context: &Context<'_>,
) -> Result<Parsed, (Range<usize>, String)> {
    let mut rule = Rule::new(place);
    match read(&mut rule, line, context) {
        Ok(()) => Ok((rule.rev, Ok(rule))),
        Err((part, Problem::Bad(cause))) => {
            let start = part.as_ptr().addr() - line.as_ptr().addr();
            Err((start..start + part.len(), cause))
        }
        Err((_, problem)) => {
            let is_other_protocol = matches!(problem, Problem::OtherProtocol(_));
            let unsupported = rule.unsupported(problem.into_cause());
            Ok((rule.rev, Err(Unsupported { is_other_protocol, ..unsupported })))
        }
    }
}

/// A rule's id and revision, even if the rest of it is at fault.
pub fn identify(line: &str) -> Option<(RuleId, u32)> {
    let options = syntax::split(line).ok()?.options;
    let value = |name: &str| options.iter().find(|own| own.name == name)?.value.parse().ok();
    Some((RuleId(value("gid").unwrap_or(1), value("sid")?), value("rev").unwrap_or(0)))
}

fn read<'a>(rule: &mut Rule, line: &'a str, context: &Context<'_>) -> Result<(), Fault<'a>> {
    let Syntax { header: words, mut options } =
        syntax::split(line).map_err(|(part, cause)| (part, cause.into()))?;
    // A rule's own priority overrides that of its class.
    options.sort_by_key(|option| option.name != "classtype");
    let mut detection = Vec::new();
    for option in options {
        if !describe(rule, &option, context).map_err(|cause| (option.text, cause.into()))? {
            detection.push(option);
        }
    }
    if rule.sid == 0 {
        let end = &line[line.rfind(')').unwrap_or(0)..];
        let cause = "the rule has no sid; add one, such as `sid:1000001;`, or the `;` before it";
        return Err((end, cause.into()));
    }
    // A rule for another engine may have any syntax.
    for option in detection.extract_if(.., |option| option.name == "requires") {
        requires::check(option.value).map_err(|problem| (option.text, problem))?;
    }
    // Even a rule that will not run must tell which bits it changes.
    let (stateful, detection): (Vec<_>, Vec<_>) =
        detection.into_iter().partition(|option| state::KEYWORDS.contains(&option.name.as_str()));
    let state = (stateful.iter())
        .map(|option| {
            state::apply(rule, &option.name, option.value).map_err(|problem| (option.text, problem))
        })
        .fold(Ok(()), Result::and);
    header(rule, &line[..line.find('(').unwrap_or(0)], &words, context).and(state)?;
    detect::apply(rule, line, &detection, context)
}

/// Applies an option that plays no part in matching, and says whether it was one.
fn describe(
    rule: &mut Rule,
    Opt { name, value, .. }: &Opt<'_>,
    context: &Context<'_>,
) -> Result<bool, String> {
    match name.as_str() {
        "sid" => rule.sid = number(name, value)?,
        "gid" => rule.gid = number(name, value)?,
        "rev" => rule.rev = number(name, value)?,
        "priority" => rule.severity = number(name, value)?,
        "msg" => match syntax::quoted(value)? {
            (text, "") if !text.contains("content:\"") => rule.message = syntax::unescape(text),
            _ => return Err("the msg runs into the next option; add the missing `;`".into()),
        },
        "classtype" => {
            let class = context.classes.get(&value.to_ascii_lowercase()).cloned();
            let class = class.or_else(|| crate::classes::stock(value));
            (rule.category, rule.severity) = class.unwrap_or(((*value).into(), rule.severity));
        }
        "metadata" => {
            let pairs = value.split(',').filter_map(|pair| pair.trim().split_once(' '));
            rule.metadata.extend(pairs.map(|(key, value)| (key.into(), value.trim().into())));
        }
        "reference" | "target" | "rem" | "tag" | "prefilter" | "tls.store" => {}
        _ => return Ok(false),
    }
    Ok(true)
}

pub fn number<T: FromStr>(name: &str, value: &str) -> Result<T, String> {
    let bad = |_| format!("`{name}` needs a number in its range, not {value:?}; is a `;` missing?");
    value.trim_matches('"').parse().map_err(bad)
}

fn header<'a>(
    rule: &mut Rule,
    text: &'a str,
    words: &[&'a str],
    context: &Context<'_>,
) -> Result<(), Fault<'a>> {
    let misshapen =
        || (text, "a rule starts with `ACTION PROTOCOL ADDRESSES PORTS -> ADDRESSES PORTS`".into());
    let (&action, rest) = words.split_first().ok_or_else(misshapen)?;
    rule.action = action_named(action).map_err(|problem| (action, problem))?;
    let (&protocol, rest) = match rest.split_first() {
        Some(split) if rule.gid != SHARED_OBJECT_GID => split,
        None if rule.gid == 1 => return Err(misshapen()),
        _ => return Err((text, Problem::Unsupported("it stands for code inside Snort".into()))),
    };
    // Snort 3 lets a service rule leave out its addresses.
    if !rest.is_empty() {
        let words: [&str; 5] = rest.try_into().map_err(|_| misshapen())?;
        let header = crate::header::parse_header(words, context.variables);
        rule.header = header.map_err(|(word, cause)| (word, cause.into()))?;
        if words[2] == "=>" {
            rule.conditions.push(Condition::AllParts(Some(rule.header.clone())));
            rule.header.either_way = true;
        }
    }
    rule.protocol = match protocol.to_ascii_lowercase().as_str() {
        "tcp" | "tcp-stream" => Protocol::Any,
        "tcp-pkt" => Protocol::TcpPacket,
        "ip" => Protocol::Ip,
        "quic" => {
            rule.conditions.push(Condition::Application(Application::Quic, Phase::Final, false));
            Protocol::Tls
        }
        "http" => Protocol::Http,
        "http1" => Protocol::Http1,
        "http2" => Protocol::Http2,
        "websocket" => Protocol::WebSocket,
        "tls" | "ssl" => Protocol::Tls,
        other => return Err((protocol, Problem::OtherProtocol(other.into()))),
    };
    Ok(())
}

fn action_named(name: &str) -> Result<Action, Problem> {
    match name.to_ascii_lowercase().as_str() {
        "alert" => Ok(Action::Alert),
        "drop" | "block" | "reject" | "rejectsrc" | "rejectdst" | "rejectboth" => Ok(Action::Drop),
        "pass" => Ok(Action::Pass),
        known @ ("log" | "sdrop" | "react" | "rewrite" | "config") => {
            unsupported(format!("the action `{known}` is not supported"))
        }
        _ => Err(format!("{name:?} is not an action; write `alert`, `drop` or `reject`").into()),
    }
}

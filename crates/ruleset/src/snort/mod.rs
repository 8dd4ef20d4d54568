//! Gives meaning to one Snort or Suricata rule.

mod buffers;
mod bytes;
mod contents;
mod payload;
mod pcre;
mod state;
mod syntax;

use std::str::FromStr;

use bb_manifest::{Buffer, Direction};

use crate::{Action, Header, Place, RateKind, Rule, Unsupported, Variables, Variant};
use payload::Payload;
use syntax::Syntax;
pub use syntax::logical_lines;

/// Why a line gave no rule.
pub enum Problem {
    /// It is wrong: the cause, and the next step.
    Bad(String),
    /// It uses something that is not built.
    Unsupported(String),
}

impl<T: Into<String>> From<T> for Problem {
    fn from(cause: T) -> Self {
        Self::Bad(cause.into())
    }
}

fn unsupported<T>(reason: impl Into<String>) -> Result<T, Problem> {
    Err(Problem::Unsupported(reason.into()))
}

/// A well-formed rule, and its revision.
pub type Parsed = (u32, Result<Rule, Unsupported>);

pub fn parse(line: &str, place: Place, variables: &Variables) -> Result<Parsed, String> {
    let syntax = syntax::split(line)?;
    let mut rule = Rule {
        place,
        gid: 1,
        sid: 0,
        rev: 0,
        message: String::new(),
        category: String::new(),
        severity: 3,
        metadata: Vec::new(),
        action: Action::Alert,
        header: Header::ANY,
        http_only: false,
        variants: Vec::new(),
        bits: Vec::new(),
        rates: Vec::new(),
        silent: false,
        weakened: Vec::new(),
    };
    let mut detection = Vec::new();
    for (name, value) in &syntax.options {
        if !describe(&mut rule, name, value)? {
            detection.push((name.as_str(), *value));
        }
    }
    if rule.sid == 0 {
        return Err(
            "the rule has no sid; add one, such as `sid:1000001;`, or the `;` before it".into()
        );
    }
    // Even a rule that will not run must tell which bits it changes.
    let (stateful, detection): (Vec<_>, Vec<_>) =
        detection.into_iter().partition(|(name, _)| state::KEYWORDS.contains(name));
    let state = stateful
        .iter()
        .map(|(name, value)| state::apply(&mut rule, name, value))
        .fold(Ok(()), Result::and);
    match header(&mut rule, &syntax, variables)
        .and(state)
        .and_then(|()| detect(&mut rule, &detection))
    {
        Ok(()) => Ok((rule.rev, Ok(rule))),
        Err(Problem::Unsupported(reason)) => Ok((rule.rev, Err(rule.unsupported(reason)))),
        Err(Problem::Bad(cause)) => Err(cause),
    }
}

/// Applies an option that plays no part in matching, and says whether it was one.
fn describe(rule: &mut Rule, name: &str, value: &str) -> Result<bool, String> {
    match name {
        "sid" => rule.sid = number(name, value)?,
        "gid" => rule.gid = number(name, value)?,
        "rev" => rule.rev = number(name, value)?,
        "priority" => rule.severity = number(name, value)?,
        "msg" => match syntax::quoted(value)? {
            (text, "") if !text.contains("content:\"") => rule.message = syntax::unescape(text),
            _ => return Err("the msg runs into the next option; add the missing `;`".into()),
        },
        "classtype" => rule.category = value.into(),
        "metadata" => {
            let pairs = value.split(',').filter_map(|pair| pair.trim().split_once(' '));
            rule.metadata.extend(pairs.map(|(key, value)| (key.into(), value.trim().into())));
        }
        "reference" | "target" | "rem" | "tag" => {}
        _ => return Ok(false),
    }
    Ok(true)
}

fn number<T: FromStr>(name: &str, value: &str) -> Result<T, String> {
    let bad = |_| format!("`{name}` needs a number in its range, not {value:?}; is a `;` missing?");
    value.trim_matches('"').parse().map_err(bad)
}

fn header(rule: &mut Rule, syntax: &Syntax<'_>, variables: &Variables) -> Result<(), Problem> {
    let shape = "a rule starts with `ACTION PROTOCOL ADDRESSES PORTS -> ADDRESSES PORTS`";
    let [action, protocol, rest @ ..] = &syntax.header[..] else { return Err(shape.into()) };
    rule.action = match action.to_ascii_lowercase().as_str() {
        "alert" => Action::Alert,
        "drop" | "block" | "reject" | "rejectsrc" | "rejectdst" | "rejectboth" => Action::Drop,
        "pass" => Action::Pass,
        known @ ("log" | "sdrop" | "react" | "rewrite" | "config") => {
            return unsupported(format!("the action `{known}` is not supported"));
        }
        _ => {
            return Err(
                format!("{action:?} is not an action; write `alert`, `drop` or `reject`").into()
            );
        }
    };
    // Snort 3 lets a service rule leave out its addresses.
    if !rest.is_empty() {
        rule.header = Header::parse(rest.try_into().map_err(|_| shape)?, variables)?;
    }
    match protocol.to_ascii_lowercase().as_str() {
        "http" | "http1" => rule.http_only = true,
        "tcp" | "tcp-stream" | "tcp-pkt" | "ip" => {}
        other => {
            return unsupported(format!(
                "the protocol `{}` is not inspected",
                other.escape_debug()
            ));
        }
    }
    Ok(())
}

fn detect(rule: &mut Rule, options: &[(&str, &str)]) -> Result<(), Problem> {
    let is_known = |name| matches!(name, "flow" | "service") || payload::reads(name);
    // First, as the other options may use a variable that such a keyword defines.
    if let Some((name, _)) = options.iter().find(|(name, _)| !is_known(name)) {
        return unsupported(format!("the keyword `{name}` is not supported"));
    }
    let mut directions = Direction::BOTH.to_vec();
    let mut payload = Payload::new(options);
    for &(name, value) in options {
        let mut elements = value.split(',').map(str::trim);
        match name {
            "flow" => elements.try_for_each(|element| flow(element, &mut directions))?,
            "service" if elements.any(|service| service == "http") => rule.http_only = true,
            "service" => return unsupported("its service is not HTTP"),

            _ => payload.apply(name, value)?,
        }
    }
    let found = payload.finish()?;
    directions.retain(|direction| found.directions.contains(direction));
    if found.reads_files && directions.contains(&Direction::ToServer) {
        rule.weakened.push("in an upload, `file.data` is the whole body and not each file".into());
    }
    let counts = rule.rates.iter().any(|rate| rate.kind != RateKind::Limit && rate.count > 1);
    if counts && !rule.http_only && found.variant.buffers().all(|buffer| buffer == Buffer::Raw) {
        rule.weakened.push("outside HTTP, it counts one match for each connection".into());
    }
    if directions.is_empty() {
        return unsupported("it reads both a request and a response");
    }
    let variant = |direction| Variant { direction, ..found.variant.clone() };
    rule.variants = directions.into_iter().map(variant).collect();
    Ok(())
}

fn flow(element: &str, directions: &mut Vec<Direction>) -> Result<(), Problem> {
    match element.to_ascii_lowercase().as_str() {
        "to_server" | "from_client" => *directions = vec![Direction::ToServer],
        "to_client" | "from_server" => *directions = vec![Direction::ToClient],
        "established" | "stateless" | "only_stream" | "no_stream" | "no_frag" => {}
        "not_established" | "only_frag" => {
            return unsupported("its `flow` is about packets, not the stream");
        }
        _ => {
            return Err(format!(
                "{element:?} is not a flow option; try `to_server` or `established`"
            )
            .into());
        }
    }
    Ok(())
}

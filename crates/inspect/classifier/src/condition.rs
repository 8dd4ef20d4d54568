//! A condition of a policy line: `KEY=VALUE,…` or `KEY!=VALUE,…`.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use bb_address::{Addresses, Destination};
use bb_files::words::{Setting, range, yes_or_no};
use bb_rule::Domains;

use crate::{Facts, Protocol, Via};

/// The keys that both policy lines and label definitions accept.
pub const KEYS: [&str; 14] = [
    "client",
    "user",
    "group",
    "server",
    "port",
    "interface",
    "via",
    "protocol",
    "name",
    "list",
    "alpn",
    "ech",
    "ja3",
    "ja4",
];

/// The keys whose values are known only once a connection is under way.
pub const LATE_KEYS: [&str; 3] = ["subject", "issuer", "sizes"];

const NONE: &str = "none";

pub struct Condition {
    pub text: String,
    is_negated: bool,
    /// The alternatives, of which one must hold.
    tests: Vec<Test>,
}

enum Test {
    Client(Addresses),
    /// A name in lower case, as is a group's.
    User(String),
    Group(String),
    NotEnrolled,
    Server(Addresses),
    Port(RangeInclusive<u16>),
    Interface(String),
    Via(Via),
    Protocol(Protocol),
    Name(Destination),
    NoName,
    Listed(Arc<Domains>),
    Offers(String),
    OffersNothing,
    Ech(bool),
    Ja3(String),
    /// A prefix of the JA4 fingerprint.
    Ja4(String),
    Label(String),
    /// A substring of the certificate's subject, in lower case.
    Subject(String),
    Issuer(String),
    Sizes(Vec<RangeInclusive<i32>>),
}

/// A condition that a firewall can test.
pub struct Selector<'a> {
    /// Whether the condition holds when no value matches, rather than when one does.
    pub is_negated: bool,
    /// The values, which are all of one kind.
    pub values: Vec<Value<'a>>,
}

/// A value of a [`Selector`].
#[derive(Clone)]
#[allow(missing_docs, reason = "each is that key's")]
pub enum Value<'a> {
    Client(Addresses),
    Server(Addresses),
    Port(RangeInclusive<u16>),
    Interface(&'a str),
}

impl Condition {
    /// Parses a setting whose key is in [`KEYS`] or [`LATE_KEYS`], or is `label`. `list` loads a domain list.
    pub fn new(
        setting: &Setting<'_>,
        mut list: impl FnMut(&str) -> Result<Arc<Domains>, String>,
    ) -> Result<Self, String> {
        let test = |value: &str| {
            Ok(match setting.key {
                _ if value.is_empty() => {
                    return Err("a value is missing; put no space after a comma".into());
                }
                "client" => Test::Client(parse(value)?),
                "user" | "group" if value == NONE => Test::NotEnrolled,
                "user" => Test::User(value.to_lowercase()),
                "group" => Test::Group(value.to_lowercase()),
                "server" => Test::Server(parse(value)?),
                "port" => Test::Port(range(value).ok_or("write ports like 443 or 8000-8999")?),
                "interface" => Test::Interface(value.into()),
                "via" => Test::Via(parse(value)?),
                "protocol" => Test::Protocol(parse(value)?),
                "name" if value == NONE => Test::NoName,
                "name" if value.parse::<IpAddr>().is_ok() => {
                    return Err("that is an address; write it after server=".into());
                }
                "name" => Test::Name(parse(value)?),
                "list" => Test::Listed(list(value)?),
                "alpn" if value == NONE => Test::OffersNothing,
                "alpn" => Test::Offers(value.into()),
                "ech" => Test::Ech(yes_or_no(value)?),
                "ja3"
                    if value.len() == 32 && value.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
                {
                    Test::Ja3(value.to_ascii_lowercase())
                }
                "ja3" => return Err("write the hash, as 32 hexadecimal digits".into()),
                "ja4" => Test::Ja4(value.into()),
                "subject" => Test::Subject(value.to_lowercase()),
                "issuer" => Test::Issuer(value.to_lowercase()),
                "sizes" => Test::Sizes(sizes(value)?),
                _ => Test::Label(value.into()),
            })
        };
        let has_own_commas = LATE_KEYS.contains(&setting.key);
        let values = setting.value.split(|letter| letter == ',' && !has_own_commas);
        Ok(Self {
            text: setting.text.into(),
            is_negated: setting.is_negated,
            tests: values.map(test).collect::<Result<_, String>>()?,
        })
    }

    pub fn holds(&self, facts: &Facts, label: Option<&str>) -> bool {
        self.tests.iter().any(|test| test.holds(facts, label)) != self.is_negated
    }

    /// Whether a client could meet the condition just by claiming a server name.
    pub fn reads_name(&self) -> bool {
        self.tests
            .iter()
            .any(|test| matches!(test, Test::Name(_) | Test::Listed(_) | Test::Label(_)))
    }

    /// Whether the condition's outcome rests on the name that the client has claimed.
    pub fn rests_on_name(&self, facts: &Facts) -> bool {
        self.reads_name() && self.holds(facts, None) != self.is_negated
    }

    pub fn names_running(&self) -> bool {
        !self.is_negated
            && self.tests.iter().any(|test| matches!(test, Test::Protocol(Protocol::Running)))
    }

    pub fn reads_via(&self) -> bool {
        matches!(self.tests[..], [Test::Via(_), ..])
    }

    pub fn selector(&self) -> Option<Selector<'_>> {
        let values = self.tests.iter().map(|test| match test {
            Test::Client(network) => Some(Value::Client(*network)),
            Test::Server(network) => Some(Value::Server(*network)),
            Test::Port(ports) => Some(Value::Port(ports.clone())),
            Test::Interface(name) => Some(Value::Interface(name)),
            _ => None,
        });
        Some(Selector { is_negated: self.is_negated, values: values.collect::<Option<_>>()? })
    }

    pub fn reads_server(&self) -> bool {
        self.tests.iter().any(|test| matches!(test, Test::Server(_)))
    }

    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().filter_map(|test| match test {
            Test::Label(label) => Some(&**label),
            _ => None,
        })
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().filter_map(|test| match test {
            Test::Interface(interface) => Some(&**interface),
            _ => None,
        })
    }
}

impl Test {
    fn holds(&self, facts: &Facts, label: Option<&str>) -> bool {
        let has_part = |whole: &Option<String>, part: &str| {
            whole.as_ref().is_some_and(|whole| whole.to_lowercase().contains(part))
        };
        let is_named = |name: &Option<String>, wanted: &str| {
            name.as_ref().is_some_and(|name| name.to_lowercase() == wanted)
        };
        match self {
            Self::User(user) => is_named(&facts.user, user),
            Self::Group(group) => is_named(&facts.group, group),
            Self::NotEnrolled => facts.user.is_none(),
            Self::Client(network) => facts.client.is_some_and(|client| network.contains(client)),
            Self::Server(network) => facts.server.is_some_and(|server| network.contains(server)),
            Self::Port(ports) => ports.contains(&facts.target.port()),
            Self::Interface(name) => facts.interface.as_ref() == Some(name),
            Self::Via(via) => facts.via == *via,
            Self::Protocol(Protocol::Tls) if facts.protocol == Protocol::Quic => true,
            Self::Protocol(protocol) => facts.protocol == *protocol,
            Self::Name(pattern) => pattern.matches(&facts.target),
            Self::NoName => facts.name().is_none(),
            Self::Listed(list) => list.covers(facts.target.host().as_bytes()),
            Self::Offers(protocol) => facts.protocols.contains(protocol),
            Self::OffersNothing => facts.protocols.is_empty(),
            Self::Ech(wanted) => facts.has_ech == *wanted,
            Self::Ja3(hash) => facts.ja3.as_ref() == Some(hash),
            Self::Ja4(start) => facts.ja4.as_ref().is_some_and(|ja4| ja4.starts_with(start)),
            Self::Label(wanted) => label == Some(wanted),
            Self::Subject(part) => has_part(&facts.subject, part),
            Self::Issuer(part) => has_part(&facts.issuer, part),
            Self::Sizes(run) => facts
                .sizes
                .windows(run.len())
                .any(|seen| seen.iter().zip(run).all(|(size, range)| range.contains(size))),
        }
    }
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|cause: T::Err| cause.to_string())
}

fn sizes(text: &str) -> Result<Vec<RangeInclusive<i32>>, &'static str> {
    let one = |size: &str| {
        let (sender, size) = size.split_at_checked(1)?;
        let (least, most) = range(size)?.into_inner();
        match sender {
            "c" => Some(i32::from(least)..=i32::from(most)),
            "s" => Some(-i32::from(most)..=-i32::from(least)),
            _ => None,
        }
    };
    let run = text.split(',').map(one).collect::<Option<Vec<_>>>();
    run.filter(|run| run.len() <= Facts::MAX_SIZES)
        .ok_or("write up to 32 sizes of the client's and the server's records, like c517,s100-200")
}

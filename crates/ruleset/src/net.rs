//! The addresses and ports in a rule's header.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use bb_manifest::Direction;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::limits;

/// The addresses and ports that a rule applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    source: (Set<IpNet>, Set<Ports>),
    destination: (Set<IpNet>, Set<Ports>),
    either_way: bool,
}

impl Header {
    pub(crate) const ANY: Self =
        Self { source: (Set::Any, Set::Any), destination: (Set::Any, Set::Any), either_way: false };

    /// Reads `ADDRESSES PORTS -> ADDRESSES PORTS`. An error comes with the word at fault.
    pub(crate) fn parse<'a>(
        words: [&'a str; 5],
        variables: &Variables,
    ) -> Result<Self, (&'a str, String)> {
        let side = |addresses: &'a str, ports: &'a str| {
            let addresses = Set::parse(addresses, variables).map_err(|cause| (addresses, cause))?;
            Ok((addresses, Set::parse(ports, variables).map_err(|cause| (ports, cause))?))
        };
        let either_way = match words[2] {
            "->" => false,
            "<>" => true,
            other => {
                return Err((other, format!("{other:?} is not a direction; write `->` or `<>`")));
            }
        };
        let (source, destination) = (side(words[0], words[1])?, side(words[3], words[4])?);
        Ok(Self { source, destination, either_way })
    }

    /// The header for any addresses, with these ranges of server ports.
    pub(crate) fn on_server_ports(direction: Direction, ports: &[(u16, u16)]) -> Self {
        let server = (
            Set::Any,
            Set::List(ports.iter().map(|&(low, high)| Set::One(Ports(low, high))).collect()),
        );
        match direction {
            Direction::ToServer => Self { destination: server, ..Self::ANY },
            Direction::ToClient => Self { source: server, ..Self::ANY },
        }
    }

    /// The ranges of server ports on which the rule can apply in `direction`.
    pub(crate) fn server_ports(&self, direction: Direction) -> Vec<(u16, u16)> {
        let mut sides = vec![&self.destination.1, &self.source.1];
        if !self.either_way {
            sides = vec![sides[direction as usize]];
        }
        let mut starts = BTreeSet::from([0]);
        sides.iter().for_each(|side| side.add_edges(&mut starts));
        let ends = starts.iter().skip(1).map(|start| start - 1).chain([u16::MAX]);
        let applies = |&(port, _): &(u16, u16)| {
            sides
                .iter()
                .any(|side| side.holds(&|Ports(low, high)| (*low..=*high).contains(&port), false))
        };
        starts.iter().copied().zip(ends).filter(applies).collect()
    }

    /// Whether the rule applies to what `sender` sends to `receiver`. The address `admitted` counts as being
    /// in `HOME_NET`, unless the operator has set that variable.
    pub fn matches(
        &self,
        sender: SocketAddr,
        receiver: SocketAddr,
        admitted: Option<IpAddr>,
    ) -> bool {
        let side = |(addresses, ports): &(Set<IpNet>, Set<Ports>), party: SocketAddr| {
            addresses.holds(
                &|net| net.contains(&party.ip().to_canonical()),
                admitted == Some(party.ip()),
            ) && ports.holds(&|Ports(low, high)| (*low..=*high).contains(&party.port()), false)
        };
        let one_way = |from, to| side(&self.source, from) && side(&self.destination, to);
        one_way(sender, receiver) || (self.either_way && one_way(receiver, sender))
    }
}

/// The values of `$HOME_NET` and its kind.
#[derive(Clone, Debug)]
pub struct Variables(HashMap<String, String>);

/// The value that an operator has given `HOME_NET`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HomeNet(Set<IpNet>);

/// What `HOME_NET` holds if it is not set, besides each client that a middlebox admits.
const DEFAULT_HOME_NET: &str = "[10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,fc00::/7,127.0.0.0/8,::1]";

impl HomeNet {
    /// Whether `address` is in it.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.holds(&|net| net.contains(&address.to_canonical()), false)
    }
}

impl Default for Variables {
    /// Suricata's defaults, with two changes that keep rules from silently never firing. HTTP is
    /// recognised on any port, and loopback is both at home and outside, for trials on one machine.
    fn default() -> Self {
        let mut variables = Self(HashMap::new());
        variables.set("EXTERNAL_NET", "[[!$HOME_NET],127.0.0.0/8,::1]");
        variables.set("AIM_SERVERS", "$EXTERNAL_NET");
        for kind in ["HTTP", "SMTP", "SQL", "DNS", "TELNET", "DC", "SIP", "SSH", "FTP"] {
            variables.set(&format!("{kind}_SERVERS"), "$HOME_NET");
        }
        for kind in ["DNP3", "MODBUS", "ENIP"] {
            variables.set(&format!("{kind}_SERVER"), "$HOME_NET");
            variables.set(&format!("{kind}_CLIENT"), "$HOME_NET");
        }
        for (kind, ports) in [
            ("HTTP", "any"),
            ("FILE_DATA", "[$HTTP_PORTS,110,143]"),
            ("SHELLCODE", "!80"),
            ("ORACLE", "1521"),
            ("SSH", "22"),
            ("FTP", "21"),
            ("SIP", "[5060,5061]"),
            ("DNP3", "20000"),
            ("MODBUS", "502"),
        ] {
            variables.set(&format!("{kind}_PORTS"), ports);
        }
        variables
    }
}

impl Variables {
    /// Defines or replaces a variable. Its value is read when a rule uses it.
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.trim().trim_start_matches('$').to_owned(), value.to_owned());
    }

    /// A variable's value as it was written.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).or((name == "HOME_NET").then_some(DEFAULT_HOME_NET))
    }

    /// `HOME_NET`, if the operator has set it to a valid value.
    pub(crate) fn home_net(&self) -> Option<HomeNet> {
        Set::parse(self.0.get("HOME_NET")?, self).ok().map(HomeNet)
    }

    pub(crate) fn all(&self) -> Vec<(String, String)> {
        self.0.clone().into_iter().collect()
    }

    /// Splits `NAME=VALUE`, as on a command line.
    pub fn assignment(text: &str) -> Result<(String, String), String> {
        let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
        let defaults = Self::default();
        if !value.contains('$') && Set::<Ports>::parse(value, &defaults).is_err() {
            Set::<IpNet>::parse(value, &defaults)?;
        }
        Ok((name.trim().trim_start_matches('$').into(), value.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ports(u16, u16);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Set<T> {
    Any,
    One(T),
    Not(Box<Self>),
    /// Any of the plain elements, if there are such, and all the negated ones.
    List(Vec<Self>),
    /// `HOME_NET` where the operator has not set it: these networks, and an admitted client.
    DefaultHome(Box<Self>),
}

impl Set<Ports> {
    /// Adds each port at which membership can change.
    fn add_edges(&self, edges: &mut BTreeSet<u16>) {
        match self {
            Self::Any => {}
            Self::One(Ports(low, high)) => edges.extend([*low, high.wrapping_add(1)]),
            Self::Not(inner) | Self::DefaultHome(inner) => inner.add_edges(edges),
            Self::List(all) => all.iter().for_each(|inner| inner.add_edges(edges)),
        }
    }
}

trait Element: Sized {
    fn parse(text: &str) -> Result<Self, String>;
}

impl Element for IpNet {
    fn parse(text: &str) -> Result<Self, String> {
        let net = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(Self::from));
        net.ok_or_else(|| {
            format!("{text:?} is not an address; write one like 10.0.0.0/8, or `any`")
        })
    }
}

impl Element for Ports {
    fn parse(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once(':').unwrap_or((text, text));
        let end =
            |end: &str, open| if end.is_empty() { Some(open) } else { end.trim().parse().ok() };
        match (end(low, 0), end(high, u16::MAX)) {
            (Some(low), Some(high)) if low <= high && !text.is_empty() => Ok(Self(low, high)),
            _ => Err(format!("{text:?} is not a port; write one like 443 or 1024:65535, or `any`")),
        }
    }
}

impl<T: Element> Set<T> {
    fn parse(text: &str, variables: &Variables) -> Result<Self, String> {
        Self::parse_within(text, variables, limits::MAX_NESTING, &mut { limits::MAX_LIST_ELEMENTS })
    }

    fn parse_within(
        text: &str,
        variables: &Variables,
        depth: usize,
        budget: &mut usize,
    ) -> Result<Self, String> {
        let depth = depth
            .checked_sub(1)
            .ok_or("lists are nested too deeply; does a variable use itself?")?;
        *budget =
            budget.checked_sub(1).ok_or("a list has more than 65536 elements; split the rule")?;
        let mut inner = |text| Self::parse_within(text, variables, depth, budget);
        let text = text.trim();
        if text == "!$HTTP_PORTS" && variables.get("HTTP_PORTS") == Some("any") {
            // The opposite of the default would be no port, and such rules would never fire.
            inner("![80,443]")
        } else if let Some(rest) = text.strip_prefix('!') {
            Ok(Self::Not(Box::new(inner(rest)?)))
        } else if text == "$HOME_NET" && !variables.0.contains_key("HOME_NET") {
            Ok(Self::DefaultHome(Box::new(inner(DEFAULT_HOME_NET)?)))
        } else if let Some(name) = text.strip_prefix('$') {
            let undefined = || {
                format!(
                    "the variable {text:?} is not defined; set it with --config or --var NAME=VALUE"
                )
            };
            inner(variables.get(name).ok_or_else(undefined)?)
        } else if let Some(list) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            split_outside_brackets(list, |c| c == ',')
                .map(inner)
                .collect::<Result<_, _>>()
                .map(Self::List)
        } else if text.eq_ignore_ascii_case("any") {
            Ok(Self::Any)
        } else {
            T::parse(text).map(Self::One)
        }
    }

    fn holds(&self, test: &impl Fn(&T) -> bool, is_admitted: bool) -> bool {
        match self {
            Self::Any => true,
            Self::One(element) => test(element),
            Self::Not(set) => !set.holds(test, is_admitted),
            Self::DefaultHome(set) => is_admitted || set.holds(test, is_admitted),
            Self::List(sets) => {
                let is_negated = |set: &&Self| matches!(set, Self::Not(_));
                let mut plain = sets.iter().filter(|set| !is_negated(set)).peekable();
                (plain.peek().is_none() || plain.any(|set| set.holds(test, is_admitted)))
                    && sets.iter().filter(is_negated).all(|set| set.holds(test, is_admitted))
            }
        }
    }
}

pub(crate) fn split_outside_brackets(
    text: &str,
    is_separator: impl Fn(char) -> bool,
) -> impl Iterator<Item = &str> {
    let mut depth = 0isize;
    text.split(move |c| {
        depth += isize::from(c == '[') - isize::from(c == ']');
        depth == 0 && is_separator(c)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(header: &str, from: &str, to: &str) -> bool {
        let words: Vec<_> = split_outside_brackets(header, |c| c == ' ').collect();
        let header = Header::parse(words.try_into().unwrap(), &Variables::default()).unwrap();
        header.matches(from.parse().unwrap(), to.parse().unwrap(), None)
    }

    #[test]
    fn lists_negations_ranges_and_directions() {
        let header = "[10.0.0.0/8, !10.1.0.0/16] 1024: -> !$HOME_NET [80:90,!85]";
        assert!(matches(header, "10.2.0.1:5000", "192.0.2.1:80"));
        assert!(matches(header, "[::ffff:10.2.0.1]:5000", "[2001:db8::1]:90"));
        assert!(!matches(header, "10.1.0.1:5000", "192.0.2.1:80"));
        assert!(!matches(header, "10.2.0.1:1023", "192.0.2.1:80"));
        assert!(!matches(header, "10.2.0.1:5000", "192.0.2.1:85"));
        assert!(!matches(header, "10.2.0.1:5000", "192.168.0.1:80"));
        assert!(!matches("any any -> any 443", "192.0.2.1:443", "10.0.0.1:5000"));
        assert!(matches("any any <> any 443", "192.0.2.1:443", "10.0.0.1:5000"));
    }

    #[test]
    fn default_rules_fire_on_https_and_on_one_machine() {
        let header = "$HOME_NET any -> $EXTERNAL_NET $HTTP_PORTS";
        assert!(matches(header, "10.0.0.1:5000", "192.0.2.1:443"));
        assert!(matches(header, "127.0.0.1:5000", "127.0.0.1:8443"));
        assert!(!matches(header, "10.0.0.1:5000", "10.0.0.2:443"));
    }

    #[test]
    fn a_variable_that_uses_itself_is_refused() {
        let mut variables = Variables::default();
        variables.set("A", "[$A,$A]");
        assert!(Set::<Ports>::parse("$A", &variables).unwrap_err().contains("use itself"));
    }
}

//! Reads the addresses and ports in a rule's header, and the variables that stand for them.

use std::collections::HashMap;

use bb_rule::{Header, HomeNet, Ports, Set};
use ipnet::IpNet;

use crate::limits;

/// Reads `ADDRESSES PORTS -> ADDRESSES PORTS`. An error comes with the word at fault.
pub(crate) fn parse_header<'a>(
    words: [&'a str; 5],
    variables: &Variables,
) -> Result<Header, (&'a str, String)> {
    let side = |addresses: &'a str, ports: &'a str| {
        let addresses = parse_set(addresses, variables).map_err(|cause| (addresses, cause))?;
        Ok((addresses, parse_set(ports, variables).map_err(|cause| (ports, cause))?))
    };
    let either_way = match words[2] {
        "->" | "=>" => false,
        "<>" => true,
        other => {
            return Err((other, format!("{other:?} is not a direction; write `->`, `<>` or `=>`")));
        }
    };
    let (source, destination) = (side(words[0], words[1])?, side(words[3], words[4])?);
    Ok(Header { source, destination, either_way })
}

/// The values of rule variables such as `$HOME_NET`.
#[derive(Clone, Debug)]
pub struct Variables(HashMap<String, String>);

/// What a variable's value must be.
#[derive(Clone, Copy)]
pub(crate) enum VariableKind {
    Addresses,
    Ports,
    /// Snort's `var`, which also holds paths.
    Any,
}

/// What `HOME_NET` holds if it is not set, besides each client that a middlebox admits.
const DEFAULT_HOME_NET: &str = "[10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,fc00::/7,127.0.0.0/8,::1]";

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
        parse_set(self.0.get("HOME_NET")?, self).ok().map(HomeNet)
    }

    /// Checks a value as it would be read in a rule.
    pub(crate) fn check(&self, kind: VariableKind, value: &str) -> Result<(), String> {
        match kind {
            VariableKind::Addresses => parse_set::<IpNet>(value, self).map(drop),
            VariableKind::Ports => parse_set::<Ports>(value, self).map(drop),
            VariableKind::Any => Ok(()),
        }
    }

    pub(crate) fn all(&self) -> Vec<(String, String)> {
        self.0.clone().into_iter().collect()
    }

    /// Splits `NAME=VALUE`, as on a command line.
    pub fn assignment(text: &str) -> Result<(String, String), String> {
        let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
        let defaults = Self::default();
        if !value.contains('$') && parse_set::<Ports>(value, &defaults).is_err() {
            parse_set::<IpNet>(value, &defaults)?;
        }
        Ok((name.trim().trim_start_matches('$').into(), value.into()))
    }
}

trait Element: Sized {
    fn parse(text: &str) -> Result<Set<Self>, String>;
}

impl Element for IpNet {
    fn parse(text: &str) -> Result<Set<Self>, String> {
        let networks = bb_rule::parse_networks(text).ok_or_else(|| {
            format!("{text:?} is not an address; write one like 10.0.0.0/8, or `any`")
        })?;
        Ok(match networks[..] {
            [network] => Set::One(network),
            _ => Set::List(networks.into_iter().map(Set::One).collect()),
        })
    }
}

impl Element for Ports {
    fn parse(text: &str) -> Result<Set<Self>, String> {
        let (low, high) = text.split_once(':').unwrap_or((text, text));
        let end =
            |end: &str, open| if end.is_empty() { Some(open) } else { end.trim().parse().ok() };
        match (end(low, 0), end(high, u16::MAX)) {
            (Some(low), Some(high)) if low <= high && !text.is_empty() => {
                Ok(Set::One(Self(low, high)))
            }
            _ => Err(format!("{text:?} is not a port; write one like 443 or 1024:65535, or `any`")),
        }
    }
}

fn parse_set<T: Element>(text: &str, variables: &Variables) -> Result<Set<T>, String> {
    parse_within(text, variables, limits::MAX_NESTING, &mut { limits::MAX_LIST_ELEMENTS })
}

fn parse_within<T: Element>(
    text: &str,
    variables: &Variables,
    depth: usize,
    budget: &mut usize,
) -> Result<Set<T>, String> {
    let depth =
        depth.checked_sub(1).ok_or("lists are nested too deeply; does a variable use itself?")?;
    *budget = budget.checked_sub(1).ok_or("a list has more than 65536 elements; split the rule")?;
    let mut inner = |text| parse_within(text, variables, depth, budget);
    let text = text.trim();
    if text == "!$HTTP_PORTS" && variables.get("HTTP_PORTS") == Some("any") {
        // The opposite of the default would be no port, and such rules would never fire.
        inner("![80,443]")
    } else if let Some(rest) = text.strip_prefix('!') {
        Ok(Set::Not(Box::new(inner(rest)?)))
    } else if text == "$HOME_NET" && !variables.0.contains_key("HOME_NET") {
        Ok(Set::DefaultHome(Box::new(inner(DEFAULT_HOME_NET)?)))
    } else if let ("$HOME_NET", Some(value)) = (text, variables.get("HOME_NET")) {
        Ok(Set::Home(Box::new(inner(value)?)))
    } else if let Some(name) = text.strip_prefix('$') {
        let undefined = || {
            format!(
                "the variable {text:?} is not defined; set it with --config or --var NAME=VALUE"
            )
        };
        inner(variables.get(name).ok_or_else(undefined)?)
    } else if let Some(list) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let items = split_outside_brackets(list, |c| c == ',').map(inner);
        items.collect::<Result<_, _>>().map(Set::List)
    } else if text.eq_ignore_ascii_case("any") {
        Ok(Set::Any)
    } else {
        T::parse(text)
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
        let header = parse_header(words.try_into().unwrap(), &Variables::default()).unwrap();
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
        assert!(parse_set::<Ports>("$A", &variables).unwrap_err().contains("use itself"));
    }
}

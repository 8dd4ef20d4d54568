//! `firewall RULE...`: the first rule that a packet meets decides, and with none it is denied.

use std::ops::RangeInclusive;

use bb_address::Addresses;
use bb_decrypt::{Packet, Segment};
use bb_files::words::{self, Setting, unknown};

use crate::{Direction, Function, Output, Reporter, Surroundings};

const PROTOCOLS: [&str; 4] = ["tcp", "udp", "icmp", "esp"];

struct Firewall {
    rules: Vec<Rule>,
    reporter: Reporter,
}

/// A firewall rule. An empty list matches everything.
#[derive(Default)]
struct Rule {
    allows: bool,
    protocols: Vec<&'static str>,
    hosts: Vec<Addresses>,
    ports: Vec<RangeInclusive<u16>>,
    local_ports: Vec<RangeInclusive<u16>>,
}

pub fn build(rules: &[String], surroundings: &Surroundings) -> Result<Box<dyn Function>, String> {
    let read =
        |text: &String| Rule::read(text).map_err(|cause| format!("in the rule {text:?}: {cause}"));
    let rules = rules.iter().map(read).collect::<Result<_, _>>()?;
    Ok(Box::new(Firewall { rules, reporter: Reporter::new(&surroundings.log, "firewall_denied") }))
}

impl Rule {
    fn read(text: &str) -> Result<Self, String> {
        let words = words::split(text)?;
        let split = words.split_first().map(|(first, rest)| (&**first, rest));
        let Some((action @ ("allow" | "deny"), settings)) = split else {
            return Err("put each rule in quotes, like \"allow protocol=tcp port=80,443\"".into());
        };
        let mut rule = Self { allows: action == "allow", ..Self::default() };
        Setting::each(settings, &["protocol", "host", "port", "local_port"], |setting| {
            for value in setting.plain_value()?.split(',') {
                let ports = || words::range(value).ok_or("write ports like 443 or 8000-8999");
                let known = PROTOCOLS.into_iter().find(|known| *known == value);
                let protocol = || known.ok_or_else(|| unknown("protocol", value, &PROTOCOLS));
                match setting.key {
                    "protocol" => rule.protocols.push(protocol()?),
                    "host" => rule.hosts.push(value.parse()?),
                    "port" => rule.ports.push(ports()?),
                    _ => rule.local_ports.push(ports()?),
                }
            }
            Ok(())
        })?;
        Ok(rule)
    }
}

impl Firewall {
    /// `None` for a fragment, which may have no ports, and for what cannot be read.
    fn allows(&self, direction: Direction, bytes: &[u8]) -> Option<bool> {
        let (packet, far) = (Packet::parse(bytes)?, usize::from(direction == Direction::ToServer));
        let (protocol, has_ports) = match packet {
            Packet::Tcp(_) => ("tcp", true),
            Packet::Udp(_) => ("udp", true),
            Packet::Esp(_) => ("esp", false),
            Packet::Other(number) => (if matches!(number, 1 | 58) { "icmp" } else { "" }, false),
            Packet::Fragment => return None,
        };
        let ends = packet.ends().filter(|_| has_ports);
        let host = ends.map(|ends| ends[far].ip()).or_else(|| Some(Packet::hosts(bytes)?[far]))?;
        let is_syn = matches!(packet, Packet::Tcp(segment) if segment.has(Segment::SYN) && !segment.has(Segment::ACK));
        let has = |ports: &[RangeInclusive<u16>], end: usize| {
            let is_listed = |port| ports.iter().any(|range| range.contains(&port));
            ports.is_empty() || ends.is_some_and(|ends| is_listed(ends[end].port()))
        };
        // Whoever opens a connection picks its own source port, so that port must not be what lets the SYN through.
        let is_for_replies = |rule: &Rule| match direction {
            Direction::ToClient => rule.local_ports.is_empty(),
            Direction::ToServer => !rule.local_ports.is_empty() && rule.ports.is_empty(),
        };
        let is_met = |rule: &&Rule| {
            (rule.protocols.is_empty() || rule.protocols.contains(&protocol))
                && (rule.hosts.is_empty()
                    || rule.hosts.iter().any(|network| network.contains(host)))
                && (has(&rule.ports, far) && has(&rule.local_ports, 1 - far))
                && !(is_syn && rule.allows && is_for_replies(rule))
        };
        self.rules.iter().find(is_met).map(|rule| rule.allows)
    }
}

impl Function for Firewall {
    fn take(&mut self, direction: Direction, packet: Vec<u8>, out: &mut Output) {
        let is_denied = self.allows(direction, &packet) != Some(true);
        if is_denied {
            self.reporter.report(direction, &packet, out.now);
        }
        out.emit(is_denied.into(), direction, packet);
    }
}

//! Which connections are forwarded as packets, and which are proxied.
//!
//! The firewall chooses at a connection's first packet, so only its addresses, port and interface can
//! count. It is forwarded if it could meet a `shared-keys` line.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bb_address::{Addresses, Target};

use crate::{Classifier, Facts, Line, Protocol, Selector, Treatment, Value, Via};

/// A policy that tells more kinds of connection apart than this is refused instead of checked.
const MAX_KINDS: usize = 1 << 16;

impl Line {
    /// The line's conditions that a firewall can test.
    pub fn selectors(&self) -> impl Iterator<Item = Selector<'_>> {
        self.conditions.iter().filter_map(|condition| condition.selector())
    }

    /// Whether a diverted connection with these addresses meets the line. `None` if more must be known.
    fn is_met_by_addresses(&self, facts: &Facts) -> Option<bool> {
        let all = self.conditions.iter();
        let (early, late): (Vec<_>, Vec<_>) =
            all.partition(|condition| condition.reads_via() || condition.selector().is_some());
        let is_possible = early.iter().all(|condition| condition.holds(facts, None));
        (!is_possible || (late.is_empty() && self.after.is_none())).then_some(is_possible)
    }
}

impl Classifier {
    /// Whether any line says `shared-keys`.
    pub fn shares_keys(&self) -> bool {
        self.lines.iter().any(|line| line.treatment == Treatment::SharedKeys)
    }

    /// The lines that a firewall must test in turn. The first whose [`selectors`](Line::selectors) hold
    /// decides: the connection is forwarded if that says `shared-keys`.
    pub fn forks(&self) -> impl Iterator<Item = &Line> {
        let inline = diverted([Ipv4Addr::UNSPECIFIED.into(); 2], 0, "");
        let end = self.lines.iter().rposition(|line| line.treatment == Treatment::SharedKeys);
        self.lines[..end.map_or(0, |last| last + 1)].iter().map(|line| &**line).filter(
            move |line| {
                let mut others =
                    line.conditions.iter().filter(|condition| condition.selector().is_none());
                match line.treatment {
                    Treatment::SharedKeys => {
                        others.all(|other| !other.reads_via() || other.holds(&inline, None))
                    }
                    _ => {
                        line.after.is_none()
                            && others.all(|other| other.reads_via() && other.holds(&inline, None))
                    }
                }
            },
        )
    }

    /// Whether a connection with these addresses could meet a `shared-keys` line.
    pub fn may_share_keys(&self, facts: &Facts) -> bool {
        self.possible(facts).iter().any(|line| line.treatment == Treatment::SharedKeys)
    }

    /// The lines that a connection with these addresses could meet.
    fn possible(&self, facts: &Facts) -> Vec<&Line> {
        let mut possible = Vec::new();
        for line in self.lines.iter().chain([&self.otherwise]) {
            let is_met = line.is_met_by_addresses(facts);
            possible.extend((is_met != Some(false)).then_some(&**line));
            if is_met == Some(true) {
                break;
            }
        }
        possible
    }

    /// Fails if some connection's path would depend on more than a firewall knows.
    pub(crate) fn check_paths(&self) -> Result<(), String> {
        for facts in self.kinds()? {
            let possible = self.possible(&facts);
            let find = |wanted: &[Treatment]| {
                possible.iter().find(|line| wanted.contains(&line.treatment))
            };
            let proxied = find(&[Treatment::Blind, Treatment::Split]);
            if let Some((shared, proxied)) = find(&[Treatment::SharedKeys]).zip(proxied) {
                let other = match proxied.place {
                    Some(_) => format!("or else {proxied}"),
                    None => "or no line, and so be blind".into(),
                };
                return Err(format!(
                    "{shared}: one connection could meet this line, {other}. Only client, server, port and interface \
                     can choose between shared-keys and {}; for the rest of these connections, add a line with \
                     shared-keys, metadata, pass or block",
                    proxied.treatment
                ));
            }
        }
        Ok(())
    }

    /// One connection of each kind that the selectors can tell apart.
    fn kinds(&self) -> Result<Vec<Facts>, String> {
        let selectors = self.lines.iter().flat_map(|line| line.selectors());
        let values = Vec::from_iter(selectors.flat_map(|selector| selector.values));
        let mut kinds = Vec::new();
        for lowest in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
            let mut found = vec![diverted([lowest; 2], 0, "")];
            for dimension in 0..4 {
                let mut distinct = BTreeMap::new();
                for known in found {
                    let edges = values.iter().flat_map(|value| value.edges(dimension, &known));
                    for facts in edges.chain([known.clone()]) {
                        let conditions = self.lines.iter().flat_map(|line| &line.conditions);
                        let early = conditions.filter(|condition| condition.selector().is_some());
                        let held =
                            Vec::from_iter(early.map(|condition| condition.holds(&facts, None)));
                        distinct.insert(held, facts);
                    }
                    if distinct.len() > MAX_KINDS {
                        return Err("with shared-keys, the policy has too many addresses and ports to check".into());
                    }
                }
                found = distinct.into_values().collect();
            }
            kinds.extend(found);
        }
        Ok(kinds)
    }
}

impl Value<'_> {
    /// Copies of `facts` at this value's start and just past its end, if the value is of this dimension.
    fn edges(&self, dimension: u8, facts: &Facts) -> Vec<Facts> {
        let (Some(client), Some(server), Some(interface)) =
            (facts.client, facts.server, &facts.interface)
        else {
            return Vec::new();
        };
        let port = facts.target.port();
        let fitting = |network: &Addresses| {
            network.edges().into_iter().filter(|edge| edge.is_ipv4() == client.is_ipv4())
        };
        match (self, dimension) {
            (Self::Client(network), 0) => {
                fitting(network).map(|edge| diverted([edge, server], port, interface)).collect()
            }
            (Self::Server(network), 1) => {
                fitting(network).map(|edge| diverted([client, edge], port, interface)).collect()
            }
            (Self::Port(ports), 2) => [*ports.start(), ports.end().wrapping_add(1)]
                .map(|edge| diverted([client, server], edge, interface))
                .into(),
            (Self::Interface(name), 3) => vec![diverted([client, server], port, name)],
            _ => Vec::new(),
        }
    }
}

fn diverted([client, server]: [IpAddr; 2], port: u16, interface: &str) -> Facts {
    let target = Target::from(std::net::SocketAddr::new(server, port));
    let mut facts = Facts::new(target, Via::Inline, Protocol::Other);
    (facts.client, facts.interface) = (Some(client), Some(interface.into()));
    facts
}

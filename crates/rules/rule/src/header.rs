//! The addresses and ports in a rule's header.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use bb_manifest::Direction;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The addresses and ports that a rule applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The sender's addresses and ports.
    pub source: (Set<IpNet>, Set<Ports>),
    /// The receiver's addresses and ports.
    pub destination: (Set<IpNet>, Set<Ports>),
    /// Whether source and destination may also be swapped, as `<>` says.
    pub either_way: bool,
}

impl Header {
    /// Any address and any port, on both sides.
    pub const ANY: Self =
        Self { source: (Set::Any, Set::Any), destination: (Set::Any, Set::Any), either_way: false };

    /// The header for any addresses, with these ranges of server ports.
    pub fn on_server_ports(direction: Direction, ports: &[(u16, u16)]) -> Self {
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
    pub fn server_ports(&self, direction: Direction) -> Vec<(u16, u16)> {
        let mut sides = vec![&self.destination.1, &self.source.1];
        if !self.either_way {
            sides = vec![sides[direction as usize]];
        }
        let mut starts = BTreeSet::from([0]);
        sides.iter().for_each(|side| side.add_edges(&mut starts));
        let ends = starts.iter().skip(1).map(|start| start - 1).chain([u16::MAX]);
        let applies = |&(port, _): &(u16, u16)| {
            sides.iter().any(|side| {
                side.holds(&|Ports(low, high)| (*low..=*high).contains(&port), AtHome::ByAddress)
            })
        };
        starts.iter().copied().zip(ends).filter(applies).collect()
    }

    /// Whether the rule applies to what `sender` sends to `receiver`. One of them may be a `client` that is at
    /// home whatever its address.
    pub fn matches(
        &self,
        sender: SocketAddr,
        receiver: SocketAddr,
        client: Option<(SocketAddr, AtHome)>,
    ) -> bool {
        let side = |(addresses, ports): &(Set<IpNet>, Set<Ports>), party: SocketAddr| {
            let home = client
                .filter(|client| client.0 == party)
                .map_or(AtHome::ByAddress, |client| client.1);
            addresses.holds(&|net| net.contains(&party.ip().to_canonical()), home)
                && ports.holds(&|Ports(low, high)| (*low..=*high).contains(&party.port()), home)
        };
        let one_way = |from, to| side(&self.source, from) && side(&self.destination, to);
        one_way(sender, receiver) || (self.either_way && one_way(receiver, sender))
    }
}

/// When a connection's client counts as being in `HOME_NET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AtHome {
    /// Only if its address is, as in a capture.
    ByAddress,
    /// Also if the operator has not set `HOME_NET`, as a middlebox has admitted the client.
    ByDefault,
    /// Wherever it is, as it is an enrolled device.
    Always,
}

/// The value that an operator has given `HOME_NET`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HomeNet(pub Set<IpNet>);

impl HomeNet {
    /// Whether `address` is in the home network.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.holds(&|net| net.contains(&address.to_canonical()), AtHome::ByAddress)
    }
}

/// A range of ports, both ends included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ports(pub u16, pub u16);

/// A set of addresses or of ports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Set<T> {
    /// Every address or port.
    Any,
    /// One network or range.
    One(T),
    /// Everything outside a set.
    Not(Box<Self>),
    /// A member of any plain element, if there is one, that no negated element excludes.
    List(Vec<Self>),
    /// `HOME_NET` where the operator has not set it: these networks, and an admitted client.
    DefaultHome(Box<Self>),
    /// `HOME_NET` as the operator has set it: these networks, and an enrolled device.
    Home(Box<Self>),
}

impl Set<Ports> {
    /// Adds each port at which membership can change.
    fn add_edges(&self, edges: &mut BTreeSet<u16>) {
        match self {
            Self::Any => {}
            Self::One(Ports(low, high)) => edges.extend([*low, high.wrapping_add(1)]),
            Self::Not(inner) | Self::DefaultHome(inner) | Self::Home(inner) => {
                inner.add_edges(edges)
            }
            Self::List(all) => all.iter().for_each(|inner| inner.add_edges(edges)),
        }
    }
}

impl<T> Set<T> {
    fn holds(&self, test: &impl Fn(&T) -> bool, home: AtHome) -> bool {
        match self {
            Self::Any => true,
            Self::One(element) => test(element),
            Self::Not(set) => !set.holds(test, home),
            Self::DefaultHome(set) => home != AtHome::ByAddress || set.holds(test, home),
            Self::Home(set) => home == AtHome::Always || set.holds(test, home),
            Self::List(sets) => {
                let is_negated = |set: &&Self| matches!(set, Self::Not(_));
                let mut plain = sets.iter().filter(|set| !is_negated(set)).peekable();
                (plain.peek().is_none() || plain.any(|set| set.holds(test, home)))
                    && sets.iter().filter(is_negated).all(|set| set.holds(test, home))
            }
        }
    }
}

//! Who may use a gateway, and for what.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use bb_address::{Addresses, Destination, Target};
use bb_manifest::Operator;
use bb_net::ConnectionLimiter;
use bb_rule::Domains;

/// The operator's choices that no signature covers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// Servers that run BlindBox too. All others are solo.
    pub paired: Vec<Destination>,
    /// Who may connect with no identity. By default [`Policy::LOCAL_NETWORKS`].
    pub clients: Vec<Addresses>,
    /// Whether only enrolled devices are served, whatever `clients` says.
    pub requires_enrolment: bool,
    /// The domains that no list of domains matches.
    pub allow_lists: Vec<Domains>,
    /// What the block page says.
    pub operator: Operator,
    /// Whether each blind connection gets `tls` and `flow` events.
    pub logs_connections: bool,
    /// Where clients may go. By default anywhere that is not refused for everyone.
    pub destinations: Vec<Allowed>,
    /// Whether the gateway is on a router. Its clients then reach other private networks only if
    /// `destinations` names them, even through an explicit listener.
    pub is_inline: bool,
    /// Services that no client may reach, besides the gateway's listeners.
    pub forbidden: Vec<SocketAddr>,
    /// Hosts to which a program's own TLS may pass, with only its handshake inspected.
    pub pass_through: Vec<Destination>,
    /// What an inline gateway does with other TLS that avoids BlindBox.
    pub bypass: Bypass,
    /// Load balancers. Each of their connections starts with a PROXY protocol header.
    pub balancers: Vec<Addresses>,
    /// How long a connection on which nothing moves stays open.
    pub idle_timeout: Duration,
    /// How long a busy connection may go on once its bundle's time is over.
    pub drain_timeout: Duration,
    /// How long a connection's packets are held for its keys.
    pub key_timeout: Duration,
    /// The servers' ports on which UDP is taken for QUIC.
    pub quic_ports: Vec<u16>,
    /// Whether signals are passed on, for other middleboxes on the path.
    pub relays_signals: bool,
    /// The most connections at one time.
    pub max_connections: NonZeroUsize,
    /// The most connections at one time from one device, or else one IPv4 address or IPv6 /64.
    pub max_connections_per_client: NonZeroUsize,
}

/// What happens to TLS that avoids BlindBox. It is logged in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bypass {
    /// The connection is closed.
    Block,
    /// The connection passes, if the rules on handshakes let it.
    Log,
}

/// An entry in the list of destinations: `*`, a network, or a [`Destination`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allowed {
    /// Everything but this machine's own addresses and, on a router, other private networks.
    Any,
    /// The addresses in a network, whatever name leads there.
    Network(Addresses),
    /// A name, at whatever addresses the gateway's resolver finds for it.
    Name(Destination),
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            paired: Vec::new(),
            clients: Self::LOCAL_NETWORKS.iter().flat_map(|text| text.parse()).collect(),
            requires_enrolment: false,
            allow_lists: Vec::new(),
            operator: Operator::default(),
            logs_connections: false,
            destinations: vec![Allowed::Any],
            is_inline: false,
            forbidden: Vec::new(),
            pass_through: Vec::new(),
            bypass: Bypass::Block,
            balancers: Vec::new(),
            idle_timeout: Duration::from_secs(3600),
            drain_timeout: Duration::from_secs(30),
            key_timeout: Duration::from_secs(3),
            quic_ports: vec![443],
            relays_signals: false,
            max_connections: ConnectionLimiter::DEFAULT_CONNECTIONS,
            max_connections_per_client: ConnectionLimiter::DEFAULT_CONNECTIONS,
        }
    }
}

impl Policy {
    /// Loopback, and the private ranges of RFC 1918 and RFC 4193.
    pub const LOCAL_NETWORKS: [&str; 6] =
        ["127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

    /// Diverted ports that other protocols often use too. What is neither HTTP nor TLS passes there.
    pub const MIXED_PORTS: [u16; 2] = [8080, 8443];

    /// Whether a client may connect.
    pub fn admits(&self, client: IpAddr) -> bool {
        self.clients.iter().any(|network| network.contains(client))
    }

    /// Whether `peer` is a load balancer.
    pub fn is_balancer(&self, peer: IpAddr) -> bool {
        self.balancers.iter().any(|network| network.contains(peer))
    }

    /// Whether `destinations` has the name of `target`.
    pub fn allows_name(&self, target: &Target) -> bool {
        self.destinations
            .iter()
            .any(|entry| matches!(entry, Allowed::Name(name) if name.matches(target)))
    }

    /// Whether `destinations` has `*`, or a network with this address.
    pub fn allows_address(&self, server: IpAddr) -> bool {
        self.destinations.iter().any(|entry| match entry {
            Allowed::Any => true,
            Allowed::Network(network) => network.contains(server),
            Allowed::Name(_) => false,
        })
    }

    /// Whether an entry other than `*` covers this address.
    pub fn names_address(&self, server: SocketAddr) -> bool {
        self.destinations.iter().any(|entry| match entry {
            Allowed::Any => false,
            Allowed::Network(network) => network.contains(server.ip()),
            Allowed::Name(name) => name.matches(&server.into()),
        })
    }

    /// Whether some address might be allowed, so that a name is worth resolving.
    pub fn allows_addresses(&self) -> bool {
        self.destinations.iter().any(|entry| !matches!(entry, Allowed::Name(_)))
    }

    /// Whether a program's own TLS may pass to `target`.
    pub fn passes_through(&self, target: &Target) -> bool {
        self.pass_through.iter().any(|destination| destination.matches(target))
    }
}

impl FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(network) => Ok(Self::Network(network)),
            Err(_) if text == "*" => Ok(Self::Any),
            Err(cause) if text.contains('/') => Err(cause.into()),
            Err(_) => {
                text.parse().map(Self::Name).map_err(|cause| format!("{cause}; or a network, or *"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_local_networks_are_admitted_in_either_spelling() {
        let admits = |client: &str| Policy::default().admits(client.parse().unwrap());
        assert_eq!(Policy::default().clients.len(), Policy::LOCAL_NETWORKS.len());
        assert!(["127.0.0.1", "::1", "::ffff:10.1.2.3", "fd00::1"].into_iter().all(admits));
        assert!(
            !["192.0.2.1", "::ffff:192.0.2.1", "172.32.0.1", "2001:db8::1"].into_iter().any(admits)
        );
    }

    #[test]
    fn a_name_allows_no_address_and_a_network_no_name() {
        let destinations = ["*.example.com:443", "192.0.2.0/24"].map(|text| text.parse().unwrap());
        let policy = Policy { destinations: destinations.into(), ..Policy::default() };
        let name = |text: &str| policy.allows_name(&text.parse().unwrap());
        assert!(
            name("a.example.com:443") && !name("a.example.com:80") && !name("aexample.com:443")
        );
        let address = |text: &str| policy.allows_address(text.parse().unwrap());
        assert!(address("192.0.2.7") && address("::ffff:192.0.2.7") && !address("192.0.3.7"));
        assert!("192.0.2.0/33".parse::<Allowed>().unwrap_err().contains("/24"));
    }
}

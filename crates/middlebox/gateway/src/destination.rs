//! Where the middlebox will not relay to. It decides on resolved addresses, so no name gets round it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::interfaces::Interfaces;

/// The instance metadata service of Amazon EC2 over IPv6, which is outside the link-local range.
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// Why the middlebox refuses `server`, if it does. A client on this machine `is_local`.
pub fn refusal(
    is_local: bool,
    server: SocketAddr,
    listening: &[SocketAddr],
    is_own_address: impl Fn(IpAddr) -> bool,
) -> Option<&'static str> {
    let address = without_nat64(server.ip().to_canonical());
    let (is_link_local, is_no_host) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), v4.octets()[0] == 0 || v4.is_broadcast()),
        IpAddr::V6(v6) => (v6.is_unicast_link_local() || v6 == METADATA_V6, v6.is_unspecified()),
    };
    let reaches = |listener: &SocketAddr| {
        let bound = listener.ip().to_canonical();
        listener.port() == server.port()
            && (bound == address
                || (bound.is_unspecified() && (address.is_loopback() || is_own_address(address))))
    };
    if is_link_local {
        Some("it is a link-local address")
    } else if is_no_host || address.is_multicast() {
        Some("it is not the address of a host")
    } else if listening.iter().any(reaches) {
        Some("it is this middlebox's own listener")
    } else if address.is_loopback() && !is_local {
        Some("it is this machine's loopback, and the client is elsewhere")
    } else {
        None
    }
}

/// Why a `client` on another machine reaches `server` only if the operator has named it, if that is so.
/// The router's forward rules never see a connection that the gateway makes for a client.
pub fn restriction(
    client: IpAddr,
    server: IpAddr,
    is_router: bool,
    interfaces: &Interfaces,
) -> Option<&'static str> {
    let server = without_nat64(server.to_canonical());
    if interfaces.has_address(server) {
        Some(
            "it is one of this machine's own addresses; to allow it, name it in allow_destinations",
        )
    } else if is_router && is_private(server) && !interfaces.are_neighbours(client, server) {
        Some("it is in another private network; to allow it, name it in allow_destinations")
    } else {
        None
    }
}

/// The ranges of RFC 1918, RFC 6598 and RFC 4193.
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private() || matches!(v4.octets(), [100, 64..=127, ..]),
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}

/// The IPv4 address behind one in 64:ff9b::/96 (RFC 6052).
fn without_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decides without a socket, on a machine whose own address is 192.0.2.1.
    fn decide(client: &str, server: &str, listener: &str) -> &'static str {
        let own = |address: IpAddr| address.to_string() == "192.0.2.1";
        let is_local = client.parse::<IpAddr>().unwrap().to_canonical().is_loopback();
        refusal(is_local, server.parse().unwrap(), &[listener.parse().unwrap()], own).unwrap_or("")
    }

    #[test]
    fn link_local_addresses_are_refused_in_every_spelling() {
        for server in [
            "169.254.0.1:443",
            "[::ffff:169.254.0.1]:443",
            "[64:ff9b::169.254.0.1]:443",
            "[fe80::1]:443",
            "[fd00:ec2::254]:443",
        ] {
            let refusal = decide("127.0.0.1", server, "127.0.0.1:8440");
            assert!(refusal.contains("link-local"), "{server}");
        }
    }

    #[test]
    fn own_listeners_are_refused_under_every_address_that_reaches_them() {
        for (server, listener) in [
            ("127.0.0.1:8440", "127.0.0.1:8440"),
            ("[::ffff:127.0.0.1]:8440", "127.0.0.1:8440"),
            ("127.0.0.2:8440", "0.0.0.0:8440"),
            ("192.0.2.1:8440", "[::]:8440"),
        ] {
            assert!(decide("127.0.0.1", server, listener).contains("own listener"), "{server}");
        }
        // Connecting to these reaches the local machine.
        for server in ["0.0.0.0:8440", "[::]:8440"] {
            assert!(decide("127.0.0.1", server, "127.0.0.1:8440").contains("not the address"));
        }
    }

    #[test]
    fn loopback_is_only_for_local_clients_and_other_hosts_are_allowed() {
        assert!(decide("192.0.2.9", "[::1]:443", "0.0.0.0:8440").contains("loopback"));
        assert_eq!(decide("::ffff:127.0.0.1", "127.0.0.1:443", "0.0.0.0:8440"), "");
        assert_eq!(decide("192.0.2.9", "192.0.2.2:8440", "0.0.0.0:8440"), "");
        assert_eq!(decide("192.0.2.9", "192.0.2.1:443", "0.0.0.0:8440"), "");
    }

    #[test]
    fn own_addresses_and_a_routers_other_private_networks_are_restricted() {
        let networks = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        let interfaces = Interfaces {
            attached: networks(&[
                "10.1.0.1/24",
                "10.2.0.1/24",
                "10.0.0.1/8",
                "192.0.2.1/24",
                "fd01::1/64",
            ]),
            looped_back: networks(&["198.51.100.1/24"]),
        };
        let decide = |server: &str, is_router| {
            let client = "10.1.0.7".parse().unwrap();
            restriction(client, server.parse().unwrap(), is_router, &interfaces).unwrap_or("")
        };
        for own in ["10.1.0.1", "::ffff:192.0.2.1", "64:ff9b::10.2.0.1", "fd01::1", "198.51.100.9"]
        {
            assert!(decide(own, false).contains("own addresses"), "{own}");
        }
        for other in ["10.2.0.7", "::ffff:172.16.0.7", "64:ff9b::10.2.0.7", "100.64.0.7", "fd02::7"]
        {
            assert!(decide(other, true).contains("another private network"), "{other}");
            assert_eq!(decide(other, false), "");
        }
        for open in ["10.1.0.8", "192.0.2.2", "100.128.0.7", "2001:db8::7"] {
            assert_eq!(decide(open, true), "");
        }
    }
}

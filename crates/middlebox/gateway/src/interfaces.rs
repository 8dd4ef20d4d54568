//! This machine's addresses, and the networks that it is attached to.

use std::io;
use std::net::IpAddr;

use getifaddrs::InterfaceFlags;
use ipnet::IpNet;

/// The network interfaces at one moment.
pub struct Interfaces {
    /// Each address, with the length of its network's prefix.
    pub attached: Vec<IpNet>,
    /// Networks on a loopback interface. The machine answers for every address in them.
    pub looped_back: Vec<IpNet>,
}

impl Interfaces {
    /// Lists the interfaces. Trying to bind an address would not tell, as routers often let programs bind any.
    pub fn read() -> io::Result<Self> {
        let mut interfaces = Self { attached: Vec::new(), looped_back: Vec::new() };
        for interface in getifaddrs::getifaddrs()? {
            let Some(address) = interface.address.ip_addr() else { continue };
            let mask = interface.address.netmask();
            let network = mask.and_then(|mask| IpNet::with_netmask(address, mask).ok());
            let network = network.unwrap_or(address.into());
            match interface.flags.contains(InterfaceFlags::LOOPBACK) && address.is_ipv4() {
                true => interfaces.looped_back.push(network),
                false => interfaces.attached.push(network),
            }
        }
        Ok(interfaces)
    }

    /// Whether a connection to `address` would reach this machine.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.attached.iter().any(|network| network.addr() == address)
            || self.looped_back.iter().any(|network| network.contains(&address))
    }

    /// Whether both are on one attached network, so that they reach each other with no router.
    pub fn are_neighbours(&self, one: IpAddr, other: IpAddr) -> bool {
        let network_of = |address: IpAddr| {
            let networks = self.attached.iter().filter(|network| network.contains(&address));
            // A wide network, such as a VPN's, may enclose others.
            networks.max_by_key(|network| network.prefix_len()).map(IpNet::trunc)
        };
        network_of(one).is_some_and(|network| Some(network) == network_of(other))
    }
}

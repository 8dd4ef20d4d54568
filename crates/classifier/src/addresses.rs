use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

/// An address, or a network such as `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses(IpNet);

impl Addresses {
    /// Whether it is among them, in either spelling.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Addresses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let single = |_| text.parse().map(|address: IpAddr| address.to_canonical().into());
        let network = text.parse().or_else(single);
        network.map(Self).map_err(|_| "write it like 192.0.2.1, 192.0.2.0/24 or 2001:db8::/32")
    }
}

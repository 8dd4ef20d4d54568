//! Sets of addresses, and the ways in which people write them.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use serde::{Deserialize, Serialize};

/// A set of addresses of any size. Clones share it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Networks(Arc<Vec<IpNet>>);

impl Networks {
    /// The addresses that are in any of `networks`.
    pub fn new(mut networks: Vec<IpNet>) -> Self {
        networks.iter_mut().for_each(|network| *network = network.trunc());
        networks.sort_unstable_by_key(|network| (network.addr(), network.prefix_len()));
        networks.dedup_by(|later, earlier| earlier.contains(&*later));
        Self(networks.into())
    }

    /// The networks, in order. None overlaps another.
    pub fn items(&self) -> &[IpNet] {
        &self.0
    }

    /// Whether `address` is in the set.
    pub fn contains(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let before = &self.0[..self.0.partition_point(|network| network.addr() <= address)];
        before.last().is_some_and(|network| network.contains(&address))
    }
}

impl std::fmt::Debug for Networks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} networks", self.0.len())
    }
}

/// Reads an address, a network with a prefix or a dotted netmask, or a range such as `10.0.0.5-10.0.0.9`.
pub fn parse_networks(text: &str) -> Option<Vec<IpNet>> {
    let address = |text: &str| text.trim().parse::<IpAddr>().ok();
    if let Some((first, last)) = text.split_once('-') {
        return match (address(first)?, address(last)?) {
            (first, last) if first > last => None,
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                Some(Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect())
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                Some(Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect())
            }
            _ => None,
        };
    }
    let network = match text.split_once('/') {
        Some((own, mask)) if mask.contains('.') => {
            IpNet::with_netmask(address(own)?, address(mask)?).ok()?
        }
        Some(_) => text.parse().ok()?,
        None => address(text)?.into(),
    };
    Some(vec![network])
}

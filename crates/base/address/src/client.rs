//! Tells clients apart: by their enrolled device, or else by their address.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::network_of;

/// Names an invitation, and the device that enrols with it. As text it is 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct DeviceId(pub u64);

/// A device that has enrolled, and whose it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnrolledDevice {
    /// The device's id.
    pub id: DeviceId,
    /// What the device called itself when it enrolled.
    pub name: String,
    /// The person who was invited.
    pub user: String,
    /// The device's group.
    pub group: String,
}

/// The client that a limit counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ClientId {
    /// An enrolled device, wherever it is.
    Device(DeviceId),
    /// An IPv4 address or an IPv6 /64.
    Network(IpAddr),
}

impl ClientId {
    /// The client at `address`, which may have proved that it is a `device`.
    pub fn new(address: IpAddr, device: Option<DeviceId>) -> Self {
        device.map_or(Self::Network(network_of(address)), Self::Device)
    }
}

impl From<IpAddr> for ClientId {
    fn from(address: IpAddr) -> Self {
        Self::new(address, None)
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(device) => device.fmt(f),
            Self::Network(network) => network.fmt(f),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for DeviceId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        number.map(Self).ok_or("a device's id has 16 hexadecimal digits")
    }
}

impl From<DeviceId> for String {
    fn from(id: DeviceId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for DeviceId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

//! Hosts, ports and networks. Each has one spelling, so that no other spelling escapes a policy.

mod client;
mod networks;
mod target;

pub use client::{ClientId, DeviceId, EnrolledDevice};
pub use networks::{Addresses, network_of};
pub use target::{Destination, InvalidAddress, InvalidHost, Target, replace_at_label_edges};

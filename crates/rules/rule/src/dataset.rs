//! Suricata's datasets: named sets of texts or addresses.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::HashedSet;

/// One use of a dataset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// The name by which rules share the set.
    pub name: String,
    /// The members that it is loaded with.
    pub members: HashedSet,
    /// The test or the change.
    pub operation: SetOperation,
    /// Whether any rule changes the set.
    pub changes: bool,
}

/// What is done with a dataset. A change also fails, as a test does, if it would change nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is Suricata's operation of that name")]
pub enum SetOperation {
    IsSet,
    IsNotSet,
    Set,
    Unset,
}

impl Dataset {
    /// The text that stands for `address` in a set.
    pub fn text_of(address: IpAddr) -> Vec<u8> {
        match address.to_canonical() {
            IpAddr::V4(address) => address.octets().into(),
            IpAddr::V6(address) => address.octets().into(),
        }
    }

    /// Whether this use changes the set.
    pub fn is_change(&self) -> bool {
        matches!(self.operation, SetOperation::Set | SetOperation::Unset)
    }
}

//! Joins the registry with what the middleboxes have seen.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bb_address::{ClientId, DeviceId};
use bb_manifest::Timestamp;
use serde::Serialize;

use crate::{Entry, Seen, Snapshot};

/// One device, one unused invitation, or one address of clients with no identity.
#[derive(Debug, Serialize)]
pub struct ListedClient {
    /// The person who was invited.
    pub user: Option<String>,
    /// The device's group.
    pub group: Option<String>,
    /// The device's id.
    pub device: Option<DeviceId>,
    /// What the device called itself.
    pub device_name: Option<String>,
    /// The [state](crate::State::name) of the invitation, or `anonymous`.
    pub state: &'static str,
    /// The open connections, on all middleboxes.
    pub connections: u32,
    /// When the client last had a connection, in RFC 3339.
    pub last_seen: Option<String>,
    /// The address that it had then.
    pub address: Option<IpAddr>,
    /// The version of BlindBox that it said it ran.
    pub release: Option<String>,
    /// The version of the rules that it used.
    pub rules_version: Option<u64>,
}

/// Every invitation by its user's name, and then the clients with no identity.
pub fn list(
    mut entries: Vec<Entry>,
    snapshots: Vec<Snapshot>,
    now: Timestamp,
) -> Vec<ListedClient> {
    let mut latest = BTreeMap::<ClientId, Seen>::new();
    for snapshot in snapshots {
        let is_stale = snapshot.is_stale(now);
        for (client, mut seen) in snapshot.clients {
            let other = latest.remove(&client);
            let connections = if is_stale { 0 } else { seen.connections }
                + other.as_ref().map_or(0, |own| own.connections);
            seen = other.filter(|other| other.time > seen.time).unwrap_or(seen);
            latest.insert(client, Seen { connections, ..seen });
        }
    }
    entries.sort_by_cached_key(|entry| (entry.device.user.to_lowercase(), entry.device.id));
    let mut clients = Vec::new();
    for entry in entries {
        let (state, device) = (entry.state(now).name(), entry.device);
        clients.push(ListedClient {
            user: Some(device.user),
            group: Some(device.group),
            device: Some(device.id),
            device_name: Some(device.name).filter(|name| !name.is_empty()),
            state,
            ..anonymous(latest.remove(&ClientId::Device(device.id)))
        });
    }
    let others = latest.into_iter().filter(|(client, _)| matches!(client, ClientId::Network(_)));
    clients.extend(others.map(|(_, seen)| anonymous(Some(seen))));
    clients
}

fn anonymous(seen: Option<Seen>) -> ListedClient {
    let seen = seen.as_ref();
    ListedClient {
        user: None,
        group: None,
        device: None,
        device_name: None,
        state: "anonymous",
        connections: seen.map_or(0, |seen| seen.connections),
        last_seen: seen.map(|seen| seen.time.to_string()),
        address: seen.map(|seen| seen.address),
        release: seen.map(|seen| seen.release.clone()).filter(|release| !release.is_empty()),
        rules_version: seen.and_then(|seen| seen.rules_version),
    }
}

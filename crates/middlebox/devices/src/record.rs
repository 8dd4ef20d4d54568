//! The journal's records, and the table that they add up to.

use std::collections::HashMap;

use bb_address::{DeviceId, EnrolledDevice};
use bb_manifest::Timestamp;
use serde::{Deserialize, Serialize};

/// One change, and one line of the journal. Applying it twice changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    Invited {
        device: DeviceId,
        /// The token's hash.
        #[serde(with = "hex")]
        invitation: [u8; 32],
        user: String,
        group: String,
        expires: u64,
    },
    Enrolled {
        device: DeviceId,
        #[serde(with = "hex")]
        key: [u8; 32],
        name: String,
        time: u64,
    },
    Revoked {
        device: DeviceId,
        time: u64,
    },
    /// Of two for one device, the one with the later time holds.
    Regrouped {
        device: DeviceId,
        group: String,
        time: u64,
    },
}

/// An invitation, and what has become of it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The device. It has no name until it enrols.
    pub device: EnrolledDevice,
    pub(crate) invitation: [u8; 32],
    pub(crate) key: Option<[u8; 32]>,
    expires: Timestamp,
    is_revoked: bool,
    pub(crate) regrouped: u64,
}

/// What has become of an invitation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No device has used the invitation yet.
    Invited,
    /// No device used the invitation in time.
    Expired,
    /// A device has bound its key to the invitation.
    Enrolled,
    /// The operator has revoked the invitation, or its device.
    Revoked,
}

#[derive(Default)]
pub struct Table {
    pub entries: HashMap<DeviceId, Entry>,
    /// Records that came before their invitation, as they can after a store has lost its list.
    early: HashMap<DeviceId, Vec<Record>>,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 4] = [Self::Invited, Self::Expired, Self::Enrolled, Self::Revoked];

    /// The state's name in lists and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invited => "invited",
            Self::Expired => "expired",
            Self::Enrolled => "enrolled",
            Self::Revoked => "revoked",
        }
    }
}

impl Entry {
    /// The entry's state at `now`.
    pub fn state(&self, now: Timestamp) -> State {
        match self.key {
            _ if self.is_revoked => State::Revoked,
            Some(_) => State::Enrolled,
            None if self.expires <= now => State::Expired,
            None => State::Invited,
        }
    }
}

impl Table {
    /// Applies `record`, and says whether it has changed anything. The first claim of an invitation holds,
    /// and a revocation is for ever.
    pub fn apply(&mut self, record: &Record) -> bool {
        let (Record::Invited { device: id, .. }
        | Record::Enrolled { device: id, .. }
        | Record::Revoked { device: id, .. }
        | Record::Regrouped { device: id, .. }) = *record;
        match (record.clone(), self.entries.get_mut(&id)) {
            (Record::Invited { invitation, user, group, expires, .. }, None) => {
                let device = EnrolledDevice { id, name: String::new(), user, group };
                let expires = Timestamp(expires);
                self.entries.insert(
                    id,
                    Entry {
                        device,
                        invitation,
                        key: None,
                        expires,
                        is_revoked: false,
                        regrouped: 0,
                    },
                );
                self.early.remove(&id).iter().flatten().for_each(|record| _ = self.apply(record));
            }
            (record, None) if self.early.get(&id).is_none_or(|own| !own.contains(&record)) => {
                self.early.entry(id).or_default().push(record);
            }
            (Record::Enrolled { key, name, .. }, Some(entry)) if entry.key.is_none() => {
                (entry.key, entry.device.name) = (Some(key), name);
            }
            (Record::Revoked { .. }, Some(entry)) if !entry.is_revoked => entry.is_revoked = true,
            (Record::Regrouped { group, time, .. }, Some(entry))
                if (time, &group) > (entry.regrouped, &entry.device.group) =>
            {
                (entry.regrouped, entry.device.group) = (time, group);
            }
            _ => return false,
        }
        true
    }
}

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bb_address::{DeviceId, EnrolledDevice};
use bb_files::FileError;
use bb_https::{DeviceProof, Reason};
use bb_manifest::{Invitation, Timestamp};
use parking_lot::{Mutex, RwLock};

use crate::journal::Journal;
use crate::record::{Record, Table};
use crate::{Entry, FleetStore, Invitee, State, names};

/// The invitations of a middlebox or of a fleet, and what has become of each.
///
/// An enrolled device is looked up in memory. Everything else may wait for the disk and for the store.
pub struct Registry {
    table: RwLock<Table>,
    /// Locked before the table, by whatever changes that.
    copies: Mutex<Copies>,
    store: Option<Arc<dyn FleetStore>>,
}

/// Where the records are kept.
struct Copies {
    journal: Journal,
    /// Every record that has changed the table, in order.
    records: Vec<Record>,
    /// Those of them that the journal may lack.
    unwritten: Vec<Record>,
    in_store: HashSet<Record>,
    /// How many of the first `records` are known to be in the store.
    shared_len: usize,
    /// When the last refresh began.
    refreshed: Option<Instant>,
}

/// Why a device is not served.
#[derive(Debug)]
pub struct Refusal {
    /// What its user is told.
    pub reason: Reason,
    /// The device, if the client has proved that it is that one.
    pub device: Option<EnrolledDevice>,
}

/// The id of the device that enrols with `invitation`.
pub fn id_of(invitation: &Invitation) -> DeviceId {
    let digest = invitation.digest();
    DeviceId(u64::from_be_bytes(std::array::from_fn(|at| digest[at])))
}

impl Registry {
    /// Reads the journal in `folder`, if there is one, and what the fleet's `store` has.
    pub fn open(folder: &Path, store: Option<Arc<dyn FleetStore>>) -> Result<Self, FileError> {
        let (records, unwritten, in_store, shared_len, refreshed) = Default::default();
        let copies = Copies {
            journal: Journal::new(folder),
            records,
            unwritten,
            in_store,
            shared_len,
            refreshed,
        };
        let registry = Self { table: RwLock::default(), copies: copies.into(), store };
        registry.refresh()?;
        Ok(registry)
    }

    /// Takes up what other processes and middleboxes have recorded, and gives the fleet what it lacks.
    /// Returns whether the fleet has every record.
    pub fn refresh(&self) -> Result<bool, FileError> {
        self.sync(&mut self.copies.lock())
    }

    /// Whether no one has ever been invited.
    pub fn is_empty(&self) -> bool {
        self.table.read().entries.is_empty()
    }

    /// Every invitation, in no order.
    pub fn entries(&self) -> Vec<Entry> {
        self.table.read().entries.values().cloned().collect()
    }

    /// Records that each of these people may enrol one device until `expires`.
    pub fn invite(
        &self,
        people: &[(Invitee, Invitation)],
        expires: Timestamp,
    ) -> Result<(), FileError> {
        let record =
            |(Invitee { user, group }, invitation): &(Invitee, Invitation)| Record::Invited {
                device: id_of(invitation),
                invitation: invitation.digest(),
                user: user.clone(),
                group: group.clone(),
                expires: expires.0,
            };
        self.add(&mut self.copies.lock(), people.iter().map(record).collect())
    }

    /// Revokes devices, or invitations that no device has used.
    pub fn revoke(&self, devices: &[DeviceId], now: Timestamp) -> Result<(), FileError> {
        let records = devices.iter().map(|&device| Record::Revoked { device, time: now.0 });
        self.add(&mut self.copies.lock(), records.collect())
    }

    /// Moves devices to another group.
    pub fn regroup(&self, devices: &[Entry], group: &str, now: Timestamp) -> io::Result<()> {
        let group = names::checked_group(group).map_err(io::Error::other)?;
        let record = |entry: &Entry| Record::Regrouped {
            device: entry.device.id,
            group: group.clone(),
            time: now.0.max(entry.regrouped + 1),
        };
        Ok(self.add(&mut self.copies.lock(), devices.iter().map(record).collect())?)
    }

    /// Looks up a device that has proved its key. The first to come with an invitation is enrolled.
    pub fn admit(&self, proof: &DeviceProof, now: Timestamp) -> Result<EnrolledDevice, Refusal> {
        let refusal = |reason| Refusal { reason, device: None };
        let is_open = |outcome: &Result<_, Refusal>| {
            outcome.as_ref().is_err_and(|own| {
                matches!(
                    own.reason,
                    Reason::UnknownInvitation | Reason::InvitationExpired | Reason::NotEnrolled
                )
            })
        };
        let known = self.look_up(proof, now);
        if !is_open(&known) {
            return known;
        }
        let failed = |error: FileError| {
            tracing::error!("{error}");
            refusal(Reason::Storage)
        };
        // Clients that wait together share one refresh, so that strangers cannot queue up many.
        let (asked, copies) = (Instant::now(), &mut *self.copies.lock());
        if copies.refreshed.is_none_or(|began| began <= asked) {
            // Any stranger gets this far, so the failure is left for the regular refresh to log.
            self.sync(copies).map_err(|_| refusal(Reason::Storage))?;
        }
        match self.look_up(proof, now) {
            Err(Refusal { reason: Reason::NotEnrolled, .. }) => {}
            outcome => return outcome,
        }
        let claim = Record::Enrolled {
            device: id_of(&proof.invitation),
            key: proof.key.to_bytes(),
            name: names::claimed(&proof.name),
            time: now.0,
        };
        match &self.store {
            // Another middlebox may be given the same invitation, and only the store can say who was first.
            Some(store) => {
                store.append_records(&[text_of(&claim)]).ok_or(refusal(Reason::Storage))?;
                self.sync(copies).map_err(failed)?;
            }
            None => self.add(copies, vec![claim]).map_err(failed)?,
        }
        let outcome = self.look_up(proof, now);
        if let Ok(EnrolledDevice { id, name, user, group }) = &outcome {
            tracing::info!("{user} of the group {group} has enrolled the device {id} ({name})");
        }
        if is_open(&outcome) { Err(refusal(Reason::Storage)) } else { outcome }
    }

    /// Fails if a connection of `device` must end, as that has been revoked or moved to another group.
    pub fn check(&self, device: &EnrolledDevice) -> Result<(), Reason> {
        match self.table.read().entries.get(&device.id) {
            Some(entry) if entry.state(Timestamp(0)) == State::Revoked => Err(Reason::Revoked),
            Some(entry) if entry.device.group != device.group => Err(Reason::Reclassified),
            _ => Ok(()),
        }
    }

    /// `NotEnrolled` stands for an invitation that the device may claim.
    fn look_up(&self, proof: &DeviceProof, now: Timestamp) -> Result<EnrolledDevice, Refusal> {
        let table = self.table.read();
        let entry = table.entries.get(&id_of(&proof.invitation));
        let Some(entry) = entry.filter(|entry| entry.invitation == proof.invitation.digest())
        else {
            return Err(Refusal { reason: Reason::UnknownInvitation, device: None });
        };
        let device = (entry.key == Some(proof.key.to_bytes())).then(|| entry.device.clone());
        let reason = match (entry.state(now), &device) {
            (State::Enrolled, Some(device)) => return Ok(device.clone()),
            (State::Enrolled, None) => Reason::InvitationUsed,
            (State::Revoked, _) => Reason::Revoked,
            (State::Expired, _) => Reason::InvitationExpired,
            (State::Invited, _) => Reason::NotEnrolled,
        };
        Err(Refusal { reason, device })
    }

    /// Writes `records` before they count, and then offers them to the fleet.
    fn add(&self, copies: &mut Copies, records: Vec<Record>) -> Result<(), FileError> {
        self.write(copies, records)?;
        self.sync(copies).map(drop)
    }

    /// Under the journal's lock: takes up its new records, and appends those that it lacks and `new`.
    fn write(&self, copies: &mut Copies, new: Vec<Record>) -> Result<(), FileError> {
        let Copies { journal, records, unwritten, .. } = copies;
        let mut journal = journal.lock()?;
        let (read, is_replaced) = journal.read_new()?;
        if is_replaced {
            // A backup that is restored under a running middlebox must not undo a revocation.
            let kept = HashSet::<_>::from_iter(&read);
            *unwritten = records.iter().filter(|record| !kept.contains(record)).cloned().collect();
        }
        records.extend(self.apply(read));
        journal.append(&[&unwritten[..], &new].concat())?;
        unwritten.clear();
        records.extend(self.apply(new));
        Ok(())
    }

    /// Returns those of `records` that have changed the table.
    fn apply(&self, mut records: Vec<Record>) -> Vec<Record> {
        let mut table = self.table.write();
        records.retain(|record| table.apply(record));
        records
    }

    /// The fleet's records count even if the journal fails, as a revocation may be among them.
    fn sync(&self, copies: &mut Copies) -> Result<bool, FileError> {
        copies.refreshed = Some(Instant::now());
        let update =
            |copies: &mut Copies| match copies.journal.has_news() || !copies.unwritten.is_empty() {
                true => self.write(copies, Vec::new()),
                false => Ok(()),
            };
        let read = update(copies);
        let is_shared =
            self.store.as_deref().is_none_or(|store| self.exchange(copies, store).is_some());
        read.and_then(|()| update(copies)).map(|()| is_shared)
    }

    fn exchange(&self, copies: &mut Copies, store: &dyn FleetStore) -> Option<()> {
        let new = store.new_records()?;
        if new.replace_earlier {
            (copies.in_store, copies.shared_len) = Default::default();
        }
        // A record of a later release is left to the middleboxes that know it.
        let theirs =
            Vec::from_iter(new.records.iter().filter_map(|text| serde_json::from_str(text).ok()));
        copies.in_store.extend(theirs.iter().cloned());
        let learnt = self.apply(theirs);
        copies.unwritten.extend_from_slice(&learnt);
        copies.records.extend(learnt);

        let unshared =
            copies.records[copies.shared_len..].iter().filter(|own| !copies.in_store.contains(own));
        let unshared = Vec::from_iter(unshared.map(text_of));
        if !unshared.is_empty() {
            store.append_records(&unshared)?;
        }
        // What has just been appended counts as shared only once it has been read back.
        let known = copies.records[copies.shared_len..]
            .iter()
            .take_while(|own| copies.in_store.contains(own));
        copies.shared_len += known.count();
        Some(())
    }
}

fn text_of(record: &Record) -> String {
    serde_json::to_string(record).expect("a record has only strings and numbers")
}

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bb_https::{DeviceProof, Reason};
use bb_manifest::{Invitation, SecretKey, Timestamp};
use parking_lot::Mutex;

use super::*;

const NOW: Timestamp = Timestamp(1000);

/// One middlebox's view of the fleet's list.
struct Store(Arc<Mutex<Vec<String>>>, AtomicUsize);

impl FleetStore for Store {
    fn append_records(&self, records: &[String]) -> Option<()> {
        self.0.lock().extend_from_slice(records);
        Some(())
    }

    fn new_records(&self) -> Option<NewRecords> {
        let all = self.0.lock();
        let new = all.get(self.1.swap(all.len(), Ordering::Relaxed)..);
        Some(NewRecords { replace_earlier: new.is_none(), records: new.unwrap_or(&all).into() })
    }

    fn put_snapshot(&self, _: &str, _: &[u8]) {}

    fn snapshots(&self) -> Option<Vec<Vec<u8>>> {
        None
    }
}

fn open(folder: &Path) -> Registry {
    Registry::open(folder, None).unwrap()
}

fn proof(invitation: &Invitation) -> DeviceProof {
    let key = SecretKey::generate();
    let signature = key.sign("unchecked here", &[]);
    DeviceProof {
        key: key.public(),
        invitation: invitation.clone(),
        name: "a\nb".into(),
        signature,
    }
}

fn invite(registry: &Registry) -> DeviceProof {
    let invitation = Invitation::generate();
    let person = Invitee::new("ada", "staff").unwrap();
    registry.invite(&[(person, invitation.clone())], Timestamp(2000)).unwrap();
    proof(&invitation)
}

fn refusal(registry: &Registry, proof: &DeviceProof) -> Option<Reason> {
    registry.admit(proof, NOW).err().map(|refusal| refusal.reason)
}

#[test]
fn an_invitation_expires_and_an_enrolment_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let (command, middlebox) = (open(folder.path()), open(folder.path()));
    let (early, late) = (invite(&command), invite(&command));
    assert_eq!(middlebox.admit(&early, NOW).unwrap().name, "a-b");
    let (restarted, later) = (open(folder.path()), Timestamp(3000));
    assert!(restarted.admit(&early, later).is_ok());
    assert_eq!(restarted.admit(&late, later).unwrap_err().reason, Reason::InvitationExpired);
}

#[test]
fn a_cut_last_line_is_dropped_and_any_other_damage_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, first) = (folder.path().join("devices.jsonl"), invite(&open(folder.path())));
    let whole = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, format!("{whole}{{\"record\":\"rev")).unwrap();
    let second = invite(&open(folder.path()));
    assert_eq!([first, second].map(|own| refusal(&open(folder.path()), &own)), [None, None]);

    std::fs::write(&path, format!("{{\"record\":\"rev\n{whole}")).unwrap();
    let error = Registry::open(folder.path(), None).err().unwrap();
    assert!(error.to_string().contains("damaged"), "{error}");
}

#[test]
fn a_backup_that_is_restored_under_a_running_middlebox_undoes_no_revocation() {
    let folder = tempfile::tempdir().unwrap();
    let (path, running) = (folder.path().join("devices.jsonl"), open(folder.path()));
    let lost = invite(&running);
    let backup = std::fs::read(&path).unwrap();
    running.revoke(&[id_of(&lost.invitation)], NOW).unwrap();
    std::fs::write(&path, backup).unwrap();
    running.refresh().unwrap();
    assert_eq!(refusal(&open(folder.path()), &lost), Some(Reason::Revoked));
}

#[test]
fn a_fleet_takes_the_first_claim_and_keeps_a_revocation_whatever_the_store_loses() {
    let (list, folders) =
        (Arc::<Mutex<Vec<_>>>::default(), [(); 3].map(|()| tempfile::tempdir().unwrap()));
    let join = |nth: usize| {
        let store = Arc::new(Store(list.clone(), 0.into()));
        Registry::open(folders[nth].path(), Some(store)).unwrap()
    };
    let (one, two) = (join(0), join(1));
    let own = invite(&one);
    assert_eq!(refusal(&two, &own), None);
    assert_eq!(refusal(&one, &proof(&own.invitation)), Some(Reason::InvitationUsed));

    one.revoke(&[id_of(&own.invitation)], NOW).unwrap();
    list.lock().clear();
    one.refresh().unwrap();
    list.lock().reverse();
    assert_eq!(refusal(&join(2), &own), Some(Reason::Revoked));
}

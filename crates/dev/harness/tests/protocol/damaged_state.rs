//! An endpoint whose record of rule versions has been damaged.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bb_https::{DirStore, Error, Middlebox, Preparations};
use bb_manifest::{ManifestError, Privacy};

use super::*;

fn start_client(lab: &mut Lab, folder: &Path) {
    let store = DirStore::open(folder).unwrap();
    let preparations = Preparations::new(store, Preparations::DEFAULT_LIFETIME);
    lab.client = lab.client.clone().with_preparations(preparations);
}

fn zero_all(folder: &Path) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::write(entry.path(), vec![0; entry.metadata().unwrap().len() as usize]).unwrap();
    }
}

fn error_with(lab: &mut Lab, middlebox: &Middlebox) -> Option<Error> {
    lab.middlebox = middlebox.clone();
    lab.connect(Mode::Solo).run().client.error().cloned()
}

#[test]
fn a_damaged_record_of_versions_heals_and_guards_against_rollback_again() {
    let (mut lab, folder) = (Lab::screened("", Privacy::ExactMatch), tempfile::tempdir().unwrap());
    lab.now.0 += 1;
    let newer =
        lab.new_middlebox(&lab.sign("", lab.now, |settings| settings.grace = Duration::ZERO));
    let older = lab.middlebox.clone();
    let refuses_older = |lab: &mut Lab| {
        matches!(error_with(lab, &older), Some(Error::Manifest(ManifestError::Replaced { .. })))
    };
    start_client(&mut lab, folder.path());
    assert!(error_with(&mut lab, &newer).is_none());

    // A running endpoint loses nothing, and writes the record back.
    zero_all(folder.path());
    assert!(refuses_older(&mut lab));
    start_client(&mut lab, folder.path());
    assert!(refuses_older(&mut lab));

    // One that starts with a damaged record begins a new one.
    zero_all(folder.path());
    start_client(&mut lab, folder.path());
    assert!(error_with(&mut lab, &newer).is_none());
    start_client(&mut lab, folder.path());
    assert!(refuses_older(&mut lab));
}

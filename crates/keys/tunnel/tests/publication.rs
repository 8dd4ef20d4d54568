//! What a client accepts from an untrusted file server, and what publishing may overwrite.

use std::path::Path;
use std::time::Duration;

use bb_files::Format;
use bb_manifest::{SecretKey, Signature, Signing};
use bb_tunnel::Publication;

const KEY: [u8; 32] = [1; 32];
const HOUR: Duration = Duration::from_secs(3600);

fn publication(version: u64, grace: Duration) -> Publication {
    Publication::seal(&"secret rules", version, grace, &KEY)
}

fn load(path: &Path, signer: &SecretKey<Signing>) -> Publication {
    Publication::open(&std::fs::read(path).unwrap(), &signer.public()).unwrap()
}

#[test]
fn a_damaged_publication_is_refused() {
    let signer = SecretKey::generate();
    let bytes = publication(1, HOUR).to_bytes(&signer);
    assert!(Publication::open(&bytes, &signer.public()).is_ok());
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        assert!(Publication::open(&changed, &signer.public()).is_err(), "changed at {at}");
        assert!(Publication::open(&bytes[..at], &signer.public()).is_err(), "cut at {at}");
    }
}

/// Anyone can compute the file's checksum again, so only the signature notices these changes.
#[test]
fn a_changed_publication_with_a_valid_checksum_is_refused() {
    let format = Format { name: "published-functions", version: 1 };
    let signer = SecretKey::generate();
    let bytes = publication(1, HOUR).to_bytes(&signer);
    let opens_after = |change: fn(Publication) -> Publication| {
        let (original, signature): (Publication, Signature) = format.open(&bytes).unwrap();
        Publication::open(&format.seal(&(change(original), signature)), &signer.public()).is_ok()
    };
    assert!(opens_after(|unchanged| unchanged));
    assert!(!opens_after(|original| original.with_contents(&"other rules", &KEY)));
    assert!(!opens_after(|mut original| {
        original.version += 1;
        original
    }));
    assert!(!opens_after(|mut original| {
        original.deadlines.clear();
        original
    }));
}

#[test]
fn a_publication_signed_by_another_key_is_refused() {
    let bytes = publication(1, HOUR).to_bytes(&SecretKey::generate());
    let error = Publication::open(&bytes, &SecretKey::generate().public()).err().unwrap();
    assert!(error.contains("not signed"), "{error}");
}

#[test]
fn contents_can_be_read_only_with_their_key() {
    let publication = publication(1, HOUR);
    assert_eq!(publication.contents::<String>(&KEY).unwrap(), "secret rules");
    assert!(publication.contents::<String>(&[2; 32]).is_err());
    let bytes = publication.to_bytes(&SecretKey::generate());
    assert!(!bytes.windows(6).any(|window| window == b"secret"));
}

#[test]
fn only_a_higher_version_overwrites_a_publication() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("functions");
    let signer = SecretKey::generate();
    for (version, is_saved, on_disk) in [(5, true, 5), (4, false, 5), (5, false, 5), (6, true, 6)] {
        assert_eq!(publication(version, HOUR).save(&path, &signer).is_ok(), is_saved);
        assert_eq!(load(&path, &signer).version, on_disk);
    }
}

#[test]
fn deadlines_carry_over_back_to_the_latest_that_has_passed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("functions");
    let signer = SecretKey::generate();
    let mut deadlines = Vec::new();
    for (version, grace) in [(1, HOUR), (2, Duration::ZERO), (3, HOUR), (4, 2 * HOUR)] {
        let mut next = publication(version, grace);
        deadlines.insert(0, next.deadlines[0]);
        next.save(&path, &signer).unwrap();
    }
    // Version 2's deadline has passed, which makes version 1's needless.
    assert_eq!(load(&path, &signer).deadlines, deadlines[..3]);
}

#[test]
fn a_planted_file_cannot_refuse_the_version_that_replaces_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("functions");
    let mut planted = publication(1, HOUR);
    planted.deadlines = vec![(u64::MAX, bb_manifest::Timestamp(0))];
    planted.save(&path, &SecretKey::generate()).unwrap();
    let (mut next, signer) = (publication(2, HOUR), SecretKey::generate());
    let own = next.deadlines.clone();
    next.save(&path, &signer).unwrap();
    assert_eq!(load(&path, &signer).deadlines, own);
}

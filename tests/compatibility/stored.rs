use std::fs;
use std::path::{Path, PathBuf};

use bb_compiler::Disclosure;
use bb_engine::Enforcement;
use bb_functions::{Configuration, EventLog, Kinds};
use bb_gateway::Inspector;
use bb_harness::Lab;
use bb_key_sharing::attestation::Appraisal;
use bb_key_sharing::{Authority, Credential, Issuer};
use bb_manifest::{Manifest, Middlebox, SecretKey, SeenVersions, SignedManifest, Timestamp};
use bb_ruleset::Bundle;
use bb_tunnel::{Publication, PublicationKey};
use blindbox::{Client, DirStore, ManifestError, Mode, PublicKey, Signing, Store, Trust};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/v1").join(name)
}

fn text<T>(outcome: Result<T, impl ToString>) -> Result<(), String> {
    outcome.map(drop).map_err(|cause| cause.to_string())
}

fn open_publication(path: &Path) -> Result<(), String> {
    let signer = PublicKey::load(&sample("signing.pub")).unwrap();
    let key = PublicationKey::secret(&SecretKey::load(&sample("functions.key")).unwrap());
    let configuration: Configuration =
        Configuration::open(&Publication::open(&fs::read(path).unwrap(), &signer)?, &key)?;
    text(configuration.build(&Kinds::standard(), EventLog::new(std::io::sink())))
}

type Open = fn(&Path) -> Result<(), String>;

#[track_caller]
fn assert_newer_is_refused(name: &str, open: Open) {
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = fs::read(sample(name)).unwrap();
    let at = bytes.windows(3).position(|window| window == b" v1").unwrap();
    bytes.insert(at + 2, b'9');
    fs::write(folder.path().join(name), bytes).unwrap();
    let refusal = open(&folder.path().join(name)).unwrap_err();
    assert!(refusal.contains("version 91") && refusal.contains("upgrade"), "{name}: {refusal}");
}

#[test]
fn each_file_opens_and_a_newer_one_is_refused_by_its_version() {
    let files: [(&str, Open); 8] = [
        ("signing.key", |path| text(SecretKey::<Signing>::load(path))),
        ("signing.pub", |path| text(PublicKey::<Signing>::load(path))),
        ("middlebox.key", |path| text(SecretKey::<Middlebox>::load(path))),
        ("middlebox.pub", |path| text(PublicKey::<Middlebox>::load(path))),
        ("functions.key", |path| text(SecretKey::<PublicationKey>::load(path))),
        ("authority.key", |path| text(SecretKey::<Issuer>::load(path))),
        ("authority.pub", |path| text(Authority::load(path))),
        ("middlebox.credential", |path| text(Credential::load(path))),
    ];
    for (name, open) in files {
        assert_eq!(open(&sample(name)), Ok(()), "{name}");
        assert_newer_is_refused(name, open);
    }
}

#[test]
fn a_file_that_holds_rules_names_the_command_that_renews_it() {
    let files: [(&str, Open, &str); 3] = [
        ("functions.published", open_publication, "`bb-rules upgrade"),
        ("rules.bundle", |path| text(Bundle::load(path)), "`bb-rules upgrade"),
        ("rules.opening", |path| text(Disclosure::load(path)), "`bb-rules disclose"),
    ];
    for (name, open, command) in files {
        let refusal = open(&sample(name)).unwrap_err();
        assert!(refusal.contains(command), "{name}: {refusal}");
        assert_newer_is_refused(name, open);
    }
}

#[test]
fn policies_and_records_are_read_whole() {
    assert_eq!(Appraisal::load(&sample("attestation.conf")).unwrap().devices().len(), 2);
    assert_eq!(text(bb_classifier::Classifier::load(&sample("classifier.conf"))), Ok(()));
    #[cfg(unix)]
    assert_eq!(
        bb_agent::Permissions::at(sample("agent/permissions.conf")).read().unwrap().len(),
        2
    );
}

fn upgraded_bundle() -> Bundle {
    let key = SecretKey::load(&sample("signing.key")).unwrap();
    let bytes = fs::read(sample("rules.bundle")).unwrap();
    bb_compiler::upgrade(&bytes, &key, &[], Timestamp::now()).unwrap().bundle
}

#[test]
fn an_upgraded_bundle_blocks_an_attack_under_the_same_keys() {
    let (mut lab, bundle) = (Lab::classic(""), upgraded_bundle());
    let trust = Trust::new(PublicKey::load(&sample("signing.pub")).unwrap(), "default");
    lab.middlebox_key = SecretKey::load(&sample("middlebox.key")).unwrap();
    lab.middlebox = lab.new_middlebox(&bundle);
    lab.inspector = Inspector::new(&bundle, Enforcement::Exact, EventLog::new(lab.events.clone()));
    lab.client = Client::new(trust, lab.site.client.clone());

    let mut connection = lab.connect(Mode::Solo);
    connection.run().client.send("GET /etc/passwd HTTP/1.1\r\nHost: a\r\n\r\n");
    assert!(matches!(connection.run().client.error(), Some(blindbox::Error::Blocked(_))));
}

#[test]
fn an_upgraded_bundle_is_accepted_exactly_when_the_original_would_be() {
    let bytes = fs::read(sample("rules.bundle")).unwrap();
    let start = bytes.strip_prefix(b"blindbox bundle v1\n").unwrap();
    let ((signer, signed), _): ((_, SignedManifest), _) = postcard::take_from_bytes(start).unwrap();
    assert_eq!(signed.open(&signer), Err(ManifestError::Format(1)));
    // The format 1 starts with the same fields, after its number.
    let ((deployment, version, issued, expires, grace), _) =
        postcard::take_from_bytes(&signed.body[1..]).unwrap();
    let upgraded = upgraded_bundle();
    let original =
        Manifest { deployment, version, issued, expires, grace, ..upgraded.manifest().clone() };
    assert_eq!(upgraded.manifest(), &original);

    let (mut seen, later) = (SeenVersions::default(), original.grace_ends());
    seen.admit(&original, later).unwrap();
    seen.admit(upgraded.manifest(), later).unwrap();
    seen.admit(&Manifest { version: original.version + 1, ..original }, later).unwrap();
    assert!(seen.admit(upgraded.manifest(), later).is_err());
}

#[test]
fn old_preparations_are_erased_and_the_record_of_versions_stays() {
    for (party, kept) in [("client", 1), ("middlebox", 0)] {
        let folder = tempfile::tempdir().unwrap();
        let mut records = 0;
        for file in fs::read_dir(sample("preparations").join(party)).unwrap().flatten() {
            let bytes = fs::read(file.path()).unwrap();
            records += usize::from(bytes.windows(13).any(|window| window == b"seen-versions"));
            fs::write(folder.path().join(file.file_name()), bytes).unwrap();
        }
        DirStore::open(folder.path()).unwrap().erase_expired(Timestamp(0)).unwrap();
        assert_eq!((records, fs::read_dir(folder.path()).unwrap().count()), (kept, kept));
    }
}

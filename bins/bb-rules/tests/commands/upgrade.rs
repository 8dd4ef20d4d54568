//! `bb-rules upgrade` on files that the first release wrote.

use std::fs;
use std::path::Path;

use bb_functions::{Configuration, EventLog, Kinds};
use bb_manifest::{PublicKey, SecretKey};
use bb_ruleset::Bundle;
use bb_tunnel::{Publication, PublicationKey};

use crate::{Workdir, empty_dir};

const INPUTS: &str = "--rules all.rules urls --keywords keywords.txt --config threshold.config";

fn first_release() -> Workdir {
    let dir = empty_dir();
    for folder in ["../../tests/compatibility/v1", "tests/first-release"] {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        for path in entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
            dir.write(path.file_name().unwrap().to_str().unwrap(), fs::read(&path).unwrap());
        }
    }
    dir
}

fn bundle(dir: &Workdir, name: &str) -> Bundle {
    Bundle::open(&dir.read(name), &name).unwrap()
}

#[test]
fn an_upgraded_bundle_has_what_compiling_its_rules_today_gives() {
    let dir = first_release();
    for profile in ["screened", "classic"] {
        let name = format!("{profile}.bundle");
        let original = dir.read(&name);
        dir.fails(&format!("inspect {name}"), "bb-rules upgrade");
        dir.succeeds(&format!("upgrade {name}"));
        assert_eq!(dir.read(&format!("{name}.old")), original);

        dir.succeeds(&format!(
            "compile {INPUTS} --profile {profile} --deployment office --grace 2h \
             --privacy probable-cause --response-depth 2MiB --out today.bundle"
        ));
        let (upgraded, today) = (bundle(&dir, &name), bundle(&dir, "today.bundle"));
        // A list keeps its old id, by which stored settings name it.
        let (old, new) = (upgraded.secret(), today.secret());
        for (old, new) in [(&old.written[..], &new.written[..]), (&old.rules[..], &new.rules[..])] {
            assert_eq!(old.len(), new.len());
            for (old, new) in old.iter().zip(new) {
                match new.list_category().is_some() {
                    true => assert_eq!(
                        (old.gid, old.domains(), old.urls()),
                        (901, new.domains(), new.urls())
                    ),
                    false => assert_eq!(old, new),
                }
            }
        }
        assert_eq!(upgraded.secret().unsupported, today.secret().unsupported);
        let settings = |bundle: &Bundle| {
            let manifest = bundle.manifest().clone();
            let suite = manifest.suite.to_string();
            let names = (manifest.deployment, manifest.middlebox_keys);
            (names, manifest.grace, manifest.profile, suite, manifest.privacy, manifest.depth)
        };
        assert_eq!(settings(&upgraded), settings(&today));

        dir.succeeds(&format!("disclose {name}"));
        dir.succeeds(&format!("verify {INPUTS}"));
        assert!(dir.succeeds(&format!("upgrade {name}")).contains("needs no upgrade"));
    }
}

#[test]
fn each_rule_that_runs_differently_is_named() {
    let output = first_release().succeeds("upgrade screened.bundle");
    let named = Vec::from_iter(output.lines().filter(|line| line.contains('\t')));
    let expected = [
        ("1:1\t", "now blocks to_client"),
        ("1:2\t", "HTTP/2"),
        ("1:4\t", "proxy's own"),
        ("1:5\t", "http.uri.raw"),
        ("1:6\t", "only its own exchange"),
    ];
    assert_eq!(named.len(), expected.len(), "{output}");
    for (line, (id, difference)) in named.iter().zip(expected) {
        assert!(line.starts_with(id) && line.contains(difference), "{line}");
    }
}

#[test]
fn a_foreign_or_damaged_file_is_refused_and_left_as_it_was() {
    let dir = first_release();
    dir.succeeds("keygen --out next");
    for name in ["rules.bundle", "functions.published"] {
        let original = dir.read(name);
        dir.fails(&format!("upgrade {name} --key next/signing.key"), "--trust");
        dir.write(name, &original[..original.len() - 1]);
        dir.fails(&format!("upgrade {name}"), "damaged");
        dir.write(name, &original);
        dir.fails(&format!("upgrade {name} --out signing.pub"), "signing.pub");
        assert!(!dir.path(&format!("{name}.old")).exists());
        dir.write(&format!("{name}.old"), "someone's notes");
        dir.fails(&format!("upgrade {name}"), ".old");
        assert_eq!(dir.read(name), original);
    }

    // The checksum is right, and the signature is not.
    let mut forged = dir.read("rules.bundle");
    forged.truncate(forged.len() - 16);
    let at = forged.windows(9).position(|window| window == b"Traversal").unwrap();
    forged[at] = b't';
    dir.write("forged", [&forged[..], &blake3::hash(&forged).as_bytes()[..16]].concat());
    dir.fails("upgrade forged", "changed after signing");
    dir.fails("upgrade sample.rules", "not a BlindBox bundle");

    dir.succeeds("upgrade rules.bundle --key next/signing.key --trust signing.pub --out new");
    let next = PublicKey::load(&dir.path("next/signing.pub")).unwrap();
    assert_eq!(*bundle(&dir, "new").signer(), next);
}

#[test]
fn a_publication_keeps_its_graph_its_version_and_its_deadlines() {
    let dir = first_release();
    let signer = PublicKey::load(&dir.path("signing.pub")).unwrap();
    let key = PublicationKey::secret(&SecretKey::load(&dir.path("functions.key")).unwrap());
    let open = || Publication::open(&dir.read("functions.published"), &signer).unwrap();
    let before = open();
    assert!(Configuration::open(&before, &key).err().unwrap().contains("bb-rules upgrade"));

    dir.succeeds("upgrade functions.published");
    let after = open();
    assert_eq!((after.version, &after.deadlines), (before.version, &before.deadlines));
    let configuration = Configuration::open(&after, &key).unwrap();
    assert_eq!(configuration.graph.as_bytes(), dir.read("functions.conf"));
    assert!(configuration.build(&Kinds::standard(), EventLog::new(std::io::sink())).is_ok());
}

#[cfg(unix)]
#[test]
fn a_link_and_the_permissions_that_a_middlebox_needs_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let dir = first_release();
    let (file, link) = (dir.path("rules.bundle"), dir.path("link"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    dir.succeeds("upgrade link");
    assert!(link.is_symlink() && Bundle::load(&file).is_ok());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

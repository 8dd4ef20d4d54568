//! Enrolment, its undoing, and settings files.

use std::fs;
use std::path::Path;
use std::process::Command;

use bb_manifest::{SecretKey, Signing};

fn run(home: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bb-proxy"));
    let done =
        command.args(arguments.split(' ')).current_dir(home).env("HOME", home).output().unwrap();
    let text = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
    if done.status.success() { Ok(text) } else { Err(text) }
}

fn terms(more: &str) -> String {
    format!("trust_key = [\"{}\"]\n{more}\n", SecretKey::<Signing>::generate().public())
}

#[test]
fn nothing_is_set_up_without_consent_and_all_of_it_is_undone() {
    let home = tempfile::tempdir().unwrap();
    let (home, state) = (home.path(), home.path().join("state"));
    fs::write(home.join("work.toml"), terms("privacy = 'probable-cause'")).unwrap();
    let refusal = run(home, "enrol work.toml --state state").unwrap_err();
    assert!(
        refusal.contains("probable-cause")
            && refusal.contains("MAY READ")
            && refusal.contains("--yes")
    );
    assert!(!state.exists());

    assert!(run(home, "enrol work.toml --state state --yes").unwrap().contains("ca.pem"));
    assert!(run(home, "check --config state/proxy.toml").unwrap().contains("valid"));
    assert!(run(home, "status --state state").unwrap_err().contains("bb-proxy run"));
    fs::write(state.join("notes"), "the user's own").unwrap();
    run(home, "unenrol --state state").unwrap();
    assert_eq!(
        Vec::from_iter(fs::read_dir(state).unwrap().map(|file| file.unwrap().file_name())),
        ["notes"]
    );
}

#[test]
fn an_enrolment_cannot_add_an_authority_open_the_proxy_or_name_files() {
    let home = tempfile::tempdir().unwrap();
    for setting in [
        "origin_ca = ['their.pem']",
        "listen = '0.0.0.0:8480'",
        "state = '/'",
        "trust = 'a'",
        "config = 'b'",
    ] {
        fs::write(home.path().join("work.toml"), terms(setting)).unwrap();
        let refusal = run(home.path(), "enrol work.toml --state state --yes").unwrap_err();
        assert!(
            refusal.contains("work.toml:2") && !home.path().join("state").exists(),
            "{refusal}"
        );
    }
}

#[test]
fn a_fault_in_a_file_is_named_with_its_line() {
    let home = tempfile::tempdir().unwrap();
    for (setting, advice) in [
        ("when_unreachible = 'direct'", "`when_unreachable`"),
        ("when_unreachable = 'allow'", "direct"),
        ("inline = 'true'", "no quotes"),
        ("middlebox = 'gateway'", "example.com:443"),
        ("middlebox = gateway:8440", "as in TOML"),
    ] {
        fs::write(home.path().join("proxy.toml"), terms(setting)).unwrap();
        let refusal = run(home.path(), "check --config proxy.toml").unwrap_err();
        assert!(refusal.contains("proxy.toml:2") && refusal.contains(advice), "{refusal}");
    }
}

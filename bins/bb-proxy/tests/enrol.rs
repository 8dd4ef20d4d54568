//! Enrolment, its undoing, and settings files.

use std::fs;

use bb_harness::Workdir;
use bb_manifest::{SecretKey, Signing};

fn terms(more: &str) -> String {
    format!("trust_key = [\"{}\"]\n{more}\n", SecretKey::<Signing>::generate().public())
}

#[test]
fn nothing_is_set_up_without_consent_and_all_of_it_is_undone() {
    let home = Workdir::new(env!("CARGO_BIN_EXE_bb-proxy"));
    let state = home.path("state");
    home.write("work.toml", terms("privacy = 'probable-cause'"));
    let refusal = home.fails("enrol work.toml --state state", "--yes");
    assert!(refusal.contains("probable-cause") && refusal.contains("MAY READ"));
    assert!(!state.exists());

    assert!(home.succeeds("enrol work.toml --state state --yes").contains("ca.pem"));
    assert!(home.succeeds("check --config state/proxy.toml").contains("valid"));
    home.fails("status --state state", "bb-proxy run");
    fs::write(state.join("notes"), "the user's own").unwrap();
    home.succeeds("unenrol --state state");
    assert_eq!(
        Vec::from_iter(fs::read_dir(state).unwrap().map(|file| file.unwrap().file_name())),
        ["notes"]
    );
}

#[test]
fn an_enrolment_cannot_add_an_authority_open_the_proxy_or_name_files() {
    let home = Workdir::new(env!("CARGO_BIN_EXE_bb-proxy"));
    for setting in [
        "origin_ca = ['their.pem']",
        "listen = '0.0.0.0:8480'",
        "state = '/'",
        "trust = 'a'",
        "config = 'b'",
    ] {
        home.write("work.toml", terms(setting));
        home.fails("enrol work.toml --state state --yes", "work.toml:2");
        assert!(!home.path("state").exists());
    }
}

#[test]
fn a_fault_in_a_file_is_named_with_its_line() {
    let home = Workdir::new(env!("CARGO_BIN_EXE_bb-proxy"));
    for (setting, advice) in [
        ("when_unreachible = 'direct'", "`when_unreachable`"),
        ("when_unreachable = 'allow'", "direct"),
        ("inline = 'true'", "no quotes"),
        ("middlebox = 'gateway'", "example.com:443"),
        ("middlebox = gateway:8440", "as in TOML"),
    ] {
        home.write("proxy.toml", terms(setting));
        let refusal = home.fails("check --config proxy.toml", "proxy.toml:2");
        assert!(refusal.contains(advice), "{refusal}");
    }
}

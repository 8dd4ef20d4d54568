//! What `bb-mbox run` says when it cannot start.

use std::process::Command;
use std::time::Duration;

use bb_compiler::{RuleSet, Settings};
use bb_harness::Lab;
use bb_manifest::{Middlebox, SecretKey};

#[test]
fn each_failure_names_its_cause_and_the_next_step() {
    let (lab, dir) = (Lab::classic(""), tempfile::tempdir().unwrap());
    let path = |name: &str| dir.path().join(name);
    lab.bundle.save(&path("rules.bundle")).unwrap();
    lab.middlebox_key.save(&path("middlebox.key")).unwrap();
    lab.signing_key.save(&path("signing.key")).unwrap();
    SecretKey::<Middlebox>::generate().save(&path("other.key")).unwrap();
    let mut settings = Settings::new("lab", vec![lab.middlebox_key.public()], lab.now);
    settings.valid_for = Duration::ZERO;
    bb_compiler::compile(&RuleSet::default(), &settings, &lab.signing_key)
        .unwrap()
        .save(&path("expired"))
        .unwrap();
    std::fs::write(path("damaged"), &std::fs::read(path("rules.bundle")).unwrap()[..99]).unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen_there = format!("--listen {}", taken.local_addr().unwrap());

    for (arguments, cause, next_step) in [
        ("--key other.key", "do not name the middlebox key", "compile them again"),
        ("--key signing.key", "not a BlindBox middlebox-secret-key", "give the middlebox.key"),
        ("--key missing", "cannot read missing", "bb-rules keygen"),
        ("--bundle expired", "expired at", "bb-rules compile"),
        ("--bundle damaged", "damaged or cut short", "copy it again"),
        ("--paired https://example.com", "--paired", "write it like"),
        (&listen_there, "cannot listen", "--listen"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bb-mbox"));
        // That log cannot be opened, so no run can start and stay.
        command.args("run --state state --listen 127.0.0.1:0 --eve none/eve.json".split(' '));
        let done = command.args(arguments.split(' ')).current_dir(&dir).output().unwrap();
        let message = String::from_utf8(done.stderr).unwrap();
        assert!(
            !done.status.success() && message.contains(cause) && message.contains(next_step),
            "{message}"
        );
    }
}

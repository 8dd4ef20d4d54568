//! What `bb-mbox run` says when it cannot start.

use std::time::Duration;

use bb_harness::{Lab, Workdir};
use bb_manifest::{Middlebox, SecretKey};

#[test]
fn each_failure_names_its_cause_and_the_next_step() {
    let lab = Lab::classic("");
    let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-mbox"));
    lab.bundle.save(&dir.path("rules.bundle")).unwrap();
    lab.middlebox_key.save(&dir.path("middlebox.key")).unwrap();
    lab.signing_key.save(&dir.path("signing.key")).unwrap();
    SecretKey::<Middlebox>::generate().save(&dir.path("other.key")).unwrap();
    let expired = lab.sign("", lab.now, |settings| settings.valid_for = Duration::ZERO);
    expired.save(&dir.path("expired")).unwrap();
    dir.write("damaged", &dir.read("rules.bundle")[..99]);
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
        // That log cannot be opened, so no run can start and stay.
        let line =
            format!("run --state state --listen 127.0.0.1:0 --eve none/eve.json {arguments}");
        dir.fails(&line, cause);
        dir.fails(&line, next_step);
    }
}

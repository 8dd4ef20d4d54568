//! What `bb-mbox run` does with its state folder and its logs.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use bb_harness::{Daemon, Lab, Workdir, assert_contains};
use bb_manifest::{Privacy, Timestamp};
use bb_ruleset::Bundle;

/// A folder with a middlebox's key and bundle.
struct Installation {
    lab: Lab,
    dir: Workdir,
}

impl Installation {
    fn new() -> Self {
        let lab = Lab::screened("", Privacy::ExactMatch);
        let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-mbox"));
        lab.middlebox_key.save(&dir.path("middlebox.key")).unwrap();
        lab.bundle.save(&dir.path("rules.bundle")).unwrap();
        Self { lab, dir }
    }

    fn sign_at(&self, time: Timestamp) {
        self.lab.sign("", time, |_| ()).save(&self.dir.path("rules.bundle")).unwrap();
    }

    fn start(&self) -> (Daemon, String) {
        let flags = "--state state --listen 127.0.0.1:0 --eve eve.json --fast-log fast.log";
        let script = format!("umask 022; exec \"$0\" run {flags}");
        let arguments = ["-c", &script, env!("CARGO_BIN_EXE_bb-mbox")];
        Daemon::start(Command::new("sh").args(arguments).current_dir(self.dir.path(".")))
    }
}

fn reload(middlebox: &mut Daemon) -> String {
    let signal = format!("kill -HUP {}", middlebox.child.id());
    assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    middlebox.read_until(" reload")
}

#[test]
fn a_state_folder_serves_one_middlebox_at_a_time_and_a_crash_frees_it() {
    let installation = Installation::new();
    let (first, _) = installation.start();
    assert_contains(&installation.start().1, &["another copy of this program", "--state"]);
    drop(first);
    assert!(installation.start().1.contains("listening on"));
}

#[test]
fn a_zeroed_copy_of_the_bundle_is_replaced() {
    let installation = Installation::new();
    let copy = installation.dir.path("state/current.bundle");
    drop(installation.start());
    fs::write(&copy, [0; 999]).unwrap();
    let (mut running, logged) = installation.start();
    assert!(Bundle::load(&copy).is_ok() && logged.contains("is replaced"), "{logged}");
    installation.sign_at(installation.lab.now + Duration::from_secs(1));
    assert!(reload(&mut running).contains("works too"));
}

#[test]
fn a_bundle_from_a_fast_clock_gives_no_grace_and_blocks_no_later_reload() {
    let installation = Installation::new();
    let (now, (mut running, _)) = (installation.lab.now, installation.start());
    installation.sign_at(now + Duration::from_secs(365 * 24 * 3600));
    let logged = reload(&mut running);
    assert!(logged.contains("reloaded") && !logged.contains("works too"), "{logged}");

    installation.sign_at(now + Duration::from_secs(1));
    assert_contains(&reload(&mut running), &["reloaded", "correct the clock"]);

    installation.sign_at(now);
    assert_contains(&reload(&mut running), &["older than the running", "clock"]);
}

#[test]
fn the_logs_can_be_read_by_their_group_alone_even_after_rotation() {
    let installation = Installation::new();
    let (mut running, _) = installation.start();
    for _ in 0..2 {
        for log in ["eve.json", "fast.log"].map(|name| installation.dir.path(name)) {
            assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o640);
            fs::remove_file(log).unwrap();
        }
        reload(&mut running);
    }
}

//! What `bb-mbox run` does with its state folder and its logs.
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use bb_compiler::{RuleSet, Settings};
use bb_harness::Lab;
use bb_manifest::{Privacy, Timestamp};
use bb_ruleset::Bundle;

/// A folder with a middlebox's key and bundle.
struct Installation {
    lab: Lab,
    folder: tempfile::TempDir,
}

struct Running {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Installation {
    fn new() -> Self {
        let (lab, folder) = (Lab::screened("", Privacy::ExactMatch), tempfile::tempdir().unwrap());
        let installation = Self { lab, folder };
        installation.lab.middlebox_key.save(&installation.path("middlebox.key")).unwrap();
        installation.sign_at(installation.lab.now);
        installation
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn sign_at(&self, time: Timestamp) {
        let settings = Settings::new("lab", vec![self.lab.middlebox_key.public()], time);
        let bundle = bb_compiler::compile(&RuleSet::default(), &settings, &self.lab.signing_key);
        bundle.unwrap().save(&self.path("rules.bundle")).unwrap();
    }

    /// Starts a middlebox. Returns it, and what it has logged by the time that it listens or has ended.
    fn start(&self) -> (Running, String) {
        let flags = "--state state --listen 127.0.0.1:0 --eve eve.json --fast-log fast.log";
        let mut child = Command::new("sh")
            .args(["-c", &format!("umask 022; exec \"$0\" run {flags}")])
            .arg(env!("CARGO_BIN_EXE_bb-mbox"))
            .current_dir(&self.folder)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut running = Running { child, log };
        let logged = running.read_until("listening on");
        (running, logged)
    }
}

impl Running {
    fn read_until(&mut self, text: &str) -> String {
        let mut logged = String::new();
        while !logged.contains(text)
            && let Some(Ok(line)) = self.log.next()
        {
            logged += &(line + "\n");
        }
        logged
    }

    fn reload(&mut self) -> String {
        let signal = format!("kill -HUP {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
        self.read_until(" reload")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn a_state_folder_serves_one_middlebox_at_a_time_and_a_crash_frees_it() {
    let installation = Installation::new();
    let (first, _) = installation.start();
    let (_, logged) = installation.start();
    assert!(
        logged.contains("another copy of this program") && logged.contains("--state"),
        "{logged}"
    );
    drop(first);
    assert!(installation.start().1.contains("listening on"));
}

#[test]
fn a_zeroed_copy_of_the_bundle_is_replaced() {
    let installation = Installation::new();
    let copy = installation.path("state/current.bundle");
    drop(installation.start());
    fs::write(&copy, [0; 999]).unwrap();
    let (mut running, logged) = installation.start();
    assert!(Bundle::load(&copy).is_ok() && logged.contains("is replaced"), "{logged}");
    installation.sign_at(installation.lab.now + Duration::from_secs(1));
    assert!(running.reload().contains("works too"));
}

#[test]
fn a_bundle_from_a_fast_clock_gives_no_grace_and_blocks_no_later_reload() {
    let installation = Installation::new();
    let (now, (mut running, _)) = (installation.lab.now, installation.start());
    installation.sign_at(now + Duration::from_secs(365 * 24 * 3600));
    let logged = running.reload();
    assert!(logged.contains("reloaded") && !logged.contains("works too"), "{logged}");

    installation.sign_at(now + Duration::from_secs(1));
    let logged = running.reload();
    assert!(logged.contains("reloaded") && logged.contains("correct the clock"), "{logged}");

    installation.sign_at(now);
    let logged = running.reload();
    assert!(logged.contains("older than the running") && logged.contains("clock"), "{logged}");
}

#[test]
fn the_logs_can_be_read_by_their_group_alone_even_after_rotation() {
    let installation = Installation::new();
    let (mut running, _) = installation.start();
    for _ in 0..2 {
        for log in ["eve.json", "fast.log"].map(|name| installation.path(name)) {
            assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o640);
            fs::remove_file(log).unwrap();
        }
        running.reload();
    }
}

//! Two copies of a program that are given one state folder.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use bb_manifest::{SecretKey, Signing};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bb-proxy"));
    command.args(arguments.split(' ')).args(["--state", "state"]).current_dir(folder);
    command
}

/// The program once it listens, or else what it logged before it ended.
fn start(folder: &Path, arguments: &str) -> Result<Running, String> {
    let mut running = Running(command(folder, arguments).stderr(Stdio::piped()).spawn().unwrap());
    let log = BufReader::new(running.0.stderr.as_mut().unwrap());
    let is_last = |line: &String| line.contains("listening on") || line.starts_with("error");
    let last = log.lines().map(Result::unwrap).find(is_last).unwrap();
    if last.contains("listening on") { Ok(running) } else { Err(last) }
}

#[test]
fn a_second_copy_is_refused_and_the_first_is_still_found() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    SecretKey::<Signing>::generate().public().save(&folder.join("signing.pub")).unwrap();
    let common = "--trust signing.pub --listen 127.0.0.1:0";
    // The proxy's own authority stands in for the site's certificate. Nothing is dialled.
    let programs = [
        format!("run {common} --prepare-on-demand"),
        format!("serve {common} --backend localhost:1 --cert state/ca.pem --key state/ca.key"),
        #[cfg(unix)]
        "agent --tunnel tunnel.sock".into(),
    ];
    let running = Vec::from_iter(programs.iter().map(|program| start(folder, program).unwrap()));
    for program in &programs {
        let refusal = start(folder, program).err().expect(program);
        assert!(refusal.contains("another copy of this program"), "{refusal}");
    }
    let status = command(folder, "status").output().unwrap();
    assert!(status.status.success(), "{status:?}");

    drop(running);
    assert!(!command(folder, "status").output().unwrap().status.success());
    start(folder, &programs[0]).unwrap();
}

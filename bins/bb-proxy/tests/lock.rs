//! Two copies of a program that are given one state folder.

use bb_harness::{Daemon, Workdir};
use bb_manifest::{SecretKey, Signing};

#[test]
fn a_second_copy_is_refused_and_the_first_is_still_found() {
    let dir = Workdir::new(env!("CARGO_BIN_EXE_bb-proxy"));
    let start = |program: &String, expected: &str| {
        let (daemon, logged) = Daemon::start(&mut dir.command(&format!("{program} --state state")));
        assert!(logged.contains(expected), "{logged}");
        daemon
    };
    SecretKey::<Signing>::generate().public().save(&dir.path("signing.pub")).unwrap();
    let common = "--trust signing.pub --listen 127.0.0.1:0";
    // The proxy's own authority stands in for the site's certificate. Nothing is dialled.
    let programs = [
        format!("run {common} --prepare-on-demand"),
        format!("serve {common} --backend localhost:1 --cert state/ca.pem --key state/ca.key"),
        #[cfg(unix)]
        "agent --tunnel tunnel.sock".into(),
    ];
    let running = programs.each_ref().map(|program| start(program, "listening on"));
    for program in &programs {
        start(program, "error: another copy of this program");
    }
    dir.succeeds("status --state state");

    drop(running);
    dir.fails("status --state state", "error");
    start(&programs[0], "listening on");
}
